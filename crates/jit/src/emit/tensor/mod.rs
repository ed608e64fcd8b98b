//! Tensor-core instructions. Each run of them is one call, whose [`Step`]s Rust takes on the warp's
//! frame: see [`crate::plan::tensor`].

mod room;

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use softwarp_ir::{
    Edge, Inst, Major, MatrixProduct, Op, Routine, Tiles, Value, Variant, WarpgroupProduct,
};
use softwarp_machine::routine::dense::{A_GROUP, Accumulator};
use softwarp_machine::routine::steps::{
    Origin, Place, Side, Step, TileLoad, Transfer, WARPGROUP_ROOM, Warpgroup,
};

use self::room::{DeferredTile, Factor, Room, Source};
use super::calls::Frequency;
use super::{Emitter, LANES};
use crate::plan::tensor::{runs_in_frame, split_arguments};
use crate::run::Task;

/// The bytes of a word of the frame.
const WORD: u32 = 4;
/// The rows of a tile that `ldmatrix` loads.
const TILE_ROWS: u32 = 8;
/// The most products in a [`Group`], whose widened operands must stay in the first cache.
const MAX_GROUP: usize = 8;

/// What the emitter remembers of a segment's tensor-core instructions.
#[derive(Default)]
pub(super) struct TensorCache {
    /// The index in the block after the last run.
    run_end: usize,
    /// From the first run on.
    room: Option<Room>,
}

/// A call under construction.
#[derive(Default)]
struct Run {
    steps: Vec<Step>,
    /// The products that follow those steps.
    group: Option<Group>,
    /// Where the operands that are no resident registers have been spread out.
    spread: FxHashMap<Value, Place>,
}

/// Neighbouring `mma` instructions of one form and one A, which are quicker together. All their
/// operands are read before any sum is added, so none may be the result of another.
struct Group {
    form: MatrixProduct,
    /// The index in the block of the first.
    first: usize,
    a: Range<usize>,
    /// The tiles of B that are yet to be widened: from where, and to which unit of the room.
    b: Vec<(Origin, (Place, u32))>,
    panels: Vec<usize>,
    c: Vec<Place>,
    d: Vec<Place>,
}

impl Run {
    /// Adds the steps of the group, if there is one.
    fn end_group(&mut self) {
        let Some(Group { form, a, b, panels, c, d, .. }) = self.group.take() else { return };
        for origin in [Origin::Register, Origin::Rows(Major::K), Origin::Rows(Major::Mn)] {
            let tiles: Vec<_> =
                b.iter().filter(|tile| tile.0 == origin).map(|tile| tile.1).collect();
            if !tiles.is_empty() {
                self.steps.push(Step::WidenB { element: form.b, origin, tiles });
            }
        }
        self.start_sums(&c, &d);
        let accumulator = Accumulator::new(form.d, form.variant == Variant::Saturating);
        let halves = usize::from(form.m / 8);
        self.steps.push(Step::Multiply { accumulator, halves, a, panels, d });
    }

    /// Starts each register of D as its C, unless they share a slot.
    fn start_sums(&mut self, c: &[Place], d: &[Place]) {
        let pairs = c.iter().zip(d).map(|(&c, &d)| [c, d]);
        let copies: Vec<_> = pairs.filter(|[c, d]| c != d).collect();
        if !copies.is_empty() {
            self.steps.push(Step::Copy(copies));
        }
    }
}

impl Emitter<'_> {
    /// Gives the values that share slots their place, before any other code asks for it.
    pub(super) fn share_slots(&mut self) {
        let mut owners = FxHashMap::default();
        for (value, class) in self.plan.tensors.classes.iter() {
            if let Some(class) = class {
                let owner = *owners.entry(class).or_insert(value);
                self.map.share_slot(value, owner, self.layout(value));
            }
        }
    }

    /// Passes an edge's arguments to the parameters that are kept in place.
    pub(super) fn deliver_in_place(&mut self, edge: &Edge) {
        let plan = self.plan;
        let mut copies = Vec::new();
        for (&param, &arg) in plan.function.blocks[edge.to].params.iter().zip(&edge.args) {
            if plan.tensors.in_place[param] && self.own_place(arg) != self.own_place(param) {
                copies.push((param, self.vector(arg)));
            }
        }
        // A parameter may be another's argument, so all are read before any is written.
        for (param, vector) in copies {
            let slot = self.frame_slot(param);
            self.builder.store(vector, slot);
        }
    }

    /// Whether the instruction at hand has been emitted with an earlier one.
    pub(super) fn is_within_tensor_run(&self) -> bool {
        let (_, index) = self.place;
        index < self.segment.tensors.run_end
    }

    /// Emits the run that starts with the instruction at hand.
    pub(super) fn tensor_run(&mut self) {
        let plan = self.plan;
        let (block, first) = self.place;
        let rest = &plan.function.blocks[block].insts[first..];
        let insts = &rest[..self.run_length(rest)];
        let is_collective = |op| matches!(op, Op::Routine(routine) if routine.effects().collective);
        if insts.iter().any(|inst| is_collective(inst.op)) {
            self.await_members(None);
        }
        self.segment.tensors.room.get_or_insert_with(|| Room::new(plan, block, first));

        let mut run = Run::default();
        for (index, inst) in (first..).zip(insts) {
            self.place = (block, index);
            if runs_in_frame(inst.op) {
                self.add_steps(&mut run, inst);
            } else {
                self.instruction(inst);
            }
        }
        run.end_group();
        self.call(Task::Tensor(run.steps), &[], &[], Frequency::Hot);
        self.segment.tensors.run_end = first + insts.len();
    }

    /// How many of these instructions make one run. It goes on past arithmetic, such as that of
    /// addresses, which can just as well come before all of its steps.
    fn run_length(&self, insts: &[Inst]) -> usize {
        let mut results: FxHashSet<Value> = FxHashSet::default();
        let mut length = 0;
        for (index, inst) in insts.iter().enumerate() {
            if runs_in_frame(inst.op) {
                results.extend(&inst.results);
                length = index + 1;
            } else if !inst.op.is_pure()
                || inst.args.iter().any(|arg| results.contains(arg))
                || inst.results.iter().any(|&result| self.plan.tensors.classes[result].is_some())
            {
                break;
            }
        }
        length
    }

    fn room(&mut self) -> &mut Room {
        self.segment.tensors.room.as_mut().expect("a run has begun")
    }

    fn add_steps(&mut self, run: &mut Run, inst: &Inst) {
        let (_, index) = self.place;
        if self.room().is_full() {
            run.end_group();
            self.room().clear();
        }
        let factors = self.room().factors(index);
        if let Op::Routine(Routine::MatrixProduct(form)) = inst.op {
            return self.product(run, form, factors.expect("it is a product"), inst);
        }
        run.end_group();
        match (inst.op, factors) {
            (Op::Routine(Routine::WarpgroupProduct(form)), Some(factors)) => {
                self.dense_warpgroup_product(run, form, factors, inst)
            }
            (Op::Routine(Routine::WarpgroupProduct(form)), None) => {
                self.whole_warpgroup_product(run, form, inst)
            }
            (Op::Routine(Routine::LoadTiles(tiles, offset)), _) => {
                self.load_tiles(run, tiles, offset, inst)
            }
            (Op::Routine(Routine::AsyncCopy(form)), _) => {
                let args = [0, 1, 2].map(|at| self.register_place(run, inst.args[at]));
                let history = self.reserve_scalar() / WORD;
                let transfer = Transfer { form, args, history, loc: inst.loc };
                match run.steps.last_mut() {
                    Some(Step::AsyncCopies(transfers)) => transfers.push(transfer),
                    _ => run.steps.push(Step::AsyncCopies(vec![transfer])),
                }
            }
            (op, _) => unreachable!("{op:?} does not run in the frame"),
        }
    }

    fn load_tiles(&mut self, run: &mut Run, tiles: Tiles, offset: i32, inst: &Inst) {
        let bases = self.register_place(run, inst.args[0]);
        let mut fragments = [0; 4];
        for (place, &result) in fragments.iter_mut().zip(&inst.results) {
            *place = self.register_place(run, result);
        }
        let load = TileLoad { bases, offset, fragments, loc: inst.loc };
        let is_deferred = self.room().deferred(inst.results[0]).is_some();
        match (run.steps.last_mut(), is_deferred) {
            (Some(Step::LoadTiles { tiles: same, loads }), false)
            | (Some(Step::LocateTiles { tiles: same, loads }), true)
                if *same == tiles =>
            {
                loads.push(load)
            }
            (_, false) => run.steps.push(Step::LoadTiles { tiles, loads: vec![load] }),
            (_, true) => run.steps.push(Step::LocateTiles { tiles, loads: vec![load] }),
        }
    }

    fn product(&mut self, run: &mut Run, form: MatrixProduct, [a, b]: [Factor; 2], inst: &Inst) {
        let (_, index) = self.place;
        let operands = self.register_places(run, &inst.args);
        let d = self.register_places(run, &inst.results);
        let known_a = self.room().find(&a);
        let joins_group = run.group.as_ref().is_some_and(|group| {
            group.form == form
                && known_a.as_ref() == Some(&group.a)
                && group.panels.len() < MAX_GROUP
                && !operands.iter().chain(&d).any(|place| group.d.contains(place))
        });
        if !joins_group {
            run.end_group();
            let a = self.widened(run, &a, usize::from(form.m / 8), inst);
            let [c, d] = Default::default();
            run.group = Some(Group { form, first: index, a, b: vec![], panels: vec![], c, d });
        }
        let group = run.group.as_mut().expect("the product has a group");

        let [a_count, b_count, ..] = form.registers();
        let c = &operands[a_count + b_count..];
        let panel = self.room().find(&b).unwrap_or_else(|| {
            let units = self.take_room(&b, group.first);
            for (index, unit) in (a_count..).zip(units.clone().step_by(form.b.packed())) {
                let (origin, place) = self.origin(inst.args[index], operands[index]);
                group.b.push((origin, (place, unit as u32)));
            }
            units
        });
        group.panels.push(panel.start);
        group.c.extend(c);
        group.d.extend(d);
    }

    /// Where to find a tile of B, whose register would be at `place`.
    fn origin(&mut self, register: Value, place: Place) -> (Origin, Place) {
        let Some(DeferredTile { holder, number, major }) = self.room().deferred(register) else {
            return (Origin::Register, place);
        };
        let addresses = self.own_place(holder).expect("the results of a load are resident");
        (Origin::Rows(major), addresses + TILE_ROWS * number)
    }

    fn take_room(&mut self, factor: &Factor, horizon: usize) -> Range<usize> {
        let units = self.room().add(factor, horizon);
        self.map.room = self.map.room.max(units.end);
        units
    }

    /// The room that holds an A, or a B in shared memory, which is widened unless it has been.
    fn widened(
        &mut self,
        run: &mut Run,
        factor: &Factor,
        halves: usize,
        inst: &Inst,
    ) -> Range<usize> {
        if let Some(units) = self.room().find(factor) {
            return units;
        }
        let (_, index) = self.place;
        let units = self.take_room(factor, index);
        let room = units.clone();
        let step = match (&factor.source, inst.op) {
            (Source::Registers(values), _) => {
                debug_assert_eq!(factor.side, Side::A);
                let registers = self.register_places(run, values);
                Step::WidenA { element: factor.element, halves, registers, room }
            }
            (&Source::Shared { descriptor, .. }, Op::Routine(Routine::WarpgroupProduct(form))) => {
                let descriptor = self.scalar_place(descriptor);
                Step::WidenShared { form, side: factor.side, descriptor, room, loc: inst.loc }
            }
            (_, op) => unreachable!("{op:?} has no descriptors"),
        };
        run.steps.push(step);
        units
    }

    fn dense_warpgroup_product(
        &mut self,
        run: &mut Run,
        form: WarpgroupProduct,
        [a, b]: [Factor; 2],
        inst: &Inst,
    ) {
        let halves = 2;
        let a = self.widened(run, &a, halves, inst);
        let b = self.widened(run, &b, halves, inst);
        let (leading, c) = split_arguments(inst);
        let d = self.register_places(run, &inst.results);
        let adds_c = leading[1];
        if self.constant(adds_c) != Some(0) {
            let c = self.register_places(run, c);
            run.start_sums(&c, &d);
        }
        if self.constant(adds_c).is_none_or(|bits| bits == 0) {
            run.steps.push(Step::Clear { keeps: self.scalar_place(adds_c), registers: d.clone() });
        }
        let accumulator = Accumulator::new(form.d, form.saturate);
        let panels = b.step_by(a.len() / A_GROUP).collect();
        run.steps.push(Step::Multiply { accumulator, halves, a, panels, d });
    }

    fn whole_warpgroup_product(&mut self, run: &mut Run, form: WarpgroupProduct, inst: &Inst) {
        // It uses the start of the room.
        self.room().clear();
        self.map.room = self.map.room.max(WARPGROUP_ROOM);

        let (leading, c) = split_arguments(inst);
        let (scalars, registers) = leading.split_at(if form.a_major.is_some() { 3 } else { 2 });
        let scalars = scalars.iter().map(|&value| self.scalar_place(value)).collect();
        let registers = self.register_places(run, registers);
        let c = self.register_places(run, c);
        let d = self.register_places(run, &inst.results);
        run.start_sums(&c, &d);
        let product = Warpgroup { form, scalars, registers, d, loc: inst.loc };
        run.steps.push(Step::Warpgroup(Box::new(product)));
    }

    /// The place of a resident register.
    fn own_place(&mut self, value: Value) -> Option<Place> {
        let is_there = self.plan.resident[value] && self.plan.is_register(value);
        is_there.then(|| self.map.slot(value, self.layout(value)) / WORD)
    }

    /// A place that has a value in each lane, for the length of a run.
    fn register_place(&mut self, run: &mut Run, value: Value) -> Place {
        if let Some(place) = self.own_place(value) {
            return place;
        }
        *run.spread.entry(value).or_insert_with(|| {
            let vector = self.vector(value);
            let offset = self.map.reserve(LANES * vector.ty.bits() / 8);
            self.store_in_frame(offset, vector);
            offset / WORD
        })
    }

    fn register_places(&mut self, run: &mut Run, values: &[Value]) -> Vec<Place> {
        values.iter().map(|&value| self.register_place(run, value)).collect()
    }

    /// A place of two words, with what the first active lane has of a value.
    fn scalar_place(&mut self, value: Value) -> Place {
        let scalar = if self.shape(value).is_uniform() {
            self.base(value, 0)
        } else {
            let vector = self.vector(value);
            self.first_active(vector)
        };
        let wide = self.builder.zext_or_trunc(scalar, 64);
        let offset = self.reserve_scalar();
        self.store_in_frame(offset, wide);
        offset / WORD
    }

    /// The offset in the frame of 64 new and aligned bits.
    fn reserve_scalar(&mut self) -> u32 {
        self.map.reserve(3 * WORD).next_multiple_of(2 * WORD)
    }
}
