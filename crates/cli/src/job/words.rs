//! A job of one launch, from the words of a command line.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::Args;
use softwarp_formats::{DType, Number};

use super::data::{self, Data, Generator, Source};
use super::{
    Action, Argument, Call, Job, Placed, Step, Storage, Texture, is_name, launch_shape, number,
    sampling,
};
use crate::error::{At, Error, Result, refuse};

/// Shown after the flags of each command that takes a launch.
pub(crate) const HELP: &str = "\
Arguments of a kernel:
  42  -1.5  f32:2           a number; without a type it takes the parameter's
  f32:zeros:1024            a buffer of zeros; a shape such as 480x640 works too
  f32:fill:1024:value=2     a buffer of one value
  u32:range:1024            0, 1, 2, ...; options :start=N and :step=N
  f32:random:1024           seeded; options :seed=N, :min=N and :max=N
  i32:3,1,4                 a buffer of the listed values (for one value, i32:3,)
  a.npy  a.png  f32:a.csv   a file; CSV and raw bytes need a type; options :column=NAME,
                            :decimal=comma, :endian=big and :shape=RxC
  y=f32:zeros:1024          a buffer with a name; otherwise the names are arg1, arg2, ...
  y  y+16                   that buffer again, or a pointer to its value 16
  texture:a.png             a texture object over any buffer; options :channels=N, :filter=linear,
                            :address=wrap|mirror|border and :normalized=values,coordinates
  struct:f32:1,u32:2,y      a struct, passed by value

Examples:
  softwarp run saxpy.ptx --cover 500 --block 256 500 2.5 x.npy y=f32:zeros:500 --save y=y.npy
  softwarp run job.toml";

/// Sizes written as `256`, `16,16` or `16x16`.
#[derive(Clone, Debug)]
struct Sizes<T>(Vec<T>);

impl<T: FromStr> FromStr for Sizes<T> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text
            .split([',', 'x', 'X', '×'])
            .map(|size| size.trim().replace('_', "").parse())
            .collect()
        {
            Ok(sizes) => Ok(Self(sizes)),
            Err(_) => refuse!("`{text}` is not a size such as 256 or 16x16"),
        }
    }
}

/// A job file, or a PTX file and one launch.
#[derive(Args, Debug)]
pub(crate) struct JobArgs {
    /// A job (.toml), or PTX: plain, in a C string, in a web page's text or in a fatbin
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,

    /// The kernel's name, which may be left out if there is only one, then its arguments
    #[arg(value_name = "KERNEL ARGS", allow_negative_numbers = true)]
    words: Vec<String>,

    /// Blocks in the grid: X, X,Y or X,Y,Z [default: 1]
    #[arg(long, value_name = "SIZE", help_heading = "Launch")]
    grid: Option<Sizes<u32>>,

    /// Threads to cover with as many blocks as that takes, in place of --grid
    #[arg(long, value_name = "SIZE", conflicts_with = "grid", help_heading = "Launch")]
    cover: Option<Sizes<u32>>,

    /// Threads in each block: X, X,Y or X,Y,Z
    #[arg(long, value_name = "SIZE", help_heading = "Launch")]
    block: Option<Sizes<u32>>,

    /// Blocks in each cluster: X, X,Y or X,Y,Z
    #[arg(long, value_name = "SIZE", help_heading = "Launch")]
    cluster: Option<Sizes<u32>>,

    /// Dynamic shared memory for each block
    #[arg(long, value_name = "BYTES", help_heading = "Launch")]
    shared: Option<u32>,

    /// Let the blocks synchronise with each other
    #[arg(long, help_heading = "Launch")]
    cooperative: bool,

    /// Launch this many times
    #[arg(long, value_name = "N", help_heading = "Launch")]
    repeat: Option<u64>,

    /// Make a buffer that only a struct or a texture refers to
    #[arg(long = "buffer", value_name = "NAME=BUFFER", help_heading = "Launch")]
    buffers: Vec<String>,

    /// Set a variable of the module, or with just a type, name it for --print
    #[arg(long = "set", value_name = "NAME=BUFFER", help_heading = "Launch")]
    variables: Vec<String>,

    /// Bind a texture reference of the module to a buffer
    #[arg(long = "bind", value_name = "NAME=BUFFER", help_heading = "Launch")]
    references: Vec<String>,
}

impl JobArgs {
    fn is_job_file(&self) -> bool {
        softwarp_formats::extension(&self.file) == "toml"
    }

    pub(crate) fn job(&self) -> Result<Job> {
        if !self.is_job_file() {
            // A file that is not there matters more than a flag that is not.
            std::fs::metadata(&self.file)
                .map_err(|error| softwarp_formats::Error::from(error).in_file(&self.file))?;
            return self.launch().map_err(Error::into_usage);
        }
        let shaped = self.grid.is_some()
            || self.cover.is_some()
            || self.block.is_some()
            || self.cluster.is_some()
            || self.shared.is_some();
        let lists = [&self.words, &self.buffers, &self.variables, &self.references];
        if shaped
            || self.cooperative
            || self.repeat.is_some()
            || lists.iter().any(|list| !list.is_empty())
        {
            return Err(Error::Usage(
                "a job file describes its own launches, so it takes no arguments or shape".into(),
            ));
        }
        Job::read(&self.file)
    }

    fn launch(&self) -> Result<Job> {
        let Some(Sizes(block)) = &self.block else {
            refuse!(
                "a launch needs --block, the threads in each block; `softwarp inspect` lists the \
                 kernels"
            )
        };
        let grid = self.grid.as_ref().map(|grid| &*grid.0);
        let cover = self.cover.as_ref().map(|cover| &*cover.0);
        let cluster = self.cluster.as_ref().map(|cluster| &*cluster.0);
        // With no size given, the grid is one cluster, or one block.
        let least = cover.is_none().then(|| cluster.unwrap_or(&[1]));
        let launch = launch_shape(grid.or(least), cover, block, cluster)?;
        let launch = launch.shared_bytes(self.shared.unwrap_or(0));

        // The first word names the kernel, unless it can only be an argument.
        let is_kernel = |word: &&String| is_kernel_name(word) && !Path::new(word).is_file();
        let kernel = self.words.first().filter(is_kernel).cloned();
        let mut job = Job::default();
        for word in &self.buffers {
            let place = format!("--buffer {word}");
            let (name, text) = assignment(word).at(&place)?;
            job.add_buffer(name, buffer(name, text).at(&place)?, &place);
        }
        let mut arguments = Vec::new();
        for (number, word) in (1..).zip(&self.words[usize::from(kernel.is_some())..]) {
            let place = format!("argument {number} (`{word}`)");
            arguments.push(job.argument(word, format!("arg{number}"), &place).at(&place)?);
        }
        for word in &self.variables {
            let place = format!("--set {word}");
            let (name, data) = assignment(word)
                .and_then(|(name, text)| Ok((name, variable(name, text)?)))
                .at(&place)?;
            let item = Storage { name: name.to_owned(), module: Some(self.file.clone()), data };
            job.buffers.push(Placed { place, item });
        }
        for word in &self.references {
            job.bind(word, &self.file).at(format_args!("--bind {word}"))?;
        }
        let launch = if self.cooperative { launch.cooperative() } else { launch };
        let call = Call { module: self.file.clone(), kernel, launch, arguments };
        let item = Step { repeat: self.repeat, actions: vec![Action::Launch(call)] };
        job.steps.push(Placed { place: String::new(), item });
        job.check_names()?;
        Ok(job)
    }
}

/// A PTX identifier, or a C++ name with its scopes and template arguments.
fn is_kernel_name(word: &str) -> bool {
    (is_name(word) || word.contains("::") || word.contains('<')) && number::parse(word).is_err()
}

/// Splits `NAME=VALUE`.
pub(crate) fn assignment(word: &str) -> Result<(&str, &str)> {
    let parts = word.split_once('=').filter(|(name, _)| is_name(name));
    parts.ok_or_else(|| Error::Usage("expected a name, `=` and a value".into()))
}

impl Job {
    /// Reads one argument, and defines the buffer or texture that it describes.
    fn argument(&mut self, word: &str, default_name: String, place: &str) -> Result<Argument> {
        if let Some(fields) = word.strip_prefix("struct:") {
            return fields
                .split(',')
                .map(Argument::parse)
                .collect::<Result<_>>()
                .map(Argument::Struct);
        }
        // A number is a number. Anything else that names a file is that file, and no buffer's name.
        let (name, text) = match assignment(word) {
            Ok((name, text)) => (name.to_owned(), text),
            Err(_) => match Argument::parse(word) {
                Ok(argument)
                    if !Path::new(word).is_file() || matches!(argument, Argument::Scalar(_)) =>
                {
                    return Ok(argument);
                }
                _ => (default_name, word),
            },
        };
        match text.strip_prefix("texture:") {
            Some(text) => {
                self.texture(Texture { name: name.clone(), ..Texture::default() }, text, place)?
            }
            None => self.add_buffer(&name, buffer(&name, text)?, place),
        }
        Ok(Argument::Named { name, offset: 0 })
    }

    fn add_buffer(&mut self, name: &str, data: Data, place: &str) {
        let item = Storage { name: name.to_owned(), module: None, data };
        self.buffers.push(Placed { place: place.to_owned(), item });
    }

    /// Adds `texture`, over the buffer that `text` names or describes.
    fn texture(&mut self, mut texture: Texture, text: &str, place: &str) -> Result<()> {
        let (text, mut options) = Options::split(text);
        let channels = options.take("channels").map(str::parse).transpose();
        texture.channels = channels.map_err(|_| Error::input("`channels` is 1, 2 or 4"))?;
        (texture.filter, texture.address_mode) =
            sampling(options.take("filter"), options.take("address"))?;
        for what in options.take("normalized").into_iter().flat_map(|list| list.split(',')) {
            match what {
                "values" => texture.normalized_values = true,
                "coordinates" => texture.normalized_coordinates = true,
                _ => refuse!("`normalized` is `values`, `coordinates` or `values,coordinates`"),
            }
        }
        if options.0.is_empty() && self.buffers.iter().any(|buffer| buffer.item.name == text) {
            texture.buffer = text.to_owned();
        } else {
            texture.buffer = format!("{}_texels", texture.name);
            self.add_buffer(&texture.buffer, buffer_with(&texture.buffer, text, options)?, place);
        }
        self.textures.push(Placed { place: place.to_owned(), item: texture });
        Ok(())
    }

    fn bind(&mut self, word: &str, module: &Path) -> Result<()> {
        let (name, text) = assignment(word)?;
        let reference = Some((module.to_owned(), name.to_owned()));
        self.texture(
            Texture { name: name.to_owned(), reference, ..Texture::default() },
            text,
            &format!("--bind {word}"),
        )
    }
}

/// Reads a variable's values. As it has a size of its own, a bare type or one number will do.
fn variable(name: &str, text: &str) -> Result<Data> {
    match text.parse() {
        Ok(dtype) => Ok(Data { dtype: Some(dtype), ..Data::default() }),
        Err(_) => buffer(name, text),
    }
}

/// The `:key=value` options at the end of a word.
struct Options<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Options<'a> {
    fn split(mut text: &'a str) -> (&'a str, Self) {
        let mut options = Vec::new();
        while let Some((rest, last)) = text.rsplit_once(':')
            && let Ok(option) = assignment(last)
        {
            options.push(option);
            text = rest;
        }
        (text, Self(options))
    }

    fn take(&mut self, key: &str) -> Option<&'a str> {
        let index = self.0.iter().position(|(name, _)| *name == key)?;
        Some(self.0.remove(index).1)
    }

    fn number(&mut self, key: &str) -> Result<Option<Number>> {
        self.take(key).map(number::parse).transpose()
    }
}

/// Reads `[TYPE:]FILE`, `TYPE:A,B,C` or `TYPE:GENERATOR:SHAPE`, with options.
pub(crate) fn buffer(name: &str, text: &str) -> Result<Data> {
    let (text, options) = Options::split(text);
    buffer_with(name, text, options)
}

fn buffer_with(name: &str, text: &str, mut options: Options<'_>) -> Result<Data> {
    const GENERATORS: [&str; 4] = ["zeros", "fill", "range", "random"];
    // A file's name may hold a colon.
    let (dtype, rest) = match text.split_once(':') {
        _ if Path::new(text).exists() => (None, text),
        Some((generator, _)) if GENERATORS.contains(&generator) => {
            refuse!("put a type first, as in f32:{text}")
        }
        Some((dtype, rest)) => (Some(dtype.parse::<DType>()?), rest),
        None => (None, text),
    };
    let mut shape = options.take("shape").map(str::parse::<Sizes<usize>>).transpose()?;
    let list = rest
        .strip_suffix(',')
        .unwrap_or(rest)
        .split(',')
        .map(number::parse)
        .collect::<Result<Vec<_>>>();
    let (head, size) = rest.split_once(':').unwrap_or((rest, ""));
    let source = match list {
        _ if GENERATORS.contains(&head) => {
            if size.is_empty() {
                refuse!("add the number of values, as in f32:{head}:1024");
            }
            shape = Some(size.parse()?);
            generator(name, head, &mut options)?
        }
        Ok(values) if dtype.is_some() => Source::Values(values),
        Ok(_) => refuse!(
            "a list of values needs a type, as in f32:{rest}; a number's decimal mark is a point"
        ),
        Err(error) if rest.contains(',') && !Path::new(rest).exists() => return Err(error),
        Err(_) => {
            let column = options.take("column").map(str::to_owned);
            Source::File(
                rest.into(),
                data::load_options(column, options.take("decimal"), options.take("endian"))?,
            )
        }
    };
    if let Some((key, _)) = options.0.first() {
        refuse!("`{key}` is not an option of this kind of buffer, or is given twice; see --help");
    }
    Ok(Data { dtype, shape: shape.map(|shape| shape.0), source })
}

fn generator(name: &str, kind: &str, options: &mut Options<'_>) -> Result<Source> {
    Ok(Source::Generated(match kind {
        "zeros" => Generator::Fill(Number::Int(0)),
        "fill" => Generator::Fill(
            options.number("value")?.ok_or_else(|| Error::input("`fill` needs :value=N"))?,
        ),
        "range" => Generator::Range {
            start: options.number("start")?.unwrap_or(Number::Int(0)),
            step: options.number("step")?.unwrap_or(Number::Int(1)),
        },
        _ => {
            let seed = options.take("seed").map_or(Ok(data::default_seed(name)), str::parse);
            let Ok(seed) = seed else { refuse!("a seed is a whole number of at least 0") };
            Generator::Random { seed, min: options.number("min")?, max: options.number("max")? }
        }
    }))
}
