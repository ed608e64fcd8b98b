//! Guesses how far apart neighbouring lanes' addresses are, by working them out for a few warps.
//!
//! This is random interpretation: what the plan cannot know, such as a parameter, gets a typical
//! value, and each loop is in its first turn. A wrong guess costs time, and never a result.

use rustc_hash::FxHashMap;
use softwarp_ir::{Inst, Op, Special, Value, eval};
use softwarp_machine::WARP;

use crate::plan::Plan;

/// The most values to work out for one sample.
const BUDGET: u32 = 160;

/// One warp of an imagined launch.
#[derive(Clone, Copy)]
struct Sample {
    /// What stands for each size, pointer and other unknown number.
    unknown: u64,
    /// The CTA's index along each axis.
    cta: u64,
    /// The warp's number, before it wraps round to those that the CTA has.
    warp: u32,
}

const SAMPLES: [Sample; 4] = [
    Sample { unknown: 1024, cta: 0, warp: 0 },
    Sample { unknown: 1000, cta: 3, warp: 1 },
    Sample { unknown: 200, cta: 2, warp: 6 },
    Sample { unknown: 72, cta: 1, warp: 3 },
];

type Lanes = [u64; WARP];

/// The bytes from the address of a group's first lane to the least and the greatest of the group's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spread {
    pub below: u64,
    pub above: u64,
}

/// How an address spreads in most groups of `group` lanes, if that is less than `limit` bytes.
pub fn likely_spread(plan: &Plan, address: Value, group: usize, limit: u64) -> Option<Spread> {
    if plan.irregularity.is_erratic(address) {
        return None;
    }
    let ty = plan.layout(address).ty;
    let mut spread = Spread { below: 0, above: 0 };
    let mut misses = 0;
    for sample in SAMPLES {
        let mut sampler = Sampler { plan, sample, known: FxHashMap::default(), budget: BUDGET };
        let addresses = sampler.value(address)?;
        let mut wider = spread;
        for lanes in addresses.chunks(group) {
            for lane in lanes {
                let gap = ty.signed(lane.wrapping_sub(lanes[0]));
                let side = if gap < 0 { &mut wider.below } else { &mut wider.above };
                *side = gap.unsigned_abs().max(*side);
            }
        }
        if wider.below.saturating_add(wider.above) < limit {
            spread = wider;
        } else {
            misses += 1;
        }
    }
    // One of the warps may lie across the end of a row.
    (misses <= 1).then_some(spread)
}

struct Sampler<'a> {
    plan: &'a Plan<'a>,
    sample: Sample,
    known: FxHashMap<Value, Lanes>,
    budget: u32,
}

impl Sampler<'_> {
    fn value(&mut self, value: Value) -> Option<Lanes> {
        let plan = self.plan;
        if let Some(bits) = plan.constant(value) {
            return Some([bits; WARP]);
        }
        if let Some(&lanes) = self.known.get(&value) {
            return Some(lanes);
        }
        self.budget = self.budget.checked_sub(1)?;
        let worked_out = match plan.definitions[value] {
            Some(inst) => self.result(inst),
            // Of a block's parameter, take an edge that brings more than a constant if there is
            // one.
            None => {
                let source = plan.sources(value).min_by_key(|&from| plan.constant(from).is_some());
                self.value(source?)
            }
        };
        let unknown = [self.sample.unknown & plan.layout(value).ty.ones(); WARP];
        let lanes = worked_out.or(plan.shape(value).is_row_uniform().then_some(unknown))?;
        self.known.insert(value, lanes);
        Some(lanes)
    }

    fn result(&mut self, inst: &Inst) -> Option<Lanes> {
        if let Op::Special(special) = inst.op {
            return self.special(special);
        }
        if !inst.op.is_pure() {
            return None;
        }
        let ty = self.plan.layout(*inst.args.first()?).ty;
        let args: Vec<Lanes> =
            inst.args.iter().map(|&arg| self.value(arg)).collect::<Option<_>>()?;
        let mut operands = vec![0; args.len()];
        let mut results = [0; WARP];
        for (lane, result) in results.iter_mut().enumerate() {
            for (operand, arg) in operands.iter_mut().zip(&args) {
                *operand = arg[lane];
            }
            *result = eval::arithmetic(inst.op, ty, &operands)?;
        }
        Some(results)
    }

    fn special(&self, special: Special) -> Option<Lanes> {
        let geometry = self.plan.geometry;
        let warp = self.sample.warp % geometry.threads().div_ceil(WARP as u32);
        Some(match special {
            Special::Thread(axis) => std::array::from_fn(|lane| {
                let axis = usize::from(axis);
                let thread = (warp * WARP as u32 + lane as u32).min(geometry.threads() - 1);
                let threads_per_step: u32 = geometry.block[..axis].iter().product();
                u64::from(thread / threads_per_step % geometry.block[axis])
            }),
            Special::Lane => std::array::from_fn(|lane| lane as u64),
            Special::Warp => [warp.into(); WARP],
            Special::Block(_) => [self.sample.cta; WARP],
            _ => return None,
        })
    }
}
