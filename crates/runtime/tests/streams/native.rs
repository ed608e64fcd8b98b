//! Native work in streams.

use softwarp_runtime::{Error, Executable, MemoryKind, Native, Op, Runtime, Settings, SharedGraph};

use crate::{Device, wait_until, write};

/// `*to = 2 * *from`, through raw pointers, as a library would do it.
fn double(device: &Device, from: u64, to: u64) -> Result<Op, Error> {
    let body = move |_: &Runtime| {
        // SAFETY: both words are declared, and so were checked to be device memory.
        unsafe { *(to as *mut u32) = 2 * *(from as *const u32) };
        Ok(())
    };
    let reads = from..from + 4;
    let writes = to..to + 4;
    Native::new(device.context.runtime(), "double", &[reads], &[writes], body).map(Op::Native)
}

#[test]
fn it_runs_in_stream_order() {
    let device = Device::new();
    let flag = device.word();
    let word = device.word();
    let stream = device.stream();
    stream.submit(wait_until(flag, 1)).unwrap();
    stream.submit(device.append(word, 3)).unwrap();
    stream.submit(double(&device, word, word).unwrap()).unwrap();
    stream.submit(device.append(word, 1)).unwrap();
    device.stream().submit(write(flag, 1)).unwrap();
    stream.synchronize().unwrap();
    assert_eq!(device.peek(word), 61);
}

#[test]
fn it_is_captured_and_runs_at_each_launch() {
    let device = Device::new();
    let word = device.word();
    device.poke(word, 1);
    let stream = device.stream();
    stream.begin_capture(SharedGraph::default(), Vec::new(), true).unwrap();
    stream.submit(double(&device, word, word).unwrap()).unwrap();
    let executable = Executable::new(&stream.end_capture().unwrap().lock()).unwrap();
    device.context.synchronize().unwrap();
    assert_eq!(device.peek(word), 1);
    for _ in 0..3 {
        stream.launch_graph(&executable).unwrap();
    }
    stream.synchronize().unwrap();
    assert_eq!(device.peek(word), 8);
}

#[test]
fn its_failure_sticks_to_the_context_and_later_work_is_skipped() {
    let device = Device::new();
    let flag = device.word();
    let word = device.word();
    device.poke(word, 1);
    let fails =
        Native::new(device.context.runtime(), "getrf", &[], &[], |_| Err("singular".into()));
    let stream = device.stream();
    stream.submit(wait_until(flag, 1)).unwrap();
    stream.submit(Op::Native(fails.unwrap())).unwrap();
    stream.submit(double(&device, word, word).unwrap()).unwrap();
    device.poke(flag, 1);
    assert_eq!(stream.synchronize().unwrap_err().to_string(), "`getrf` failed: singular");
    assert!(device.context.check().is_err());
    assert_eq!(device.peek(word), 1);
}

#[test]
fn what_it_declares_must_be_allocated() {
    let device = Device::new();
    let word = device.word();
    let is_refused = |outcome: Result<(), Error>| matches!(outcome, Err(Error::OutOfRange { .. }));
    assert!(is_refused(double(&device, word + 1, word).map(drop)));
    assert!(is_refused(double(&device, word, 0).map(drop)));
    let described = double(&device, word, word).unwrap();
    device.context.free(word).unwrap();
    assert!(is_refused(device.stream().submit(described)));
}

#[test]
fn the_checker_knows_what_it_wrote() {
    let findings_of_reading = |offset: u64| {
        let mut settings = Settings::default();
        settings.watch.check = true;
        let device = Device::with(settings);
        let fresh = device.context.alloc(8, MemoryKind::Device).unwrap();
        let word = device.word();
        let stream = device.stream();
        stream.submit(double(&device, word, fresh).unwrap()).unwrap();
        stream.synchronize().unwrap();
        // The kernel's branch depends on the word that it reads.
        stream.submit(device.relay(fresh + offset, device.peek(fresh + offset), word)).unwrap();
        stream.synchronize().unwrap();
        device.context.runtime().monitor().unwrap().report().findings.len()
    };
    assert_eq!(findings_of_reading(0), 0);
    assert_eq!(findings_of_reading(4), 1, "the word after it is uninitialised");
}

#[test]
fn the_checker_sees_what_it_reaches_through_pointers() {
    let mut settings = Settings::default();
    settings.watch.check = true;
    let device = Device::with(settings);
    let runtime = device.context.runtime();
    let word = device.word();
    let batched = Native::new(runtime, "batched", &[], &[], |_| Ok(())).unwrap();
    let batched = batched.with_indirect(move |_| [Vec::from_iter(Some(word..word + 4)), vec![]]);
    device.stream().submit(Op::Native(batched)).unwrap();
    device.stream().submit(device.append(word, 1)).unwrap();
    device.context.synchronize().unwrap();

    let findings = runtime.monitor().unwrap().report().findings;
    assert!(findings.iter().any(|finding| finding.message.contains("read by `batched`")));
}
