//! The debugger's own copy of each running thread's call stack and registers.

use softwarp_interp::Idle;
use softwarp_ir::{EntityRef, FuncId, GroupBarrier, Type};
use softwarp_machine::{Cta, FULL, Lanes, Launch, Mask, WARP, lanes_of};

use crate::program::{Body, Capture};

/// One thread of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Thread {
    /// Its CTA's number in the grid.
    pub cta: u64,
    /// Its number in the CTA.
    pub number: usize,
}

impl Thread {
    pub fn warp(self) -> usize {
        self.number / WARP
    }

    pub fn lane(self) -> usize {
        self.number % WARP
    }
}

/// The CTAs that have begun and not ended. Their slots are used again.
#[derive(Default)]
pub(crate) struct Threads {
    slots: Vec<CtaShadow>,
    free: Vec<usize>,
}

pub(crate) struct CtaShadow {
    pub cta: Cta,
    pub warps: Vec<WarpShadow>,
    is_resident: bool,
    /// Whether the scheduler has set it aside, as it waits for something outside its cluster.
    pub is_parked: bool,
}

impl Threads {
    /// Gives a CTA a slot.
    pub fn begin(&mut self, launch: &Launch, cta: &Cta) -> usize {
        let slot = self.free.pop().unwrap_or_else(|| {
            let warps = (0..launch.warps()).map(|_| WarpShadow::default()).collect();
            self.slots.push(CtaShadow {
                cta: cta.clone(),
                warps,
                is_resident: true,
                is_parked: false,
            });
            self.slots.len() - 1
        });
        let shadow = &mut self.slots[slot];
        shadow.cta = cta.clone();
        shadow.is_resident = true;
        shadow.is_parked = false;
        for (number, warp) in shadow.warps.iter_mut().enumerate() {
            warp.reset(launch.lanes(number));
        }
        slot
    }

    pub fn end(&mut self, slot: usize) {
        self.slots[slot].is_resident = false;
        self.free.push(slot);
    }

    pub fn is_empty(&self) -> bool {
        self.free.len() == self.slots.len()
    }

    pub fn resident(&self) -> impl Iterator<Item = &CtaShadow> {
        self.slots.iter().filter(|shadow| shadow.is_resident)
    }

    pub fn find(&self, cta: u64) -> Option<&CtaShadow> {
        self.resident().find(|shadow| shadow.cta.number == cta)
    }
}

impl std::ops::Index<usize> for Threads {
    type Output = CtaShadow;

    fn index(&self, slot: usize) -> &CtaShadow {
        &self.slots[slot]
    }
}

impl std::ops::IndexMut<usize> for Threads {
    fn index_mut(&mut self, slot: usize) -> &mut CtaShadow {
        &mut self.slots[slot]
    }
}

/// How a warp's last turn ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Status {
    #[default]
    NotBegun,
    Ready,
    /// It has gone round a loop many times, or slept.
    Spinning,
    Barrier(u32),
    Group(GroupBarrier),
    /// It waits for the `mbarrier` at this shared address.
    Mbarrier(u32),
}

#[derive(Default)]
pub(crate) struct WarpShadow {
    pub live: Mask,
    pub status: Status,
    /// The lanes that were not running when it last yielded or stopped.
    pub idle: Vec<Idle>,
    /// How many calls each lane is in.
    depths: [u32; WARP],
    /// For each depth, the lanes that have it.
    at_depth: Vec<Mask>,
    /// The outermost call first. Lanes at one depth may be in different functions.
    calls: Vec<Call>,
}

/// The calls at one depth, one for each lane.
pub(crate) struct Call {
    pub functions: [FuncId; WARP],
    /// The local address of each frame.
    pub frames: [u32; WARP],
    /// The instruction that each has last started, plus 1.
    started: [u32; WARP],
    slots: Vec<[u64; WARP]>,
    /// For each slot, the lanes that have written it.
    written: Vec<Mask>,
}

/// Sets the lanes of `mask`.
#[inline]
fn assign<T: Copy>(held: &mut [T; WARP], mask: Mask, value: impl Fn(usize) -> T) {
    if mask == FULL {
        *held = std::array::from_fn(value);
    } else {
        for lane in lanes_of(mask) {
            held[lane] = value(lane);
        }
    }
}

impl Call {
    fn new() -> Self {
        Self {
            functions: [FuncId::new(0); WARP],
            frames: [0; WARP],
            started: [0; WARP],
            slots: Vec::new(),
            written: Vec::new(),
        }
    }

    /// The instruction that a lane has last started.
    #[inline]
    pub fn instruction(&self, lane: usize) -> Option<usize> {
        (self.started[lane] as usize).checked_sub(1)
    }

    /// A slot's value, if the lane has written it in this call.
    pub fn slot(&self, slot: usize, lane: usize) -> Option<u64> {
        (self.written[slot] >> lane & 1 != 0).then(|| self.slots[slot][lane])
    }

    fn capture(&mut self, capture: Capture, lanes: Mask) {
        let slot = capture.slot;
        assign(&mut self.slots[slot + 1], lanes, |_| capture.range);
        self.written[slot + 1] |= lanes;
        self.written[slot] &= !lanes;
        if let Some(register) = capture.register {
            let value = self.slots[register];
            assign(&mut self.slots[slot], lanes, |lane| value[lane]);
            self.written[slot] |= self.written[register] & lanes;
        }
    }
}

impl WarpShadow {
    fn reset(&mut self, live: Mask) {
        self.live = live;
        self.status = Status::NotBegun;
        self.idle.clear();
        self.depths = [0; WARP];
        self.at_depth.clear();
        self.at_depth.push(FULL);
    }

    /// A lane's calls, the outermost first.
    #[inline]
    pub fn stack(&self, lane: usize) -> &[Call] {
        &self.calls[..self.depths[lane] as usize]
    }

    /// Takes from `left` the lanes that are as deep as its first, and gives that depth with them.
    /// Lanes at one instruction differ only in a recursive function, or one too large to inline.
    #[inline]
    fn take_group(&self, left: &mut Mask) -> Option<(usize, Mask)> {
        let depth = *self.depths.get(left.trailing_zeros() as usize)? as usize;
        let lanes = *left & self.at_depth[depth];
        *left &= !lanes;
        Some((depth, lanes))
    }

    fn move_to(&mut self, from: usize, to: usize, lanes: Mask) {
        self.at_depth.resize(self.at_depth.len().max(to + 1), 0);
        self.at_depth[from] &= !lanes;
        self.at_depth[to] |= lanes;
        assign(&mut self.depths, lanes, |_| to as u32);
    }

    pub(super) fn enter(&mut self, mut mask: Mask, id: FuncId, body: &Body, frames: &[u32; WARP]) {
        while let Some((depth, lanes)) = self.take_group(&mut mask) {
            if depth == self.calls.len() {
                self.calls.push(Call::new());
            }
            let call = &mut self.calls[depth];
            assign(&mut call.functions, lanes, |_| id);
            assign(&mut call.frames, lanes, |lane| frames[lane]);
            assign(&mut call.started, lanes, |_| 0);
            if call.slots.len() < body.slots {
                call.slots.resize(body.slots, [0; WARP]);
                call.written.resize(body.slots, 0);
            }
            for written in &mut call.written[..body.slots] {
                *written &= !lanes;
            }
            self.move_to(depth, depth + 1, lanes);
        }
    }

    pub(super) fn leave(&mut self, mut mask: Mask) {
        while let Some((depth, lanes)) = self.take_group(&mut mask) {
            self.move_to(depth, depth - 1, lanes);
        }
    }

    /// The function that some lanes are running.
    #[inline]
    pub(super) fn function(&self, mask: Mask) -> FuncId {
        let lane = mask.trailing_zeros() as usize;
        self.calls[self.depths[lane] as usize - 1].functions[lane]
    }

    #[inline]
    pub(super) fn start(&mut self, mut mask: Mask, body: &Body, instruction: usize) {
        while let Some((depth, lanes)) = self.take_group(&mut mask) {
            let call = &mut self.calls[depth - 1];
            for &capture in &body.captures[instruction] {
                let passes = |&lane: &usize| {
                    !capture.needs_fallthrough || call.started[lane] as usize == instruction
                };
                let passing = lanes_of(lanes).filter(passes).map(|lane| 1 << lane).sum();
                call.capture(capture, passing);
            }
            assign(&mut call.started, lanes, |_| instruction as u32 + 1);
        }
    }

    #[inline]
    pub(super) fn write(
        &mut self,
        mut mask: Mask,
        body: &Body,
        slot: usize,
        ty: Type,
        value: &Lanes,
    ) {
        while let Some((depth, lanes)) = self.take_group(&mut mask) {
            let call = &mut self.calls[depth - 1];
            let held = &mut call.slots[slot];
            match ty {
                Type::Pred => assign(held, lanes, |lane| (value.pred() >> lane & 1).into()),
                Type::B32 => assign(held, lanes, |lane| value.b32()[lane].into()),
                Type::B64 => assign(held, lanes, |lane| value.b64()[lane]),
            }
            call.written[slot] |= lanes;
            for (instructions, capture) in &body.followers[slot] {
                let current = call.instruction(lanes.trailing_zeros() as usize).unwrap_or(0);
                if instructions.contains(&current) {
                    call.capture(*capture, lanes);
                }
            }
        }
    }
}
