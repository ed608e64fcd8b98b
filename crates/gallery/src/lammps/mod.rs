//! Reading a LAMMPS input script and its data file, as far as the pairs at step 0 depend on them.

pub mod data;
mod pair;
mod script;
mod variables;
mod words;

use std::path::{Path, PathBuf};

use softwarp_formats::{Error, Result, read_text};

use data::Data;
pub use pair::{Coefficients, Pair, Style};
pub use script::Open;

/// The most atoms in a system.
pub const MAX_ATOMS: u64 = 100_000_000;
/// The most atom types in a system.
pub const MAX_TYPES: u64 = 2048;

/// One particle.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Atom {
    /// Its id in the data file.
    pub id: u64,
    /// Its type, counted from 0.
    pub kind: usize,
    /// Its charge.
    pub charge: f64,
    /// Where it is, which may be outside a periodic box.
    pub position: [f64; 3],
    /// Its three diameters, or zeros for a point.
    pub shape: [f64; 3],
}

/// The simulation box.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cell {
    /// `xlo`, `ylo` and `zlo`.
    pub low: [f64; 3],
    /// `xhi`, `yhi` and `zhi`.
    pub high: [f64; 3],
    /// `xy`, `xz` and `yz`.
    pub tilt: [f64; 3],
}

impl Default for Cell {
    fn default() -> Self {
        Self { low: [-0.5; 3], high: [0.5; 3], tilt: [0.0; 3] }
    }
}

impl Cell {
    /// The lengths along x, y and z.
    pub fn lengths(&self) -> [f64; 3] {
        std::array::from_fn(|axis| self.high[axis] - self.low[axis])
    }

    /// The distances between opposite faces.
    pub fn widths(&self) -> [f64; 3] {
        let [x, y, z] = self.lengths();
        let [xy, xz, yz] = self.tilt;
        // Each is the inverse length of a row of the inverse of the box's matrix.
        [x / 1f64.hypot(xy / y).hypot((xy * yz / y - xz) / z), y / 1f64.hypot(yz / z), z]
    }

    /// A position in units of the box's edges, from 0 to 1 inside it.
    pub fn fractions(&self, position: [f64; 3]) -> [f64; 3] {
        let [x, y, z] = self.lengths();
        let [xy, xz, yz] = self.tilt;
        // Back substitution, as the box's matrix is upper triangular.
        let c = (position[2] - self.low[2]) / z;
        let b = (position[1] - self.low[1] - c * yz) / y;
        [(position[0] - self.low[0] - b * xy - c * xz) / x, b, c]
    }

    /// A position moved by whole edges of the box.
    pub fn shifted(&self, position: [f64; 3], [a, b, c]: [f64; 3]) -> [f64; 3] {
        let [x, y, z] = self.lengths();
        let [xy, xz, yz] = self.tilt;
        [
            position[0] + (a * x + b * xy + c * xz),
            position[1] + (b * y + c * yz),
            position[2] + c * z,
        ]
    }
}

/// A line of a script.
#[derive(Clone, Debug, Default)]
pub struct Place {
    path: PathBuf,
    line: usize,
}

impl Place {
    /// Puts an error at this line, unless it has a place already.
    pub fn blame(&self, error: Error) -> Error {
        error.at_line(self.line).in_file(&self.path)
    }
}

/// What a script has set up when its first run starts.
#[derive(Clone, Debug)]
pub struct System {
    /// The box, the atoms and the bonds.
    pub data: Data,
    /// Along which axes atoms meet their images.
    pub periodic: [bool; 3],
    /// The letters for both faces along each axis, such as `pp`.
    pub boundary: [String; 3],
    /// The pair style.
    pub pair: Pair,
    /// Where the script chose it.
    pub pair_place: Place,
    /// The coefficients of each pair of types, row by row.
    pub coefficients: Vec<Coefficients>,
    /// The energy of two unit charges a unit apart.
    pub coulomb_constant: f64,
    /// The Lennard-Jones and then the Coulomb weights of pairs that are 1, 2 and 3 bonds apart.
    pub special: [[f64; 3]; 2],
    /// The Ewald parameter, if the script pins it.
    pub g_ewald: Option<f64>,
}

impl System {
    /// Reads a script, with `variables` set as by LAMMPS's `-var`.
    ///
    /// A file that it names is looked for beside it, and then in the working folder.
    pub fn read(script: &Path, variables: &[(String, String)]) -> Result<Self> {
        let open = |name: &Path| {
            let beside = script.with_file_name("").join(name);
            let path = if !beside.exists() && name.exists() { name.to_owned() } else { beside };
            read_text(&path).map(|text| (path, text))
        };
        Self::parse(script, &read_text(script)?, variables, &open)
    }

    /// Follows the script `text`, and touches no file but through `open`.
    pub fn parse(
        path: &Path,
        text: &str,
        variables: &[(String, String)],
        open: Open,
    ) -> Result<Self> {
        let mut script = script::Script::new(open, variables)?;
        script.follow(path, text, 0)?;
        script.finish().map_err(|error| error.in_file(path))
    }

    /// For each type, whether the pair style treats it as an ellipsoid.
    pub fn ellipsoid_types(&self) -> Result<Vec<bool>> {
        let mut first: Vec<Option<&Atom>> = vec![None; self.data.types];
        for atom in &self.data.atoms {
            let other = *first[atom.kind].get_or_insert(atom);
            if other.shape != atom.shape {
                let message = format!(
                    "atoms {} and {} have type {} but differ in shape",
                    other.id,
                    atom.id,
                    atom.kind + 1
                );
                return Err(self.pair_place.blame(Error::invalid(message)));
            }
        }
        let shapes = first.iter().map(|atom| atom.map_or([0.0; 3], |atom| atom.shape));
        Ok(shapes.enumerate().map(|(kind, shape)| self.pair.is_ellipsoid(kind, shape)).collect())
    }
}
