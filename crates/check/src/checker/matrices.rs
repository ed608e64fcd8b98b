//! Follows undefined bits through the instructions of tensor cores.
//!
//! `ldmatrix` and its kin move them. In a product, an undefined element of A spoils its row of D,
//! and one of B its column. That holds even if the other factor is 0, since the element may be a
//! NaN: only a product of integers is saved by a zero.

use softwarp_interp::Step;
use softwarp_ir::{Element, Inst, Major, MatrixProduct, Routine, Variant, WarpgroupProduct};
use softwarp_machine::{FULL, Lanes, WARP, each, routine};

use super::taint::{Taint, Tainted};

/// The chunks of 16 bytes in a core matrix of `wgmma`, and the lines that it has.
const CORE: usize = 8;

/// The undefined bits of a collective routine's results, given those of its operands.
pub(super) fn flow(
    step: &Step<'_>,
    inst: &Inst,
    routine: Routine,
    args: &[Tainted],
) -> Vec<Tainted> {
    match routine {
        Routine::MatrixProduct(form) if !matches!(form.variant, Variant::Quads { .. }) => {
            product(step, inst, form, args)
        }
        Routine::WarpgroupProduct(form) => warpgroup_product(step, inst, form, args),
        Routine::RowsToFragments(_) | Routine::FragmentsToRows(_) | Routine::Transpose => {
            exchange(step, routine, args, inst.results.len())
        }
        _ => vec![[Taint::default(); WARP]; inst.results.len()],
    }
}

/// Runs an exchange on halves that hold their own numbers, to learn where each half goes.
fn exchange(step: &Step<'_>, routine: Routine, args: &[Tainted], count: usize) -> Vec<Tainted> {
    let mut numbered = vec![Lanes::ZERO; args.len()];
    for (index, lanes) in numbered.iter_mut().enumerate() {
        // Halves are numbered from 1, as a result that nothing is moved to is 0.
        let low = |lane: usize| 2 * (index * WARP + lane) as u32 + 1;
        *lanes.b32_mut() = each(|lane| low(lane) | (low(lane) + 1) << 16);
    }
    let mut moved = vec![Lanes::ZERO; count];
    routine::run(routine, step.warp, FULL, &numbered, &mut moved).expect("an exchange cannot fail");

    let of_half = |word: u32, position: u32| {
        let Some(number) = (word >> position & 0xFFFF).checked_sub(1) else {
            return Taint::default();
        };
        let source = args.as_flattened()[number as usize / 2];
        source.with((source.bits >> (number % 2 * 16) & 0xFFFF) << position)
    };
    let of_word = |word: u32| of_half(word, 0).or(of_half(word, 16));
    moved.iter().map(|lanes| lanes.b32().map(of_word)).collect()
}

/// A lane's element of C or D. Each panel of 8 columns has four: two in its upper row, then two in
/// the row 8 below. Gives the register that holds it, and its bits there.
fn place_of_sum(element: Element, index: usize) -> (usize, u64) {
    match element {
        Element::F16 => (index / 2, 0xFFFF << (index % 2 * 16)),
        Element::F64 => (index, u64::MAX),
        _ => (index, u32::MAX.into()),
    }
}

/// D's `count` registers, given the type and the registers of any C, and what the factors bring to
/// each row and column.
fn sums(
    d: Element,
    count: usize,
    c: Option<(Element, &[Tainted])>,
    of_factors: impl Fn(usize, usize) -> Taint,
) -> Vec<Tainted> {
    let mut registers = vec![[Taint::default(); WARP]; count];
    for index in 0..count * d.packed() {
        let (register, bits) = place_of_sum(d, index);
        for (lane, sum) in registers[register].iter_mut().enumerate() {
            let row = index / 2 % 2 * 8 + lane / 4;
            let column = index / 4 * 8 + lane % 4 * 2 + index % 2;
            let mut taint = of_factors(row, column);
            if let Some((element, c)) = c {
                let (register, bits) = place_of_sum(element, index);
                taint = taint.or(c[register][lane].with(c[register][lane].bits & bits));
            }
            if taint.bits != 0 {
                *sum = sum.or(Taint { bits, spoilt: true, may_be_padding: true, ..taint });
            }
        }
    }
    registers
}

/// The undefined bits of the four lanes that hold one line of a register of A or B.
fn of_line(register: &Tainted, line: usize) -> Taint {
    register[4 * line..][..4].iter().copied().fold(Taint::default(), Taint::or)
}

/// Those of a row of A, whose registers run down `halves` halves and then across.
fn of_row(a: &[Tainted], halves: usize, row: usize) -> Taint {
    let registers = a.iter().skip(row / 8).step_by(halves);
    registers.map(|register| of_line(register, row % 8)).fold(Taint::default(), Taint::or)
}

fn product(step: &Step<'_>, inst: &Inst, form: MatrixProduct, args: &[Tainted]) -> Vec<Tainted> {
    let [a_count, b_count, c_count, d_count] = form.registers();
    let a = &args[..a_count];
    let b = &args[a_count..][..b_count];
    let c = Some((form.c, &args[a_count + b_count..][..c_count]));
    let halves = usize::from(form.m / 8);
    let zero_absorbs =
        form.c == Element::S32 && form.variant != Variant::Xor && form.sparse.is_none();
    if !zero_absorbs {
        let rows: Vec<_> = (0..8 * halves).map(|row| of_row(a, halves, row)).collect();
        let columns: Vec<_> = (0..8).map(|column| of_row(b, 1, column)).collect();
        return sums(form.d, d_count, c, |row, column| rows[row].or(columns[column]));
    }

    // A word of A meets the word of B that has the same place in its line, element by element.
    let width = form.a.bits();
    let word = |arg: usize, lane: usize| {
        (args[arg][lane], u64::from(step.value(inst.args[arg]).b32()[lane]))
    };
    sums(form.d, d_count, c, |row, column| {
        let mut all = Taint::default();
        for (tile, place) in (0..4 * b_count).map(|index| (index / 4, index % 4)) {
            let (a, a_bits) = word(tile * halves + row / 8, row % 8 * 4 + place);
            let (b, b_bits) = word(a_count + tile, column * 4 + place);
            for field in (0..32).step_by(width).map(|shift| ((1 << width) - 1) << shift) {
                if (a.bits | a_bits) & field != 0 && (b.bits | b_bits) & field != 0 {
                    all = all.or(a.with(a.bits & field)).or(b.with(b.bits & field));
                }
            }
        }
        all
    })
}

/// What the registers of a `wgmma` bring. [`Factors`] has what shared memory does.
fn warpgroup_product(
    step: &Step<'_>,
    inst: &Inst,
    form: WarpgroupProduct,
    args: &[Tainted],
) -> Vec<Tainted> {
    let count = form.accumulators();
    let adds_c = step.value(inst.args[1]).b32()[step.mask.trailing_zeros() as usize] != 0;
    let c = adds_c.then(|| (form.d, &args[args.len() - count..]));
    let mut rows = [Taint::default(); 16];
    if form.a_major.is_none() && form.d != Element::S32 {
        let a = &args[2..][..WarpgroupProduct::A_REGISTERS];
        rows = std::array::from_fn(|row| of_row(a, 2, row));
    }
    sums(form.d, count, c, |row, _| rows[row])
}

/// The rows and the columns of a `wgmma` that have undefined elements in shared memory.
pub(super) struct Factors {
    form: WarpgroupProduct,
    rows: [Taint; 16],
    columns: Vec<Taint>,
}

impl Factors {
    pub(super) fn new(form: WarpgroupProduct) -> Self {
        Self { form, rows: Default::default(), columns: vec![Taint::default(); form.n.into()] }
    }

    /// How many of a product's chunks are of A. Those of B follow.
    pub(super) fn chunks_of_a(form: WarpgroupProduct) -> usize {
        form.a_major.map_or(0, |_| WarpgroupProduct::A_REGISTERS * CORE)
    }

    /// Notes the undefined `bytes` of the chunk with this number, in the order that the machine
    /// lists them.
    pub(super) fn add(&mut self, chunk: usize, bytes: u16, taint: Taint) {
        let (lines, major) = match chunk.checked_sub(Self::chunks_of_a(self.form)) {
            None => (&mut self.rows[chunk / CORE % 2 * CORE..], self.form.a_major),
            Some(of_b) => {
                let depth = if self.form.sparse.is_some() { 4 } else { 2 };
                (&mut self.columns[of_b / CORE / depth * CORE..], Some(self.form.b_major))
            }
        };
        for (index, line) in lines[..CORE].iter_mut().enumerate() {
            // A chunk is one line, or else one element of each.
            let is_spoilt = match major {
                Some(Major::Mn) => bytes >> (2 * index) & 3 != 0,
                _ => index == chunk % CORE,
            };
            if is_spoilt {
                *line = line.or(taint);
            }
        }
    }

    /// The undefined bits of D.
    pub(super) fn results(&self) -> Vec<Tainted> {
        let of_factors = |row: usize, column: usize| self.rows[row].or(self.columns[column]);
        sums(self.form.d, self.form.accumulators(), None, of_factors)
    }
}
