//! The strategy of each kind of access, at each target. These need no LLVM and run no kernel.

use super::{Accesses, Choice, Reason, Strategy};
use crate::plan::Plan;
use crate::target::Target;
use crate::testing::{WIDE, kernel, specialised};
use softwarp_machine::Simd::{self, Avx2, Avx512, Baseline};

const SQUARE: [u32; 3] = [16, 16, 1];

fn planned<T>(
    ptx: &str,
    block: [u32; 3],
    simd: Simd,
    look: impl FnOnce(&Plan, Accesses) -> T,
) -> T {
    let (kernel, geometry) = specialised(ptx, block);
    let plan = Plan::new(&kernel, geometry, Target::of(simd));
    look(&plan, Accesses::new(&plan))
}

/// The choices, in order, for all accesses but the loads of parameters.
fn choices(ptx: &str, block: [u32; 3], simd: Simd) -> Vec<Choice> {
    let all = planned(ptx, block, simd, |_, accesses| accesses.choices.into_values());
    all.filter(|choice| choice.strategy.to_string() != "parameter").collect()
}

fn strategies(ptx: &str, block: [u32; 3], simd: Simd) -> Vec<String> {
    choices(ptx, block, simd).iter().map(|choice| choice.strategy.to_string()).collect()
}

/// Asserts the strategies of the accesses in a body at the baseline, and on the wider targets.
#[track_caller]
fn assert_strategies(block: [u32; 3], body: &str, baseline: &[&str], vector: &[&str]) {
    for (simd, expected) in [(Baseline, baseline), (Avx2, vector), (Avx512, vector)] {
        assert_eq!(strategies(&kernel(body), block, simd)[1..], *expected, "{simd:?}");
    }
}

#[track_caller]
fn assert_everywhere(block: [u32; 3], body: &str, expected: &[&str]) {
    assert_strategies(block, body, expected, expected);
}

#[track_caller]
fn assert_reasons(body: &str, expected: &[Reason]) {
    assert_eq!(choices(&kernel(body), WIDE, Avx2)[1].reasons[..], *expected);
}

#[test]
fn contiguous_and_uniform_accesses_are_regular() {
    let body = "ld.global.u32 %r0, [%data]; st.u32 [%own], %r0; st.global.u32 [%data], %x;";
    assert_everywhere(WIDE, body, &["uniform", "rows, step 4, or masked", "uniform"]);
}

#[test]
fn an_index_that_may_wrap_is_still_rows() {
    let body = "add.s32 %i, %x, %n; mad.wide.s32 %a, %i, 8, %data; ld.global.u64 %d, [%a];";
    assert_everywhere(WIDE, body, &["rows, step 8"]);
}

#[test]
fn a_load_may_have_short_gaps_and_a_store_none() {
    let body = "mad.wide.u32 %a, %x, 12, %data; ld.global.u32 %r0, [%a]; st.global.u32 [%a], %r0;";
    assert_everywhere(WIDE, body, &["rows, step 12", "by lanes, step 12"]);
    let long = "mad.wide.u32 %a, %x, 20, %data; ld.global.u32 %r0, [%a];";
    assert_everywhere(WIDE, long, &["gather, step 20"]);
    assert_reasons(long, &[Reason::AwkwardStep(20)]);
}

#[test]
fn a_partial_store_is_masked_only_where_the_target_can() {
    let bytes = kernel("cvt.u64.u32 %a, %x; add.u64 %a, %a, %data; st.global.u8 [%a], %x;");
    assert_eq!(strategies(&bytes, WIDE, Baseline)[1], "rows, step 1, or by lanes, step 1");
    assert_eq!(strategies(&bytes, WIDE, Avx2)[1], "rows, step 1, or by lanes, step 1");
    assert_eq!(strategies(&bytes, WIDE, Avx512)[1], "rows, step 1, or masked");
    let pairs = "mad.wide.u32 %a, %x, 8, %data; st.global.v2.u32 [%a], {%x, %n};";
    assert_everywhere(WIDE, pairs, &["rows, step 8, or by lanes, step 8"]);
}

#[test]
fn blocks_8_or_16_wide_have_a_base_for_each_row() {
    let pitched =
        "mad.lo.s32 %i, %y, %n, %x; mad.wide.s32 %a, %i, 4, %data; ld.global.u32 %r0, [%a];";
    for width in [8, 16, 32] {
        assert_everywhere([width, 8, 1], pitched, &["rows, step 4"]);
    }
    // With rows of 24 lanes, each group of 8 stays within a row, and a group of 16 does not.
    let ragged = |simd| strategies(&kernel(pitched), [24, 8, 1], simd).remove(1);
    assert_eq!([ragged(Avx2), ragged(Avx512)], ["nearby", "gather, indexed"]);

    let column = "mad.wide.u32 %a, %y, 4, %data; ld.global.u32 %r0, [%a]; st.global.u32 [%a], %x;";
    assert_everywhere(SQUARE, column, &["uniform", "by lanes, step 0"]);
}

#[test]
fn a_clamped_index_is_nearby_to_load_and_speculated_to_store() {
    let body = "min.s32 %i, %x, %n; mad.wide.s32 %a, %i, 4, %data;
                ld.global.u32 %r0, [%a]; st.global.u32 [%a], %r0;";
    let store = "speculated rows, step 4, or masked";
    assert_strategies(WIDE, body, &["speculated rows, step 4", store], &["nearby", store]);
}

#[test]
fn a_resampled_index_is_nearby_and_a_hashed_one_is_not() {
    let load = "mad.wide.s32 %a, %i, 4, %data; ld.global.u32 %r0, [%a];";
    let scaled = "cvt.rn.f32.u32 %f0, %x; mul.f32 %f0, %f0, 0.37; cvt.rzi.s32.f32 %i, %f0;";
    assert_strategies(SQUARE, &format!("{scaled} {load}"), &["gather, indexed"], &["nearby"]);
    let hashed = "mul.lo.u32 %i, %x, 40503; xor.b32 %i, %i, %n;";
    assert_everywhere(WIDE, &format!("{hashed} {load}"), &["gather, indexed"]);
}

#[test]
fn only_an_index_with_a_long_period_is_trusted_past_its_wrap() {
    let store = "mad.wide.u32 %a, %i, 4, %data; st.global.u32 [%a], %x;";
    for (wrap, is_long) in [("and.b32", 127), ("rem.u32", 200), ("and.b32", 63), ("rem.u32", 100)]
        .map(|(op, by)| (format!("add.u32 %i, %x, %n; {op} %i, %i, {by};"), by > 100))
    {
        let strategy = choices(&kernel(&format!("{wrap} {store}")), WIDE, Avx2)[1].strategy;
        let Strategy::Speculated { otherwise, .. } = strategy else { panic!("{wrap}: {strategy}") };
        assert_eq!(otherwise.is_none(), is_long, "{wrap}");
    }
}

#[test]
fn a_stride_that_a_divergent_loop_has_lost_is_speculated() {
    let body = "mov.u32 %i, %x;
        AGAIN: add.s32 %i, %i, 256; setp.lt.s32 %p, %i, %n; @%p bra AGAIN;
        mad.wide.s32 %a, %i, 4, %data; ld.global.u32 %r0, [%a];";
    assert_everywhere(WIDE, body, &["speculated rows, step 4"]);
    assert_reasons(body, &[Reason::NoStride]);
}

#[test]
fn a_loaded_index_is_gathered_by_weak_loads() {
    let index = "mad.wide.u32 %a, %loaded, 16, %data;";
    for (access, expected) in [
        ("ld.global.u8 %r0, [%a];", "gather, indexed"),
        ("ld.global.u32 %r0, [%a];", "gather, indexed"),
        ("ld.volatile.global.u32 %r0, [%a];", "by lanes, indexed"),
        ("ld.global.u64 %d, [%a];", "gather, indexed"),
        ("ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%a];", "gather, indexed"),
        ("st.global.u32 [%a], %x;", "by lanes, indexed"),
        ("ld.volatile.global.v2.u32 {%r0, %r1}, [%a];", "general"),
    ] {
        assert_everywhere(WIDE, &format!("{index} {access}"), &[expected]);
    }
    let wide = format!("{index} ld.global.u64 %d, [%a];");
    assert_reasons(&wide, &[Reason::NoStride, Reason::Erratic]);
}

#[test]
fn a_loaded_pointer_is_gathered_too() {
    let body = "mov.b64 %a, {%loaded, %loaded}; ld.u32 %r0, [%a];";
    assert_everywhere(WIDE, body, &["gather, 64-bit"]);
    assert_reasons(body, &[Reason::NoStride, Reason::Erratic]);
}

#[test]
fn the_fields_of_a_struct_are_fetched_together() {
    let body = "mad.wide.u32 %a, %loaded, 32, %data;
        ld.global.u32 %r0, [%a]; ld.global.u32 %r1, [%a+4]; ld.global.u32 %r2, [%a+8];";
    assert_everywhere(WIDE, body, &["gather, indexed", "bundled", "bundled"]);
}

#[test]
fn shared_accesses_share_a_check_until_a_barrier() {
    let body = "mov.u32 %s, tile; add.u32 %i, %x, %n; mad.lo.u32 %s, %i, 4, %s;
        st.shared.u32 [%s], %x; ld.shared.u32 %r0, [%s+1024]; ld.shared.u32 %r1, [%s+2048];
        bar.sync 0; ld.shared.u32 %r2, [%s];";
    let rows = |group: u32| format!("rows, step 4, group {group}");
    assert_everywhere(
        WIDE,
        body,
        &[&format!("{}, or blended", rows(0)), &rows(0), &rows(1), &rows(2)],
    );
    let first = planned(&kernel(body), WIDE, Avx2, |_, accesses| accesses.groups[0].clone());
    assert_eq!((first.start, first.end, first.proven), (0, 1024 + 128, false));
}

#[test]
fn the_blocks_shape_proves_a_shared_access_only_if_every_thread_fits() {
    for (offset, threads, proven) in
        [(3072, 256, true), (3076, 256, false), (3072, 288, false), (-4, 256, false)]
    {
        let body = format!(
            "mov.u32 %s, tile; mad.lo.u32 %s, %x, 4, %s; ld.shared.u32 %r0, [%s+{offset}];"
        );
        let found =
            planned(&kernel(&body), [threads, 1, 1], Avx2, |_, accesses| accesses.groups[0].proven);
        assert_eq!(found, proven, "{threads} threads at offset {offset}");
    }
}

#[test]
fn a_histograms_atomics_are_checked_in_vector_code() {
    let bins = "mov.u32 %s, tile; mad.lo.u32 %s, %i, 4, %s; red.shared.add.u32 [%s], 1;";
    let masked = format!("and.b32 %i, %loaded, 255; {bins}");
    assert_everywhere(WIDE, &masked, &["by lanes, shared, proven"]);
    let unbounded = format!("mov.u32 %i, %loaded; {bins}");
    assert_everywhere(WIDE, &unbounded, &["by lanes, shared"]);
    assert_strategies(WIDE, "red.global.add.u32 [%own], 1;", &["general"], &["handler"]);
}

#[test]
fn atomics_on_one_global_address_are_left_to_the_machine() {
    let body = "red.global.add.u32 [%data], %x;";
    assert_everywhere(WIDE, body, &["general"]);
    assert_reasons(body, &[Reason::Atomic, Reason::Contended]);
}

#[test]
fn one_local_address_is_a_row() {
    let body = "st.local.u64 [stack+8], %own;
        mov.u64 %a, stack; mad.wide.u32 %a, %n, 4, %a; ld.local.u32 %r0, [%a];
        ld.local.u8 %r1, [stack+1];
        mov.u64 %a, stack; mad.wide.u32 %a, %loaded, 4, %a; ld.local.u32 %r2, [%a];";
    let rows = ["local rows, proven", "local rows"];
    assert_everywhere(WIDE, body, &[rows, ["gather, local"; 2]].concat());
}

#[test]
fn memory_is_prefetched_where_the_processor_cannot_see_the_pattern() {
    let walk = |barrier: &str| {
        format!(
            "mov.u32 %i, 0;
            AGAIN: ld.global.u32 %r0, [%own]; ld.global.u32 %r1, [%data]; {barrier}
            add.u64 %own, %own, 65536; add.u32 %i, %i, 1; setp.lt.u32 %p, %i, %n; @%p bra AGAIN;"
        )
    };
    assert_everywhere(WIDE, &walk(""), &["rows, step 4, prefetch for the next warp", "uniform"]);
    assert_everywhere(
        WIDE,
        &walk("bar.sync 0;"),
        &["rows, step 4, prefetch a step ahead", "uniform"],
    );

    let by_block = |pitch: &str| {
        format!(
            "mov.u32 %i, %ctaid.x; mad.lo.s32 %i, %i, {pitch}, %x;
                 mad.wide.s32 %a, %i, 4, %data; ld.global.u32 %r0, [%a];"
        )
    };
    assert_everywhere(WIDE, &by_block("%n"), &["rows, step 4, prefetch a step ahead"]);
    assert_everywhere(WIDE, &by_block("256"), &["rows, step 4"]);
}

#[test]
fn the_commonest_texture_reads_are_vector_code() {
    let channels = "{%r0, %r1, %r2, %r3}";
    let use_one = "st.global.u32 [%data], %r0;";
    let use_all = &format!("st.global.v4.u32 [%data], {channels};");
    let by_index = &format!("tex.1d.v4.u32.s32 {channels}, [%data, {{%x}}];");
    let flat = &format!("tex.2d.v4.u32.f32 {channels}, [%data, {{%f0, %f1}}];");
    let deep = &format!("tex.3d.v4.u32.f32 {channels}, [%data, {{%f0, %f1, %f2, %f3}}];");
    for (read, uses, expected) in [
        (by_index, use_one, "texture by channels"),
        (by_index, use_all, "texture by texels"),
        (flat, use_all, "texture by channels"),
        (deep, use_one, "texture routine"),
    ] {
        let body = format!("{read} {uses}");
        assert_everywhere(WIDE, &body, &[expected, "uniform"]);
    }
}

#[test]
fn the_listing_gives_each_strategy_with_its_line_and_reasons() {
    let ptx = kernel("mad.wide.u32 %a, %x, 20, %data; ld.global.u32 %r0, [%a];");
    let listing = planned(&ptx, WIDE, Avx2, |plan, accesses| accesses.listing(plan));
    let last = listing.lines().last().unwrap();
    assert!(last.starts_with("line 17, block0: load 1x4 bytes, Global v"), "{listing}");
    assert!(last.ends_with(": gather, step 20; its lanes are 20 bytes apart"), "{listing}");
}

/// nvcc's code for the benchmarks, with the kinds of strategy that their speed rests on.
#[test]
fn the_benchmarks_keep_their_strategies() {
    for (name, block, expected) in [
        ("saxpy", WIDE, &["rows"][..]),
        ("reduce", WIDE, &["rows", "uniform"]),
        ("histogram", WIDE, &["by lanes", "handler", "rows"]),
        ("sgemm", SQUARE, &["rows", "uniform"]),
        ("stencil", [32, 8, 1], &["rows"]),
        ("transpose", [32, 8, 1], &["bundled", "gather", "rows"]),
        ("bicubic", SQUARE, &["nearby", "rows"]),
        ("lbm", [128, 1, 1], &["nearby", "rows"]),
        ("nbody", WIDE, &["rows", "uniform"]),
        ("lennard_jones", [128, 1, 1], &["gather", "rows", "speculated rows"]),
    ] {
        let path = format!("{}/../../bench/kernels/{name}.ptx", env!("CARGO_MANIFEST_DIR"));
        let ptx = std::fs::read_to_string(path).unwrap();
        for simd in [Avx2, Avx512] {
            let all = strategies(&ptx, block, simd);
            let mut kinds: Vec<&str> =
                all.iter().filter_map(|text| text.split(',').next()).collect();
            kinds.sort_unstable();
            kinds.dedup();
            assert_eq!(kinds, expected, "{name} at {simd:?}");
        }
    }
}

#[test]
fn a_global_store_with_an_obscure_index_is_tested_for_consecutive_elements() {
    let store = |index: &str| {
        let body = format!("{index} mad.wide.u32 %a, %i, 4, %data; st.global.u32 [%a], %x;");
        strategies(&kernel(&body), WIDE, Avx2).remove(1)
    };
    assert!(store("xor.b32 %i, %x, %n;").starts_with("speculated rows, step 4"));
    assert_eq!(store("xor.b32 %i, %x, %loaded;"), "by lanes, indexed");
}
