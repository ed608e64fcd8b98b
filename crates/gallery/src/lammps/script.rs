//! Following an input script up to its first `run` or `minimize`.
//!
//! Each command is carried out, or is known to leave the pairs at step 0 alone, or is an error at
//! its line.

use std::path::{Path, PathBuf};

use softwarp_formats::{Error, Result, limits, quote};

use super::data::{self, AtomStyle, Data};
use super::pair::{Mixing, Pair};
use super::variables::Variables;
use super::words::{self, positive, real, usage, yes_or_no};
use super::{Place, System};

/// How deeply `include` may nest, as in LAMMPS.
const MAX_DEPTH: usize = 16;
/// How many files a script may include in all.
const MAX_INCLUDES: u64 = 10_000;

/// Commands that cannot change the pair term at step 0.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "angle_coeff", "angle_style", "atom_modify", "balance", "bond_coeff", "comm_modify",
    "comm_style", "compute", "compute_modify", "dihedral_coeff", "dihedral_style", "dump",
    "dump_modify", "echo", "fix_modify", "group", "improper_coeff", "improper_style", "info",
    "label", "lattice", "log", "mass", "min_modify", "min_style", "neighbor", "newton", "package",
    "pair_write", "print", "processors", "region", "reset_timestep", "restart", "run_style",
    "suffix", "thermo", "thermo_modify", "thermo_style", "timer", "timestep", "uncompute", "undump",
    "unfix", "velocity", "write_coeff", "write_data", "write_dump", "write_restart",
];

/// Fixes that only move atoms in later steps, add other forces, or measure. A name stands for its
/// family too.
#[rustfmt::skip]
const HARMLESS_FIXES: &[&str] = &[
    "addforce", "ave", "aveforce", "balance", "box/relax", "brownian", "colvars", "deform", "drag",
    "dt/reset", "efield", "enforce2d", "gravity", "halt", "heat", "indent", "langevin", "lineforce",
    "momentum", "move", "nph", "npt", "nve", "nvt", "planeforce", "press", "print", "rattle",
    "recenter", "restrain", "rigid", "setforce", "shake", "smd", "spring", "store", "temp",
    "thermal/conductivity", "vector", "viscosity", "viscous", "wall",
];

/// Gives the text of a file that a script names.
pub type Open<'a> = &'a dyn Fn(&Path) -> Result<(PathBuf, String)>;

pub(super) struct Script<'a> {
    open: Open<'a>,
    variables: Variables,
    includes: u64,
    stopped: bool,
    /// Where the current command is.
    place: Place,
    atom_style: AtomStyle,
    dimension: usize,
    boundary: [String; 3],
    coulomb_constant: f64,
    dielectric: f64,
    special: [[f64; 3]; 2],
    g_ewald: Option<f64>,
    pair: Option<Pair>,
    pair_place: Place,
    data: Option<Data>,
}

impl<'a> Script<'a> {
    pub(super) fn new(open: Open<'a>, presets: &[(String, String)]) -> Result<Self> {
        let mut variables = Variables::default();
        for (name, value) in presets {
            // Where the command line names one twice, the last stands.
            variables.define(&[name, "delete"])?;
            variables.define(&[name, "index", value])?;
        }
        Ok(Self {
            open,
            variables,
            includes: 0,
            stopped: false,
            place: Place::default(),
            atom_style: AtomStyle::default(),
            dimension: 3,
            boundary: ["pp"; 3].map(String::from),
            coulomb_constant: 1.0,
            dielectric: 1.0,
            special: [[0.0; 3]; 2],
            g_ewald: None,
            pair: None,
            pair_place: Place::default(),
            data: None,
        })
    }

    pub(super) fn follow(&mut self, path: &Path, text: &str, depth: usize) -> Result<()> {
        for (line, command) in words::commands(text) {
            let place = Place { path: path.to_owned(), line };
            self.place = place.clone();
            self.command(&command, depth).map_err(|error| place.blame(error))?;
            if self.stopped {
                break;
            }
        }
        Ok(())
    }

    fn command(&mut self, command: &str, depth: usize) -> Result<()> {
        // These are settled before variables are replaced, as they may use some that only LAMMPS
        // can work out.
        let raw: Vec<&str> = command.split_whitespace().take(4).collect();
        let words = match raw[..] {
            [name, ..] if HARMLESS.contains(&name) => return Ok(()),
            ["fix", _, _, style] if is_harmless_fix(style) => return Ok(()),
            ["run" | "minimize" | "quit", ..] => {
                self.stopped = true;
                return Ok(());
            }
            ["variable", name, "equal" | "string", _] if self.variables.words(command).is_err() => {
                self.variables.define_unknown(name);
                return Ok(());
            }
            _ => self.variables.words(command)?,
        };
        match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [] => Ok(()),
            ["include", file] => self.include(file, depth),
            [name, ref args @ ..] => self.carry_out(name, args),
        }
    }

    fn carry_out(&mut self, name: &str, args: &[&str]) -> Result<()> {
        let unsupported = |what: &str| {
            Err(Error::unsupported(format!("{}, which could change the result", quote(what))))
        };
        match (name, args) {
            ("units" | "dimension" | "boundary" | "atom_style", _) if self.data.is_some() => {
                return Err(Error::invalid(format!("{name} must come before read_data")));
            }
            ("variable", _) => self.variables.define(args)?,
            ("units", [units]) => self.coulomb_constant = coulomb_constant(units)?,
            ("dimension", ["2"]) => self.dimension = 2,
            ("dimension", ["3"]) => self.dimension = 3,
            ("boundary", [x, y, z]) => self.boundary([x, y, z])?,
            ("atom_style", _) => self.atom_style = AtomStyle::parse(args)?,
            ("dielectric", [value]) => {
                self.dielectric = positive("the dielectric constant", value)?
            }
            ("units" | "dimension" | "boundary" | "dielectric", _) => {
                return Err(Error::invalid(format!("{name} has wrong arguments")));
            }
            ("special_bonds", _) => self.special = special_bonds(args)?,
            ("read_data", [file, options @ ..]) => self.read_data(file, options)?,
            ("set", _) => self.set(args)?,
            ("pair_style", _) => {
                self.pair = Some(Pair::restyle(self.pair.take(), args)?);
                self.pair_place = self.place.clone();
            }
            ("pair_coeff", _) => match (&mut self.pair, &self.data) {
                (Some(pair), Some(data)) => pair.set(args, data.types)?,
                _ => {
                    return Err(Error::invalid(
                        "pair_coeff must come after pair_style and read_data",
                    ));
                }
            },
            ("pair_modify", _) => self.pair_modify(args)?,
            // A new solver forgets the old one's settings.
            ("kspace_style", [style, ..])
                if ["pppm", "ewald", "none"].iter().any(|family| style.starts_with(family)) =>
            {
                self.g_ewald = None
            }
            ("kspace_modify", _) => {
                if let Some(at) = args.iter().rposition(|&word| word == "gewald") {
                    let value =
                        real(args.get(at + 1).ok_or_else(|| usage("kspace_modify gewald VALUE"))?)?;
                    // Zero asks LAMMPS to choose.
                    self.g_ewald = Some(value).filter(|&value| value > 0.0);
                }
            }
            ("neigh_modify", _)
                if !args.iter().any(|&word| word == "include" || word == "exclude") => {}
            // This one takes the pair term out of its bonds again.
            ("bond_style", _) if !args.iter().any(|style| style.starts_with("quartic")) => {}
            ("fix", [_, _, style, ..]) if is_harmless_fix(style) => {}
            ("fix", [_, _, style, ..]) => return unsupported(&format!("fix {style}")),
            ("kspace_style" | "neigh_modify" | "bond_style", _) => {
                return unsupported(&format!("{name} {}", args.join(" ")));
            }
            ("create_box" | "create_atoms" | "read_restart" | "replicate", _) => {
                return Err(Error::unsupported(format!(
                    "`{name}`; save the system with LAMMPS's write_data, and use read_data"
                )));
            }
            _ => return unsupported(name),
        }
        Ok(())
    }

    fn include(&mut self, file: &str, depth: usize) -> Result<()> {
        self.includes += 1;
        limits::check("the number of included files", self.includes.into(), MAX_INCLUDES)?;
        if depth == MAX_DEPTH {
            return Err(Error::invalid(format!("includes nest more than {MAX_DEPTH} deep")));
        }
        let (path, text) = self.open(file)?;
        self.follow(&path, &text, depth + 1)
    }

    /// A file that cannot be read is the fault of the line that names it.
    fn open(&self, file: &str) -> Result<(PathBuf, String)> {
        (self.open)(Path::new(file)).map_err(|error| Error::invalid(error.to_string()))
    }

    fn boundary(&mut self, sides: [&str; 3]) -> Result<()> {
        for (axis, side) in sides.into_iter().enumerate() {
            let both = if side.len() == 1 { side.repeat(2) } else { side.to_owned() };
            if both != "pp" && (both.len() != 2 || !both.chars().all(|c| "fsm".contains(c))) {
                return Err(Error::invalid(format!(
                    "{} is not a boundary: p, or one or two of f, s and m",
                    quote(side)
                )));
            }
            self.boundary[axis] = both;
        }
        Ok(())
    }

    fn read_data(&mut self, file: &str, mut options: &[&str]) -> Result<()> {
        if self.data.is_some() {
            return Err(Error::unsupported("a second read_data"));
        }
        let mut coefficients = true;
        // Each arm takes one option, and gives the words after it.
        while !options.is_empty() {
            options = match options {
                ["nocoeff", rest @ ..] => {
                    coefficients = false;
                    rest
                }
                ["group", _, rest @ ..] => rest,
                [key, _, rest @ ..] if key.starts_with("extra/") && *key != "extra/atom/types" => {
                    rest
                }
                _ => {
                    return Err(Error::unsupported(format!(
                        "the read_data option {}",
                        quote(options[0])
                    )));
                }
            };
        }
        let (path, text) = self.open(file)?;
        let pair = self.pair.as_mut().filter(|_| coefficients);
        let data =
            data::parse(&text, &self.atom_style, pair).map_err(|error| error.in_file(&path))?;
        if coefficients && data.has_coefficients && self.pair.is_none() {
            return Err(Error::invalid(
                "the data file has pair coefficients, so pair_style must come before read_data",
            ));
        }
        for axis in (0..3).filter(|&axis| self.boundary[axis] == "ff") {
            if let Some(atom) = data
                .atoms
                .iter()
                .find(|atom| !(0.0..=1.0).contains(&data.cell.fractions(atom.position)[axis]))
            {
                return Err(Error::invalid(format!(
                    "atom {} lies outside the box, past a fixed boundary",
                    atom.id
                ))
                .in_file(&path));
            }
        }
        self.data = Some(data);
        Ok(())
    }

    fn set(&mut self, args: &[&str]) -> Result<()> {
        let data =
            self.data.as_mut().ok_or_else(|| Error::invalid("set must come after read_data"))?;
        let [selector, which, ref settings @ ..] = *args else {
            return Err(usage("set STYLE ID KEYWORD VALUE"));
        };
        let mut settings = settings;
        let mut charge = None;
        let mut shape = None;
        while !settings.is_empty() {
            settings = match settings {
                ["charge", value, rest @ ..] if self.atom_style.has_charge() => {
                    charge = Some(real(value)?);
                    rest
                }
                ["shape", x, y, z, rest @ ..] => {
                    shape = Some([real(x)?, real(y)?, real(z)?]);
                    rest
                }
                ["mass" | "density" | "quat/random" | "mol" | "vx" | "vy" | "vz", _, rest @ ..]
                | ["quat", _, _, _, _, rest @ ..] => rest,
                _ => {
                    return Err(Error::unsupported(format!(
                        "set with {} here",
                        quote(settings[0])
                    )));
                }
            };
        }
        let mut kinds = 0..=data.types;
        let mut id = None;
        match (selector, which) {
            _ if charge.is_none() && shape.is_none() => return Ok(()),
            ("type", _) => kinds = words::atom_types(which, data.types)?,
            ("group", "all") | ("atom", "*") => {}
            ("atom", _) if !which.contains('*') => id = Some(words::whole(which)?),
            _ => {
                return Err(Error::unsupported(
                    "this set; choose atoms by type, by one id, or with `group all`",
                ));
            }
        }
        for atom in data
            .atoms
            .iter_mut()
            .filter(|atom| kinds.contains(&atom.kind) && id.is_none_or(|id| id == atom.id))
        {
            atom.charge = charge.unwrap_or(atom.charge);
            atom.shape = shape.unwrap_or(atom.shape);
        }
        Ok(())
    }

    fn pair_modify(&mut self, args: &[&str]) -> Result<()> {
        let pair = self
            .pair
            .as_mut()
            .ok_or_else(|| Error::invalid("pair_modify must come after pair_style"))?;
        for setting in args.chunks(2) {
            match *setting {
                ["shift", value] => pair.shift = yes_or_no(value)?,
                ["mix", "geometric"] => pair.mixing = Mixing::Geometric,
                ["mix", "arithmetic"] => pair.mixing = Mixing::Arithmetic,
                ["mix", "sixthpower"] => pair.mixing = Mixing::SixthPower,
                // A table only approximates the formula that is used here.
                ["table" | "tabinner" | "table/disp" | "tabinner/disp", _] => {}
                ["tail", value] if !yes_or_no(value)? => {}
                ["compute", value] if yes_or_no(value)? => {}
                _ => {
                    return Err(Error::unsupported(format!(
                        "pair_modify {}",
                        quote(&setting.join(" "))
                    )));
                }
            }
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<System> {
        let data = self
            .data
            .ok_or_else(|| Error::invalid("the script has no read_data before its first run"))?;
        let pair = self
            .pair
            .ok_or_else(|| Error::invalid("the script has no pair_style before its first run"))?;
        if pair.coulomb_cutoff > 0.0 && !self.atom_style.has_charge() {
            return Err(self
                .pair_place
                .blame(Error::invalid("this pair style needs an atom_style with charges")));
        }
        Ok(System {
            coefficients: pair
                .complete(data.types)
                .map_err(|error| self.pair_place.blame(error))?,
            data,
            periodic: std::array::from_fn(|axis| {
                self.boundary[axis] == "pp" && axis < self.dimension
            }),
            boundary: self.boundary,
            pair,
            pair_place: self.pair_place,
            coulomb_constant: self.coulomb_constant / self.dielectric,
            special: self.special,
            g_ewald: self.g_ewald,
        })
    }
}

fn is_harmless_fix(style: &str) -> bool {
    HARMLESS_FIXES.iter().any(|family| {
        style.strip_prefix(family).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    })
}

/// The energy of two unit charges a unit apart, as LAMMPS rounds it.
fn coulomb_constant(units: &str) -> Result<f64> {
    Ok(match units {
        "lj" | "cgs" | "electron" => 1.0,
        "real" => 332.06371,
        "metal" => 14.399645,
        "si" => 8.9876e9,
        "micro" => 8.987556e6,
        "nano" => 230.7078669,
        _ => return Err(Error::invalid(format!("{} is not a system of units", quote(units)))),
    })
}

/// The Lennard-Jones and Coulomb weights. Each command starts again from zero.
fn special_bonds(mut args: &[&str]) -> Result<[[f64; 3]; 2]> {
    let mut weights = [[0.0; 3]; 2];
    while let [key, rest @ ..] = args {
        let three = |words: [&str; 3]| match [real(words[0])?, real(words[1])?, real(words[2])?] {
            weights if weights.iter().all(|weight| (0.0..=1.0).contains(weight)) => Ok(weights),
            _ => Err(Error::invalid("a special weight must be from 0 to 1")),
        };
        (weights, args) = match (*key, rest) {
            ("amber", _) => ([[0.0, 0.0, 0.5], [0.0, 0.0, 5.0 / 6.0]], rest),
            ("charmm", _) => ([[0.0; 3]; 2], rest),
            ("dreiding", _) => ([[0.0, 0.0, 1.0]; 2], rest),
            ("fene", _) => ([[0.0, 1.0, 1.0]; 2], rest),
            ("lj/coul", [a, b, c, rest @ ..]) => ([three([a, b, c])?; 2], rest),
            ("lj", [a, b, c, rest @ ..]) => ([three([a, b, c])?, weights[1]], rest),
            ("coul", [a, b, c, rest @ ..]) => ([weights[0], three([a, b, c])?], rest),
            ("angle" | "dihedral" | "one/five", [value, rest @ ..]) if !yes_or_no(value)? => {
                (weights, rest)
            }
            ("lj/coul" | "lj" | "coul", _) => {
                return Err(usage(&format!("special_bonds {key} W12 W13 W14")));
            }
            _ => {
                return Err(Error::unsupported(format!(
                    "special_bonds {}",
                    quote(&args.join(" "))
                )));
            }
        };
    }
    Ok(weights)
}
