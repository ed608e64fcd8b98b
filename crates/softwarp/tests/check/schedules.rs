//! Seeded schedules: a race changes a result, a correct kernel's never changes, and a seed repeats.

use std::collections::BTreeSet;

use softwarp::{Device, Launch, Options};

use crate::module;

const SEEDS: u64 = 12;

/// The buffer `h` after a launch. `g` holds 1, 2, 3 and so on.
fn result(options: Options, target: u32, blocks: u32, body: &str) -> softwarp::Result<Vec<u32>> {
    let device = Device::cpu_with(&options)?;
    let g = device.upload(&Vec::from_iter(1..=256_u32))?;
    let h = device.zeros::<u32>(256)?;
    device.load(&module(target, body))?.kernel("k")?.launch(Launch::new(blocks, 64), &[&g, &h])?;
    h.to_vec()
}

/// How many different results the plain order and the seeds give.
#[track_caller]
fn outcomes(target: u32, blocks: u32, body: &str) -> usize {
    let plain = Options::new().threads(1.try_into().unwrap());
    let mut results = BTreeSet::from([result(plain, target, blocks, body).unwrap()]);
    for seed in 0..SEEDS {
        let run = |options: Options| result(options.schedule(seed), target, blocks, body).unwrap();
        let first = run(Options::new().threads(3.try_into().unwrap()));
        assert_eq!(first, run(Options::new()), "seed {seed} does not repeat");
        results.insert(first);
    }
    results.len()
}

/// Stores `%r1` in the thread's word of `h`.
const KEEP: &str = "mad.wide.u32 %d0, %t, 4, %h; st.global.u32 [%d0], %r1;";

#[test]
fn blocks_and_warps_run_in_other_orders() {
    assert!(outcomes(80, 8, "@%first st.global.u32 [%h], %b;") > 2);
    assert_eq!(outcomes(80, 1, "st.global.u32 [%h], %w;"), 2);
}

#[test]
fn an_update_that_is_not_atomic_can_be_lost() {
    let plain = "@!%first ret; ld.global.u32 %r1, [%h]; add.u32 %r1, %r1, 1; st.u32 [%h], %r1;";
    assert!(outcomes(80, 40, plain) > 1);
    assert_eq!(outcomes(80, 40, "red.global.add.u32 [%h], 1;"), 1);
}

#[test]
fn a_small_copy_lands_late_unless_it_is_waited_for() {
    let copy = |wait: &str| {
        format!(
            "st.shared.u32 [%s], 0; cp.async.ca.shared.global [%s], [%mine], 4, 3;
             cp.async.commit_group; {wait} ld.shared.u32 %r1, [%s]; {KEEP}"
        )
    };
    assert!(outcomes(80, 1, &copy("cp.async.wait_group 1;")) > 1);
    assert_eq!(outcomes(80, 1, &copy("cp.async.wait_group 0;")), 1);
}

#[test]
fn a_bulk_load_lands_late_unless_it_is_waited_for() {
    let copy = |wait: &str| {
        format!(
            "st.shared.u32 [%s], 0; @%first mbarrier.init.shared.b64 [object], 1; bar.sync 0;
             @%first mbarrier.arrive.expect_tx.shared.b64 _, [object], 256;
             @%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
                 [s], [%g], 256, [object];
             bar.sync 0; {wait} ld.shared.u32 %r1, [%s]; {KEEP}"
        )
    };
    assert!(outcomes(90, 1, &copy("")) > 1);
    for wait in ["try_wait", "test_wait"] {
        let wait = format!("on: mbarrier.{wait}.parity.shared.b64 %p, [object], 0; @!%p bra on;");
        assert_eq!(outcomes(90, 1, &copy(&wait)), 1);
    }
}

#[test]
fn a_bulk_store_reads_its_source_late_unless_it_is_waited_for() {
    let copy = |wait: &str| {
        format!(
            "st.shared.u32 [%s], %t; fence.proxy.async; bar.sync 0;
             @%first cp.async.bulk.global.shared::cta.bulk_group [%h], [s], 256;
             cp.async.bulk.commit_group; {wait} bar.sync 0; st.shared.u32 [%s], 99;"
        )
    };
    assert!(outcomes(90, 1, &copy("")) > 1);
    assert_eq!(outcomes(90, 1, &copy("cp.async.bulk.wait_group.read 0;")), 1);
}

#[test]
fn a_chain_of_blocks_longer_than_a_gpu_holds_completes() {
    let chain = "@!%first ret; on: ld.acquire.gpu.u32 %r1, [%h]; setp.ne.u32 %p, %r1, %b;
        @%p bra on; red.release.gpu.add.u32 [%h], 1;";
    let device = Device::cpu_with(&Options::new().schedule(1)).unwrap();
    let turn = device.zeros::<u32>(1).unwrap();
    let kernel = device.load(&module(80, chain)).unwrap().kernel("k").unwrap();
    kernel.launch(Launch::new(300, 1024), &[&turn, &turn]).unwrap();
    assert_eq!(turn.to_vec().unwrap(), [300]);
}

#[test]
fn a_deadlock_and_a_late_copys_fault_are_still_errors() {
    let spin = "st.shared.u32 [s], 0; bar.sync 0;
        on: ld.volatile.shared.u32 %r1, [s]; setp.eq.u32 %p, %r1, 0; @%p bra on;";
    let stray = "cp.async.ca.shared.global [%s+999996], [%mine], 4;";
    for (body, expected) in [(spin, "deadlock"), (stray, "out-of-bounds write")] {
        let error = result(Options::new().schedule(3), 80, 2, body).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
