//! Reads a job file: checks its tables, and makes a job of them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use softwarp_formats::Number;
use toml::{Spanned, Value};

use super::data::{self, Data, Generator, Source};
use super::number::{Literal, Scalar};
use super::tables::{
    CopyTable, DataTable, Document, ExpectTable, Header, OutputTable, RandomTable, RangeTable,
    StepTable, TextureTable,
};
use super::{
    Action, Argument, Call, Expectation, Job, Output, Placed, Step, Storage, Texture, Wanted,
    launch_shape, sampling,
};
use crate::difference::Tolerance;
use crate::error::{At, Error, Result, refuse};

/// The only version of the format so far.
const VERSION: i64 = 1;
/// The largest job file. Long lists of values belong in files of their own.
const MAX_BYTES: u64 = 16 << 20;

impl Job {
    /// Reads a job file.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let bytes = softwarp_formats::read_bytes(path, MAX_BYTES)?;
        let text = softwarp_formats::decode_text(&bytes).map_err(|error| error.in_file(path))?;
        Self::parse(&text, path)
    }

    /// Parses the text of the job file at `path`, which is named in errors but not opened.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let mut reader = Reader { path, line_ends, module: None };
        match reader.deserialize::<Header>(text)?.version {
            Some(version) if *version.get_ref() == VERSION => {}
            Some(version) => {
                let message = format!(
                    "this softwarp reads jobs of version {VERSION}, not {}",
                    version.get_ref()
                );
                return Err(Error::input(message)).at(reader.place(version.span().start));
            }
            None => {
                return Err(Error::input(format!("a job starts with `version = {VERSION}`")))
                    .at(path.display());
            }
        }
        let document: Document = reader.deserialize(text)?;
        if document.steps.is_empty() {
            return Err(Error::input("the job has no `[[steps]]`")).at(path.display());
        }
        reader.module = document.module;
        let mut buffers = reader.named(document.buffers, |name, table| {
            if table.module.is_some() {
                refuse!("a buffer belongs to no module; did you mean `[variables.{name}]`?");
            }
            Ok(Storage { data: reader.data(&name, table)?, name, module: None })
        })?;
        buffers.extend(reader.named(document.variables, |name, mut table| {
            let module = Some(reader.module(table.module.take())?);
            Ok(Storage { data: reader.data(&name, table)?, name, module })
        })?);
        let job = Self {
            buffers,
            textures: reader.named(document.textures, |name, table| reader.texture(name, table))?,
            steps: reader.steps(document.steps)?,
            outputs: reader.listed(document.outputs, output)?,
            expectations: reader.listed(document.expect, |table| reader.expectation(table))?,
        };
        job.check_names()?;
        Ok(job)
    }
}

struct Reader<'a> {
    path: &'a Path,
    line_ends: Vec<usize>,
    /// The module of whatever names none.
    module: Option<PathBuf>,
}

impl Reader<'_> {
    fn place(&self, offset: usize) -> String {
        let line = 1 + self.line_ends.partition_point(|&end| end < offset);
        format!("{}:{line}", self.path.display())
    }

    fn deserialize<T: DeserializeOwned>(&self, text: &str) -> Result<T> {
        toml::from_str(text).or_else(|error: toml::de::Error| {
            let place =
                error.span().map_or(self.path.display().to_string(), |span| self.place(span.start));
            Err(Error::input(error.message().trim_end())).at(place)
        })
    }

    /// Inputs are found beside the job file, so that a job runs from anywhere.
    fn beside(&self, path: &Path) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    fn module(&self, own: Option<PathBuf>) -> Result<PathBuf> {
        match own.as_ref().or(self.module.as_ref()) {
            Some(path) => Ok(self.beside(path)),
            None => {
                refuse!("no PTX file is named; add `module = \"FILE.ptx\"` at the top of the job")
            }
        }
    }

    /// Converts the tables in the file's order.
    fn named<T, U>(
        &self,
        tables: BTreeMap<Spanned<String>, T>,
        convert: impl Fn(String, T) -> Result<U>,
    ) -> Result<Vec<Placed<U>>> {
        let mut tables: Vec<_> = tables
            .into_iter()
            .map(|(name, table)| Spanned::new(name.span(), (name.into_inner(), table)))
            .collect();
        tables.sort_by_key(|table| table.span().start);
        self.listed(tables, |(name, table)| convert(name, table))
    }

    fn listed<T, U>(
        &self,
        tables: Vec<Spanned<T>>,
        convert: impl Fn(T) -> Result<U>,
    ) -> Result<Vec<Placed<U>>> {
        let placed = |table: Spanned<T>| {
            let place = self.place(table.span().start);
            match convert(table.into_inner()) {
                Ok(item) => Ok(Placed { place, item }),
                // An inner step has already said where.
                Err(error @ Error::At { .. }) => Err(error),
                Err(error) => Err(error).at(place),
            }
        };
        tables.into_iter().map(placed).collect()
    }

    fn data(&self, name: &str, table: DataTable) -> Result<Data> {
        let DataTable {
            dtype,
            shape,
            fill,
            values,
            range,
            random,
            file,
            column,
            decimal,
            endian,
            ..
        } = table;
        let mut shape = shape.map(|shape| sizes(&shape, "shape")).transpose()?;
        if file.is_none() && (column.is_some() || decimal.is_some() || endian.is_some()) {
            refuse!("`column`, `decimal` and `endian` go with `file`");
        }
        let number = |literal: Option<Literal>| literal.map(|literal| literal.0);
        let source = match (fill, values, range, random, file) {
            (None, None, None, None, None) => Source::Unset,
            (Some(fill), None, None, None, None) => Source::Generated(Generator::Fill(fill.0)),
            (None, Some(values), None, None, None) => {
                let mut numbers = Vec::new();
                let nesting = flatten(&values, &mut numbers)?;
                shape.get_or_insert(nesting);
                Source::Values(numbers)
            }
            (None, None, Some(RangeTable { start, step }), None, None) => {
                Source::Generated(Generator::Range {
                    start: number(start).unwrap_or(Number::Int(0)),
                    step: number(step).unwrap_or(Number::Int(1)),
                })
            }
            (None, None, None, Some(RandomTable { seed, min, max }), None) => {
                Source::Generated(Generator::Random {
                    seed: seed.unwrap_or_else(|| data::default_seed(name)),
                    min: number(min),
                    max: number(max),
                })
            }
            (None, None, None, None, Some(file)) => {
                let column = match column {
                    None => None,
                    Some(Value::String(name)) => Some(name),
                    Some(Value::Integer(number)) => Some(number.to_string()),
                    Some(_) => refuse!("`column` is a name or a number"),
                };
                Source::File(
                    self.beside(&file),
                    data::load_options(column, decimal.as_deref(), endian.as_deref())?,
                )
            }
            _ => refuse!("give only one of `fill`, `values`, `range`, `random` and `file`"),
        };
        Ok(Data { dtype: dtype.map(|name| name.parse()).transpose()?, shape, source })
    }

    fn texture(&self, name: String, table: TextureTable) -> Result<Texture> {
        let TextureTable {
            buffer,
            in_place,
            channels,
            normalized_coordinates,
            normalized_values,
            ..
        } = table;
        let (filter, address_mode) = sampling(table.filter.as_deref(), table.address.as_deref())?;
        let reference = match table.reference {
            Some(reference) => Some((self.module(table.module)?, reference)),
            None if table.module.is_some() => refuse!("a texture's `module` goes with `reference`"),
            None => None,
        };
        Ok(Texture {
            name,
            buffer,
            in_place: Some(in_place),
            channels,
            filter,
            address_mode,
            normalized_coordinates,
            normalized_values,
            reference,
        })
    }

    fn steps(&self, tables: Vec<Spanned<StepTable>>) -> Result<Vec<Placed<Step>>> {
        self.listed(tables, |table| self.step(table))
    }

    fn step(&self, mut table: StepTable) -> Result<Step> {
        // Stored jobs count on this order: the launch, inner steps, the copy, swaps, the output.
        let mut actions = Vec::from_iter(self.call(&mut table)?.map(Action::Launch));
        if let Some(steps) = table.steps.filter(|steps| !steps.is_empty()) {
            actions.push(Action::Steps(self.steps(steps)?));
        }
        if let Some(CopyTable { from, to }) = table.copy {
            actions.push(Action::Copy { from, to });
        }
        match table.swap.as_deref() {
            None => {}
            Some(pairs @ [Value::Array(_), ..]) => {
                for pair in pairs {
                    actions.push(swap(pair.as_array().map_or(&[], Vec::as_slice))?);
                }
            }
            Some(pair) => actions.push(swap(pair)?),
        }
        if let Some(table) = table.output {
            actions.push(Action::Output(output(table)?));
        }
        if actions.is_empty() {
            refuse!("a step needs `kernel`, `steps`, `copy`, `swap` or `output`");
        }
        Ok(Step { repeat: table.repeat, actions })
    }

    fn call(&self, table: &mut StepTable) -> Result<Option<Call>> {
        let axes = |value: &Option<Value>, key| {
            value.as_ref().map(|value| sizes::<u32>(value, key)).transpose()
        };
        let grid = axes(&table.grid, "grid")?;
        let cover = axes(&table.cover, "cover")?;
        let block = axes(&table.block, "block")?;
        let cluster = axes(&table.cluster, "cluster")?;
        let Some(kernel) = table.kernel.take() else {
            let shaped = grid.or(cover).or(block).or(cluster).is_some()
                || table.shared.is_some()
                || table.cooperative.is_some();
            if shaped || table.args.is_some() || table.module.is_some() {
                refuse!("this step describes a launch, but names no `kernel`");
            }
            return Ok(None);
        };
        let Some(block) = block else {
            refuse!("a launch needs `block`, the threads in each block")
        };
        let launch = launch_shape(grid.as_deref(), cover.as_deref(), &block, cluster.as_deref())?
            .shared_bytes(table.shared.unwrap_or(0));
        Ok(Some(Call {
            module: self.module(table.module.take())?,
            kernel: Some(kernel),
            launch: if table.cooperative == Some(true) { launch.cooperative() } else { launch },
            arguments: table.args.iter().flatten().map(argument).collect::<Result<_>>()?,
        }))
    }

    fn expectation(&self, table: ExpectTable) -> Result<Expectation> {
        let ExpectTable {
            buffer,
            at,
            fill,
            values,
            range,
            file,
            column,
            decimal,
            endian,
            sum,
            abs,
            rel,
            ulps,
        } = table;
        let table = DataTable {
            fill,
            values,
            range,
            file,
            column,
            decimal,
            endian,
            ..DataTable::default()
        };
        let data = self.data(&buffer, table)?;
        let wanted = match (sum, &data.source) {
            (None, Source::Unset) => {
                refuse!("an expectation needs `values`, `fill`, `range`, `file` or `sum`")
            }
            (None, _) => Wanted::Values { data, at },
            (Some(sum), Source::Unset) if at.is_none() && ulps.is_none() => Wanted::Sum(sum.0),
            (Some(_), _) => refuse!("`sum` goes with `abs` and `rel` only"),
        };
        let tolerance =
            Tolerance { abs: abs.unwrap_or(0.0), rel: rel.unwrap_or(0.0), ulps: ulps.unwrap_or(0) };
        // Written so that NaN fails too.
        if !(tolerance.abs >= 0.0 && tolerance.rel >= 0.0) {
            refuse!("a tolerance is a number of at least 0");
        }
        Ok(Expectation { buffer, wanted, tolerance })
    }
}

fn output(table: OutputTable) -> Result<Output> {
    let range = match table.range.as_deref() {
        None => None,
        Some(&[low, high]) if (high - low).is_finite() && low != high => Some((low, high)),
        Some(_) => refuse!("`range` is two different numbers, for the two ends of the colour map"),
    };
    let colormap = table.colormap.map(|name| name.parse()).transpose()?;
    Ok(Output { buffer: table.buffer, file: table.file, colormap, range })
}

fn swap(pair: &[Value]) -> Result<Action> {
    match pair {
        [Value::String(first), Value::String(second)] => {
            Ok(Action::Swap(first.clone(), second.clone()))
        }
        _ => refuse!("`swap` takes the names of two buffers, or a list of such pairs"),
    }
}

fn argument(value: &Value) -> Result<Argument> {
    let untyped = |value| Argument::Scalar(Scalar { dtype: None, value });
    match value {
        Value::String(text) => Argument::parse(text),
        Value::Boolean(flag) => Ok(untyped(Number::Int((*flag).into()))),
        Value::Array(fields) => {
            fields.iter().map(argument).collect::<Result<_>>().map(Argument::Struct)
        }
        other => Literal::from_value(other).map(|literal| untyped(literal.0)),
    }
}

/// Reads a size, or a list of sizes.
fn sizes<T: TryFrom<i64>>(value: &Value, key: &str) -> Result<Vec<T>> {
    let size = |value: &Value| match value.as_integer() {
        Some(size) => T::try_from(size)
            .map_err(|_| Error::input(format!("`{key}` cannot have a size of {size}"))),
        None => refuse!("`{key}` is a whole number or a list of them"),
    };
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(size).collect()
}

/// Appends the numbers of a list, or of equal rows of them, and returns its shape.
fn flatten(values: &[Value], numbers: &mut Vec<Number>) -> Result<Vec<usize>> {
    let mut inner = None;
    for value in values {
        let shape = match value {
            Value::Array(row) => flatten(row, numbers)?,
            number => {
                numbers.push(Literal::from_value(number)?.0);
                Vec::new()
            }
        };
        if *inner.get_or_insert_with(|| shape.clone()) != shape {
            refuse!("the rows of `values` have different lengths");
        }
    }
    Ok([vec![values.len()], inner.unwrap_or_default()].concat())
}
