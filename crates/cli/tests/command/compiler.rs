//! The compiler's process, the cache that it fills, and what users are told of both.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::{Desk, Ran};

/// Enough CTAs that `auto` looks in the cache before it runs any.
const SHORT: &str = "run kernels.ptx scale --grid 512 --block 256 x=f32:fill:131072:value=2 3 \
                     --expect x=f32:fill:131072:value=6";

/// Waits for something that must happen. The limit only turns a hang into a failure.
#[track_caller]
fn eventually(mut has_happened: impl FnMut() -> bool) {
    for _ in 0..12_000 {
        if has_happened() {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("it never happened");
}

impl Desk {
    fn cached_kernels(&self) -> usize {
        let names = self.path("cache").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        // An entry that is still being written has a longer name.
        names.filter(|name| name.len() == 39 && name.to_string_lossy().ends_with(".kernel")).count()
    }

    /// The compiler processes that this desk's commands have started, known by its cache's path.
    fn compilers(&self) -> Vec<libc::pid_t> {
        let variable = format!("SOFTWARP_CACHE={}\0", self.path("cache").display());
        let id_if_ours = |process: &Path| {
            let name = fs::read(process.join("comm")).ok()?;
            let environment =
                (name == b"softwarp-llvm\n").then(|| fs::read(process.join("environ")));
            let is_ours = String::from_utf8_lossy(&environment?.ok()?).contains(&variable);
            process.file_name()?.to_str()?.parse().ok().filter(|_| is_ours)
        };
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| id_if_ours(&entry.path()))
            .collect()
    }

    /// A command whose compiler never finishes, as its libLLVM is a pipe that nobody writes to.
    fn command_with_stuck_compiler(&self, line: &str) -> Command {
        let pipe = self.path("libLLVM.so");
        assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let mut command = self.command(line);
        command.env("SOFTWARP_LLVM", pipe).env("CUDA_CACHE_DISABLE", "1");
        command
    }
}

/// The words of a kernel's row in the table of `--stats`, but for its time.
#[track_caller]
fn row(ran: &Ran, kernel: &str) -> String {
    let mut table = ran.stderr.lines().skip_while(|line| !line.starts_with("launches"));
    let line = table.find(|line| line.contains(kernel)).expect(&ran.stderr);
    let mut words: Vec<&str> = line.split_whitespace().collect();
    words.drain(1..3);
    words.join(" ")
}

#[test]
fn neither_a_launch_nor_the_exit_waits_for_the_compiler_which_then_ends_too() {
    let desk = Desk::new();
    let line = "run kernels.ptx scale --grid 4096 --block 256 x=f32:zeros:1048576 1 --repeat 100";
    // Reading to the end of both pipes also shows that the compiler holds neither.
    let ran: Ran =
        desk.command_with_stuck_compiler(&format!("{line} --stats")).output().unwrap().into();
    assert_eq!(
        row(&ran, "scale"),
        "100 interp - 0 scale (not compiled: LLVM was still at work when its last launch ended)"
    );
    ran.ok();
    eventually(|| desk.compilers().is_empty());
}

#[test]
fn killing_every_compiler_costs_a_warning_and_no_result_even_under_jit() {
    let desk = Desk::new();
    let mut command = desk.command_with_stuck_compiler(&format!("{SHORT} --engine jit"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually(|| {
        for compiler in desk.compilers() {
            // SAFETY: this test's own command has started that process.
            unsafe { libc::kill(compiler, libc::SIGKILL) };
        }
        child.try_wait().unwrap().is_some()
    });
    Ran::from(child.wait_with_output().unwrap())
        .fails(0, "warning: `scale` is compiled again, as the compiler's process was killed")
        .fails(0, "`scale` runs on the interpreter")
        .fails(0, "the expectation holds");
}

#[test]
fn a_short_program_that_is_run_three_times_gets_its_kernel_into_the_cache() {
    let Some(desk) = Desk::with_jit() else { return };
    let before = desk.cached_kernels();
    for _ in 0..3 {
        desk.run(SHORT).ok();
    }
    eventually(|| desk.cached_kernels() > before);
    assert_eq!(row(&desk.run(&format!("{SHORT} --stats")), "scale"), "1 jit cached 0 scale");
    eventually(|| desk.compilers().is_empty());
}

#[test]
fn a_single_long_block_moves_to_compiled_code_while_it_runs() {
    let Some(desk) = Desk::with_jit() else { return };
    let module = ".version 8.0 .target sm_80 .address_size 64
        .entry count(.param .u64 out, .param .u32 turns) {
            .reg .pred %p; .reg .b32 %i, %n, %sum; .reg .b64 %d;
            ld.param.u64 %d, [out]; ld.param.u32 %n, [turns]; mov.u32 %i, 0; mov.u32 %sum, 0;
        AGAIN:
            add.u32 %sum, %sum, 3; add.u32 %i, %i, 1; setp.lt.u32 %p, %i, %n; @%p bra AGAIN;
            st.global.u32 [%d], %sum;
        }";
    // With the code in the cache, the switch does not depend on how fast LLVM is.
    desk.write("count.ptx", module).run("run count.ptx --block 1 x=u32:0 1 --engine jit").ok();
    let ran = desk.run("run count.ptx --block 1 x=u32:0 20000000 --expect x=u32:60000000 --stats");
    assert_eq!(row(&ran, "count"), "1 interp+jit cached 0 count");
    ran.ok();
}

#[test]
fn the_cache_serves_a_kernel_whose_variables_have_moved() {
    let Some(desk) = Desk::with_jit() else { return };
    let run_with_padding = |bytes: u32| {
        let module = format!(
            ".version 8.0 .target sm_80 .address_size 64
             .global .b8 padding[{bytes}];
             .global .u32 answer = 42;
             .entry fetch(.param .u64 out) {{
                 .reg .b32 %r; .reg .b64 %d;
                 ld.param.u64 %d, [out]; ld.global.u32 %r, [answer]; st.global.u32 [%d], %r;
             }}"
        );
        let line = "run fetch.ptx --block 1 x=u32:0 --expect x=u32:42 --engine jit --stats";
        desk.write("fetch.ptx", module).run(line).fails(0, "the expectation holds")
    };
    assert!(row(&run_with_padding(4), "fetch").ends_with(" ms 0 fetch"));
    assert_eq!(row(&run_with_padding(1 << 20), "fetch"), "1 jit cached 0 fetch");
}

#[test]
fn stats_say_why_a_kernel_was_not_compiled() {
    let desk = Desk::new();
    let line = "run kernels.ptx _Z5storeIsEvPT_S0_ --block 1 i16:zeros:1 1 --repeat 2 --stats";
    let reason = |ran: Ran| {
        let row = row(&ran, "store");
        let start = "2 interp - 0 void store<short>(short*, short) (not compiled: ";
        row.strip_prefix(start).expect(&row).to_owned()
    };
    assert_eq!(reason(desk.run(&format!("{line} --engine interp"))), "the interpreter was chosen)");
    assert_eq!(
        reason(desk.run(&format!("{line} --check"))),
        "it is checked, profiled or scheduled)"
    );
    let without_llvm = desk.command(line).env("SOFTWARP_LLVM", "none").output().unwrap();
    assert!(reason(without_llvm.into()).starts_with("the JIT is off"));
    assert!(desk.run("env --stats").ok().contains("export SOFTWARP_STATS='1'"));
}

#[test]
fn the_perf_map_names_compiled_kernels() {
    let Some(desk) = Desk::with_jit() else { return };
    let line =
        "run kernels.ptx _Z5storeIsEvPT_S0_ --block 1 i16:zeros:1 1 --engine jit --perf-map -q";
    let mut child = desk.command(line).spawn().unwrap();
    assert!(child.wait().unwrap().success());
    let path = format!("/tmp/perf-{}.map", child.id());
    let map = fs::read_to_string(&path).unwrap();
    fs::remove_file(path).unwrap();
    let fields: Vec<&str> = map.lines().last().unwrap().splitn(3, ' ').collect();
    assert!(fields[..2].iter().all(|number| u64::from_str_radix(number, 16).unwrap() > 0));
    assert_eq!(fields[2], "void store<short>(short*, short)");
}

#[test]
fn a_fault_gives_the_name_and_the_lines_of_the_source() {
    let module = r#".version 8.0 .target sm_80 .address_size 64
        .file 1 "solver.cu"
        .file 2 "checks.h"
        .entry _Z4stepv() {
            .loc 1 30 5
            .loc 2 7 3, function_name $L__name, inlined_at 1 30 5
            trap;
        }
        .section .debug_str { $L__name: .b8 0 }"#;
    Desk::new().write("step.ptx", module).run("run step.ptx --block 1").fails(
        1,
        "kernel `step()`, PTX line 7 (checks.h:7, inlined at solver.cu:30), block (0, 0, 0)",
    );
}
