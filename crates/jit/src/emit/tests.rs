//! What the printed text must have, or must not, that no run on x86 would show.

use super::emit;
use crate::target::Target;
use crate::testing::{WIDE, kernel, specialised};

fn text(body: &str, target: Target) -> String {
    let (kernel, geometry) = specialised(&kernel(body), WIDE);
    emit(&kernel, geometry, target).0
}

/// The fences and the volatile accesses of a body, in order.
fn ordered_operations(body: &str, target: Target) -> Vec<String> {
    let mut operations = Vec::new();
    for line in text(body, target).lines().map(str::trim) {
        if line.starts_with("fence") {
            operations.push(line.to_owned());
        }
        let volatile =
            ["load", "store"].into_iter().find(|op| line.contains(&format!("{op} volatile")));
        operations.extend(volatile.map(str::to_owned));
    }
    // Each kernel starts with a volatile load.
    assert_eq!(operations[..2], ["load", "fence acquire"]);
    operations.split_off(2)
}

#[test]
fn strong_accesses_have_their_fences() {
    for (body, expected) in [
        ("ld.acquire.gpu.u32 %r0, [%data];", &["load", "fence acquire"][..]),
        // The slow path stores its value in scratch memory, for the one load of both paths.
        ("ld.relaxed.gpu.global.u32 %r0, [%data];", &["store", "load", "fence acquire"]),
        ("st.release.gpu.global.u32 [%data], %n;", &["fence release", "store"]),
        ("st.volatile.global.u32 [%data], %n;", &["fence release", "store"]),
        ("st.volatile.shared.u32 [tile], %n;", &["store"]),
        ("st.global.u32 [%data], %n;", &[]),
        ("membar.gl;", &["fence seq_cst"]),
        ("membar.cta;", &["fence acq_rel"]),
        ("fence.acq_rel.sys;", &["fence acq_rel"]),
    ] {
        for target in [Target::AVX2, Target::NEON] {
            assert_eq!(ordered_operations(body, target), expected, "{body}");
        }
    }
}

#[test]
fn no_value_is_undefined() {
    let body = "mov.u32 %i, 0;
        AGAIN: setp.lt.u32 %p, %loaded, %i; @%p bra SKIP; mul.lo.u32 %r0, %r0, %x;
        SKIP: add.u32 %i, %i, 1; setp.lt.u32 %p, %i, %x; @%p bra AGAIN;
        st.global.u32 [%own], %r0;";
    assert!(!text(body, Target::AVX2).contains("undef"));
}

#[test]
fn a_target_gets_only_the_instructions_that_it_has() {
    let body = "mad.wide.u32 %a, %loaded, 4, %data; ld.global.f32 %f0, [%a];
        min.s32 %i, %x, %n; mad.wide.s32 %a, %i, 4, %data; ld.global.f32 %f1, [%a];
        fma.rn.f32 %f0, %f0, %f1, %f1; st.global.f32 [%own], %f0;";
    for intrinsic in ["x86.avx2.permd", "llvm.fma"] {
        assert!(text(body, Target::AVX2).contains(intrinsic), "{intrinsic}");
        assert!(!text(body, Target::SSE2).contains(intrinsic), "{intrinsic}");
    }

    let shuffling = format!("{body} shfl.sync.idx.b32 %r0, %x, %loaded, 31, -1; st.u32 [%a], %r0;");
    let neon = text(&shuffling, Target::NEON);
    assert!(neon.contains("llvm.fma") && neon.contains("aarch64.neon.tbl4"));
    assert!(!neon.contains("x86"));
}

#[test]
fn dense_global_accesses_outside_loops_prefetch_their_lines() {
    let prefetches =
        |body: &str| text(body, Target::AVX2).matches("call void @llvm.prefetch").count();
    let more = |body: &str| prefetches(body) - prefetches("");
    let apart = |step: u32| {
        format!("mad.wide.u32 %a, %x, {step}, %data; st.global.u32 [%a+4096], %loaded;")
    };
    assert_eq!(more(&apart(4)), 2);
    assert_eq!(more(&apart(28)), 14);
    assert_eq!(more(&apart(4000)), 0);
    assert_eq!(more("mov.u32 %s, tile; mad.lo.u32 %s, %x, 4, %s; st.shared.u32 [%s], %loaded;"), 0);
}
