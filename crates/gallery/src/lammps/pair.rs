//! Pair styles and their coefficients.

use softwarp_formats::{Error, Result, quote};

use super::words::{self, positive, real, usage};

/// The pair styles that can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// `lj/spica/coul/long`, once called `lj/sdk/coul/long` and `cg/cmm/coul/long`.
    SpicaCoulomb,
    /// `lj/spica`: the same with no charges.
    Spica,
    /// `lj/cut/coul/long`.
    LennardJonesCoulomb,
    /// `lj/cut`: the same with no charges.
    LennardJones,
    /// `gayberne`.
    GayBerne,
    /// `resquared`.
    ReSquared,
}

/// How an unlike pair's cutoff follows from the like pairs'.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Mixing {
    #[default]
    Geometric,
    Arithmetic,
    SixthPower,
}

/// What `pair_coeff` says of a pair of types.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Coefficients {
    /// The depth of the well.
    pub epsilon: f64,
    /// The distance at which the energy is zero.
    pub sigma: f64,
    /// The powers of the repulsion and the attraction.
    pub powers: (i32, i32),
    /// The cutoff of all but the Coulomb term.
    pub cutoff: f64,
}

/// A pair style with its settings.
#[derive(Clone, Debug)]
pub struct Pair {
    /// The style.
    pub style: Style,
    /// The cutoff of the Coulomb term, or 0 where there is none.
    pub coulomb_cutoff: f64,
    /// Whether each energy is shifted to be zero at its cutoff.
    pub shift: bool,
    cutoff: f64,
    pub(super) mixing: Mixing,
    /// For each pair of types, row by row. Only the upper triangle is set.
    table: Vec<Option<Coefficients>>,
    /// For each type, whether its well's depth depends on direction.
    directed: Vec<bool>,
}

impl Pair {
    /// Carries out the arguments of a `pair_style` command, which keeps the coefficients if the
    /// style stays.
    pub(super) fn restyle(old: Option<Self>, args: &[&str]) -> Result<Self> {
        let (&name, args) = args.split_first().ok_or_else(|| usage("pair_style STYLE CUTOFF"))?;
        let accelerated = ["/gpu", "/omp", "/opt", "/intel", "/kk"]
            .into_iter()
            .find_map(|suffix| name.strip_suffix(suffix));
        let style = match accelerated.unwrap_or(name) {
            "lj/spica/coul/long" | "lj/sdk/coul/long" | "cg/cmm/coul/long" => Style::SpicaCoulomb,
            "lj/spica" | "lj/sdk" | "cg/cmm" => Style::Spica,
            "lj/cut/coul/long" => Style::LennardJonesCoulomb,
            "lj/cut" => Style::LennardJones,
            "gayberne" => Style::GayBerne,
            "resquared" => Style::ReSquared,
            _ => {
                let known = "lj/spica/coul/long, lj/spica, lj/cut/coul/long, lj/cut, gayberne and \
                             resquared";
                return Err(Error::unsupported(format!(
                    "the pair style {}; the styles are {known}",
                    quote(name)
                )));
            }
        };
        let cutoff = |word| positive("a cutoff", word);
        let (cutoff, coulomb_cutoff) = match (style, args) {
            (Style::SpicaCoulomb | Style::LennardJonesCoulomb, [both]) => {
                (cutoff(both)?, cutoff(both)?)
            }
            (Style::SpicaCoulomb | Style::LennardJonesCoulomb, [first, second]) => {
                (cutoff(first)?, cutoff(second)?)
            }
            (Style::SpicaCoulomb | Style::LennardJonesCoulomb, _) => {
                return Err(usage(&format!("pair_style {name} CUTOFF [COULOMB_CUTOFF]")));
            }
            (Style::GayBerne, [_, _, _, last]) => (cutoff(last)?, 0.0),
            (Style::GayBerne, _) => {
                return Err(usage("pair_style gayberne GAMMA UPSILON MU CUTOFF"));
            }
            (_, [only]) => (cutoff(only)?, 0.0),
            _ => return Err(usage(&format!("pair_style {name} CUTOFF"))),
        };
        let fresh = Self {
            style,
            coulomb_cutoff,
            shift: false,
            cutoff,
            mixing: Mixing::default(),
            table: Vec::new(),
            directed: Vec::new(),
        };
        let mut pair = old.filter(|old| old.style == style).map_or(fresh, |old| Self {
            cutoff,
            coulomb_cutoff,
            ..old
        });
        for coefficients in pair.table.iter_mut().flatten() {
            coefficients.cutoff = cutoff;
        }
        Ok(pair)
    }

    /// Carries out the arguments of a `pair_coeff` command.
    pub(super) fn set(&mut self, args: &[&str], types: usize) -> Result<()> {
        let (form, count) = match self.style {
            Style::SpicaCoulomb | Style::Spica => ("pair_coeff I J FORM EPSILON SIGMA [CUTOFF]", 5),
            Style::LennardJonesCoulomb | Style::LennardJones => {
                ("pair_coeff I J EPSILON SIGMA [CUTOFF]", 4)
            }
            Style::GayBerne | Style::ReSquared => {
                ("pair_coeff I J EPSILON SIGMA EIA EIB EIC EJA EJB EJC [CUTOFF]", 10)
            }
        };
        if args.len() != count && args.len() != count + 1 {
            return Err(usage(form));
        }
        let mut rows = words::atom_types(args[0], types)?;
        let mut columns = words::atom_types(args[1], types)?;
        if !args[0].contains('*') && !args[1].contains('*') && rows.start() > columns.start() {
            std::mem::swap(&mut rows, &mut columns);
        }
        if rows.is_empty() || columns.is_empty() || rows.start() > columns.end() {
            return Err(Error::invalid("these ranges hold no pair of types with I <= J"));
        }
        let (powers, numbers) = match self.style {
            Style::SpicaCoulomb | Style::Spica => (powers(args[2])?, &args[3..count]),
            _ => ((12, 6), &args[2..count]),
        };
        let numbers = numbers.iter().map(|word| real(word)).collect::<Result<Vec<_>>>()?;
        let cutoff = args.get(count).map_or(Ok(self.cutoff), |word| real(word))?;
        if cutoff < 0.0 {
            return Err(Error::invalid(format!("a cutoff cannot be {cutoff}")));
        }

        self.table.resize(types * types, None);
        self.directed.resize(types, false);
        for i in rows {
            for j in i.max(*columns.start())..=*columns.end() {
                self.table[i * types + j] =
                    Some(Coefficients { epsilon: numbers[0], sigma: numbers[1], powers, cutoff });
                // Three zeros leave a type's wells as they were.
                for (kind, wells) in [i, j].into_iter().zip(numbers[2..].chunks_exact(3)) {
                    if wells.iter().all(|&well| well != 0.0) {
                        self.directed[kind] = wells[0] != wells[1] || wells[0] != wells[2];
                    }
                }
            }
        }
        Ok(())
    }

    /// The coefficients of every pair of types, row by row, with unlike pairs mixed where the style
    /// allows.
    pub(super) fn complete(&self, types: usize) -> Result<Vec<Coefficients>> {
        let given =
            |i: usize, j: usize| self.table.get(i.min(j) * types + i.max(j)).copied().flatten();
        let mixed = |i: usize, j: usize| {
            let (a, b) = given(i, i)
                .zip(given(j, j))
                .filter(|_| !matches!(self.style, Style::SpicaCoulomb | Style::Spica))?;
            let distance = |a: f64, b: f64| match self.mixing {
                Mixing::Geometric => (a * b).sqrt(),
                Mixing::Arithmetic => 0.5 * (a + b),
                Mixing::SixthPower => (0.5 * (a.powi(6) + b.powi(6))).powf(1.0 / 6.0),
            };
            let sigma = distance(a.sigma, b.sigma);
            // The Waldman-Hagler rule also scales the depth of the well.
            let narrowing = if matches!(self.mixing, Mixing::SixthPower) {
                (a.sigma * b.sigma / (sigma * sigma)).powi(3)
            } else {
                1.0
            };
            let epsilon = (a.epsilon * b.epsilon).sqrt() * narrowing;
            Some(Coefficients {
                epsilon,
                sigma,
                powers: a.powers,
                cutoff: distance(a.cutoff, b.cutoff),
            })
        };
        let pair = |index: usize| {
            let i = index / types;
            let j = index % types;
            given(i, j).or_else(|| mixed(i, j)).ok_or_else(|| {
                Error::invalid(format!("no pair_coeff is given for types {} and {}", i + 1, j + 1))
            })
        };
        (0..types * types).map(pair).collect()
    }

    /// Whether the style treats a type of this shape as an ellipsoid.
    pub(super) fn is_ellipsoid(&self, kind: usize, shape: [f64; 3]) -> bool {
        match self.style {
            // Only point particles are its spheres.
            Style::ReSquared => shape != [0.0; 3],
            _ => {
                shape[0] != shape[1]
                    || shape[0] != shape[2]
                    || self.directed.get(kind) == Some(&true)
            }
        }
    }
}

fn powers(form: &str) -> Result<(i32, i32)> {
    match &*form.to_ascii_lowercase() {
        "lj9_6" => Ok((9, 6)),
        "lj12_4" => Ok((12, 4)),
        "lj12_5" => Ok((12, 5)),
        "lj12_6" => Ok((12, 6)),
        _ => Err(Error::invalid(format!("{} is not lj9_6, lj12_4, lj12_5 or lj12_6", quote(form)))),
    }
}
