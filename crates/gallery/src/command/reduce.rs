//! `softwarp-gallery reduce`.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde_json::json;
use softwarp_formats::{
    ByteOrder, DType, Error as FileError, Format, LoadOptions, csv, extension, limits, npy,
    read_bytes,
};
use softwarp_gallery::reduce::{Operation, Source, Values, reduce};
use softwarp_gallery::{Result, Target};

use super::{Terminal, note, versioned};

#[derive(clap::Args)]
pub struct Args {
    /// A .npy file, a table (.csv, .tsv, .txt), or raw values
    file: PathBuf,
    /// What to work out
    #[arg(long, value_enum, default_value = "product")]
    op: Operation,
    /// The file's format, where its name does not tell
    #[arg(long, value_enum)]
    format: Option<Kind>,
    /// The only column of a table to read: its name, or its number from 1
    #[arg(long)]
    column: Option<String>,
    /// The decimal mark of a table, where its cells leave that open
    #[arg(long, value_enum)]
    decimal: Option<Decimal>,
    /// The type of raw values, such as f32 or i16 [default: an extension such as .f32, or else f64]
    #[arg(long, value_name = "TYPE")]
    dtype: Option<DType>,
    /// Raw values have their most significant byte first
    #[arg(long)]
    big_endian: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    Npy,
    Csv,
    Raw,
}

#[derive(Clone, Copy, ValueEnum)]
enum Decimal {
    Point,
    Comma,
}

pub fn run(args: &Args, target: &Target, terminal: &mut Terminal) -> Result<String> {
    let mut values = load(args).map_err(|error| error.in_file(&args.file))?;
    let result = reduce(target, &mut values, args.op, terminal)
        .map_err(|error| error.in_file(&args.file))?;
    if values.were_rounded() {
        terminal.clear();
        note(format_args!("warning: integers above 2^53 were rounded to the nearest f64"));
    }
    if !args.json {
        return Ok(format!("{result}\n"));
    }
    let (mantissa, exponent) = result.to_decimal();
    let report = json!({
        "op": args.op.name(),
        "count": values.len(),
        "value": result.to_f64(),
        "mantissa": mantissa,
        "exponent": exponent,
        "text": result.to_string(),
    });
    Ok(versioned(report))
}

fn load(args: &Args) -> Result<Values> {
    let kind = match Format::of(&args.file) {
        _ if args.format.is_some() => args.format,
        Format::Npy => Some(Kind::Npy),
        Format::Csv => Some(Kind::Csv),
        Format::Picture(_) => {
            return Err(FileError::unsupported("a picture; use .npy, CSV or raw values").into());
        }
        Format::Raw => None,
    };
    let only_for = |wanted: Kind, flags: &str, given: bool| {
        let is_misplaced = given && kind.unwrap_or(Kind::Raw) != wanted;
        if is_misplaced {
            Err(FileError::invalid(format!("{flags} do not apply to this file's format")))
        } else {
            Ok(())
        }
    };
    only_for(Kind::Csv, "--column and --decimal", args.column.is_some() || args.decimal.is_some())?;
    only_for(Kind::Raw, "--dtype and --big-endian", args.dtype.is_some() || args.big_endian)?;
    if kind == Some(Kind::Csv) { table(args) } else { binary(args, kind) }
}

fn table(args: &Args) -> Result<Values> {
    let decimal = args.decimal.map(|mark| match mark {
        Decimal::Point => csv::Decimal::Point,
        Decimal::Comma => csv::Decimal::Comma,
    });
    let csv = csv::Options { column: args.column.clone(), decimal };
    let options = LoadOptions {
        format: Some(Format::Csv),
        csv,
        on_guess: Some(|guess| note(format_args!("note: {guess}"))),
        ..LoadOptions::default()
    };
    Ok(softwarp_formats::load(&args.file, &options)?.into())
}

fn binary(args: &Args, kind: Option<Kind>) -> Result<Values> {
    let (mut source, length) = open(&args.file)?;
    let mut start = Vec::new();
    source.by_ref().take(1 << 20).read_to_end(&mut start)?;
    if kind == Some(Kind::Npy) || kind.is_none() && start.starts_with(npy::MAGIC) {
        let header = npy::Header::parse(&start, length)?;
        if header.is_complex {
            return Err(FileError::unsupported("complex numbers").into());
        }
        return Values::new(source, header.start as u64..length, header.dtype, header.order);
    }
    let dtype = args.dtype.or_else(|| extension(&args.file).parse().ok());
    // Any bytes make some doubles, so a table under an unknown name would give a wrong answer in
    // silence.
    if kind.is_none() && dtype.is_none() && is_text_or_archive(&start) {
        return Err(FileError::invalid(
            "this looks like text or an archive; give --format csv, or --format raw",
        )
        .into());
    }
    Values::new(
        source,
        0..length,
        dtype.unwrap_or(DType::F64),
        if args.big_endian { ByteOrder::Big } else { ByteOrder::Little },
    )
}

/// A file and its length. A pipe is read into memory, as a sum may need a second pass.
fn open(path: &Path) -> Result<(Box<dyn Source>, u64)> {
    let metadata = std::fs::metadata(path)?;
    if metadata.is_file() {
        return Ok((Box::new(File::open(path)?), metadata.len()));
    }
    let bytes = read_bytes(path, limits::MAX_TEXT_BYTES)?;
    let length = bytes.len() as u64;
    Ok((Box::new(Cursor::new(bytes)), length))
}

fn is_text_or_archive(start: &[u8]) -> bool {
    let is_plain = |text: String| {
        text.chars()
            .all(|c| c.is_whitespace() || !c.is_control() && c != char::REPLACEMENT_CHARACTER)
    };
    let is_text = !start.is_empty() && softwarp_formats::decode_text(start).is_ok_and(is_plain);
    let is_gzip = start.starts_with(&[0x1f, 0x8b, 8]);
    let is_zip = start.starts_with(b"PK\x03\x04");
    is_text || is_gzip || is_zip
}
