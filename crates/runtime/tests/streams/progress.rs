//! Work that waits for work which is submitted later.

use std::sync::{Arc, Barrier};

use softwarp_runtime::{Error, Event, Op};

use crate::{Device, fill, wait_until, write};

#[test]
fn a_spinning_kernel_is_released_by_any_later_work_in_another_stream() {
    for device in Device::all() {
        let other_device = Device::on(device.context.runtime());
        let flag = device.word();
        let done = device.word();
        let one = device.word();
        device.poke(one, 1);
        let releases: [&dyn Fn() -> Result<(), Error>; 5] = [
            &|| device.stream().submit(device.append(flag, 1)),
            &|| device.stream().copy(flag, one, 4),
            &|| device.stream().submit(fill(flag, 1)),
            &|| device.stream().submit(write(flag, 1)),
            &|| other_device.stream().submit(other_device.append(flag, 1)),
        ];
        for release in releases {
            device.poke(flag, 0);
            device.poke(done, 0);
            let waiting = device.stream();
            waiting.submit(device.launch("relay", 5, flag, done, 1)).unwrap();
            release().unwrap();
            waiting.synchronize().unwrap();
            assert_eq!(device.peek(done), 2);
        }
    }
}

#[test]
fn more_kernels_than_threads_may_each_wait_for_a_later_one() {
    const COUNT: u32 = 70;
    let device = Device::new();
    let baton = device.word();
    for value in (0..COUNT).rev() {
        device.stream().submit(device.relay(baton, value, baton)).unwrap();
    }
    device.context.synchronize().unwrap();
    assert_eq!(device.peek(baton), COUNT);
}

#[test]
fn thousands_of_streams_may_wait_on_values() {
    const COUNT: u32 = 3000;
    let device = Device::new();
    let flags: Vec<_> = (0..=COUNT).map(|_| device.word()).collect();
    // Each stream releases the one before it, and the host the last.
    for pair in flags.windows(2) {
        let stream = device.stream();
        stream.submit(wait_until(pair[1], 1)).unwrap();
        stream.submit(write(pair[0], 1)).unwrap();
    }
    let free = device.stream();
    let word = device.word();
    free.submit(device.append(word, 7)).unwrap();
    free.synchronize().unwrap();
    assert_eq!([word, flags[0]].map(|address| device.peek(address)), [7, 0]);

    device.poke(flags[COUNT as usize], 1);
    device.context.synchronize().unwrap();
    assert_eq!(device.peek(flags[0]), 1);
}

#[test]
fn a_value_that_the_host_writes_is_noticed_with_nobody_waiting() {
    let device = Device::new();
    let flag = device.word();
    let stream = device.stream();
    let (sender, receiver) = std::sync::mpsc::channel();
    stream.submit(wait_until(flag, 1)).unwrap();
    stream.submit(Op::Host(Arc::new(move |_: Option<&Error>| sender.send(7).unwrap()))).unwrap();
    assert!(!stream.is_idle().unwrap());
    device.poke(flag, 1);
    assert_eq!(receiver.recv(), Ok(7));
}

#[test]
fn host_functions_may_all_wait_for_each_other_and_for_the_host() {
    const COUNT: usize = 100;
    let device = Device::new();
    let barrier = Arc::new(Barrier::new(COUNT + 1));
    let word = device.word();
    for _ in 0..COUNT {
        let barrier = barrier.clone();
        let blocks = move |_: Option<&Error>| _ = barrier.wait();
        device.stream().submit(Op::Host(Arc::new(blocks))).unwrap();
    }
    let free = device.stream();
    free.submit(device.append(word, 7)).unwrap();
    free.synchronize().unwrap();
    assert_eq!(device.peek(word), 7);
    barrier.wait();
    device.context.synchronize().unwrap();
}

#[test]
fn an_event_holds_back_a_stream_that_could_otherwise_overtake() {
    let device = Device::new();
    let first = device.stream();
    let second = device.stream();
    let third = device.stream();
    let flag = device.word();
    let order = device.word();
    let event = Event::new();
    first.submit(wait_until(flag, 1)).unwrap();
    first.submit(device.append(order, 1)).unwrap();
    first.record(&event).unwrap();
    second.wait(&event).unwrap();
    second.submit(device.append(order, 2)).unwrap();
    third.submit(device.append(order, 3)).unwrap();
    third.submit(write(flag, 1)).unwrap();
    second.synchronize().unwrap();
    assert_eq!(device.peek(order), 312);
}

#[test]
fn kernels_of_independent_streams_run_in_the_order_of_submission() {
    let device = Device::new();
    let streams = [(); 4].map(|()| device.stream());
    for round in 0..200 {
        let order = device.word();
        for digit in 1..=9 {
            let stream = &streams[(digit * digit + round) as usize % streams.len()];
            stream.submit(device.append(order, digit)).unwrap();
        }
        // Whichever stream is waited for first makes no difference.
        streams[round as usize % streams.len()].synchronize().unwrap();
        device.context.synchronize().unwrap();
        assert_eq!(device.peek(order), 123_456_789);
    }
}

#[test]
fn an_interrupt_ends_every_kind_of_wait() {
    let device = Device::new();
    let flag = device.word();
    device.stream().submit(device.relay(flag, 1, flag)).unwrap();
    device.stream().submit(device.relay(flag, 1, flag)).unwrap();
    device.stream().submit(wait_until(flag, 1)).unwrap();
    let later = device.stream();
    later.submit(device.append(device.word(), 1)).unwrap();
    later.synchronize().unwrap();
    device.context.runtime().interrupt();
    assert!(device.context.synchronize().unwrap_err().to_string().contains("interrupted"));
}
