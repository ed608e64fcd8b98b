//! Where each value is kept, and how it becomes a vector.
//!
//! A value is the parts that [`Form::parts`] lists. One that another block reads goes through variables, which LLVM
//! turns back into registers; one that is live at a barrier is stored in the warp's frame when it is defined.

use super::Emitter;
use super::text::{I1, I32, Ty, V};
use crate::layout::{Form, Part};
use smallvec::{SmallVec, smallvec};
use softwarp_ir::analysis::{Indexed, Linear, Shape};
use softwarp_ir::{Type, Value};
use softwarp_machine::Simd;

pub type Parts = SmallVec<[V; 2]>;

fn part_type(part: Part) -> Ty {
    Ty::of(part.ty).times(if part.vector { 32 } else { 0 })
}

/// What an empty variable holds. A blend with `undef` gives constants with undefined lanes, which LLVM's x86 back end
/// lets spoil the lanes that are then blended over them; so what is blended starts as zero.
fn blank(part: Part, blended: bool) -> V {
    if blended { V::int(part_type(part), 0) } else { V::named(part_type(part), "undef") }
}

impl Emitter<'_> {
    /// Variables for a value of this form, which start with a [`blank`].
    pub(super) fn variables(&mut self, form: Form, blended: bool) -> Vec<V> {
        form.parts().map(|part| self.variable(blank(part, blended))).collect()
    }

    pub(super) fn variable(&mut self, initial: V) -> V {
        let slot = self.t.alloca(initial.ty);
        self.resets.push((slot.clone(), initial));
        slot
    }

    pub(super) fn read_variables(&mut self, form: Form, slots: &[V]) -> Parts {
        form.parts()
            .zip(slots)
            .map(|(part, slot)| self.t.load(part_type(part), slot, false))
            .collect()
    }

    /// Ends the life of what the variables hold, so that it is not carried round a loop.
    pub(super) fn clear_variables(&mut self, form: Form, slots: &[V], blended: bool) {
        form.parts()
            .zip(slots)
            .for_each(|(part, slot)| self.t.store(&blank(part, blended), slot, false));
    }

    pub(super) fn read_memory(&mut self, form: Form, pointer: &V) -> Parts {
        let mut read = |part: Part| {
            let at = self.t.at(pointer, part.offset.into());
            let stored =
                self.t.load(if part.ty == Type::Pred { I32 } else { part_type(part) }, &at, false);
            self.t.resize(&stored, part.ty.bits(), false)
        };
        form.parts().map(&mut read).collect()
    }

    pub(super) fn write_memory(&mut self, form: Form, pointer: &V, parts: &[V]) {
        for (part, value) in form.parts().zip(parts) {
            let (at, value) = (
                self.t.at(pointer, part.offset.into()),
                self.t.resize(value, part.ty.bits().max(32), false),
            );
            self.t.store(&value, &at, false);
        }
    }

    /// The value's place in the warp's frame.
    pub(super) fn frame_slot(&mut self, value: Value) -> V {
        let offset = self.map.slot(value, self.form(value));
        self.in_frame(offset)
    }

    pub(super) fn in_frame(&mut self, offset: u32) -> V {
        self.t.at(&self.warp.frame, offset.into())
    }

    pub(super) fn define(&mut self, value: Value, parts: Parts) {
        let form = self.form(value);
        if self.plan.resident[value] {
            let slot = self.frame_slot(value);
            self.write_memory(form, &slot, &parts);
        } else if self.plan.exported[value] {
            self.homes[value] = self.variables(form, false);
            parts
                .iter()
                .zip(&self.homes[value])
                .for_each(|(part, home)| self.t.store(part, home, false));
        }
        self.segment.parts.insert(value, parts);
    }

    /// Defines a varying value.
    pub(super) fn define_vector(&mut self, value: Value, vector: V) {
        let part =
            if vector.ty.bits() == 1 { self.t.bitcast(&vector, I32) } else { vector.clone() };
        self.segment.vectors.insert(value, vector);
        self.define(value, smallvec![part]);
    }

    pub(super) fn parts(&mut self, value: Value) -> Parts {
        let form = self.form(value);
        if let Some(bits) = self.constant(value) {
            return smallvec![V::int(Ty::of(form.ty), bits)];
        }
        let assumed =
            self.assumed.as_ref().filter(|(tested, ..)| *tested == value).map(|(.., parts)| parts);
        if let Some(parts) = assumed.or(self.segment.parts.get(&value)) {
            return parts.clone();
        }
        let parts = if self.plan.resident[value] {
            let slot = self.frame_slot(value);
            self.read_memory(form, &slot)
        } else if self.homes[value].is_empty() {
            // A handover also saves what later blocks read, some of which has no definition on the way here.
            form.parts().map(|part| V::named(part_type(part), "undef")).collect()
        } else {
            self.read_variables(form, &self.homes[value].clone())
        };
        if !self.aside {
            self.segment.parts.insert(value, parts.clone());
        }
        parts
    }

    /// The base of a linear or indexed value in one row.
    pub(super) fn base(&mut self, value: Value, row: u32) -> V {
        let (parts, bases) = (self.parts(value), self.form(value).bases() as usize);
        parts[parts.len() - bases + row as usize % bases].clone()
    }

    /// The index of an indexed value: its vector, or its first in one row.
    pub(super) fn index(&mut self, value: Value, row: u32) -> V {
        let (parts, bases) = (self.parts(value), self.form(value).bases() as usize);
        parts[row as usize % (parts.len() - bases)].clone()
    }

    /// The value in each lane.
    pub(super) fn vector(&mut self, value: Value) -> V {
        if let Some(vector) = self.segment.vectors.get(&value) {
            return vector.clone();
        }
        let (form, parts) = (self.form(value), self.parts(value));
        let vector = if form.ty == Type::Pred {
            let bits = self.bits(value);
            self.flags(&bits)
        } else {
            self.spread(form, &parts)
        };
        if !self.aside {
            self.segment.vectors.insert(value, vector.clone());
        }
        vector
    }

    /// A value that is no predicate, in each lane.
    pub(super) fn spread(&mut self, form: Form, parts: &[V]) -> V {
        match form.shape {
            Shape::Varying => parts[0].clone(),
            Shape::Linear(Linear { stride, .. }) => self.ramp(parts, stride),
            Shape::Indexed(Indexed { stride, signed, scale, .. }) => {
                let (indices, bases) = parts.split_at(parts.len() - form.bases() as usize);
                let index =
                    stride.map_or_else(|| indices[0].clone(), |stride| self.ramp(indices, stride));
                let (wide, base) = (self.t.resize(&index, 64, signed), self.ramp(bases, 0));
                let scaled = self.t.op_imm("mul", &wide, scale as u64);
                self.t.op("add", &base, &scaled)
            }
        }
    }

    pub(super) fn ramp(&mut self, bases: &[V], stride: i64) -> V {
        let rows: Vec<V> =
            bases.iter().map(|base| self.t.splat(base, 32 / bases.len() as u32)).collect();
        let (level, row) = (self.t.concat(&rows), self.row());
        if stride == 0 {
            return level;
        }
        let steps = V::table(level.ty.as_int(level.ty.bits()), |lane| {
            (stride as u64).wrapping_mul((lane % row).into())
        });
        self.t.op("add", &level, &steps)
    }

    /// A predicate as a mask.
    pub(super) fn bits(&mut self, value: Value) -> V {
        let (form, parts) = (self.form(value), self.parts(value));
        if form.shape == Shape::Varying {
            return parts[0].clone();
        }
        let mut bits = V::i32(0);
        for (holds, base) in parts.iter().zip(0..) {
            let lanes = self.t.select(holds, &V::i32(form.lanes_of_base(base)), &V::i32(0));
            bits = if base == 0 { lanes } else { self.t.op("or", &bits, &lanes) };
        }
        bits
    }

    /// A mask as a vector of `i1`.
    pub(super) fn flags(&mut self, bits: &V) -> V {
        if self.simd == Simd::Avx512 {
            return self.t.bitcast(bits, I1.times(32));
        }
        // Blends and masked stores read the sign of each lane, so one shift makes their mask.
        let all = self.t.splat(bits, 32);
        let signs = self.t.op("shl", &all, &V::table(all.ty, |lane| (31 - lane).into()));
        self.t.test_imm("icmp slt", &signs, 0)
    }

    /// The active lanes as a vector of `i1`.
    pub(super) fn active(&mut self) -> V {
        let flags = self.segment.flags.clone().unwrap_or_else(|| self.flags(&self.mask.clone()));
        if !self.aside {
            self.segment.flags = Some(flags.clone());
        }
        flags
    }

    /// The value's parts in a shape that is at least as general as its own.
    pub(super) fn reshaped(&mut self, value: Value, to: Form) -> Parts {
        let rows = 0..to.bases();
        match to.shape {
            Shape::Varying if to.ty == Type::Pred => smallvec![self.bits(value)],
            Shape::Varying => smallvec![self.vector(value)],
            Shape::Linear(_) => rows.map(|row| self.base(value, row)).collect(),
            Shape::Indexed(_) => {
                let mut parts: Parts =
                    (0..to.indices()).map(|row| self.index(value, row)).collect();
                parts.extend(rows.map(|row| self.base(value, row)));
                parts
            }
        }
    }
}
