//! Faults around the command: a cache that is damaged, unusable, full or shared; little memory; a
//! kill.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Desk, Ran};

const COMPILED: &str = "run kernels.ptx scale --block 2 x=f32:1,2 3 --print x --engine jit";
const RESULT: &str = "3.0\n6.0\n";

impl Desk {
    /// A desk whose command can compile, if there is an LLVM.
    pub(crate) fn with_jit() -> Option<Self> {
        let desk = Self::new();
        let items = desk.run("doctor --json").json()["items"].take();
        let found = items
            .as_array()
            .unwrap()
            .iter()
            .any(|item| item["name"] == "LLVM" && item["found"] == true);
        if !found {
            assert!(std::env::var_os("TESTS_NEED_JIT").is_none(), "there is no LLVM");
            eprintln!("skipped: there is no LLVM");
        }
        found.then_some(desk)
    }

    /// Runs `line` after the shell has run `setup`.
    fn run_after(&self, setup: &str, line: &str) -> Ran {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{setup}; exec \"$0\" {line}"), env!("CARGO_BIN_EXE_softwarp")]);
        shell
            .current_dir(&self.0)
            .env("SOFTWARP_CACHE", self.path("cache"))
            .output()
            .unwrap()
            .into()
    }
}

/// The regular files under `folder`, but not the links to the drop-in libraries.
fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(Result::unwrap);
    let within = |entry: fs::DirEntry| match entry.file_type().unwrap() {
        kind if kind.is_dir() => files(&entry.path()),
        kind => Vec::from_iter(kind.is_file().then(|| entry.path())),
    };
    entries.flat_map(within).collect()
}

#[test]
fn a_damaged_cache_costs_no_result() {
    let Some(desk) = Desk::with_jit() else { return };
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.fill(0xcc),
        |bytes| {
            for byte in bytes.iter_mut().skip(100).step_by(50) {
                *byte ^= 1;
            }
        },
    ];
    assert_eq!(desk.run(COMPILED).ok(), RESULT);
    for damage in damages {
        for path in files(&desk.path("cache")) {
            let mut bytes = fs::read(&path).unwrap();
            damage(&mut bytes);
            fs::write(path, bytes).unwrap();
        }
        assert_eq!(desk.run(COMPILED).ok(), RESULT);
    }
}

#[test]
fn a_cache_that_cannot_be_written_costs_no_result() {
    let Some(desk) = Desk::with_jit() else { return };
    // No file may grow, as on a full disk.
    assert_eq!(desk.run_after("trap '' XFSZ; ulimit -f 0", COMPILED).ok(), RESULT);
    assert_eq!(desk.run_after("chmod -R a-w cache", COMPILED).ok(), RESULT);
    assert_eq!(
        desk.run_after("chmod -R u+w cache; export SOFTWARP_CACHE=$PWD/table.csv/cache", COMPILED)
            .ok(),
        RESULT
    );
}

#[test]
fn many_processes_share_one_cache() {
    let Some(desk) = Desk::with_jit() else { return };
    let start =
        |_| desk.command(COMPILED).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    for child in Vec::from_iter((0..8).map(start)) {
        assert_eq!(Ran::from(child.wait_with_output().unwrap()).ok(), RESULT);
    }
}

#[test]
fn a_write_that_is_killed_or_fails_leaves_the_old_file() {
    let desk = Desk::new();
    let line =
        "run kernels.ptx scale --block 1 x=f32:range:100000 2 --save x=x.npy --engine interp";
    // The system kills a process whose file passes this size.
    assert_eq!(
        desk.write("x.npy", "old").run_after("ulimit -c 0; ulimit -f 64", line).status,
        None
    );
    desk.run_after("trap '' XFSZ; ulimit -f 64", line).fails(1, "x.npy: ");
    assert_eq!(desk.text("x.npy"), "old");
}

#[test]
fn four_gibibytes_of_address_space_are_enough_and_more_is_refused() {
    let desk = Desk::new();
    let limit = "ulimit -v 4194304";
    desk.run_after(limit, "run version-1.toml").ok();
    desk.run_after(limit, "run kernels.ptx scale --block 1 f32:zeros:2000000000 2")
        .fails(1, "out of device memory");
}

#[test]
fn many_threads_leave_address_space_for_the_program() {
    let Some(desk) = Desk::with_jit() else { return };
    // The C library allows as many heaps as it would on a machine of 64 cores.
    let setup = "ulimit -v 4194304; export MALLOC_ARENA_TEST=512";
    let line = "run kernels.ptx scale --block 2 --buffer y=f32:zeros:99999999 x=f32:1,2 3 --print \
                x --engine jit --threads 256";
    assert_eq!(desk.run_after(setup, line).ok(), RESULT);
}

#[test]
fn ptx_that_needs_more_memory_than_there_is_is_refused() {
    let desk = Desk::new();
    let kernel =
        |body: String| format!(".version 8.0 .target sm_80\n.entry k() {{ .reg .f32 %x; {body} }}");
    desk.write("long.ptx", kernel(" ".repeat(60 << 20)))
        .write("rich.ptx", kernel("sin.approx.f32 %x, %x;".repeat(50_000)));
    let limit = "ulimit -v 600000";
    desk.run_after(limit, "inspect long.ptx")
        .fails(1, "long.ptx: loading the PTX needs about 900 MiB");
    desk.run_after(limit, "run rich.ptx --block 1")
        .fails(1, "rich.ptx:2:8: preparing this kernel needs about");
}
