//! Contraction: fusing `mul` and `add` into `fma`, where NVIDIA's assembler does.
//!
//! Whether a product is fused depends on all of its uses, so the instructions that may take part
//! are first lowered to [`Op::Placeholder`]s. Once a function is whole, [`choose`] studies a
//! simplified copy of it, and each placeholder gives way to its formula. This happens before
//! inlining and the passes, so kernels with and without observers are fused alike.
//!
//! The approximations wait too: they may end in a product, and the assembler evaluates them itself
//! on constants.

mod choose;

use softwarp_ir::{
    self as ir, Builder, Float, Function, Numerics, Op, SecondaryMap, SpecialFunction, Value,
};
use softwarp_ptx::Type;

use self::choose::{Choice, Fusion};
use crate::instruction::Form;
use crate::math::approximate::{self, Division};
use crate::math::ieee::Ieee;
use crate::math::{Term, compute, compute_all, each_element};

/// An instruction whose lowering depends on the code around it.
#[derive(Clone, Copy)]
pub(crate) struct Deferred {
    pub operation: Operation,
    pub ty: Type,
    /// Its modifiers. It rounds to nearest.
    pub ieee: Ieee,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operation {
    /// `mul` without a rounding modifier or `.sat`.
    Product,
    /// `add` or `sub` without a rounding modifier.
    Sum(Float),
    /// `neg`
    Negation,
    /// `div.approx` or `div.full`.
    Quotient(Division),
    /// An approximation of one `f32`.
    Approximation(SpecialFunction),
}

/// A deferred instruction, and where it stands.
struct Placeholder {
    deferred: Deferred,
    /// How many instructions that [end a basic block](ends_basic_block) come before it.
    stretch: u32,
}

/// The placeholders of one function.
#[derive(Default)]
pub(crate) struct Placeholders {
    list: Vec<Placeholder>,
    stretch: u32,
}

/// Whether the assembler makes branches or a call of an instruction before it looks for products.
fn ends_basic_block(form: &Form) -> bool {
    match &*form.opcode {
        "call" | "fence" | "membar" => true,
        "div" | "rem" | "rcp" | "sqrt" => {
            !(form.has("approx") || form.has("full") || form.has("u32"))
        }
        "rsqrt" => form.has("f64") && !form.has("ftz"),
        _ => false,
    }
}

impl Placeholders {
    /// Notes that an instruction has been lowered.
    pub fn pass(&mut self, form: &Form) {
        self.stretch += u32::from(ends_basic_block(form));
    }

    /// Appends a placeholder, and gives its result.
    pub fn add(&mut self, builder: &mut Builder, deferred: Deferred, sources: &[Value]) -> Value {
        let op = Op::Placeholder(self.list.len() as u32);
        self.list.push(Placeholder { deferred, stretch: self.stretch });
        builder.value(op, sources, builder.ty(sources[0]))
    }

    /// Replaces every placeholder. `is_constant` tells the module's variables in constant memory.
    pub fn resolve(&self, builder: &mut Builder, is_constant: impl Fn(u32) -> bool) {
        if self.list.is_empty() {
            return;
        }
        let choices = choose::choose(&builder.function, &self.list, is_constant);
        let mut expander = Expander {
            placeholders: &self.list,
            factors: vec![None; choices.len()],
            choices,
            results: SecondaryMap::new(),
        };
        // A product may come later in the text than a sum that it is fused into.
        expander.expand_all(builder, |operation| !matches!(operation, Operation::Sum(_)));
        expander.expand_all(builder, |_| true);
        expander.rename(&mut builder.function);
    }
}

struct Expander<'a> {
    placeholders: &'a [Placeholder],
    choices: Vec<Choice>,
    /// The two factors of each product that is fused.
    factors: Vec<Option<[Value; 2]>>,
    /// What has replaced each placeholder's result.
    results: SecondaryMap<Value, Option<Value>>,
}

impl Expander<'_> {
    fn expand_all(&mut self, builder: &mut Builder, wanted: impl Fn(Operation) -> bool) {
        for block in builder.function.blocks.keys() {
            builder.switch_to(block);
            for inst in std::mem::take(&mut builder.function.blocks[block].insts) {
                match inst.op {
                    Op::Placeholder(number)
                        if wanted(self.placeholders[number as usize].deferred.operation) =>
                    {
                        builder.loc = inst.loc;
                        let result = self.expand(builder, number as usize, &inst.args);
                        self.results[inst.results[0]] = Some(result);
                    }
                    _ => builder.function.blocks[block].insts.push(inst),
                }
            }
        }
    }

    fn expand(&mut self, builder: &mut Builder, number: usize, sources: &[Value]) -> Value {
        let deferred = self.placeholders[number].deferred;
        let choice = self.choices[number];
        if let Some(fusion) = choice.fusion {
            let [a, b] = self.factors[fusion.product].expect("products are expanded before sums");
            return deferred.fused(builder, fusion, [a, b, sources[fusion.addend]]);
        }
        if choice.is_fused {
            self.factors[number] = Some(deferred.factors(builder, sources, choice.constant));
        }
        // Where every use is fused, the passes drop the rounded product.
        deferred.alone(builder, sources, choice.constant)
    }

    fn rename(&self, function: &mut Function) {
        for data in function.blocks.values_mut() {
            data.map_uses(|value| self.results[value].unwrap_or(value));
        }
    }
}

impl Deferred {
    /// The instruction by itself. `constant` is its last operand, if that is known.
    pub fn alone(self, builder: &mut Builder, sources: &[Value], constant: Option<u64>) -> Value {
        let Self { operation, ty, ieee } = self;
        let operands = [sources[0], sources[sources.len() - 1]];
        compute(builder, operands, |[a, b]| match (operation, constant) {
            (Operation::Product, _) => each_element(ty, [a, b], |x| ieee.apply(Float::Mul, x)),
            (Operation::Sum(op), _) => each_element(ty, [a, b], |x| ieee.apply(op, x)),
            (Operation::Negation, _) => {
                each_element(ty, [a], |[a]| ieee.change_sign(ir::Unary::FNeg, a))
            }
            (Operation::Quotient(division), None) if ieee.numerics == Numerics::Fast => {
                approximate::quotient(division, a, b, ieee.flush)
            }
            (Operation::Quotient(division), _) => {
                let factors = approximate::quotient_factors(division, a, b, constant, ieee.flush);
                ieee.apply(Float::Mul, factors)
            }
            (Operation::Approximation(function), Some(bits)) => {
                a.like(approximate::of_constant(function, bits, ieee.flush))
            }
            (Operation::Approximation(function), None) => {
                approximate::single(function, a, ieee.flush, ieee.numerics)
            }
        })
    }

    /// What the instruction multiplies last.
    fn factors(
        self,
        builder: &mut Builder,
        sources: &[Value],
        constant: Option<u64>,
    ) -> [Value; 2] {
        let operands = [sources[0], sources[sources.len() - 1]];
        compute_all(builder, operands, |[a, b]| match self.operation {
            // In both modes: a sum that cancels shows every bit of the reciprocal.
            Operation::Quotient(division) => {
                approximate::quotient_factors(division, a, b, constant, self.ieee.flush)
            }
            Operation::Approximation(_) => approximate::reciprocal_factors(a, self.ieee.numerics),
            _ => [a, b],
        })
    }

    /// A sum, as one operation on a product's two factors and the other term.
    fn fused(self, builder: &mut Builder, fusion: Fusion, sources: [Value; 3]) -> Value {
        let subtracts = self.operation == Operation::Sum(Float::Sub);
        let negates_addend = subtracts && fusion.addend == 1;
        let negates_product = fusion.is_negated != (subtracts && fusion.addend == 0);
        compute(builder, sources, |sources: [Term; 3]| {
            each_element(self.ty, sources, |x| self.ieee.fma(x, negates_product, negates_addend))
        })
    }
}
