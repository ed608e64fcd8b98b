//! A job: buffers, textures, launches, outputs and expected values, as a job file or a command line
//! gives them.
//!
//! Reading a job touches no other file and no device; `runner` does that.

pub(crate) mod data;
mod file;
pub(crate) mod number;
mod tables;
pub(crate) mod words;

use std::collections::HashSet;
use std::path::PathBuf;

use softwarp::{AddressMode, Filter, Launch};
use softwarp_formats::{Colormap, Number};

use crate::difference::Tolerance;
use crate::error::{At, Result, refuse};
use data::Data;
use number::Scalar;

/// Something, with where the user wrote it.
#[derive(Debug)]
pub(crate) struct Placed<T> {
    /// A file and line, or a word of the command line; empty where the message needs none.
    pub(crate) place: String,
    pub(crate) item: T,
}

/// Everything that one `softwarp run` does.
#[derive(Debug, Default)]
pub struct Job {
    pub(crate) buffers: Vec<Placed<Storage>>,
    pub(crate) textures: Vec<Placed<Texture>>,
    pub(crate) steps: Vec<Placed<Step>>,
    pub(crate) outputs: Vec<Placed<Output>>,
    pub(crate) expectations: Vec<Placed<Expectation>>,
}

/// A named array on the device.
#[derive(Debug)]
pub(crate) struct Storage {
    pub(crate) name: String,
    /// The module whose variable of this name it is; otherwise it is allocated.
    pub(crate) module: Option<PathBuf>,
    pub(crate) data: Data,
}

#[derive(Debug, Default)]
pub(crate) struct Texture {
    pub(crate) name: String,
    pub(crate) buffer: String,
    /// Whether it reads the buffer itself, and not a copy of its first values. Unless that is said,
    /// it does so if it is one unfiltered row, which is what `tex1Dfetch` wants.
    pub(crate) in_place: Option<bool>,
    pub(crate) channels: Option<u32>,
    pub(crate) filter: Filter,
    pub(crate) address_mode: AddressMode,
    pub(crate) normalized_coordinates: bool,
    pub(crate) normalized_values: bool,
    /// A module, and the texture reference in it to bind.
    pub(crate) reference: Option<(PathBuf, String)>,
}

/// Its actions in order, `repeat` times.
#[derive(Debug)]
pub(crate) struct Step {
    /// Only a step that says `repeat` sets the iteration number for what is inside it.
    pub(crate) repeat: Option<u64>,
    pub(crate) actions: Vec<Action>,
}

#[derive(Debug)]
pub(crate) enum Action {
    Launch(Call),
    Steps(Vec<Placed<Step>>),
    Copy { from: String, to: String },
    Swap(String, String),
    Output(Output),
}

#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) module: PathBuf,
    /// May be left out where the module has one kernel.
    pub(crate) kernel: Option<String>,
    pub(crate) launch: Launch,
    pub(crate) arguments: Vec<Argument>,
}

#[derive(Debug)]
pub(crate) enum Argument {
    Scalar(Scalar),
    /// A buffer or a variable, from its value `offset` on; or a texture.
    Named {
        name: String,
        offset: usize,
    },
    /// How often the nearest step with `repeat` has run before.
    Iteration,
    /// Fields, laid out as C does.
    Struct(Vec<Argument>),
}

#[derive(Debug, Default)]
pub(crate) struct Output {
    pub(crate) buffer: String,
    /// Without a file the values are printed.
    pub(crate) file: Option<PathBuf>,
    pub(crate) colormap: Option<Colormap>,
    pub(crate) range: Option<(f64, f64)>,
}

#[derive(Debug)]
pub(crate) struct Expectation {
    pub(crate) buffer: String,
    pub(crate) wanted: Wanted,
    pub(crate) tolerance: Tolerance,
}

#[derive(Debug)]
pub(crate) enum Wanted {
    /// All values, or as many as there are in `data` from an index on.
    Values {
        data: Data,
        at: Option<usize>,
    },
    Sum(Number),
}

/// Calls `visit` with each action, at any depth. An error gets the place of its step.
pub(crate) fn each_action<'a>(
    steps: &'a [Placed<Step>],
    visit: &mut impl FnMut(&'a Action) -> Result<()>,
) -> Result<()> {
    for step in steps {
        for action in &step.item.actions {
            match action {
                Action::Steps(inner) => each_action(inner, visit)?,
                _ => visit(action).at(&step.place)?,
            }
        }
    }
    Ok(())
}

/// How many launches `steps` make in all.
pub(crate) fn launch_count(steps: &[Placed<Step>]) -> u64 {
    let of_action = |action: &Action| match action {
        Action::Launch(_) => 1,
        Action::Steps(inner) => launch_count(inner),
        _ => 0,
    };
    let of_step = |step: &Step| {
        step.actions
            .iter()
            .map(of_action)
            .fold(0, u64::saturating_add)
            .saturating_mul(step.repeat.unwrap_or(1))
    };
    steps.iter().map(|step| of_step(&step.item)).fold(0, u64::saturating_add)
}

/// Whether `text` can name a buffer: PTX's identifiers can, as variables go by theirs.
pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic() || "_$".contains(first))
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_$-".contains(c))
}

impl Job {
    /// Checks that each name is defined once, and that each use finds a definition of the right
    /// kind.
    pub(crate) fn check_names(&self) -> Result<()> {
        let mut all = HashSet::new();
        for Placed { place, item } in &self.buffers {
            define(&mut all, &item.name).at(place)?;
        }
        for Placed { place, item } in &self.textures {
            define(&mut all, &item.name).at(place)?;
        }
        let buffers: HashSet<_> = self.buffers.iter().map(|buffer| &*buffer.item.name).collect();
        let buffer = |name: &str| known(&buffers, name, "buffer");
        each_action(&self.steps, &mut |action| match action {
            Action::Launch(call) => {
                call.arguments.iter().try_for_each(|argument| argument.check_names(&all))
            }
            Action::Copy { from: first, to: second } | Action::Swap(first, second) => {
                buffer(first).and(buffer(second))
            }
            Action::Output(output) => buffer(&output.buffer),
            Action::Steps(_) => Ok(()),
        })?;
        for Placed { place, item } in &self.textures {
            buffer(&item.buffer).at(place)?;
        }
        for Placed { place, item } in &self.outputs {
            buffer(&item.buffer).at(place)?;
        }
        for Placed { place, item } in &self.expectations {
            buffer(&item.buffer).at(place)?;
        }
        Ok(())
    }
}

fn define<'a>(names: &mut HashSet<&'a str>, name: &'a str) -> Result<()> {
    if !is_name(name) || number::parse(name).is_ok() {
        refuse!(
            "`{name}` cannot be a name; start with a letter, and use letters, digits, `_` and `-`"
        );
    }
    if !names.insert(name) {
        refuse!("the name `{name}` is used twice");
    }
    Ok(())
}

fn known(names: &HashSet<&str>, name: &str, what: &str) -> Result<()> {
    const MAX_LISTED: usize = 12;
    if names.contains(name) {
        return Ok(());
    }
    let mut sorted: Vec<_> = names.iter().copied().collect();
    sorted.sort_unstable();
    match sorted.len() {
        0 => refuse!("there is no {what} `{name}`, nor any other"),
        1..=MAX_LISTED => refuse!("there is no {what} `{name}`; there are: {}", sorted.join(", ")),
        _ => refuse!("there is no {what} `{name}`"),
    }
}

impl Argument {
    /// Reads a number, `TYPE:NUMBER`, `NAME`, `NAME+OFFSET` or `@iteration`.
    fn parse(text: &str) -> Result<Self> {
        if text == "@iteration" {
            return Ok(Self::Iteration);
        }
        let (name, offset) = text.split_once('+').unwrap_or((text, "0"));
        // `inf` and `nan` look like names, and are numbers.
        if is_name(name.trim()) && number::parse(text).is_err() {
            let Ok(offset) = offset.trim().parse() else {
                refuse!("`{offset}` is not a count of values")
            };
            Ok(Self::Named { name: name.trim().to_owned(), offset })
        } else {
            Scalar::parse(text).map(Self::Scalar)
        }
    }

    fn check_names(&self, names: &HashSet<&str>) -> Result<()> {
        match self {
            Self::Named { name, .. } => known(names, name, "buffer or texture"),
            Self::Struct(fields) => fields.iter().try_for_each(|field| field.check_names(names)),
            Self::Scalar(_) | Self::Iteration => Ok(()),
        }
    }
}

/// The shape of a launch, from a block, any cluster, and either a grid or the threads to cover.
fn launch_shape(
    grid: Option<&[u32]>,
    cover: Option<&[u32]>,
    block: &[u32],
    cluster: Option<&[u32]>,
) -> Result<Launch> {
    let three = |sizes: &[u32]| match *sizes {
        [x] => Ok([x, 1, 1]),
        [x, y] => Ok([x, y, 1]),
        [x, y, z] => Ok([x, y, z]),
        _ => refuse!("a grid, a cluster or a block has one to three sizes, not {}", sizes.len()),
    };
    let block = three(block)?;
    let cluster = cluster.map(three).transpose()?;
    let grid = match (grid, cover) {
        (Some(_), Some(_)) => refuse!("give `grid` or `cover`, not both"),
        (None, Some(cover)) => {
            // Whole clusters cover the threads. A size of 0 is left for the launch to refuse.
            let threads = three(cover)?;
            [0, 1, 2].map(|axis| {
                let side = cluster.map_or(1, |cluster| cluster[axis].max(1));
                threads[axis].div_ceil(block[axis].max(1)).div_ceil(side).saturating_mul(side)
            })
        }
        (Some(grid), None) => three(grid)?,
        (None, None) => refuse!("a launch needs `grid` (blocks) or `cover` (threads)"),
    };
    let launch = Launch::new(grid, block);
    Ok(cluster.map_or(launch, |cluster| launch.cluster(cluster)))
}

/// A texture's filter and address mode, from their names.
fn sampling(filter: Option<&str>, address: Option<&str>) -> Result<(Filter, AddressMode)> {
    let filter = match filter {
        None | Some("nearest") => Filter::Nearest,
        Some("linear") => Filter::Linear,
        Some(other) => refuse!("`filter` is `nearest` or `linear`, not `{other}`"),
    };
    let address = match address {
        None | Some("clamp") => AddressMode::Clamp,
        Some("wrap") => AddressMode::Wrap,
        Some("mirror") => AddressMode::Mirror,
        Some("border") => AddressMode::Border,
        Some(other) => refuse!("`address` is `clamp`, `wrap`, `mirror` or `border`, not `{other}`"),
    };
    Ok((filter, address))
}
