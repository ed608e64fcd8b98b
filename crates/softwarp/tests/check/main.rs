//! The checker's judgement on small kernels: each bug beside the nearest thing that is none.

mod oracle;
mod random_races;
mod schedules;

use softwarp::FindingKind::{self, *};
use softwarp::{Device, Launch, Options};

/// In a body, `%t` is the thread, `%b` the block and `%w` the warp; `%first` holds in thread 0 and
/// `%low` in warp 0; `%g` is a buffer of 256 zero words and `%h` another; `%mine` is the thread's
/// word of `%g`, and `%s` its word of `s`. `%r0` starts as the thread's number in the grid.
fn module(target: u32, body: &str) -> String {
    format!(
        ".version 8.0\n.target sm_{target}\n.address_size 64
        .entry k(.param .u64 g, .param .u64 h) {{
            .shared .align 16 .b32 s[256];  .shared .align 8 .b64 object;
            .reg .b32 %t, %b, %w, %s, %r<6>;  .reg .b64 %g, %h, %mine, %d<3>;  .reg .pred %first, \
         %low, %p;
            ld.param.u64 %g, [g];  ld.param.u64 %h, [h];
            mov.u32 %t, %tid.x;  mov.u32 %b, %ctaid.x;  shr.u32 %w, %t, 5;
            setp.eq.u32 %first, %t, 0;  setp.eq.u32 %low, %w, 0;
            mad.lo.u32 %r0, %b, 64, %t;  mad.wide.u32 %mine, %r0, 4, %g;  mov.u32 %s, s;  \
         mad.lo.u32 %s, %t, 4, %s;
            {}
        }}",
        body.replace(';', ";\n")
    )
}

fn run(options: Options, ptx: &str, blocks: u32) -> Device {
    let device = Device::cpu_with(&options).unwrap();
    let g = device.zeros::<u32>(256).unwrap();
    let h = device.zeros::<u32>(256).unwrap();
    g.set_name("g");
    device
        .load(ptx)
        .unwrap()
        .kernel("k")
        .unwrap()
        .launch(Launch::new(blocks, 64), &[&g, &h])
        .unwrap();
    device
}

#[track_caller]
fn assert_finds(device: &Device, expected: &[FindingKind]) {
    let findings = device.findings();
    let mut kinds: Vec<_> = findings.iter().map(softwarp::Finding::kind).collect();
    kinds.dedup();
    assert_eq!(kinds, expected, "{findings:?}");
    if expected.is_empty() {
        // A kernel that traps has no finding either.
        device.synchronize().unwrap();
    }
}

#[track_caller]
fn expect_on(target: u32, blocks: u32, body: &str, expected: &[FindingKind]) {
    for threads in [1, 3] {
        let options = Options::new().check(true).threads(threads.try_into().unwrap());
        assert_finds(&run(options, &module(target, body), blocks), expected);
    }
}

#[track_caller]
fn expect(blocks: u32, body: &str, expected: &[FindingKind]) {
    expect_on(80, blocks, body, expected);
}

#[test]
fn an_access_that_lands_in_another_buffer_is_out_of_bounds() {
    let via = |offset: &str| {
        format!(
            "sub.u64 %d0, %h, %g; st.volatile.shared.u64 [object], %d0; {offset} ld.u32 %r1, [%d1];"
        )
    };
    expect(
        1,
        &format!(
            "@!%first ret; {}",
            via("ld.volatile.shared.u32 %r1, [object]; mad.wide.u32 %d1, %r1, 1, %g;")
        ),
        &[OutOfBounds],
    );
    // Compilers do rebuild one pointer from another and their difference.
    expect(1, &format!("@!%first ret; {}", via("add.u64 %d1, %g, %d0;")), &[]);
}

#[test]
fn a_finding_names_its_place_once_with_a_count() {
    let findings =
        run(Options::new().check(true), &module(80, "st.global.u32 [%mine+520], %t;"), 2)
            .findings();
    let [finding] = &findings[..] else { panic!("{findings:?}") };
    assert_eq!(
        finding.to_string(),
        "error[out-of-bounds]: write of 4 bytes in global memory, at offset 1024 of `g` (1024 bytes)
    --> module.ptx:11
    11 | st.global.u32 [%mine+520], %t;
       = block (1, 0, 0), thread (62, 0, 0)
       = seen 2 times in kernel `k`
"
    );
}

#[test]
fn padding_may_be_copied_but_not_used() {
    let padded = "st.shared.u8 [%s], %t; ld.shared.u32 %r1, [%s]; st.global.u32 [%mine], %r1; \
                  ld.global.u32 %r2, [%mine];";
    expect(
        1,
        &format!(
            "{padded} and.b32 %r2, %r2, 255; add.u32 %r2, %r2, 1; st.global.u32 [%mine], %r2;"
        ),
        &[],
    );
    expect(
        1,
        &format!("{padded} add.u32 %r2, %r2, 1; st.global.u32 [%mine], %r2;"),
        &[Uninitialised],
    );
    expect(
        1,
        &format!("{padded} setp.eq.u32 %p, %r2, 9; @%p st.global.u32 [%h], 1;"),
        &[Uninitialised],
    );
    expect(
        1,
        "ld.shared.u32 %r1, [%s]; add.u32 %r1, %r1, 1; setp.gt.u32 %p, %t, 99; selp.u32 %r1, %r1, \
         0, %p; st.u32 [%mine], %r1;",
        &[],
    );
    expect(
        1,
        "{ .local .b32 l[2]; st.local.u32 [l], 1; ld.local.u32 %r1, [l+4]; st.u32 [%mine], %r1; }",
        &[Uninitialised],
    );
    expect(1, "atom.shared.add.u32 %r1, [s], 1;", &[Uninitialised]);
}

#[test]
fn two_writes_of_one_value_are_no_race() {
    expect(4, "st.global.u32 [%h], 7; st.shared.u32 [s], 7;", &[]);
    expect(
        4,
        "st.global.u32 [%h], 7; st.shared.u32 [s], 7; ld.global.u32 %r1, [%h]; ld.shared.u32 %r1, \
         [s];",
        &[],
    );
    expect(
        1,
        "and.b32 %r1, %t, 31; setp.eq.u32 %p, %r1, 0; @%p st.global.u32 [%h], 7; ld.global.u32 \
         %r1, [%h];",
        &[Race],
    );
    expect(4, "@%first st.global.u32 [%h], %b;", &[Race]);
    expect(1, "@%low st.shared.u32 [s], %t;", &[Race]);
}

#[test]
fn races_are_judged_by_the_byte() {
    expect(4, "cvt.u64.u32 %d0, %r0; add.u64 %d0, %d0, %h; st.global.u8 [%d0], %t;", &[]);
    expect(1, "st.global.u8 [%mine+3], %t; ld.global.u16 %r1, [%mine+4];", &[]);
    expect(1, "st.global.u8 [%mine+1], %t; ld.global.u16 %r1, [%mine+4];", &[Race]);
}

#[test]
fn a_read_by_many_races_with_a_later_write_by_any_of_them() {
    for writer in 0..4 {
        expect(
            4,
            &format!(
                "ld.global.u32 %r1, [%h]; bar.sync 0; setp.eq.u32 %p, %r0, {}; @%p st.global.u32 \
                 [%h], 1;",
                64 * writer
            ),
            &[Race],
        );
    }
}

#[test]
fn a_read_of_shared_memory_is_remembered_until_the_next_barrier() {
    let rewrite = |between: &str| {
        format!(
            "st.shared.u32 [%s], %t; bar.sync 0; @%low ld.shared.u32 %r1, [%s+128]; {between} \
             st.shared.u32 [%s], 99;"
        )
    };
    expect(2, &rewrite(""), &[Race]);
    expect(2, &rewrite("bar.warp.sync -1;"), &[Race]);
    expect(2, &rewrite("bar.sync 0;"), &[]);
}

#[test]
fn a_gather_is_checked_in_every_lane() {
    let gather = |scale: u32, then: &str| {
        format!("mad.wide.u32 %d0, %t, {scale}, %h; ld.global.u32 %r1, [%d0]; {then}")
    };
    expect(2, &gather(12, ""), &[]);
    expect(2, &gather(20, ""), &[OutOfBounds]);
    expect(
        2,
        &gather(12, "bar.sync 0; setp.eq.u32 %p, %r0, 64; @%p st.global.u32 [%h+360], 1;"),
        &[Race],
    );
    expect(
        2,
        &gather(12, "bar.sync 0; setp.eq.u32 %p, %r0, 64; @%p st.global.u32 [%h+364], 1;"),
        &[],
    );
}

#[test]
fn a_lock_orders_a_long_chain_of_blocks() {
    let locked = "@!%first ret; spin: atom.acquire.gpu.cas.b32 %r1, [%h], 0, 1; setp.ne.u32 %p, \
                  %r1, 0; @%p bra spin;
        ld.u32 %r1, [%g]; add.u32 %r1, %r1, 1; st.u32 [%g], %r1; st.release.gpu.u32 [%h], 0;";
    expect(20_000, locked, &[]);
}

#[test]
fn a_message_needs_a_release_and_an_acquire_of_enough_scope() {
    let message = |send: &str, poll: &str, then: &str| {
        format!(
            "@!%first ret; setp.eq.u32 %p, %b, 0; @%p bra wait; st.global.u32 [%g], 5; {send} \
             [%h], 1; ret;
            wait: {poll} %r1, [%h]; setp.eq.u32 %p, %r1, 0; @%p bra wait; {then} ld.global.u32 \
             %r1, [%g];"
        )
    };
    expect(2, &message("st.release.gpu.u32", "ld.acquire.gpu.u32", ""), &[]);
    expect(2, &message("membar.gl; st.volatile.u32", "ld.volatile.u32", "membar.gl;"), &[]);
    expect(2, &message("membar.gl; st.volatile.u32", "ld.volatile.u32", ""), &[Race]);
    expect(2, &message("st.relaxed.gpu.u32", "ld.acquire.gpu.u32", ""), &[Race]);
    expect(2, &message("membar.cta; st.volatile.u32", "ld.volatile.u32", "membar.gl;"), &[Race]);
    expect(2, "atom.global.add.u32 %r1, [%h], 1;", &[]);
    expect(2, "atom.cta.global.add.u32 %r1, [%h], 1;", &[Race]);
}

#[test]
fn lanes_are_ordered_by_a_warp_barrier_that_names_both_or_by_an_old_target() {
    let swap = |between: &str| {
        format!("st.shared.u32 [%s], %t; {between} xor.b32 %r1, %s, 4; ld.shared.u32 %r1, [%r1];")
    };
    let among = |mask: u32| {
        format!("and.b32 %r2, %t, 31; {}", if mask == 3 { "and.b32 %r2, %r2, 30;" } else { "" })
            + &format!("shl.b32 %r2, {mask}, %r2; bar.warp.sync %r2;")
    };
    expect(1, &swap(""), &[Race]);
    expect(1, &swap("bar.warp.sync -1;"), &[]);
    expect(1, &swap(&among(3)), &[]);
    expect(1, &swap(&among(1)), &[Race]);
    expect_on(60, 1, &swap(""), &[]);
}

#[test]
fn named_barriers_and_mbarriers_order_one_way() {
    let hand_over = |before: &str, after: &str, wait: &str| {
        format!(
            "@%first mbarrier.init.shared.b64 [object], 32; bar.sync 0; @%low bra take;
            {before} st.shared.u32 [%s], %t; {after} ret;
            take: {wait} ld.shared.u32 %r1, [%s+128];"
        )
    };
    let arrive = "mbarrier.arrive.shared.b64 %d0, [object];";
    let wait = "mbarrier.test_wait.parity.shared.b64 %p, [object], 0; @!%p bra take;";
    for (arrive, wait) in [("bar.arrive 1, 64;", "bar.sync 1, 64;"), (arrive, wait)] {
        expect(1, &hand_over("", arrive, wait), &[]);
        expect(1, &hand_over(arrive, "", wait), &[Race]);
    }
}

#[test]
fn a_barrier_with_a_count_orders_no_warp_that_has_exited() {
    let alone = |barrier: &str| {
        format!("@%low st.shared.u32 [s], 1; @%low ret; {barrier} ld.shared.u32 %r1, [s];")
    };
    expect(1, &alone("bar.sync 0;"), &[]);
    expect(1, &alone("bar.sync 1, 32;"), &[Race]);
}

#[test]
fn an_asynchronous_copy_is_done_only_when_it_is_waited_for() {
    let copy = |wait: &str| {
        format!(
            "cp.async.ca.shared.global [%s], [%mine], 4; cp.async.commit_group; {wait} bar.sync 0; \
             ld.shared.u32 %r1, [s];"
        )
    };
    expect(1, &copy("cp.async.wait_group 0;"), &[]);
    expect(1, &copy("cp.async.wait_all;"), &[]);
    expect(1, &copy("cp.async.commit_group; cp.async.wait_group 1;"), &[]);
    expect(1, &copy("cp.async.wait_group 1;"), &[Race]);
    expect(1, &copy(""), &[Race]);
    expect(
        1,
        "st.u32 [%mine], -1; cp.async.ca.shared.global [%s], [%mine], 4, 3; cp.async.wait_all;",
        &[],
    );
}

#[test]
fn a_thread_may_exit_before_a_meeting_but_not_go_round_it() {
    expect(1, "@%low bra on; st.u32 [%mine], 1; ret; on: bar.sync 0; st.u32 [%mine], 2;", &[]);
    expect(1, "@%low bar.sync 0; st.u32 [%mine], 2;", &[BarrierDivergence]);
    expect(1, "@%first ret; bar.warp.sync -1; st.u32 [%mine], 2;", &[]);
    expect(1, "@!%first bar.warp.sync -1; st.u32 [%mine], 2;", &[WarpMask]);
    expect(1, "bar.sync 1, 96;", &[Deadlock]);
}

#[test]
fn a_shuffle_from_an_absent_lane_matters_only_if_its_value_does() {
    let shuffle = "setp.gt.u32 %p, %t, 15; @%p ret; shfl.sync.down.b32 %r1, %t, 8, 31, 0xffff;";
    expect(1, &format!("{shuffle} @%first st.u32 [%mine], %r1;"), &[]);
    expect(1, &format!("{shuffle} st.u32 [%mine], %r1;"), &[WarpMask]);

    // The absent lanes exit only after the others have come to the shuffle.
    let late = |store: &str| {
        format!(
            "and.b32 %r2, %t, 16; setp.ne.u32 %p, %r2, 0; @%p bra out;
             shfl.sync.down.b32 %r1, %t, 8, 31, -1; add.u32 %r1, %r1, 1; {store} out: ret;"
        )
    };
    expect(1, &late("@%first st.u32 [%mine], %r1;"), &[]);
    expect(1, &late("st.u32 [%mine], %r1;"), &[WarpMask]);
}

#[test]
fn a_profile_counts_lanes_sectors_conflicts_and_coverage() {
    let body = "\n.loc 1 5 1\n mad.wide.u32 %d0, %t, 8, %g; ld.global.u32 %r1, [%d0];
        .loc 1 6 1\n mov.u32 %r2, s; mad.lo.u32 %r2, %t, 16, %r2; st.shared.u32 [%r2], %r1; \
                setp.lt.u32 %p, %t, 99; @%p ret;
        .loc 1 7 1\n trap;";
    let ptx = module(80, body) + "\n.file 1 \"<script>k.cu\"";
    let profile = run(Options::new().profile(true), &ptx, 1).profile();
    let table = profile.to_string();
    let row = |line: &str| {
        table
            .lines()
            .find(|row| row.ends_with(line))
            .map(|row| row.split_whitespace().collect::<Vec<_>>())
    };
    assert_eq!(row("k.cu:5").unwrap()[..3], ["4", "32.0", "8.0"], "{table}");
    assert_eq!(row("k.cu:6").unwrap()[..3], ["10", "32.0", "6"], "{table}");
    assert!(
        profile.to_lcov().contains("SF:<script>k.cu\nDA:5,64\nDA:6,64\nDA:7,0\nLF:3\nLH:2\n"),
        "{}",
        profile.to_lcov()
    );
    assert!(
        profile.to_html().contains("&#60;script&#62;k.cu")
            && !profile.to_html().contains("<script")
    );
}

#[test]
fn a_profile_says_which_accesses_are_slow_in_compiled_code() {
    let body = "\n.loc 1 5 1\n mad.wide.u32 %d0, %t, 4, %g; ld.global.u32 %r1, [%d0];
        .loc 1 6 1\n mad.wide.u32 %d0, %t, 12, %g; st.global.u32 [%d0], %r1;
        .loc 1 7 1\n setp.lt.u32 %p, %t, 99; @%p ret; st.global.u32 [%d0+4], %t;";
    let ptx = module(80, body) + "\n.file 1 \"k.cu\"";
    let profile = run(Options::new().profile(true), &ptx, 1).profile();
    let why = "a store goes lane by lane: its lanes are 12 bytes apart";
    let table = profile.to_string();
    let (_, remarks) = table.split_once("slow on this processor:").expect(&table);
    assert_eq!(remarks.trim(), format!("k.cu:6: {why}"));
    assert!(profile.to_html().contains(why));
}

/// As [`expect`], for one cluster of two blocks. `%far` is the other block's `%s`, and `object`
/// awaits one arrival.
#[track_caller]
fn expect_in_cluster(body: &str, expected: &[FindingKind]) {
    let body = format!(
        ".reg .b32 %far; xor.b32 %r0, %b, 1; mapa.shared::cluster.u32 %far, %s, %r0;
         @%first mbarrier.init.shared.b64 [object], 1; SYNC {body}"
    );
    let wait = "{ again: mbarrier.try_wait.parity.shared.b64 %p, [object], 0; @!%p bra again; }";
    let body = body.replace("SYNC", "barrier.cluster.arrive; barrier.cluster.wait;");
    let ptx = module(90, &body.replace("WAIT", wait))
        .replace("sm_90", "sm_90a")
        .replace(".u64 h)", ".u64 h) .reqnctapercluster 2");
    assert_finds(&run(Options::new().check(true), &ptx, 2), expected);
}

#[test]
fn a_peers_shared_memory_needs_the_clusters_barrier() {
    let store = "st.shared::cluster.u32 [%far], %t;";
    expect_in_cluster(&format!("{store} SYNC st.shared.u32 [%s], 99;"), &[]);
    expect_in_cluster(&format!("{store} st.shared.u32 [%s], 99; SYNC"), &[Race]);
    expect_in_cluster("st.shared::cluster.u32 [%far+1024], %t; SYNC", &[OutOfBounds]);
    // Whichever block comes second finds the other gone.
    expect_in_cluster(store, &[UseAfterFree]);
}

#[test]
fn a_bulk_copy_must_be_waited_for() {
    let copy = |bytes: u32| {
        format!(
            "@%first mbarrier.arrive.expect_tx.shared.b64 _, [object], {bytes};
             @%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
                 [s], [%g], {bytes}, [object];"
        )
    };
    let read = "ld.shared.u32 %r1, [%s]; mad.wide.u32 %d0, %b, 256, %h;
                mad.wide.u32 %d0, %t, 4, %d0; st.global.u32 [%d0], %r1;";
    expect_in_cluster(&format!("{} WAIT {read}", copy(256)), &[]);
    expect_in_cluster(&format!("{} {read} WAIT", copy(256)), &[Race]);
    expect_in_cluster(&copy(256), &[UseAfterFree]);
    expect_in_cluster(&format!("{} WAIT {read}", copy(128)), &[Uninitialised]);
    expect_in_cluster(&format!("{} WAIT", copy(1040)), &[OutOfBounds]);
}

#[test]
fn a_product_reads_its_tile() {
    let product = "mov.u32 %r0, s; shr.u32 %r0, %r0, 4; cvt.u64.u32 %d0, %r0;
        wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r1, %r2}, %d0, %d0, 0, 1, 1, 0, 0;";
    let store = "st.shared.u32 [%s], %t;";
    let wait = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;";
    let hand_over = "fence.proxy.async; bar.sync 0;";
    expect_in_cluster(&format!("{store} {hand_over} {product} {wait} {store}"), &[]);
    expect_in_cluster(&format!("{store} bar.sync 0; fence.proxy.async; {product} {wait}"), &[]);
    expect_in_cluster(&format!("{store} bar.sync 0; {product} {wait}"), &[Race]);
    expect_in_cluster(&format!("{store} {hand_over} {product} bar.sync 0; {store}"), &[Race]);
    expect_in_cluster(&format!("{store} {product} {wait}"), &[Race]);
}

#[test]
fn a_product_spoils_just_the_rows_and_columns_of_its_unwritten_elements() {
    // Lane 5 has part of row 1 of A's upper half, and of column 1 of B.
    let product = |form: &str, a: &str, b: &str, storing: &str| {
        format!(
            "@!%low ret; .reg .b32 %c<4>, %zero; mov.b32 %zero, 0; mov.b32 %r1, 0;
             setp.eq.u32 %p, %t, 5; @%p ld.shared.u32 %r1, [s];
             mma.sync.aligned.{form} {{%c0, %c1, %c2, %c3}}, {{{a}, %zero}}, {{{b}}},
                 {{%zero, %zero, %zero, %zero}};
             {storing}"
        )
    };
    let floats = "m16n8k8.row.col.f32.f16.f16.f32";
    let integers = "m16n8k16.row.col.s32.s8.s8.s32";
    let store = |lane: u32, register: u32| {
        format!("setp.eq.u32 %p, %t, {lane}; @%p st.global.u32 [%mine], %c{register};")
    };
    expect(1, &product(floats, "%r1", "%zero", &store(7, 1)), &[Uninitialised]);
    expect(1, &product(floats, "%r1", "%zero", &store(7, 2)), &[]);
    expect(1, &product(floats, "%r1", "%zero", &store(8, 0)), &[]);
    expect(1, &product(floats, "%zero", "%r1", &store(28, 3)), &[Uninitialised]);
    expect(1, &product(floats, "%zero", "%r1", &store(28, 2)), &[]);
    expect(1, &product(integers, "%r1", "%zero", &store(7, 1)), &[]);
    expect(1, &product(integers, "%r1", "%t", &store(7, 1)), &[Uninitialised]);
}

#[test]
fn ldmatrix_moves_unwritten_bytes_with_their_halves() {
    // The tile's last row is unwritten.
    let load = |form: &str, lane: u32, mask: u32| {
        format!(
            "@!%low ret; setp.lt.u32 %p, %t, 28; @%p st.shared.u32 [%s], %t; bar.warp.sync -1;
             mov.u32 %r0, s; mad.lo.u32 %r0, %t, 16, %r0;
             ldmatrix.sync.aligned.m8n8.x1{form}.shared.b16 {{%r1}}, [%r0];
             and.b32 %r1, %r1, {mask}; add.u32 %r1, %r1, 1;
             setp.eq.u32 %p, %t, {lane}; @%p st.global.u32 [%mine], %r1;"
        )
    };
    expect(1, &load("", 27, u32::MAX), &[]);
    expect(1, &load("", 28, 1), &[Uninitialised]);
    expect(1, &load(".trans", 3, 0xFFFF), &[]);
    expect(1, &load(".trans", 3, 0x10000), &[Uninitialised]);
}

#[test]
fn strict_checks_take_volatile_for_data_unless_it_is_polled() {
    let kinds = |is_strict: bool, body: &str| {
        let findings =
            run(Options::new().check(true).strict(is_strict), &module(80, body), 2).findings();
        findings.iter().map(softwarp::Finding::kind).collect::<Vec<_>>()
    };
    // The loop's first turn stands apart, as compilers like to put it.
    let message = |fence: &str| {
        format!(
            "@!%first ret; setp.eq.u32 %p, %b, 1; @%p bra take;
             st.volatile.u32 [%g], 5; membar.gl; st.volatile.u32 [%h], 1; ret;
             take: ld.volatile.u32 %r1, [%h]; setp.ne.u32 %p, %r1, 0; @%p bra done;
             wait: ld.volatile.u32 %r1, [%h]; setp.eq.u32 %p, %r1, 0; @%p bra wait;
             done: {fence} ld.volatile.u32 %r1, [%g];"
        )
    };
    assert_eq!(kinds(true, &message("membar.gl;")), []);
    assert_eq!(kinds(true, &message("membar.cta;")), [Race]);
    assert_eq!(kinds(false, &message("")), []);
}

#[test]
fn a_race_names_its_cure() {
    let help = |blocks: u32, distance: u32| {
        let body = format!(
            "st.global.u32 [%mine], 1; xor.b32 %r0, %r0, {distance};
             mad.wide.u32 %d0, %r0, 4, %g; ld.global.u32 %r1, [%d0];"
        );
        run(Options::new().check(true), &module(80, &body), blocks).findings()[0].to_string()
    };
    assert!(help(1, 1).contains("help: put `__syncwarp()`"));
    assert!(help(1, 32).contains("help: put `__syncthreads()`"));
    assert!(help(2, 64).contains("`__threadfence()`"));

    // The first race is within a warp, where a barrier of the warp alone would not be enough.
    let shift = "ld.global.u32 %r1, [%mine+4]; st.global.u32 [%mine], 1;";
    let finding = run(Options::new().check(true), &module(80, shift), 1).findings()[0].to_string();
    assert!(finding.contains("also seen between warps; put `__syncthreads()`"), "{finding}");
}
