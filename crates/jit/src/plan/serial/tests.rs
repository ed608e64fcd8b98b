//! Which loops have a serial form.

use softwarp_machine::Simd;

use super::Obstacle;
use crate::plan::Plan;
use crate::target::Target;
use crate::testing::{WIDE, kernel, specialised};

/// The most lanes with which a loop of `%loaded` turns, or `%n`, takes its serial form.
fn max_lanes(turns: &str, body: &str) -> Option<Result<u32, Obstacle>> {
    let ptx = kernel(&format!(
        "mov.u32 %i, 0;
        AGAIN: add.u32 %s, %i, %loaded; mad.wide.u32 %a, %s, 4, %data; ld.global.u32 %r0, [%a];
        add.u32 %r1, %r1, %r0; {body}
        add.u32 %i, %i, 1; setp.lt.u32 %p, %i, {turns}; @%p bra AGAIN;
        st.global.u32 [%own], %r1;"
    ));
    let (kernel, geometry) = specialised(&ptx, WIDE);
    let plan = Plan::new(&kernel, geometry, Target::of(Simd::Avx2));
    let choice = plan.serial_loops.into_values().next()?;
    Some(choice.map(|serial| serial.max_lanes))
}

#[test]
fn only_a_loop_that_few_lanes_may_run_is_compiled_twice() {
    assert!(matches!(max_lanes("%loaded", ""), Some(Ok(4..=16))));
    assert_eq!(max_lanes("%n", ""), None);
}

#[test]
fn lanes_that_could_see_each_other_stay_in_step() {
    assert!(matches!(max_lanes("%loaded", "st.local.u32 [stack], %r0;"), Some(Ok(2..))));
    assert_eq!(max_lanes("%loaded", "st.global.u32 [%a], %r1;"), Some(Ok(1)));
    assert_eq!(max_lanes("%loaded", "st.shared.u32 [tile], %r1;"), Some(Ok(1)));
    for talks in ["ld.volatile.global.u32 %r2, [%data];", "activemask.b32 %r2;", "membar.gl;"] {
        let body = format!("{talks} add.u32 %r1, %r1, %r2;");
        assert_eq!(max_lanes("%loaded", &body), Some(Err(Obstacle::Synchronises)), "{talks}");
    }
}
