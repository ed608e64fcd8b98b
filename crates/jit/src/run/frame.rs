//! A warp's frame, where compiled code keeps what outlasts a turn, and the map of it that the
//! emitter makes for Rust.

use rustc_hash::FxHashMap;
use softwarp_ir::analysis::WaitLoop;
use softwarp_ir::{self as ir, Barrier, GroupBarrier, SecondaryMap, Value};
use softwarp_machine::texture::DirectTexture;

use super::Site;
use crate::layout::ValueLayout;

// The offsets of the words at the start of each frame.
/// [`AT_START`], [`EXITED`], or the number from 1 of the [`YieldPoint`] where the warp is.
pub const PLACE: u32 = 0;
/// The lanes that have not exited.
pub const LIVE: u32 = 4;
/// The lanes that were running, if others may wait elsewhere.
pub const RUNNING: u32 = 8;
/// The operands of the instruction that yielded, in its first running lane.
pub const OPERANDS: [u32; 2] = [12, 16];
/// At a [`Barrier::Count`], the warp's own votes. After it, those of all warps.
pub const VOTES: u32 = 20;
const HEADER_SIZE: u32 = 24;

pub const AT_START: u32 = 0;
pub const EXITED: u32 = u32::MAX;

/// Vectors lie at multiples of a cache line.
const LINE: u32 = 64;

/// The texture that a handle last stood for. It has no channels unless it can be read directly.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Binding {
    pub handle: u64,
    pub texture: DirectTexture,
}

/// A place where a warp leaves compiled code, or comes back to it.
pub struct YieldPoint {
    pub reason: Reason,
    /// Where the warp's lanes go on, with the running ones first. The others may be empty.
    pub groups: Vec<LaneGroup>,
    /// Whether the code after it counts on all 32 lanes being live.
    pub all_alive: bool,
}

/// What makes a place a [`YieldPoint`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// A numbered barrier, with its number and its count of threads unless those are operands.
    Barrier(Barrier, Option<[u32; 2]>),
    Group(GroupBarrier),
    /// The operands are the object's address and the phase's parity.
    Mbarrier,
    Pause,
    /// The head of a loop. The code yields there only if the loop may wait.
    LoopHead(Option<WaitLoop>),
    /// Lanes wait for others of their warp. The code has no way back in here.
    Diverged,
}

/// Lanes that are at one instruction.
pub struct LaneGroup {
    pub site: ir::Site,
    /// The offset in the frame of their mask.
    pub mask: u32,
    /// See [`softwarp_ir::analysis::YieldPoints::can_signal`].
    pub can_signal: bool,
}

/// What the emitter tells Rust about the code.
pub struct Map {
    pub sites: Vec<Site>,
    pub points: Vec<YieldPoint>,
    /// The most operands and results that a site has.
    pub operands: usize,
    /// The units of room that tensor-core instructions need for widened operands.
    pub room: usize,
    /// The loops that may wait.
    pub wait_loops: Vec<WaitLoop>,
    slots: SecondaryMap<Value, Option<(u32, ValueLayout)>>,
    waiting_masks: SecondaryMap<ir::Block, Option<u32>>,
    bindings: FxHashMap<(Value, bool), u32>,
    frame_end: u32,
}

impl Map {
    pub fn new(wait_loops: &[WaitLoop]) -> Map {
        Map {
            sites: Vec::new(),
            points: Vec::new(),
            operands: 0,
            room: 0,
            wait_loops: wait_loops.to_vec(),
            slots: SecondaryMap::new(),
            waiting_masks: SecondaryMap::new(),
            bindings: FxHashMap::default(),
            frame_end: HEADER_SIZE + 4 * wait_loops.len() as u32,
        }
    }

    /// The offset in the frame of the turns that the warp has made since it entered a loop.
    pub fn turns(wait_loop: WaitLoop) -> u32 {
        HEADER_SIZE + 4 * wait_loop.number as u32
    }

    /// Makes room in each warp's frame.
    pub fn reserve(&mut self, size: u32) -> u32 {
        let offset = self.frame_end.next_multiple_of(if size >= LINE { LINE } else { 4 });
        self.frame_end = offset + size;
        offset
    }

    /// A value's offset in the frame, where room is made for it on first use.
    pub fn slot(&mut self, value: Value, layout: ValueLayout) -> u32 {
        if let Some((offset, _)) = self.slots[value] {
            return offset;
        }
        let offset = self.reserve(layout.size());
        self.slots[value] = Some((offset, layout));
        offset
    }

    /// Gives a value the slot of another, with which it is never live.
    pub fn share_slot(&mut self, value: Value, owner: Value, layout: ValueLayout) {
        self.slots[value] = Some((self.slot(owner, layout), layout));
    }

    /// A value's offset and layout, if the code ever keeps it in the frame.
    pub fn find_slot(&self, value: Value) -> Option<(u32, ValueLayout)> {
        self.slots[value]
    }

    /// The offset in the frame of the lanes that wait at a block.
    pub fn waiting_mask(&mut self, block: ir::Block) -> u32 {
        let offset = self.waiting_masks[block].unwrap_or_else(|| self.reserve(4));
        self.waiting_masks[block] = Some(offset);
        offset
    }

    /// The offset in the frame of a handle's [`Binding`].
    pub fn binding(&mut self, handle: Value, by_index: bool) -> u32 {
        if let Some(&offset) = self.bindings.get(&(handle, by_index)) {
            return offset;
        }
        let offset = self.reserve(size_of::<Binding>() as u32);
        self.bindings.insert((handle, by_index), offset);
        offset
    }

    pub fn has_bindings(&self) -> bool {
        !self.bindings.is_empty()
    }

    pub fn frame_size(&self) -> u32 {
        self.frame_end.next_multiple_of(LINE)
    }

    /// The yield point that a frame's [`PLACE`] names.
    pub fn point(&self, place: u32) -> &YieldPoint {
        &self.points[place as usize - 1]
    }
}

/// One warp's frame, while no compiled code runs.
pub struct Frame<'a>(pub &'a mut [u8]);

impl Frame<'_> {
    pub fn bytes(&mut self, offset: u32, size: u32) -> &mut [u8] {
        &mut self.0[offset as usize..][..size as usize]
    }

    #[inline]
    pub fn word(&self, offset: u32) -> u32 {
        u32::from_ne_bytes(*self.0[offset as usize..].first_chunk().expect("it is in the frame"))
    }

    #[inline]
    pub fn set_word(&mut self, offset: u32, word: u32) {
        self.bytes(offset, 4).copy_from_slice(&word.to_ne_bytes());
    }
}
