//! The processor's vector extensions and its floating-point control word.

/// A level of vector instructions. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Simd {
    /// What every processor of the architecture has: SSE2 on x86-64, Neon on Arm.
    Baseline,
    /// AVX2 with FMA, F16C, BMI 1 and 2, LZCNT and POPCNT.
    Avx2,
    /// AVX-512 F, BW, CD, DQ and VL.
    Avx512,
}

impl Simd {
    /// The best level that this processor has.
    pub fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            let bits = has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt");
            if bits && has!("avx2") && has!("fma") && has!("f16c") {
                let wide =
                    has!("avx512f") && has!("avx512bw") && has!("avx512cd") && has!("avx512dq");
                return if wide && has!("avx512vl") { Self::Avx512 } else { Self::Avx2 };
            }
        }
        Self::Baseline
    }

    /// The level with this name in `SOFTWARP_SIMD`.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Baseline, Self::Avx2, Self::Avx512].into_iter().find(|level| level.name() == name)
    }

    /// The level's name in `SOFTWARP_SIMD`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Baseline if cfg!(target_arch = "aarch64") => "neon",
            Self::Baseline => "sse2",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }
}

/// The bytes that a prefetch brings.
pub const CACHE_LINE: usize = 64;

/// Asks for the line at an address to be brought to the second cache. Any address will do.
#[inline(always)]
pub fn prefetch_line(address: u64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch touches nothing, and never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address as *const i8);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly));
    }
}

/// Holds this thread to IEEE arithmetic (round to nearest, subnormals kept, no traps) until it is
/// dropped. The exception flags that were raised meanwhile are then forgotten.
///
/// The host program may have chosen otherwise, as loading a library built with `-ffast-math` does.
pub struct FloatMode {
    saved: control::Word,
}

impl FloatMode {
    /// Sets the IEEE defaults.
    pub fn ieee() -> Self {
        let saved = control::get();
        if !control::is_ieee(saved) {
            control::set(control::IEEE);
        }
        Self { saved }
    }
}

impl Drop for FloatMode {
    fn drop(&mut self) {
        if control::get() != self.saved {
            control::set(self.saved);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub type Word = u32;
    pub const IEEE: Word = 0x1f80;
    const STATUS_FLAGS: Word = 0x3f;

    pub fn is_ieee(word: Word) -> bool {
        word & !STATUS_FLAGS == IEEE
    }

    pub fn get() -> Word {
        let mut word = 0;
        // SAFETY: writes four bytes to `word` and nothing else.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    pub fn set(word: Word) {
        // SAFETY: `word` is the default or a value that the register held: no reserved bit is set.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack, readonly)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    /// FPCR, which holds the mode, and FPSR, which holds the exception flags.
    pub type Word = [u64; 2];
    pub const IEEE: Word = [0, 0];

    pub fn is_ieee([mode, _]: Word) -> bool {
        mode == 0
    }

    pub fn get() -> Word {
        let mode;
        let flags;
        // SAFETY: reads two registers that user code may read.
        unsafe {
            asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) mode, out(reg) flags, options(nostack));
        }
        [mode, flags]
    }

    pub fn set([mode, flags]: Word) {
        // SAFETY: these are the defaults, or values that the registers held.
        unsafe {
            asm!("msr fpcr, {}", "msr fpsr, {}", in(reg) mode, in(reg) flags, options(nostack));
        }
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("softwarp runs on x86-64 and 64-bit Arm");

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn flush_to_zero_is_lifted_and_put_back_with_no_new_flag() {
        #[cfg(target_arch = "x86_64")]
        let flushing = control::IEEE | 0x8040;
        #[cfg(target_arch = "aarch64")]
        let flushing = [1 << 24, 0];
        control::set(flushing);
        let mode = FloatMode::ieee();
        let half = black_box(black_box(f32::MIN_POSITIVE) * 0.5).to_bits();
        black_box(black_box(1.0_f32) / 0.0);
        drop(mode);
        let after = control::get();
        control::set(control::IEEE);
        assert_eq!(half, 0x0040_0000);
        assert_eq!(after, flushing);
    }
}
