//! What a warp's lanes do together. Compiled code does it only when all members are at this very instruction.

use super::Emitter;
use super::text::{I32, V};
use smallvec::smallvec;
use softwarp_ir::analysis::Shape;
use softwarp_ir::{Binary, Collective, Inst, Value};

impl Emitter<'_> {
    /// Hands over unless the active lanes are just the members that have not exited; `None` stands for all lanes.
    pub(super) fn await_members(&mut self, members: Option<Value>) {
        let members = members.filter(|&members| self.constant(members) != Some(u32::MAX.into()));
        let whole = self.plan.shapes.divergence.others(self.place.0).is_none();
        if members.is_none() && whole || self.segment.present.contains(&members) {
            return;
        }
        self.segment.present.push(members);
        let (mask, live) = (self.mask.clone(), self.live());
        let present = match members {
            None => self.t.test("icmp eq", &live, &mask),
            Some(members) if self.shape(members).is_uniform() => {
                let members = self.base(members, 0);
                let expected = self.t.op("and", &members, &live);
                self.t.test("icmp eq", &expected, &mask)
            }
            Some(members) => {
                // Each active lane must name itself, and no lane that is elsewhere.
                let (members, elsewhere) = (self.vector(members), self.t.op("xor", &live, &mask));
                let (elsewhere, own) =
                    (self.t.splat(&elsewhere, 32), V::table(I32.times(32), |lane| 1 << lane));
                let telling = self.t.op("or", &elsewhere, &own);
                let named = self.t.op("and", &members, &telling);
                let wrong = self.t.test("icmp ne", &named, &own);
                self.in_no_active_lane(&wrong)
            }
        };
        self.hand_over_unless(&present);
    }

    /// The value in the active lanes, and a constant in the others.
    fn where_active(&mut self, value: Value, otherwise: u32) -> V {
        let vector = self.vector(value);
        let vector = self.t.integer(&vector);
        if self.all_active() {
            return vector;
        }
        let active = self.active();
        self.t.select(&active, &vector, &V::int(vector.ty, otherwise.into()))
    }

    pub(super) fn collective(&mut self, collective: Collective, inst: &Inst) {
        self.await_members(Some(inst.args[0]));
        let part = match collective {
            Collective::Sync => return,
            _ if !self.shape(inst.args[0]).is_uniform() => None,
            Collective::Ballot => {
                let bits = self.bits(inst.args[1]);
                Some(self.t.op("and", &bits, &self.mask))
            }
            Collective::Reduce(op) => reduction(op).map(|(name, neutral)| {
                let values = self.where_active(inst.args[1], neutral);
                self.t.intrinsic(&format!("vector.reduce.{name}"), I32, &[&values])
            }),
            Collective::Shuffle if self.shape(inst.results[0]) != Shape::Varying => {
                let (values, lane) =
                    (self.where_active(inst.args[1], 0), self.base(inst.args[2], 0));
                let lane = self.t.op_imm("and", &lane, 31);
                Some(self.t.extract(&values, &lane))
            }
            Collective::Shuffle => self.lane_constant(inst.args[2], &mut 64).map(|sources| {
                let values = self.where_active(inst.args[1], 0);
                self.t.shuffle(&values, &values, 32, |lane| sources[lane as usize] as u32 % 32)
            }),
            Collective::Match => None,
        };
        match part {
            Some(part) => self.define(inst.results[0], smallvec![part]),
            None => self.delegate(inst),
        }
    }
}

/// LLVM's name for a reduction, and the value that changes nothing.
fn reduction(op: Binary) -> Option<(&'static str, u32)> {
    Some(match op {
        Binary::Add => ("add", 0),
        Binary::And => ("and", u32::MAX),
        Binary::Or => ("or", 0),
        Binary::Xor => ("xor", 0),
        Binary::MinS => ("smin", i32::MAX as u32),
        Binary::MaxS => ("smax", i32::MIN as u32),
        Binary::MinU => ("umin", u32::MAX),
        Binary::MaxU => ("umax", 0),
        _ => return None,
    })
}
