//! Where the operands of tensor-core instructions are kept.
//!
//! A tile of sums is far more than the processor's registers hold, so copying it would cost as much
//! as computing it, and would give LLVM thousands of values to spill. Instead the operands stay in
//! the warp's frame, where Rust works on them. A product's D has the slot of its C, and a block's
//! parameter that of its arguments, so a loop's sums never move.
//!
//! Sharing slots is register coalescing, done optimistically: first join all that would save a
//! copy, then walk the code and take out each value that is live at once with another of its class.

use rustc_hash::FxHashMap;
use softwarp_ir::analysis::Shape;
use softwarp_ir::{Block, Inst, Op, Routine, SecondaryMap, Type, Value};
use softwarp_machine::routine::dense;

use super::Plan;

/// What is decided for a kernel. It is empty for one without tensor-core instructions.
#[derive(Default)]
pub struct TensorPlan {
    /// The parameters that edges write straight to the frame.
    pub in_place: SecondaryMap<Value, bool>,
    /// The values of a class share a slot.
    pub classes: Classes,
    /// How often each value is read.
    pub uses: SecondaryMap<Value, u32>,
}

/// Whether Rust runs an operation on the frame itself.
pub fn runs_in_frame(op: Op) -> bool {
    match op {
        Op::Routine(Routine::MatrixProduct(form)) => dense::computes(form) && form.c == form.d,
        Op::Routine(
            Routine::WarpgroupProduct(_) | Routine::LoadTiles(..) | Routine::AsyncCopy(_),
        ) => true,
        _ => false,
    }
}

/// The arguments of an instruction that [`runs_in_frame`]: all but C, and C.
pub fn split_arguments(inst: &Inst) -> (&[Value], &[Value]) {
    let is_product = !matches!(inst.op, Op::Routine(Routine::LoadTiles(..)));
    inst.args.split_at(inst.args.len() - if is_product { inst.results.len() } else { 0 })
}

impl<'a> Plan<'a> {
    /// Fills in [`Plan::tensors`], and makes the operands resident.
    pub(super) fn place_tensors(&mut self) {
        let function = self.function;
        let insts: Vec<&Inst> = function.insts().filter(|inst| runs_in_frame(inst.op)).collect();
        if insts.is_empty() {
            return;
        }
        for inst in &insts {
            assert!(inst.results.iter().all(|&result| self.is_register(result)));
            for &value in inst.args.iter().chain(&inst.results) {
                self.resident[value] |= self.is_register(value);
            }
        }

        let mut copies = Vec::new();
        for inst in &insts {
            let (_, c) = split_arguments(inst);
            copies.extend(c.iter().copied().zip(inst.results.iter().copied()));
        }
        for block in function.blocks.keys() {
            self.place_parameters(block, &mut copies);
        }

        for value in function.blocks.values().flat_map(|data| data.uses()) {
            self.tensors.uses[value] += 1;
        }
        let mut classes = self.join(&copies);
        for block in function.blocks.keys() {
            self.separate(block, &mut classes);
        }
        for (value, class) in classes.iter() {
            self.resident[value] |= class.is_some();
        }
        self.tensors.classes = classes;
    }

    /// The parameters of a block that are not kept in place.
    pub fn carried_params(&self, block: Block) -> impl Iterator<Item = Value> + '_ {
        let params = self.function.blocks[block].params.iter().copied();
        params.filter(|&param| !self.tensors.in_place[param])
    }

    /// Whether a value lies in the frame as one word for each lane.
    pub fn is_register(&self, value: Value) -> bool {
        self.function.values.ty(value) == Type::B32 && self.shape(value) == Shape::Varying
    }

    /// Keeps in place the parameters that meet the frame anyway, and notes what edges pass to them.
    fn place_parameters(&mut self, block: Block, copies: &mut Vec<(Value, Value)>) {
        let function = self.function;
        let sources = &self.flow.predecessors[block];
        // The block must run straight after each edge to it, for the whole warp.
        let is_direct = |&from: &Block| self.is_whole(from) && !self.shapes.divergence.splits(from);
        if !self.is_whole(block) || self.waits[block] || !sources.iter().all(is_direct) {
            return;
        }
        if matches!(self.serial_loops.get(&block), Some(Ok(_))) {
            return;
        }
        let edges = sources.iter().flat_map(|&from| function.blocks[from].terminator.edges());
        let edges: Vec<_> = edges.filter(|edge| edge.to == block).collect();
        for (index, &param) in function.blocks[block].params.iter().enumerate() {
            let args = || edges.iter().map(|edge| edge.args[index]);
            let meets_frame = self.resident[param] || args().any(|arg| self.resident[arg]);
            if meets_frame && self.is_register(param) {
                copies.extend(args().map(|arg| (arg, param)));
                self.resident[param] = true;
                self.tensors.in_place[param] = true;
            }
        }
    }

    /// Puts the two ends of each copy in one class, where both may share a slot.
    fn join(&self, copies: &[(Value, Value)]) -> Classes {
        let may_share = |value: Value| {
            let is_suitable = match self.definitions[value] {
                // One with many uses is likely to start many sums, and would join them all.
                Some(inst) => runs_in_frame(inst.op) || self.tensors.uses[value] == 1,
                None => self.tensors.in_place[value],
            };
            is_suitable
                && self.is_register(value)
                && self.defining_block[value].is_some_and(|block| self.is_whole(block))
        };

        // A union-find forest, in which a root is its own parent.
        let mut parents = Classes::new();
        for &(from, to) in copies.iter().filter(|&&(from, to)| may_share(from) && may_share(to)) {
            let roots = [from, to].map(|value| find_root(&mut parents, value));
            parents[roots[0].max(roots[1])] = Some(roots[0].min(roots[1]));
        }
        for value in self.function.values.all() {
            if parents[value].is_some() {
                parents[value] = Some(find_root(&mut parents, value));
            }
        }
        parents
    }

    /// Takes values out of their classes until no two of one class are live at once in a block.
    fn separate(&self, block: Block, classes: &mut Classes) {
        let data = &self.function.blocks[block];
        let mut slots = Occupancy { classes, live: FxHashMap::default() };
        slots.occupy(&self.liveness.before(self.function, block, data.insts.len()));
        for inst in data.insts.iter().rev() {
            // Even a result that nothing reads is written.
            slots.occupy(&inst.results);
            if runs_in_frame(inst.op) {
                // Rust writes each result while it still reads all but that one's own C.
                let (others, c) = split_arguments(inst);
                for &arg in others {
                    slots.keep_clear(arg, None);
                }
                for (&arg, &result) in c.iter().zip(&inst.results) {
                    slots.keep_clear(arg, Some(result));
                }
            }
            slots.vacate(&inst.results);
            slots.occupy(&inst.args);
        }
        slots.occupy(&data.params);
    }
}

/// For each value in a class, the value that names the class.
type Classes = SecondaryMap<Value, Option<Value>>;

/// Adds a value to the forest if need be, and shortens the way from it to its root.
fn find_root(parents: &mut Classes, mut value: Value) -> Value {
    loop {
        let parent = *parents[value].get_or_insert(value);
        if parent == value {
            return value;
        }
        parents[value] = parents[parent];
        value = parent;
    }
}

/// The live value of each class, at one place in a walk back through a block.
struct Occupancy<'a> {
    classes: &'a mut Classes,
    live: FxHashMap<Value, Value>,
}

impl Occupancy<'_> {
    /// Makes values live. One whose slot is taken leaves its class.
    fn occupy(&mut self, values: &[Value]) {
        for &value in values {
            if let Some(class) = self.classes[value]
                && *self.live.entry(class).or_insert(value) != value
            {
                self.classes[value] = None;
            }
        }
    }

    fn vacate(&mut self, values: &[Value]) {
        for &value in values {
            if let Some(class) = self.classes[value] {
                self.live.remove(&class);
            }
        }
    }

    /// Takes a value out of its class if its slot is taken, other than by itself or its `heir`.
    fn keep_clear(&mut self, value: Value, heir: Option<Value>) {
        let occupant = self.classes[value].and_then(|class| self.live.get(&class).copied());
        if occupant.is_some_and(|occupant| occupant != value && Some(occupant) != heir) {
            self.classes[value] = None;
        }
    }
}
