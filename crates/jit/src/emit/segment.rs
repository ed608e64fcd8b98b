//! What the emitter remembers within a segment: a run of instructions in one block, with no
//! barrier.
//!
//! LLVM would find most of these common subexpressions itself, but only after reading them, and
//! compile time follows the length of the text.

use super::builder::LlvmValue;
use super::values::Parts;
use super::{Emitter, memory, tensor, textures};
use crate::plan::access::GroupId;
use rustc_hash::FxHashMap;
use softwarp_ir::Value;
use std::hash::Hash;

/// The results of code that dominates the place at hand.
#[derive(Default)]
pub(super) struct Segment {
    /// The code at hand does not dominate what follows, so [`Emitter::cached`] keeps none of it.
    pub in_cold_path: bool,
    pub values: ValueCache,
    pub addresses: AddressCache,
    pub textures: TextureCache,
    pub tensors: tensor::TensorCache,
    /// Member masks whose members are known to be here; `None` stands for all lanes.
    pub converged: Vec<Option<Value>>,
    /// Whether the scheduler has been told of a read from outside the cluster.
    pub has_read_outside: bool,
}

/// The forms in which the IR's values have been needed.
#[derive(Default)]
pub(super) struct ValueCache {
    pub parts: FxHashMap<Value, Parts>,
    pub vectors: FxHashMap<Value, LlvmValue>,
    /// For a mask: its lanes as a vector of `i1`.
    pub flags: FxHashMap<LlvmValue, LlvmValue>,
}

/// The tests that addresses have passed.
#[derive(Default)]
pub(super) struct AddressCache {
    /// For a group of shared accesses: a pointer to its start in each row.
    pub shared_groups: FxHashMap<GroupId, Vec<LlvmValue>>,
    pub windows: FxHashMap<memory::Positions, memory::Windows>,
    /// For a vector and a stride: whether the active lanes have that stride, and their base.
    pub strides: FxHashMap<(LlvmValue, i64), (LlvmValue, LlvmValue)>,
}

/// What reads of one texture have in common.
#[derive(Default)]
pub(super) struct TextureCache {
    /// For a handle, and whether it is read by index.
    pub bindings: FxHashMap<(Value, bool), textures::BoundTexture>,
    /// For a handle, a coordinate and its axis: its share of a texel's offset.
    pub offsets: FxHashMap<(Value, Value, usize), LlvmValue>,
}

impl Segment {
    /// The start of the segment that follows a barrier, where the warp is whole.
    pub fn after_barrier() -> Segment {
        Segment { converged: vec![None], ..Segment::default() }
    }
}

impl Emitter<'_> {
    /// What one of the segment's tables has for a key, or else what `emit` makes.
    pub(super) fn cached<K: Eq + Hash, T: Clone>(
        &mut self,
        table: fn(&mut Segment) -> &mut FxHashMap<K, T>,
        key: K,
        emit: impl FnOnce(&mut Self) -> T,
    ) -> T {
        if let Some(known) = table(&mut self.segment).get(&key) {
            return known.clone();
        }
        let result = emit(self);
        if !self.segment.in_cold_path {
            table(&mut self.segment).insert(key, result.clone());
        }
        result
    }
}
