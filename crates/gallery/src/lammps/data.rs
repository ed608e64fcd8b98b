//! LAMMPS data files: a title, a header of counts and bounds, and then named sections.

use std::collections::HashMap;

use softwarp_formats::{Error, Result, limits, quote};

use super::words::{self, real, usage, whole};
use super::{Atom, Cell, MAX_ATOMS, MAX_TYPES, Pair};

/// The columns of the Atoms section, which the atom style decides.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AtomStyle {
    columns: Vec<&'static str>,
}

impl Default for AtomStyle {
    fn default() -> Self {
        Self { columns: vec!["id", "type", "x", "y", "z"] }
    }
}

impl AtomStyle {
    /// Reads the arguments of an `atom_style` command.
    pub fn parse(args: &[&str]) -> Result<Self> {
        let columns = |name: &str| {
            Ok(match name.trim_end_matches("/kk") {
                "atomic" => "id type x y z",
                "charge" => "id type q x y z",
                "bond" | "angle" | "molecular" => "id molecule type x y z",
                "full" => "id molecule type q x y z",
                "sphere" => "id type diameter density x y z",
                "ellipsoid" => "id type ellipsoid density x y z",
                "dipole" => "id type q x y z mux muy muz",
                _ => return Err(Error::unsupported(format!("the atom style {}", quote(name)))),
            }
            .split(' '))
        };
        match args {
            ["hybrid", parts @ ..] => {
                // The columns of `atomic`, and then those that each part adds.
                let mut style = Self::default();
                for part in parts {
                    for column in columns(part)? {
                        if !style.columns.contains(&column) {
                            style.columns.push(column);
                        }
                    }
                }
                Ok(style)
            }
            [name] | [name @ "sphere", "0" | "1"] => Ok(Self { columns: columns(name)?.collect() }),
            _ => Err(usage("atom_style STYLE")),
        }
    }

    /// Whether atoms have a charge.
    pub fn has_charge(&self) -> bool {
        self.columns.contains(&"q")
    }

    fn read(&self, words: &[&str], types: usize) -> Result<Atom> {
        let found = words.len();
        let wanted = self.columns.len();
        if found != wanted && found != wanted + 3 {
            let columns = self.columns.join(" ");
            return Err(Error::invalid(format!(
                "this line has {found} columns, but the atom_style has `{columns}`, and perhaps 3 \
                 image flags"
            )));
        }
        let mut atom = Atom::default();
        for (&column, &word) in self.columns.iter().zip(words) {
            match column {
                "id" => atom.id = whole(word)?,
                "type" => atom.kind = words::atom_type(word, types)?,
                "q" => atom.charge = real(word)?,
                "x" => atom.position[0] = real(word)?,
                "y" => atom.position[1] = real(word)?,
                "z" => atom.position[2] = real(word)?,
                "molecule" | "ellipsoid" => whole(word).map(drop)?,
                _ => real(word).map(drop)?,
            }
        }
        match words[wanted..].iter().find(|flag| flag.parse::<i64>().is_err()) {
            Some(flag) => Err(Error::invalid(format!(
                "{} is not an image flag; check the atom_style",
                quote(flag)
            ))),
            None => Ok(atom),
        }
    }
}

/// What a data file says that pairs depend on.
#[derive(Clone, Debug, Default)]
pub struct Data {
    /// The box.
    pub cell: Cell,
    /// The number of atom types.
    pub types: usize,
    /// The atoms, in the file's order.
    pub atoms: Vec<Atom>,
    /// The two atoms of each bond, as indices.
    pub bonds: Vec<[u32; 2]>,
    /// Whether the file has a section of pair coefficients.
    pub has_coefficients: bool,
}

/// Each section that has a line for each of something, and the header's word for those.
const COUNTED: [(&str, &str); 9] = [
    ("Atoms", "atoms"),
    ("Velocities", "atoms"),
    ("Masses", "atom types"),
    ("Pair Coeffs", "atom types"),
    ("Bonds", "bonds"),
    ("Angles", "angles"),
    ("Dihedrals", "dihedrals"),
    ("Impropers", "impropers"),
    ("Ellipsoids", "ellipsoids"),
];

struct Section {
    name: String,
    /// The line of its name.
    line: usize,
    entries: u64,
}

struct Reader<'a> {
    style: &'a AtomStyle,
    pair: Option<&'a mut Pair>,
    data: Data,
    counts: HashMap<String, u64>,
    index_of: HashMap<u64, u32>,
    sections: Vec<Section>,
}

/// Parses a data file. Its pair coefficients go to `pair`, or nowhere.
pub fn parse(text: &str, style: &AtomStyle, pair: Option<&mut Pair>) -> Result<Data> {
    let mut reader = Reader {
        style,
        pair,
        data: Data::default(),
        counts: HashMap::new(),
        index_of: HashMap::new(),
        sections: Vec::new(),
    };
    let mut words = Vec::new();
    // The first line is a title, whatever it holds.
    for (number, line) in (1..).zip(text.lines()).skip(1) {
        let (line, comment) = line.split_once('#').unwrap_or((line, ""));
        words.clear();
        words.extend(line.split_whitespace().take(64));
        // LAMMPS skips the line after a section's name, where some files name the columns.
        let follows_name = reader.sections.last().is_some_and(|section| section.line + 1 == number);
        let read = if words.is_empty() || follows_name && real(words[0]).is_err() {
            continue;
        } else if words.iter().all(|word| word.starts_with(char::is_alphabetic)) {
            reader.start_section(words.join(" "), comment, number)
        } else if reader.sections.is_empty() {
            reader.header(&words)
        } else {
            reader.entry(&words)
        };
        read.map_err(|error| error.at_line(number))?;
    }
    reader.finish()
}

impl Reader<'_> {
    fn count(&self, what: &str) -> u64 {
        self.counts.get(what).copied().unwrap_or(0)
    }

    fn header(&mut self, words: &[&str]) -> Result<()> {
        let cell = &mut self.data.cell;
        match *words {
            [low, high, name @ ("xlo" | "ylo" | "zlo"), "xhi" | "yhi" | "zhi"] => {
                let axis = usize::from(name.as_bytes()[0] - b'x');
                cell.low[axis] = real(low)?;
                cell.high[axis] = real(high)?;
                if !(cell.high[axis] - cell.low[axis]).is_normal()
                    || cell.high[axis] < cell.low[axis]
                {
                    return Err(Error::invalid(format!("the box cannot run from {low} to {high}")));
                }
            }
            [xy, xz, yz, "xy", "xz", "yz"] => cell.tilt = [real(xy)?, real(xz)?, real(yz)?],
            [.., "avec" | "bvec" | "cvec" | "origin"] => {
                return Err(Error::unsupported("a general triclinic box; write it with xy xz yz"));
            }
            [count, "atom", "types"] => {
                self.data.types =
                    limits::check("the number of atom types", whole(count)?.into(), MAX_TYPES)?;
                self.counts.insert("atom types".to_owned(), self.data.types as u64);
            }
            [count, "atoms"] => {
                let atoms = limits::check("the number of atoms", whole(count)?.into(), MAX_ATOMS)?;
                self.counts.insert("atoms".to_owned(), atoms as u64);
            }
            [count, what @ ("bonds" | "angles" | "dihedrals" | "impropers" | "ellipsoids")] => {
                self.counts.insert(what.to_owned(), whole(count)?);
            }
            [count, _, "types"] | [count, "extra", _, "per", "atom"] | [count @ "0", _] => {
                whole(count).map(drop)?
            }
            _ => {
                return Err(Error::invalid(format!(
                    "{} is not a line of a data file's header",
                    quote(&words.join(" "))
                )));
            }
        }
        Ok(())
    }

    fn start_section(&mut self, name: String, comment: &str, line: usize) -> Result<()> {
        let counted = COUNTED.iter().any(|&(known, _)| known == name);
        if !counted && !name.ends_with(" Coeffs") && !name.ends_with(" Type Labels") {
            return Err(Error::invalid(format!(
                "{} is not a section that can be read",
                quote(&name)
            )));
        }
        if self.sections.iter().any(|section| section.name == name) {
            return Err(Error::invalid(format!("there is a second {name} section")));
        }
        const MAX_SECTIONS: usize = 65;
        if self.sections.len() == MAX_SECTIONS {
            return Err(Error::invalid(format!(
                "a data file may have up to {MAX_SECTIONS} sections"
            )));
        }
        if self.count("atoms") == 0 || self.data.types == 0 {
            return Err(Error::invalid(
                "the header must count the atoms and the atom types; its first line is only a \
                 title",
            ));
        }
        // Two styles may have as many columns, so a wrong one can go unnoticed.
        let written = comment
            .split_whitespace()
            .next()
            .and_then(|style| Some((style, AtomStyle::parse(&[style]).ok()?)));
        if let Some((written, _)) =
            written.filter(|(_, style)| name == "Atoms" && style != self.style)
        {
            return Err(Error::invalid(format!(
                "these atoms are in the style {written}; the script needs `atom_style {written}`"
            )));
        }
        self.sections.push(Section { name, line, entries: 0 });
        Ok(())
    }

    fn entry(&mut self, words: &[&str]) -> Result<()> {
        let Section { name: section, entries, .. } =
            self.sections.last_mut().expect("the header has ended");
        *entries += 1;
        let data = &mut self.data;
        let index = |word: &str| {
            let index = self.index_of.get(&whole(word)?).copied();
            index.ok_or_else(|| Error::invalid(format!("no Atoms line above has the id {word}")))
        };
        match (section.as_str(), words) {
            ("Atoms", _) => {
                let atom = self.style.read(words, data.types)?;
                limits::reserve(&mut data.atoms, 1)?;
                self.index_of
                    .try_reserve(1)
                    .map_err(|_| softwarp_formats::Cause::Memory(16 * data.atoms.len()))?;
                if self.index_of.insert(atom.id, data.atoms.len() as u32).is_some() {
                    return Err(Error::invalid(format!(
                        "an earlier atom has the id {} too",
                        atom.id
                    )));
                }
                data.atoms.push(atom);
            }
            ("Bonds", &[_, _, first, second]) if first != second => {
                limits::reserve(&mut data.bonds, 1)?;
                data.bonds.push([index(first)?, index(second)?]);
            }
            ("Bonds", _) => return Err(usage("ID TYPE ATOM OTHER_ATOM")),
            ("Ellipsoids", &[id, x, y, z, _, _, _, _]) => {
                let diameter = |word| words::positive("an ellipsoid's diameter", word);
                data.atoms[index(id)? as usize].shape = [diameter(x)?, diameter(y)?, diameter(z)?];
            }
            ("Ellipsoids", _) => {
                return Err(usage("ID SHAPE_X SHAPE_Y SHAPE_Z QUAT_W QUAT_I QUAT_J QUAT_K"));
            }
            ("Pair Coeffs", _) => self
                .pair
                .as_mut()
                .map_or(Ok(()), |pair| pair.set(&[&words[..1], words].concat(), data.types))?,
            ("PairIJ Coeffs", _) => {
                self.pair.as_mut().map_or(Ok(()), |pair| pair.set(words, data.types))?
            }
            _ => {}
        }
        Ok(())
    }

    /// Checks the sections against the header, which finds a file that is cut short.
    fn finish(self) -> Result<Data> {
        for (name, what) in COUNTED {
            let wanted = self.count(what);
            match self.sections.iter().find(|section| section.name == name) {
                Some(&Section { line, entries: found, .. }) if found != wanted => {
                    return Err(Error::invalid(format!(
                        "{name} has {found} lines, but the header counts {wanted} {what}"
                    ))
                    .at_line(line));
                }
                None if name == "Atoms" || wanted > 0 && name.eq_ignore_ascii_case(what) => {
                    return Err(Error::invalid(format!(
                        "there is no {name} section; the header counts {wanted} {what}"
                    )));
                }
                _ => {}
            }
        }
        let has_coefficients = self.sections.iter().any(|section| section.name.starts_with("Pair"));
        Ok(Data { has_coefficients, ..self.data })
    }
}
