//! Tells the user which of a kernel's accesses and loops are slow in compiled code, and why.

use softwarp_ir::analysis::Geometry;
use softwarp_ir::{Kernel, Loc, Op};
use softwarp_machine::Simd;

use super::Plan;
use super::access::{Accesses, Choice, Scattered, Strategy, TextureStrategy};
use super::serial::Obstacle;
use crate::target::Target;

/// A remark for each slow place in a kernel that is specialised for `geometry`.
pub fn slow_places(kernel: &Kernel, geometry: Geometry, simd: Simd) -> Vec<(Loc, String)> {
    let plan = Plan::new(kernel, geometry, Target::of(simd));
    let accesses = Accesses::new(&plan);
    let mut remarks = Vec::new();
    for (block, data) in &plan.function.blocks {
        for (index, inst) in data.insts.iter().enumerate() {
            let choice = accesses.find(block, index);
            let remark = choice.and_then(|choice| of_access(inst.op, choice));
            remarks.extend(remark.map(|remark| (inst.loc, remark)));
        }
        if let Some(choice) = plan.serial_loops.get(&block) {
            let around = plan.flow.headed_by(block).expect("only a loop has a serial form");
            let remark = of_loop(choice.as_ref().map(|serial| serial.max_lanes));
            remarks.push((plan.function.blocks[around.latch].loc, remark));
        }
    }
    remarks
}

fn of_access(op: Op, choice: &Choice) -> Option<String> {
    let what = match op {
        Op::Load(_) => "a load",
        Op::Store(_) => "a store",
        Op::Atomic(..) => "an atomic",
        _ => "a texture read",
    };
    let how = match choice.strategy {
        Strategy::Scattered(Scattered::Inline { .. }) => "goes lane by lane",
        Strategy::Scattered(_) => "leaves the compiled code and goes lane by lane",
        Strategy::Texture(TextureStrategy::Routine) => "leaves the compiled code",
        _ => return None,
    };
    // The last reason is the most particular.
    Some(format!("{what} {how}: {}", choice.reasons.last()?))
}

fn of_loop(max_lanes: Result<u32, &Obstacle>) -> String {
    let cure = match max_lanes {
        Ok(1) => "only the last gets scalar code, as lanes could see each other's stores".into(),
        Ok(lanes) => format!("with {lanes} or fewer, each runs by itself in scalar code"),
        Err(obstacle) => format!("the idle ones cost as much as the others, as it {obstacle}"),
    };
    format!("a loop may have few active lanes: {cure}")
}
