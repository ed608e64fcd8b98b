//! The state of the calling thread, its float mode and its stack, is the program's own affair.

use std::fmt::Write;

use softwarp::{Device, Engine, ErrorKind, Launch, Options};

const HEADER: &str = ".version 8.0 .target sm_80 .address_size 64";

/// Loads a kernel `k` that takes a pointer, runs one thread of it, and gives the words it stores.
fn run(engine: Engine, body: &str, words: usize) -> softwarp::Result<Vec<u32>> {
    let device = Device::cpu_with(&Options::new().engine(engine).without_cache())?;
    let module = device.load(&format!("{HEADER} .entry k(.param .u64 out) {{ {body} }}"))?;
    let out = device.zeros::<u32>(words)?;
    module.kernel("k")?.launch(Launch::new(1, 1), &[&out])?;
    out.to_vec()
}

/// The interpreter, and the JIT if there is an LLVM.
fn engines() -> Vec<Engine> {
    match run(Engine::Jit, "", 1) {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            eprintln!("skipped the JIT: {error}");
            vec![Engine::Interpreter]
        }
        _ => vec![Engine::Interpreter, Engine::Jit],
    }
}

#[cfg(target_arch = "x86_64")]
mod float_mode {
    pub const DEFAULT: u32 = 0x1f80;
    /// Flushing; rounding upward; and trapping on invalid operations, division by zero and overflow.
    pub const OTHERS: [u32; 3] = [DEFAULT | 0x8040, DEFAULT | 0x4000, DEFAULT & !0x0680];

    /// Sets this thread's MXCSR, and gives what it was.
    pub fn swap(mode: u32) -> u32 {
        let mut old = 0_u32;
        // SAFETY: no reserved bit is set, and the test does no float arithmetic of its own.
        unsafe {
            std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &mode);
        }
        old
    }
}

#[cfg(target_arch = "aarch64")]
mod float_mode {
    pub const DEFAULT: u64 = 0;
    /// Flushing; rounding upward; and the default NaN. Few processors have the traps.
    pub const OTHERS: [u64; 3] = [1 << 24, 1 << 22, 1 << 25];

    /// Sets this thread's FPCR, and gives what it was.
    pub fn swap(mode: u64) -> u64 {
        let old;
        // SAFETY: no reserved bit is set, and the test does no float arithmetic of its own.
        unsafe { std::arch::asm!("mrs {}, fpcr", "msr fpcr, {}", out(reg) old, in(reg) mode) };
        old
    }
}

#[test]
fn the_float_mode_changes_no_bit_and_is_left_as_it_was() {
    // In turn: literals and constant expressions, folded instructions, and arithmetic at run time.
    let body = ".reg .f32 %f, %zero; .reg .b64 %d; ld.param.u64 %d, [out];
        ld.global.f32 %zero, [%d];
        mov.f32 %f, 1e-40;                          st.global.f32 [%d], %f;
        mov.f32 %f, 0.7;                            st.global.f32 [%d+4], %f;
        mov.f32 %f, 1e300 * 1e300;                  st.global.f32 [%d+8], %f;
        mul.rn.f32 %f, 1e-20, 1e-20;                st.global.f32 [%d+12], %f;
        mul.rn.f32 %f, 0f3F800001, 0f3F800001;      st.global.f32 [%d+16], %f;
        mul.rn.f32 %f, 1e30, 1e30;                  st.global.f32 [%d+20], %f;
        add.rn.f32 %f, %zero, 0f00000001;           st.global.f32 [%d+24], %f;
        add.rn.f32 %f, %f, 1.0;                     st.global.f32 [%d+28], %f;
        div.rn.f32 %f, %f, %zero;                   st.global.f32 [%d+32], %f;";
    let infinity = 0x7f80_0000;
    let expected = [
        0x1_16c2,
        0x3f33_3333,
        infinity,
        0x1_16c2,
        0x3f80_0002,
        infinity,
        1,
        0x3f80_0000,
        infinity,
    ];
    for engine in engines() {
        for mode in [float_mode::DEFAULT].into_iter().chain(float_mode::OTHERS) {
            float_mode::swap(mode);
            let bits = run(engine, body, expected.len());
            assert_eq!(float_mode::swap(float_mode::DEFAULT), mode, "{engine:?}");
            assert_eq!(bits.unwrap(), expected, "{engine:?}, mode {mode:#x}");
        }
    }
}

#[test]
fn a_small_stack_is_enough_for_deep_nesting_and_many_live_registers() {
    const LIVE: usize = 600;
    const DEPTH: usize = 50;
    let seven = format!("{}7{}", "(".repeat(DEPTH), ")".repeat(DEPTH));
    let mut body = format!(
        ".reg .b32 %r<{}>, %sum; .reg .b64 %d; ld.param.u64 %d, [out];
         mov.u32 %r0, %tid.x; mul.lo.u32 %r0, %r0, %r0; {} mov.u32 %sum, {seven}; {}",
        LIVE + 1,
        "{".repeat(DEPTH),
        "}".repeat(DEPTH),
    );
    // Each value is a vector, and is needed again after the last has been made.
    let mut values = vec![0_u32];
    for index in 0..LIVE {
        writeln!(body, "mad.lo.u32 %r{}, %r{index}, %r{index}, 7;", index + 1).unwrap();
        values.push(values[index].wrapping_mul(values[index]).wrapping_add(7));
    }
    let mut sum = 7_u32;
    for index in 0..LIVE {
        writeln!(body, "mad.lo.u32 %sum, %sum, %r{LIVE}, %r{index};").unwrap();
        sum = sum.wrapping_mul(values[LIVE]).wrapping_add(values[index]);
    }
    body += "st.global.u32 [%d], %sum;";

    for engine in engines() {
        let body = body.clone();
        let thread = std::thread::Builder::new().stack_size(64 << 10);
        let words = thread.spawn(move || run(engine, &body, 1)).unwrap().join().unwrap();
        assert_eq!(words.unwrap(), [sum], "{engine:?}");
    }
}
