//! The variables in a warp's local memory, as calls come and go, and which of their bytes have
//! values.

use softwarp_ir::FuncId;
use softwarp_machine::Mask;

pub(super) struct Variable {
    /// The lanes that have it at this address.
    lanes: Mask,
    pub(super) start: u64,
    /// Its function and its index in that frame, unless it came from `alloca`.
    pub(super) name: Option<(FuncId, usize)>,
    /// For each byte, the lanes in which it has a value.
    pub(super) defined: Vec<Mask>,
}

impl Variable {
    pub(super) fn end(&self) -> u64 {
        self.start + self.defined.len() as u64
    }
}

#[derive(Default)]
pub(super) struct Locals(Vec<Variable>);

impl Locals {
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn add(
        &mut self,
        lanes: Mask,
        start: u32,
        size: u32,
        name: Option<(FuncId, usize)>,
    ) {
        self.0.push(Variable { lanes, start: start.into(), name, defined: vec![0; size as usize] });
    }

    /// Ends the variables of `lanes` from `address` up.
    pub(super) fn release(&mut self, lanes: Mask, address: u32) {
        // Each lane's variables are in the order of their addresses, so its search ends at the
        // first that stays.
        let mut left = lanes;
        let mut from = self.0.len();
        while left != 0 && from > 0 {
            from -= 1;
            let variable = &mut self.0[from];
            if variable.start >= address.into() {
                variable.lanes &= !left
            } else {
                left &= !variable.lanes
            }
        }
        // Only the variables from `from` on can have ended.
        self.0.extract_if(from.., |variable| variable.lanes == 0).for_each(drop);
    }

    /// The variable that holds `size` bytes at `address` in all of `lanes`.
    #[inline]
    pub(super) fn find(&mut self, lanes: Mask, address: u64, size: u64) -> Option<&mut Variable> {
        self.0.iter_mut().rev().find(|variable| {
            variable.lanes & lanes == lanes
                && variable.start <= address
                && address + size <= variable.end()
        })
    }

    pub(super) fn nearest(&self, lane: usize, address: u64) -> Option<&Variable> {
        let distance = |variable: &&Variable| {
            if (variable.start..variable.end()).contains(&address) {
                0
            } else {
                variable.start.abs_diff(address).min(variable.end().abs_diff(address))
            }
        };
        self.0.iter().filter(|variable| variable.lanes >> lane & 1 != 0).min_by_key(distance)
    }
}
