//! How lanes, warps and CTAs wait for each other, on kernels built straight in the IR.

use std::sync::Arc;

use softwarp_interp::Interpreter;
use softwarp_ir::*;
use softwarp_machine::{FULL, FaultKind, InterpreterOnly, Launch, Memory, Pool, Purpose, Simd};

const WORDS: usize = 256;

/// Builds a kernel with 1 kB of shared memory from `body`, which gets `%tid.x`.
fn kernel(body: impl FnOnce(&mut Builder, Value)) -> Kernel {
    let mut info = Info {
        name: "test".into(),
        param_size: 8,
        shared_size: 1024,
        target: 80,
        ..Info::default()
    };
    let mut b = Builder::new(info.locations.places.push(Location::default()));
    let thread = b.special(Special::Thread(0));
    body(&mut b, thread);
    let mut functions = PrimaryMap::new();
    let entry = functions.push(b.function);
    Kernel::new(Program { info, functions, entry }, Options::default()).unwrap()
}

fn launch(blocks: u32, threads: u32, cluster: Option<[u32; 3]>) -> (Launch, u64) {
    let memory = Arc::new(Memory::with_size(0).unwrap());
    let out = memory.allocate(4 * WORDS as u64, Purpose::Device).unwrap();
    let mut launch = Launch::new(memory, [blocks, 1, 1], [threads, 1, 1], out.to_le_bytes().into());
    launch.cluster = cluster;
    (launch, out)
}

fn words(launch: &Launch, out: u64) -> Vec<u32> {
    let mut bytes = [0; 4 * WORDS];
    launch.memory.read(out, &mut bytes).unwrap();
    bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect()
}

/// The output buffer after a run, which must be the same with every level of vector instructions.
fn run(kernel: &Kernel, blocks: u32, threads: u32) -> Result<Vec<u32>, FaultKind> {
    run_clusters(kernel, blocks, threads, None)
}

fn run_clusters(
    kernel: &Kernel,
    blocks: u32,
    threads: u32,
    cluster: Option<[u32; 3]>,
) -> Result<Vec<u32>, FaultKind> {
    let [first, rest @ ..] = [Simd::Baseline, Simd::Avx2, Simd::Avx512].map(|simd| {
        let (launch, out) = launch(blocks, threads, cluster);
        let interpreter = &Interpreter::new(Arc::new(kernel.clone()), simd);
        Pool::new(1)
            .run(&InterpreterOnly { kernel, interpreter }, &launch, &|| {})
            .map_err(|fault| fault.kind)?;
        Ok(words(&launch, out))
    });
    assert!(rest.iter().all(|other| *other == first));
    first
}

fn address(b: &mut Builder, index: Value) -> Value {
    let zero = b.b32(0);
    let base = b.load(Access::weak(Space::Param, 8), zero)[0];
    let offset = b.binary_imm(Binary::Mul, index, 4);
    let offset = b.unary(Unary::ZeroExtend, offset);
    b.binary(Binary::Add, base, offset)
}

fn output(b: &mut Builder, index: Value, value: Value) {
    let address = address(b, index);
    b.store(Access::weak(Space::Global, 4), address, &[value]);
}

fn volatile(space: Space) -> Access {
    Access { order: Order::Volatile, ..Access::weak(space, 4) }
}

/// Runs `body` again until it gives true.
fn until(b: &mut Builder, body: impl FnOnce(&mut Builder) -> Value) {
    let again = b.new_block();
    let after = b.new_block();
    b.fall_into(again);
    let done = body(b);
    b.branch(done, after, again);
    b.switch_to(after);
}

fn barrier(b: &mut Builder, id: u32, threads: u32) {
    let args = [b.b32(id), b.b32(threads)];
    b.effect(Op::Barrier { kind: Barrier::Sync, aligned: true }, &args);
}

#[test]
fn lanes_keep_their_values_when_they_leave_a_loop_and_meet_after_it() {
    let fibonacci = kernel(|b, thread| {
        let turns = b.var(Type::B32);
        let x = b.var(Type::B32);
        let y = b.var(Type::B32);
        let one = b.b32(1);
        b.set(y, one);
        until(b, |b| {
            let old_x = b.get(x);
            let old_y = b.get(y);
            let turn = b.get(turns);
            let sum = b.binary(Binary::Add, old_x, old_y);
            let next = b.binary(Binary::Add, turn, one);
            for (var, value) in [(x, old_y), (y, sum), (turns, next)] {
                b.set(var, value);
            }
            b.compare(Compare::Eq, turn, thread)
        });
        let x = b.get(x);
        let together = b.value(Op::ActiveMask, &[], Type::B32);
        let result = b.binary(Binary::And, x, together);
        output(b, thread, result);
    });
    let expected: Vec<u32> = std::iter::successors(Some((1, 1)), |&(x, y)| Some((y, x + y)))
        .map(|p| p.0)
        .take(32)
        .collect();
    assert_eq!(run(&fibonacci, 1, 32).unwrap()[..32], expected);
}

#[test]
fn each_thread_can_wait_for_the_one_above_it_across_warps_and_blocks() {
    let relay = kernel(|b, thread| {
        let block = b.special(Special::Block(0));
        let first = b.binary_imm(Binary::Mul, block, 40);
        let number = b.binary(Binary::Add, first, thread);
        let last = b.b32(119);
        let counter = b.b32(200);
        let my_turn = b.binary(Binary::Sub, last, number);
        let counter = address(b, counter);
        until(b, |b| {
            let turn = b.load(volatile(Space::Global), counter)[0];
            b.compare(Compare::Eq, turn, my_turn)
        });
        let next = b.binary_imm(Binary::Add, my_turn, 1);
        b.store(volatile(Space::Global), counter, &[next]);
    });
    assert_eq!(run(&relay, 3, 40).unwrap()[200], 120);
}

#[test]
fn a_collective_meets_from_two_places() {
    let swap = kernel(|b, thread| {
        let full = b.b32(FULL);
        let partner = b.binary_imm(Binary::Xor, thread, 1);
        let odd = b.binary_imm(Binary::And, thread, 1);
        for (side, added) in [(0, 100), (1, 200)] {
            let here = b.compare_imm(Compare::Eq, odd, side);
            let after = b.begin_if(here);
            let mine = b.binary_imm(Binary::Add, thread, added);
            let theirs =
                b.value(Op::Collective(Collective::Shuffle), &[full, mine, partner], Type::B32);
            output(b, thread, theirs);
            b.fall_into(after);
        }
    });
    assert_eq!(run(&swap, 1, 32).unwrap()[..4], [201, 100, 203, 102]);
}

#[test]
fn waits_that_cannot_end_are_errors() {
    let too_few_threads = kernel(|b, _| barrier(b, 1, 96));
    let nobody_writes = kernel(|b, _| {
        until(b, |b| {
            let flag = b.b32(0);
            let flag = b.load(volatile(Space::Shared), flag)[0];
            b.compare_imm(Compare::Eq, flag, 77)
        });
    });
    let absent_members = kernel(|b, thread| {
        let few = b.compare_imm(Compare::LtU, thread, 5);
        let full = b.b32(FULL);
        let after = b.begin_if(few);
        b.effect(Op::Collective(Collective::Sync), &[full]);
        b.fall_into(after);
        barrier(b, 0, 0);
    });
    for stuck in [too_few_threads, nobody_writes, absent_members] {
        assert!(matches!(run(&stuck, 1, 64), Err(FaultKind::Deadlock(_))));
    }
    assert!(matches!(
        run(&kernel(|b, _| barrier(b, 16, 0)), 1, 64),
        Err(FaultKind::IllegalInstruction(_))
    ));
}

#[test]
fn one_stray_lane_among_contiguous_ones_faults() {
    let stray = kernel(|b, thread| {
        let offset = b.binary_imm(Binary::Mul, thread, 4);
        b.store(Access { offset: 900, ..Access::weak(Space::Shared, 4) }, offset, &[thread]);
    });
    assert!(run(&stray, 1, 31).is_ok());
    assert_eq!(
        run(&stray, 1, 32).unwrap_err().to_string(),
        "out-of-bounds write of 4 bytes at shared address 0x400"
    );
}

/// A kernel in which each thread writes its word, calls `meet`, and then copies the word of the
/// thread whose number differs by `partner`'s bits to 128 further on.
fn exchange(partner: u64, meet: impl FnOnce(&mut Builder)) -> Kernel {
    kernel(|b, thread| {
        let block = b.special(Special::Block(0));
        let size = b.special(Special::BlockSize(0));
        let first = b.binary(Binary::Mul, block, size);
        let number = b.binary(Binary::Add, first, thread);
        let value = b.binary_imm(Binary::Add, number, 1000);
        output(b, number, value);
        meet(b);
        let other = b.binary_imm(Binary::Xor, number, partner);
        let other = address(b, other);
        let seen = b.load(volatile(Space::Global), other)[0];
        let index = b.binary_imm(Binary::Add, number, 128);
        output(b, index, seen);
    })
}

#[test]
fn the_barriers_of_a_warpgroup_and_of_a_cluster_hold_their_warps() {
    let expected: Vec<u32> = (0..128).map(|number| 1000 + (number ^ 96)).collect();
    let warpgroup = exchange(96, |b| b.effect(Op::GroupBarrier(GroupBarrier::Warpgroup), &[]));
    assert_eq!(run(&warpgroup, 1, 128).unwrap()[128..], expected);

    let cluster = exchange(96, |b| {
        b.effect(Op::GroupBarrier(GroupBarrier::ClusterArrive), &[]);
        b.effect(Op::GroupBarrier(GroupBarrier::ClusterWait), &[]);
    });
    assert_eq!(run_clusters(&cluster, 2, 64, Some([2, 1, 1])).unwrap()[128..], expected);
    // Without the cluster, the first CTA goes on alone.
    assert_eq!(run(&cluster, 2, 64).unwrap()[128], 0);
}
