//! Graphs run by their edges.

use softwarp_runtime::{Event, Executable, Graph, Op, SharedGraph};

use crate::{Device, wait_until, write};

fn chain(ops: impl IntoIterator<Item = Op>) -> Graph {
    let mut graph = Graph::default();
    let mut last = None;
    for op in ops {
        last = Some(graph.add(op, last.as_slice()).unwrap());
    }
    graph
}

#[test]
fn a_branch_may_spin_until_a_later_branch_has_run() {
    for device in Device::all() {
        let flag = device.word();
        let order = device.word();
        // Two branches hand a flag to and fro, one of them from inside a child graph.
        let child = chain([
            device.relay(flag, 1, flag),
            device.append(order, 2),
            device.relay(flag, 3, flag),
        ]);
        let mut graph = Graph::default();
        let root = graph.add(device.append(order, 1), &[]).unwrap();
        let left = graph.add(Op::Graph(SharedGraph::new(child)), &[root]).unwrap();
        let right = graph.add(device.relay(flag, 0, flag), &[root]).unwrap();
        let right = graph.add(device.relay(flag, 2, flag), &[right]).unwrap();
        graph.add(device.append(order, 3), &[left, right]).unwrap();

        let stream = device.stream();
        stream.launch_graph(&Executable::new(&graph).unwrap()).unwrap();
        stream.submit(device.append(order, 4)).unwrap();
        stream.synchronize().unwrap();
        assert_eq!([flag, order].map(|address| device.peek(address)), [4, 1234]);
    }
}

#[test]
fn a_graph_keeps_its_place_in_its_stream_even_with_no_nodes() {
    let device = Device::new();
    let before = device.word();
    let inside = device.word();
    let order = device.word();
    let mut graph = chain([wait_until(inside, 1), device.append(order, 4)]);
    graph.add(device.append(order, 2), &[]).unwrap();

    let stream = device.stream();
    stream.submit(wait_until(before, 1)).unwrap();
    stream.launch_graph(&Executable::new(&Graph::default()).unwrap()).unwrap();
    stream.launch_graph(&Executable::new(&graph).unwrap()).unwrap();
    stream.submit(device.append(order, 5)).unwrap();
    let other = device.stream();
    for op in [device.append(order, 1), write(before, 1), wait_until(order, 12)] {
        other.submit(op).unwrap();
    }
    other.submit(device.append(order, 3)).unwrap();
    other.submit(write(inside, 1)).unwrap();
    stream.synchronize().unwrap();
    assert_eq!(device.peek(order), 12345);
}

#[test]
fn launches_of_one_executable_never_overlap() {
    let device = Device::new();
    let flag = device.word();
    let order = device.word();
    let graph = chain([device.append(order, 1), wait_until(flag, 1), device.append(order, 2)]);
    let executable = Executable::new(&graph).unwrap();
    device.stream().launch_graph(&executable).unwrap();
    device.stream().launch_graph(&executable).unwrap();
    device.stream().submit(write(flag, 1)).unwrap();
    device.context.synchronize().unwrap();
    assert_eq!(device.peek(order), 1212);
}

#[test]
fn event_nodes_order_one_branch_against_other_streams() {
    let device = Device::new();
    let flag = device.word();
    let order = device.word();
    let before = Event::new();
    let within = Event::new();
    let earlier = device.stream();
    earlier.submit(wait_until(flag, 1)).unwrap();
    earlier.submit(device.append(order, 3)).unwrap();
    earlier.record(&before).unwrap();

    let mut graph = chain([Op::Wait(before), device.append(order, 4)]);
    let free = graph.add(device.append(order, 1), &[]).unwrap();
    graph.add(Op::Record(within.clone()), &[free]).unwrap();
    device.stream().launch_graph(&Executable::new(&graph).unwrap()).unwrap();

    let later = device.stream();
    later.wait(&within).unwrap();
    later.submit(device.append(order, 2)).unwrap();
    later.submit(write(flag, 1)).unwrap();
    device.context.synchronize().unwrap();
    assert_eq!(device.peek(order), 1234);
}
