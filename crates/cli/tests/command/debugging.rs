//! `softwarp debug`, driven by scripts. The terminal and the adapter are in `.ci/steps/debugger.sh`.

use std::io::Write;
use std::process::Stdio;

use crate::Desk;

const SOURCE: &str = include_str!("../fixtures/debugged.cu");
const PTX: &str = include_str!("../fixtures/debugged.ptx");
const BRANCHES: &str = "branches --grid 40 --block 64 out=i32:zeros:2560";
const REVERSAL: &str = "reversal --grid 100 --block 64 values=i32:range:6400";

/// Replaces each `@name@` by the number of the source line that ends with the comment `name`.
fn numbered(text: &str) -> String {
    let mut text = text.to_owned();
    for (index, line) in SOURCE.lines().enumerate() {
        if let Some((_, name)) = line.rsplit_once("// ") {
            text = text.replace(&format!("@{name}@"), &(index + 1).to_string());
        }
    }
    text
}

/// Runs a session on the kernels of the fixture.
#[track_caller]
fn session(launch: &str, script: &str) {
    session_with(PTX, launch, script);
}

/// In a script, the lines that start with `> ` are commands. Each other line must be part of a line
/// that the command above it prints, in order.
#[track_caller]
fn session_with(ptx: &str, launch: &str, script: &str) {
    let desk = Desk::new();
    desk.write("debugged.cu", SOURCE).write("debugged.ptx", ptx);
    let script = numbered(script);
    let lines = || script.lines().map(str::trim).filter(|line| !line.is_empty());
    let log = std::fs::File::create(desk.path("log")).unwrap();
    let mut command = desk.command(&format!("debug debugged.ptx {launch}"));
    command.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
    let mut child = command.spawn().unwrap();
    for line in lines().filter_map(|line| line.strip_prefix("> ")) {
        writeln!(child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }
    assert!(child.wait().unwrap().success());

    let log = desk.text("log");
    let mut answers = log.split("(softwarp) ").skip(1);
    let mut answer = "".lines();
    for line in lines() {
        if line.starts_with("> ") {
            answer = answers.next().unwrap_or_else(|| panic!("no `{line}` in:\n{log}")).lines();
            answer.next();
        } else {
            assert!(answer.any(|shown| shown.contains(line)), "no `{line}` in:\n{log}");
        }
    }
}

#[test]
fn a_condition_stops_one_thread_of_many() {
    let script = "
        > break @store@ if i == 2021
        > run
        block (31,0,0), thread (37,0,0), warp 1, lane 5
        Breakpoint 1, branches (out=0x
        out[i] = value;
        > print value
        value = 24252
        > print out[2021 - 32] + out[2021]
        = 23870
        > continue
        exited with status 0";
    session(BRANCHES, script);
}

#[test]
fn each_side_of_a_divergent_branch_has_its_own_lanes_and_values() {
    let script = "
        > break @else@ if blockIdx.x == 0
        > run
        thread (1,0,0)
        > print value
        value = 10
        > info warps
        lanes 0xeeeeeeee  debugged.cu:@else@  running
        warp 1   lanes 0xffffffff
        > lanes i % 4 == 0
        lane 0: true
        lanes 1-3: false
        > step
        twice (value=1) at debugged.cu:@in twice@ [inlined]
        > backtrace
        #0  twice
        #1  branches
        > finish
        > next
        out[i] = value;
        > lanes value
        lane 0: 1
        lane 1: 12
        lane 4: 41
        > lane 4
        > reverse-next
        // then
        > print value
        value = 40";
    session(BRANCHES, script);
}

#[test]
fn a_step_over_a_barrier_lets_the_other_warps_fill_a_shared_array() {
    let script = "
        > break @barrier@
        > run
        > print slots[30]@4
        {30, 31, 0, 0}
        > next
        // drain
        > print slots[30]@4
        {30, 31, 32, 33}
        > print t
        t = 0
        > thread 63
        > print slots[t]
        = 63
        > thread 0
        > reverse-next
        // barrier
        > print slots[32]
        = 0";
    session(REVERSAL, script);
}

#[test]
fn each_call_of_a_recursion_has_its_own_variables() {
    let script = "
        > break @base case@ if threadIdx.x == 3
        > run
        > backtrace
        #0  factorial (n=1) at debugged.cu:@base case@
        #1  factorial (n=2) at debugged.cu:@recursive call@
        #3  factorial (n=4)
        #4  branches
        > up 2
        > print n
        n = 3
        > print below
        <not yet assigned>
        > finish
        Value returned: 6
        factorial (n=4)
        > next
        // product
        > print below
        below = 6
        > delete
        > reverse-step
        factorial (n=3)
        > reverse-finish
        factorial (n=4) at debugged.cu:@recursive call@
        > next
        // product";
    session(BRANCHES, script);
}

#[test]
fn watchpoints_find_the_writer_forwards_and_backwards() {
    let script = "
        > tbreak @drain@ if blockIdx.x == 90 && t == 2
        > run
        > watch slots[61]
        shared memory of block (90,0,0)
        > reverse-continue
        Old value = 5757
        New value = 5821
        block (90,0,0), thread (61,0,0)
        // fill
        > delete
        > watch values[70]
        > reverse-continue
        Old value = 70
        New value = 121
        block (1,0,0), thread (6,0,0)
        > print values[70] + values[5000]
        = 5070
        > reverse-continue
        start of the launch
        > delete
        > watch values[6399]
        > continue
        New value = 6336
        block (99,0,0), thread (63,0,0)
        > continue
        the expectation holds";
    let reversed = (0..6400).map(|index| (index / 64 * 64 + 63 - index % 64).to_string());
    let values = Vec::from_iter(reversed).join(",");
    session(&format!("{REVERSAL} --expect values=i32:{values}"), script);
}

#[test]
fn a_step_back_restores_memory_and_variables() {
    let script = "
        > break @end@ if i == 2559
        > run
        > print out[i]
        = 30732
        > reverse-next
        // call
        > print out[i]
        = 30708
        > reverse-next 2
        // else
        > print out[i] + value
        = 25590
        > continue
        Breakpoint 1
        > print out[i]
        = 30732
        > finish
        The launch has ended.
        > print out[0]
        = 2
        > print value
        <gone with its thread>";
    session(BRANCHES, script);
}

#[test]
fn the_focus_goes_to_threads_that_have_ended_or_not_begun() {
    let script = "
        > tbreak @store@ if i == 640
        > run
        > block 3 thread 9
        > print value
        value = 2412
        > cuda block (39,0,0) thread (60,0,0)
        // store
        > print i
        i = 2556
        > block 40
        error: there is no block (40,0,0)";
    session(BRANCHES, script);
}

#[test]
fn values_of_each_type_and_space_are_shown() {
    let script = r#"
        > break @all set@
        > run
        > lane 7
        > print particle
        {id = 7, position = {0.25, 1.1}, colour = Green, spin = -3, name = 0x
        > print local->name
        "muon"
        > print &local->position[1]
        <local+
        > print shared - spare + *shared
        = 7.25
        > print weights
        {0.5, 0.25, 0.125}
        > print/x total
        0x20
        > print particle.colour == Green
        true
        > whatis local
        Particle *
        > x/2fw weights
        0.5	0.25"#;
    session("types --block 32 --shared 128 f32:zeros:32", script);
}

#[test]
fn a_fault_at_full_speed_stops_with_its_thread_and_its_history() {
    let script = "
        > run
        Fault: out-of-bounds write
        block (1,0,0), thread (6,0,0)
        // stray
        > print values[i] + values[0] + values[100]
        = 2
        > reverse-next 2
        > print values[i]
        = 0
        > continue
        Fault: out-of-bounds write
        > continue
        exited with status 1";
    session("failing --grid 4 --block 64 i32:zeros:256 1000000000000", script);
}

#[test]
fn brkpt_stops_and_the_kernel_goes_on() {
    let script = "
        > run
        thread (9,0,0)
        Stopped by __brkpt()
        > continue
        exited with status 0";
    session("breaking --block 32 i32:zeros:32", script);
}

#[test]
fn a_race_stops_at_its_second_access() {
    let script = "
        > run
        error[race]
        thread (40,0,0)
        > watch slot
        > reverse-continue
        New value = 3
        thread (3,0,0)
        > delete
        > continue
        error[race]
        > continue
        exited with status 1";
    session("racing --block 64 i32:zeros:64 --check", script);
}

#[test]
fn the_heap_and_the_clock_repeat_when_going_back() {
    let script = "
        > break @freed@
        > run
        > reverse-next 2
        // clock read
        > next
        > print out[0] == *block && out[0] != 0
        true
        > continue
        Breakpoint 1
        > continue
        exited with status 0";
    session("outside --block 32 i64:zeros:32", script);
}

#[test]
fn a_triton_kernel_has_lines_inlined_frames_and_registers() {
    let script = "
        > break triton_kernels.py:19 if blockIdx.x == 2
        > run
        triton_kernels.py:19
        > print columns
        error: there is no `columns` here
        > next
        > print softmax_param_2
        = 100
        > delete
        > break standard.py:170
        > continue
        > backtrace
        standard.py:170 [inlined]
        standard.py:191 [inlined]
        triton_kernels.py:21
        > print %r18 + %r20
        = 100";
    let ptx = include_str!("../../../../conformance/programs/triton_softmax.ptx");
    session_with(
        ptx,
        "--grid 3 --block 128 --shared 64 f32:zeros:300 f32:zeros:300 100 0 0",
        script,
    );
}

#[test]
fn bad_input_is_an_error_and_the_session_goes_on() {
    let script = "
        > print i
        error: the program is not running
        > break @no code@
        at debugged.cu:@branch@, as line @no code@ has no code
        > break debugged.cu:5
        is not bound
        > break nowhere if (
        error: expected a value
        > frobnicate
        error: there is no command
        > run
        Breakpoint 1
        > print out[1 << 30] / 0
        error: cannot access memory
        > watch i
        error: `i` is not in memory
        > condition 1 missing
        > continue
        error: in the condition: there is no `missing` here
        > print i
        i = 32";
    session(BRANCHES, script);
}

#[test]
fn damaged_debug_data_leaves_the_lines() {
    let (code, data) = PTX.split_once(".debug_info").unwrap();
    let damaged =
        format!("{code}.debug_info{}", data.replacen(".b32 .debug_abbrev", ".b32 99999", 1));
    let script = "
        > break @store@
        > run
        error: the debug data is damaged
        out[i] = value;
        > print threadIdx.x + blockDim.x
        = 64";
    session_with(&damaged, BRANCHES, script);
}
