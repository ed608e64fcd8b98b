//! `wgmma.mma_async`: the tiles that it reads, and the registers that it has yet to write.

use rustc_hash::FxHashMap;
use softwarp_interp::Step;
use softwarp_ir::{
    Binary, Element, Function, Inst, Op, Routine, Space, Terminator, Unary, Value, WarpgroupProduct,
};
use softwarp_machine::routine::{self, Touch};
use softwarp_machine::{AccessKind, FULL, Lanes, resolve};

use super::Checker;
use super::agents::Agent;
use super::cluster::WARPGROUP;
use super::matrices::Factors;
use super::record::Record;
use super::taint::{Cause, Taint};
use crate::Kind;
use crate::lines::{LINE, span};

/// A product that has not been waited for.
#[derive(Clone, Copy)]
struct Pending {
    /// The number of the group that it is in, from 1.
    group: u32,
    site: u32,
}

/// The products of one warp.
#[derive(Default)]
pub(super) struct Products {
    committed: u32,
    /// The values that are accumulators of products in flight, or copies of such.
    accumulators: FxHashMap<Value, Pending>,
}

impl Products {
    pub(super) fn clear(&mut self) {
        self.committed = 0;
        if self.any_in_flight() {
            self.accumulators.clear();
        }
    }

    #[inline]
    pub(super) fn any_in_flight(&self) -> bool {
        !self.accumulators.is_empty()
    }

    pub(super) fn commit(&mut self) {
        self.committed = self.committed.saturating_add(1);
    }

    fn set(&mut self, value: Value, pending: Option<Pending>) {
        match pending {
            Some(pending) => self.accumulators.insert(value, pending),
            None => self.accumulators.remove(&value),
        };
    }

    /// Carries accumulators along the edges that lanes are about to take.
    pub(super) fn leave(&mut self, step: &Step<'_>, terminator: &Terminator, body: &Function) {
        for (edge, _) in super::taint::taken_edges(step, terminator) {
            // An edge assigns its parameters in parallel, so read every argument first.
            let carried: Vec<_> =
                edge.args.iter().map(|arg| self.accumulators.get(arg).copied()).collect();
            for (&param, pending) in body.blocks[edge.to].params.iter().zip(carried) {
                self.set(param, pending);
            }
        }
    }
}

/// Whether an instruction only moves its operands about. Compilers do that to accumulators, and
/// the assembler makes nothing of it.
fn only_moves(step: &Step<'_>, inst: &Inst) -> bool {
    match inst.op {
        Op::Unary(op) => matches!(op, Unary::Truncate | Unary::ZeroExtend),
        Op::Binary(op) => matches!(op, Binary::And | Binary::Or | Binary::Shl | Binary::ShrU),
        // A build for a debugger keeps them in local memory.
        Op::Store(access) => {
            let lane = step.mask.trailing_zeros() as usize;
            resolve(access, step.value(inst.args[0]), lane).0 == Space::Local
        }
        op => op == Op::Select,
    }
}

impl Checker {
    /// Looks at an instruction of a warp that has products in flight.
    #[inline(never)]
    pub(super) fn guard_accumulators(&mut self, step: &Step<'_>, inst: &Inst, site: u32) {
        let warp = step.warp.number;
        let products = &mut self.warps[warp].products;
        // The next product may add to them at once.
        let passed_on = match inst.op {
            Op::Routine(Routine::WarpgroupProduct(form)) => form.accumulators(),
            _ => 0,
        };
        let operands = &inst.args[..inst.args.len() - passed_on];
        let touched = operands.iter().find_map(|arg| products.accumulators.get(arg)).copied();
        let moved = touched.filter(|_| only_moves(step, inst));
        for &result in &inst.results {
            products.set(result, moved);
        }

        let Some(pending) = touched.filter(|_| moved.is_none()) else { return };
        // One missing wait is one finding, however many registers it leaves open.
        products.accumulators.retain(|_, other| other.group > pending.group);
        let is_committed = pending.group <= products.committed;
        let thread = self.thread(warp, step.mask.trailing_zeros() as usize);
        self.report(Kind::Race, site, Some((pending.site, thread)), thread, |_, finding| {
            finding.help = if is_committed {
                "put a `wgmma.wait_group` before this, with a count that leaves no room for the \
                 product's group"
            } else {
                "put `wgmma.commit_group` after the product, and then `wgmma.wait_group`"
            }
            .into();
            let message = "this reads an accumulator of a `wgmma` that has not been waited for";
            (message.into(), "the product".into())
        });
    }

    /// `wgmma.wait_group`, which leaves the latest `keep` groups in flight.
    pub(super) fn wait_for_products(&mut self, warp: usize, keep: u32) {
        let products = &mut self.warps[warp].products;
        let done = products.committed.saturating_sub(keep);
        products.accumulators.retain(|_, pending| pending.group > done);
        self.order.await_agent(warp, FULL, Agent::products(warp).tick(done));
    }

    /// Checks the reads of a product that is about to be issued.
    #[inline(never)]
    pub(super) fn product(
        &mut self,
        step: &Step<'_>,
        inst: &Inst,
        form: WarpgroupProduct,
        site: u32,
    ) {
        let warp = step.warp.number;
        self.synchronised(warp, step.mask);
        let products = &mut self.warps[warp].products;
        let group = products.committed.saturating_add(1);
        for &result in &inst.results {
            products.set(result, Some(Pending { group, site }));
        }

        let args: Vec<Lanes> = inst.args.iter().map(|&arg| *step.value(arg)).collect();
        let mut chunks = Vec::new();
        let routine = Routine::WarpgroupProduct(form);
        routine::touches(routine, step.warp, step.mask, &args, &mut |_, touch| {
            if let Touch::Range { address, size, .. } = touch {
                chunks.push(address..address + u64::from(size));
            }
        });

        let lane = step.mask.trailing_zeros() as usize;
        let tick = Agent::products(warp).tick(group);
        let template = self.range_record(warp, lane, site, tick, (AccessKind::Read, Space::Shared));
        let mut factors = None;
        let mut reads = Vec::with_capacity(chunks.len());
        for (number, chunk) in chunks.into_iter().enumerate() {
            if !self.is_in_shared_variable(&chunk) {
                self.report_stray_range(&template, Space::Shared, chunk);
                continue;
            }
            let index = (chunk.start / LINE) as usize;
            let bytes = span(chunk.start % LINE, chunk.end - chunk.start);
            let missing = (bytes & !self.shared.line(index).defined) >> (chunk.start % LINE);
            // Integers are often padded with anything where the other factor has zeros.
            if missing != 0 && form.d != Element::S32 {
                let first = chunk.start + u64::from(missing.trailing_zeros());
                let cause = Cause::new(site, warp, lane, Space::Shared.window() + first);
                let taint = self.parked.recall(Taint::new(u64::MAX, cause));
                let factors = factors.get_or_insert_with(|| Factors::new(form));
                factors.add(number, missing as u16, taint);
            }
            // All four warps read B, and wait for it together, so the first one's record will do.
            let is_kept = number < Factors::chunks_of_a(form) || warp.is_multiple_of(WARPGROUP);
            reads.push((is_kept, index, bytes));
        }

        reads.sort_unstable();
        for line in reads.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (is_kept, index, _) = line[0];
            let record = Record { bytes: line.iter().fold(0, |all, it| all | it.2), ..template };
            if is_kept {
                self.shared_line(index, record);
            } else {
                self.check_shared_proxy(index, &record);
                self.shared.probe(index, &record, &self.order, &mut self.races);
                self.report_races(&record, Space::Shared, index as u64 * LINE);
            }
        }

        if let Some(factors) = factors {
            for (&result, lanes) in inst.results.iter().zip(factors.results()) {
                self.warps[warp].taints.add(result, step.mask, &lanes);
            }
        }
    }
}
