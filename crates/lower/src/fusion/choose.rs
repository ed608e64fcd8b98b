//! Which product goes into which sum. `conformance/HARDWARE.md` gives the rules in words.

use softwarp_ir::{
    Block, Function, Inst, Op, SecondaryMap, Space, Special, SpecialFunction, Value,
};

use super::{Operation, Placeholder};

/// What becomes of a placeholder.
#[derive(Clone, Copy, Default)]
pub(super) struct Choice {
    /// Its last operand, if that is a constant.
    pub constant: Option<u64>,
    /// For a product: whether any sum takes its factors.
    pub is_fused: bool,
    /// For a sum: the product that it takes.
    pub fusion: Option<Fusion>,
}

#[derive(Clone, Copy)]
pub(super) struct Fusion {
    /// The number of the product's placeholder.
    pub product: usize,
    /// Whether the product reaches the sum through a `neg`.
    pub is_negated: bool,
    /// Which operand of the sum is the other term.
    pub addend: usize,
}

/// A value that is a product, or the negation of one.
#[derive(Clone, Copy)]
struct Term {
    product: usize,
    is_negated: bool,
    /// The block that the product cannot leave. One with a constant factor can go anywhere, since
    /// fusing it keeps no more registers alive.
    confined_to: Option<Block>,
}

/// What a value is to the assembler, besides a register.
#[derive(Clone, Copy, Default)]
enum Kind {
    #[default]
    Other,
    Term(Term),
    /// The address of a variable in constant memory.
    ConstantAddress,
    /// A kernel's parameter or a word of constant memory, which an instruction can name directly.
    ConstantBank,
}

/// How a product is used.
#[derive(Clone, Copy, Default)]
struct Uses {
    sums: u32,
    /// Whether anything needs its rounded value. The assembler then fuses it no more.
    is_rounded: bool,
}

struct Chooser<'a> {
    function: &'a Function,
    placeholders: &'a [Placeholder],
    kinds: SecondaryMap<Value, Kind>,
    uses: Vec<Uses>,
    /// Each sum's number and the products among its operands, in the order of the code.
    sums: Vec<(usize, [Option<Term>; 2])>,
    choices: Vec<Choice>,
}

/// Decides for each placeholder. `is_constant` tells the module's variables in constant memory.
pub(super) fn choose(
    function: &Function,
    placeholders: &[Placeholder],
    is_constant: impl Fn(u32) -> bool,
) -> Vec<Choice> {
    let choices = vec![Choice::default(); placeholders.len()];
    // Sums and negations alone leave nothing to decide.
    let is_passive = |placeholder: &Placeholder| {
        matches!(placeholder.deferred.operation, Operation::Sum(_) | Operation::Negation)
    };
    if placeholders.iter().all(is_passive) {
        return choices;
    }
    // A function that is past a limit here is past it in its kernel too, which reports that.
    let Ok(function) = function.simplified_copy() else { return choices };
    let mut chooser = Chooser {
        function: &function,
        placeholders,
        kinds: SecondaryMap::new(),
        uses: vec![Uses::default(); placeholders.len()],
        sums: Vec::new(),
        choices,
    };
    // In this order, every value is defined before it is used.
    for (block, data) in &function.blocks {
        for inst in &data.insts {
            chooser.visit(block, inst, &is_constant);
        }
        for value in data.terminator.uses() {
            chooser.round(value);
        }
    }
    // The products with one use go first.
    chooser.fuse(1);
    chooser.fuse(u32::MAX);
    chooser.choices
}

impl Chooser<'_> {
    fn constant(&self, value: Value) -> Option<u64> {
        self.function.values.constant(value)
    }

    fn term(&self, value: Value) -> Option<Term> {
        if let Kind::Term(term) = self.kinds[value] { Some(term) } else { None }
    }

    /// Notes a use that takes no unrounded product.
    fn round(&mut self, value: Value) {
        if let Some(term) = self.term(value) {
            self.uses[term.product].is_rounded = true;
        }
    }

    fn visit(&mut self, block: Block, inst: &Inst, is_constant: impl Fn(u32) -> bool) {
        let kind = match inst.op {
            Op::Placeholder(number) => {
                let number = number as usize;
                self.choices[number].constant = self.constant(inst.args[inst.args.len() - 1]);
                self.kinds[inst.results[0]] = match self.placeholders[number].deferred.operation {
                    Operation::Sum(_) => self.visit_sum(block, number, &inst.args),
                    Operation::Negation => self.visit_negation(number, inst.args[0]),
                    _ => self.visit_product(block, number, &inst.args),
                };
                return;
            }
            Op::Special(Special::Variable(index)) if is_constant(index) => Kind::ConstantAddress,
            Op::Load(access) => match self.kinds[inst.args[0]] {
                Kind::ConstantAddress => Kind::ConstantBank,
                _ if access.space == Space::Param && self.constant(inst.args[0]).is_some() => {
                    Kind::ConstantBank
                }
                _ => Kind::Other,
            },
            _ => Kind::Other,
        };
        for &arg in &inst.args {
            self.round(arg);
        }
        for &result in &inst.results {
            self.kinds[result] = kind;
        }
    }

    /// For a product, and for an approximation, which may end in one.
    fn visit_product(&mut self, block: Block, number: usize, args: &[Value]) -> Kind {
        for &arg in args {
            self.round(arg);
        }
        let is_known = |&arg: &Value| self.constant(arg).is_some();
        if args.iter().all(is_known) {
            return Kind::Other;
        }
        let deferred = self.placeholders[number].deferred;
        let has_constant_factor = match deferred.operation {
            Operation::Product => args
                .iter()
                .any(|arg| is_known(arg) || matches!(self.kinds[*arg], Kind::ConstantBank)),
            Operation::Quotient(_) => is_known(&args[1]),
            Operation::Approximation(SpecialFunction::Rcp) if !deferred.ieee.flush => false,
            _ => return Kind::Other,
        };
        let confined_to = (!has_constant_factor).then_some(block);
        Kind::Term(Term { product: number, is_negated: false, confined_to })
    }

    fn visit_negation(&mut self, number: usize, arg: Value) -> Kind {
        let negation = self.placeholders[number].deferred;
        match self.kinds[arg] {
            Kind::Term(term) => {
                let product = self.placeholders[term.product].deferred;
                if product.ty == negation.ty && (product.ieee.flush || !negation.ieee.flush) {
                    return Kind::Term(Term { is_negated: !term.is_negated, ..term });
                }
                self.round(arg);
                Kind::Other
            }
            Kind::ConstantBank => Kind::ConstantBank,
            _ => Kind::Other,
        }
    }

    fn visit_sum(&mut self, block: Block, number: usize, args: &[Value]) -> Kind {
        let sum = &self.placeholders[number];
        let terms = [self.term(args[0]), self.term(args[1])];
        let adds_to_itself = matches!(terms, [Some(a), Some(b)] if a.product == b.product);
        for term in terms.into_iter().flatten() {
            let product = &self.placeholders[term.product];
            let is_alike = product.deferred.ty == sum.deferred.ty
                && product.deferred.ieee.flush == sum.deferred.ieee.flush;
            let is_near =
                term.confined_to.is_none_or(|home| home == block && product.stretch == sum.stretch);
            let uses = &mut self.uses[term.product];
            uses.sums += 1;
            uses.is_rounded |= adds_to_itself || !is_alike || !is_near;
        }
        self.sums.push((number, terms));
        Kind::Other
    }

    /// Gives a product to each sum that has none yet, among those with at most `max_uses`.
    fn fuse(&mut self, max_uses: u32) {
        for &(sum, terms) in &self.sums {
            if self.choices[sum].fusion.is_some() {
                continue;
            }
            let candidates = (0..2).filter_map(|operand| {
                let term = terms[operand]?;
                let uses = self.uses[term.product];
                (!uses.is_rounded && uses.sums <= max_uses).then_some((uses.sums, operand, term))
            });
            // The product with fewer uses wins, or else the first operand.
            let Some((_, operand, term)) = candidates.min_by_key(|&(sums, ..)| sums) else {
                continue;
            };
            let Term { product, is_negated, .. } = term;
            let addend = 1 - operand;
            self.choices[sum].fusion = Some(Fusion { product, is_negated, addend });
            self.choices[product].is_fused = true;
            if let Some(loser) = terms[addend] {
                self.uses[loser.product].is_rounded = true;
            }
        }
    }
}
