//! `cp.async.bulk` and `cp.reduce.async.bulk`, on runs of bytes.

use softwarp_ir::{BulkCopy, Route, Space};

use super::reduce::Reducer;
use super::{Delivery, shared_range};
use crate::routine::Touch;
use crate::span::CHUNK;
use crate::{AccessKind, BadAccess, FaultKind, Lanes, Warp};

/// One lane's operands.
struct Request<'a> {
    form: BulkCopy,
    args: &'a [Lanes],
    lane: usize,
}

impl Request<'_> {
    /// The hardware counts in whole chunks, and drops the rest.
    fn size(&self) -> u32 {
        self.args[2].b32()[self.lane] / CHUNK * CHUNK
    }

    fn global(&self, kind: AccessKind, argument: usize) -> BadAccess {
        let address = self.args[argument].b64()[self.lane];
        BadAccess { kind, space: Space::Global, address, size: self.size() }
    }

    fn source(&self) -> BadAccess {
        match self.form.route {
            Route::Load | Route::Multicast => self.global(AccessKind::Read, 1),
            Route::Peer | Route::Store => {
                shared_range(AccessKind::Read, self.args[1].b32()[self.lane], self.size())
            }
        }
    }

    /// Each range that is written, and its delivery if it is in shared memory.
    fn destinations(&self) -> impl Iterator<Item = (BadAccess, Option<Delivery>)> {
        let Self { form, args, lane } = *self;
        let kind = if form.reduction.is_some() { AccessKind::Atomic } else { AccessKind::Write };
        let is_store = form.route == Route::Store;
        let global = is_store.then(|| (self.global(kind, 0), None));
        let deliveries =
            (!is_store).then(|| Delivery::all(form.route, args[0].b32()[lane], &args[3..], lane));
        let shared = deliveries
            .into_iter()
            .flatten()
            .map(move |to| (shared_range(kind, to.address, self.size()), Some(to)));
        global.into_iter().chain(shared)
    }
}

/// Runs [`softwarp_ir::Routine::BulkCopy`] for one lane.
pub fn run(form: BulkCopy, warp: Warp, args: &[Lanes], lane: usize) -> Result<(), FaultKind> {
    let request = Request { form, args, lane };
    let size = request.size();
    if size == 0 {
        return Ok(());
    }
    let reducer = form.reduction.map(|(op, element)| Reducer::new(op, element)).transpose()?;
    let source = warp.span(request.source(), CHUNK)?;
    for (range, delivery) in request.destinations() {
        let destination = warp.span(range, CHUNK)?;
        match reducer {
            None => destination.copy_from(source),
            Some(reducer) => {
                for offset in (0..size).step_by(CHUNK as usize) {
                    reducer.apply(destination, offset, source.read(offset));
                }
            }
        }
        if let Some(delivery) = delivery {
            delivery.complete(warp, size)?;
        }
    }
    Ok(())
}

/// What [`run`] touches.
pub fn touches(form: BulkCopy, args: &[Lanes], lane: usize, visit: &mut dyn FnMut(Touch)) {
    let request = Request { form, args, lane };
    if request.size() == 0 {
        return;
    }
    visit(request.source().into());
    for (range, delivery) in request.destinations() {
        visit(range.into());
        if let Some(delivery) = delivery {
            visit(Touch::CompleteTx(delivery.mbarrier));
        }
    }
}
