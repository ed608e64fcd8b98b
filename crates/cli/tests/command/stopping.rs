//! Runs that end early: at the time limit, on a signal, or when nobody reads their output.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::{Desk, Ran};

#[test]
fn the_time_limit_stops_an_endless_kernel() {
    Desk::new()
        .run("run kernels.ptx spin --grid 4 --block 64 i32:0, --timeout 0.1")
        .fails(1, "time");
}

#[test]
fn the_time_limit_stops_endless_short_launches() {
    let line =
        "run kernels.ptx scale --block 1 f32:1, 1 --repeat 18446744073709551615 --timeout 0.2";
    Desk::new().run(line).fails(1, "time");
}

#[test]
fn ctrl_c_stops_an_endless_kernel_and_leaves_the_old_output() {
    let desk = Desk::new();
    let job = "version = 1
        module = 'kernels.ptx'
        buffers.flag = { type = 'i32', shape = 1 }
        steps = [{ output = { buffer = 'flag' } }, \
               { kernel = 'spin', grid = 1, block = 1, args = ['flag'] }]
        outputs = [{ buffer = 'flag', file = 'flag.csv' }]";
    let mut command =
        desk.write("job.toml", job).write("flag.csv", "old").command("run job.toml --timeout 100");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // The first step's output shows that the steps have begun.
    assert_eq!(
        BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap(),
        "0"
    );
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -INT {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
    Ran::from(child.wait_with_output().unwrap()).fails(130, "interrupted");
    assert_eq!(desk.text("flag.csv"), "old");
    assert!(
        desk.path("").read_dir().unwrap().all(|entry| !entry
            .unwrap()
            .file_name()
            .to_string_lossy()
            .starts_with('.'))
    );
}

#[test]
fn a_reader_that_leaves_early_is_no_error_and_hides_none() {
    let desk = Desk::new();
    let unread = |rest: &str| {
        let mut command = desk.command(&format!(
            "run kernels.ptx scale --block 1 x=f32:range:500000 2 --print x {rest}"
        ));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop(child.stdout.take());
        Ran::from(child.wait_with_output().unwrap())
    };
    unread("--save x=x.npy").ok();
    assert_eq!(desk.array("x.npy").len(), 500_000);
    unread("--expect x=f32:zeros:500000").fails(1, "not as expected");
}

#[test]
fn a_full_disk_is_an_error() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let output = Desk::new()
        .command("run kernels.ptx scale --block 1 x=f32:1, 2 --print x")
        .stdout(full)
        .output();
    Ran::from(output.unwrap()).fails(1, "No space left");
}
