//! What a warp's lanes do together. Compiled code does it only when all members are at this very
//! instruction.

use super::builder::{I32, LlvmValue, Predicate, Reduction};
use super::{Emitter, LANES};
use smallvec::smallvec;
use softwarp_ir::analysis::Shape;
use softwarp_ir::{Binary, Collective, Inst, Value};
use softwarp_machine::FULL;

/// The most instructions to look at for the proof that a shuffle's sources are constants.
const SOURCE_BUDGET: u32 = 64;

impl Emitter<'_> {
    /// Deoptimises unless the active lanes are just the members that have not exited. `None` stands
    /// for all lanes.
    pub(super) fn await_members(&mut self, members: Option<Value>) {
        let members = members.filter(|&members| self.constant(members) != Some(FULL.into()));
        let is_whole = self.plan.is_whole(self.place.0);
        if (members.is_none() && is_whole) || self.segment.converged.contains(&members) {
            return;
        }
        self.segment.converged.push(members);
        let live = self.live();
        let all_present = match members {
            None => self.builder.icmp(Predicate::Eq, live, self.mask),
            Some(members) if self.shape(members).is_uniform() => {
                let members = self.base(members, 0);
                let expected = self.builder.and(members, live);
                self.builder.icmp(Predicate::Eq, expected, self.mask)
            }
            Some(members) => {
                // Each active lane must name itself, and no lane that is elsewhere.
                let members = self.vector(members);
                let elsewhere = self.builder.xor(live, self.mask);
                let elsewhere = self.builder.splat(elsewhere, LANES);
                let own = self.builder.table(I32.times(LANES), |lane| 1 << lane);
                let telling = self.builder.or(elsewhere, own);
                let named = self.builder.and(members, telling);
                let wrong = self.builder.icmp(Predicate::Ne, named, own);
                self.in_no_active_lane(wrong)
            }
        };
        self.deoptimise_unless(all_present);
    }

    /// The value in the active lanes, and a constant in the others.
    fn where_active(&mut self, value: Value, otherwise: u32) -> LlvmValue {
        let vector = self.vector(value);
        let vector = self.builder.integer(vector);
        self.fill_idle_lanes(vector, otherwise.into())
    }

    /// What each lane's source has, or 0 if that is idle.
    fn shuffle(&mut self, value: Value, source: Value) -> Option<LlvmValue> {
        let fixed_sources = self.lane_constant(source, &mut { SOURCE_BUDGET });
        if fixed_sources.is_none() && !self.plan.target.has_variable_permute {
            return None;
        }
        let values = self.where_active(value, 0);
        if let Some(sources) = fixed_sources {
            let source = |lane: u32| sources[lane as usize] as u32 % LANES;
            return Some(self.builder.permute(values, LANES, source));
        }
        let sources = self.vector(source);
        let words = self.plan.target.register_bytes / 4;
        let [table, places]: [Vec<LlvmValue>; 2] = [values, sources].map(|vector| {
            let vector = self.builder.integer(vector);
            let starts = (0..LANES).step_by(words as usize);
            starts.map(|start| self.builder.permute(vector, words, |lane| start + lane)).collect()
        });
        let groups: Vec<_> =
            places.into_iter().map(|places| self.look_up(&table, places)).collect();
        Some(self.builder.concat(&groups))
    }

    pub(super) fn collective(&mut self, collective: Collective, inst: &Inst) {
        self.await_members(Some(inst.args[0]));
        // The forms that have no vector code of their own call Rust.
        let part = match collective {
            Collective::Sync => return,
            _ if !self.shape(inst.args[0]).is_uniform() => None,
            Collective::Ballot => {
                let bits = self.bits(inst.args[1]);
                Some(self.builder.and(bits, self.mask))
            }
            Collective::Reduce(op) => reduction(op).map(|(op, neutral)| {
                let values = self.where_active(inst.args[1], neutral);
                self.builder.reduce(op, values)
            }),
            Collective::Shuffle if self.shape(inst.results[0]) != Shape::Varying => {
                let values = self.where_active(inst.args[1], 0);
                let lane = self.base(inst.args[2], 0);
                let lane = self.builder.and_imm(lane, 31);
                Some(self.builder.extract(values, lane))
            }
            Collective::Shuffle => self.shuffle(inst.args[1], inst.args[2]),
            Collective::Match => None,
        };
        match part {
            Some(part) => self.define(inst.results[0], smallvec![part]),
            None => self.delegate(inst),
        }
    }
}

/// LLVM's form of a reduction, and the value that changes nothing.
fn reduction(op: Binary) -> Option<(Reduction, u32)> {
    Some(match op {
        Binary::Add => (Reduction::Add, 0),
        Binary::And => (Reduction::And, u32::MAX),
        Binary::Or => (Reduction::Or, 0),
        Binary::Xor => (Reduction::Xor, 0),
        Binary::MinS => (Reduction::SMin, i32::MAX as u32),
        Binary::MaxS => (Reduction::SMax, i32::MIN as u32),
        Binary::MinU => (Reduction::UMin, u32::MAX),
        Binary::MaxU => (Reduction::UMax, 0),
        _ => return None,
    })
}
