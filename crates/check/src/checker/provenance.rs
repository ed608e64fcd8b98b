//! Pointers that a kernel reads from memory. An address that is such a pointer plus an index must
//! stay in the allocation that the pointer is in, as one that comes from a parameter must.

use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};
use softwarp_ir::{Function, Inst, SecondaryMap, Space, Value};
use softwarp_machine::{Lanes, Purpose, lanes_of, resolve};

use super::Checker;
use super::origin::Origin;
use super::visit::Visit;

/// The loaded values to which some access adds an index.
pub(super) fn bases(body: &Function, origins: &SecondaryMap<Value, Origin>) -> FxHashSet<Value> {
    let base = |inst: &Inst| match origins[*inst.args.first()?] {
        Origin::Loaded(base) if base != inst.args[0] => Some(base),
        _ => None,
    };
    let is_global = |inst: &&Inst| {
        inst.op.access().is_some_and(|it| matches!(it.space, Space::Global | Space::Generic))
    };
    body.blocks.values().flat_map(|block| &block.insts).filter(is_global).filter_map(base).collect()
}

/// What a warp last loaded into each base. The register itself may be reused before the access.
pub(super) type Bases = FxHashMap<Value, Lanes>;

impl Checker {
    /// Keeps the bases that a load is about to give, and checks an address that comes from one.
    #[inline(never)]
    pub(super) fn follow_pointers(&mut self, visit: &Visit<'_>, inst: &Inst) {
        if let Origin::Loaded(base) = visit.origin
            && base != inst.args[0]
            && let Some(&pointers) = self.warps[visit.step.warp.number].bases.get(&base)
        {
            self.check_against(&pointers, visit, inst);
        }

        let step = visit.step;
        if !inst.results.iter().any(|result| self.launch.bases.contains(result)) {
            return;
        }
        let mut loaded = vec![Lanes::ZERO; inst.results.len()];
        // A load that fails here is about to end the launch.
        if step.warp.load(visit.access, step.mask, step.value(inst.args[0]), &mut loaded).is_ok() {
            for (&result, lanes) in inst.results.iter().zip(&loaded) {
                let kept = self.warps[step.warp.number].bases.entry(result).or_insert(Lanes::ZERO);
                kept.blend(visit.access.element(), step.mask, lanes);
            }
        }
    }

    /// Reports the lanes whose address is in another allocation than their pointer.
    fn check_against(&mut self, pointers: &Lanes, visit: &Visit<'_>, inst: &Inst) {
        for lane in lanes_of(visit.step.mask) {
            let pointer = pointers.b64()[lane];
            let place = resolve(visit.access, visit.step.value(inst.args[0]), lane);
            let holds_both =
                |home: &RangeInclusive<u64>| home.contains(&pointer) && home.contains(&place.1);
            if place.0 != Space::Global || self.last_home.as_ref().is_some_and(holds_both) {
                continue;
            }

            // Where the address is in no allocation, the usual check reports it.
            let Some(landed) = self.launch.buffers.find(place.1) else { continue };
            // A pointer just past an allocation may be what an index counts down from.
            self.last_home = Some(landed.allocation.address..=landed.allocation.end());
            if !self.last_home.as_ref().is_some_and(holds_both)
                && let Some(home) = self.launch.buffers.find(pointer)
                && home.allocation.purpose != Purpose::Registered
            {
                let origin = Origin::Global(home.allocation.address);
                self.report_stray(&Visit { origin, ..*visit }, lane, place);
            }
        }
    }
}
