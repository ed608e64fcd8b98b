//! `softwarp-gallery reduce`.

use std::path::PathBuf;

use clap::ValueEnum;
use serde_json::json;
use softwarp_formats::{
    Array, ByteOrder, DType, Error as FileError, Format, LoadOptions, Number, csv, extension, limits, npy, read_bytes,
};
use softwarp_gallery::reduce::{Operation, reduce};
use softwarp_gallery::{Result, Target};

use super::{Terminal, note};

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
    let array = load(args).map_err(|error| error.in_file(&args.file))?;
    let is_rounded = |number| matches!(number, Number::Int(value) if value as f64 as i128 != value);
    if matches!(array.dtype(), DType::I64 | DType::U64) && array.numbers().any(is_rounded) {
        note(format_args!("warning: integers above 2^53 are rounded to the nearest f64"));
    }
    let result = reduce(target, &array, args.op, terminal).map_err(|error| error.in_file(&args.file))?;
    if !args.json {
        return Ok(format!("{result}\n"));
    }
    let (mantissa, exponent) = result.to_decimal();
    let report = json!({
        "op": args.op.name(),
        "count": array.len(),
        "value": result.to_f64(),
        "mantissa": mantissa,
        "exponent": exponent,
        "text": result.to_string(),
    });
    Ok(format!("{report:#}\n"))
}

fn load(args: &Args) -> softwarp_formats::Result<Array> {
    let named = match Format::of(&args.file) {
        Format::Npy => Some(Kind::Npy),
        Format::Csv => Some(Kind::Csv),
        Format::Picture(_) if args.format.is_none() => {
            return Err(FileError::unsupported("a picture; use .npy, CSV or raw values"));
        }
        _ => None,
    };
    let kind = args.format.or(named);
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
    if kind == Some(Kind::Csv) {
        let decimal = args.decimal.map(|mark| match mark {
            Decimal::Point => csv::Decimal::Point,
            Decimal::Comma => csv::Decimal::Comma,
        });
        let csv = csv::Options { column: args.column.clone(), decimal };
        return softwarp_formats::load(
            &args.file,
            &LoadOptions { format: Some(Format::Csv), csv, ..LoadOptions::default() },
        );
    }

    let bytes = read_bytes(&args.file, limits::MAX_ARRAY_BYTES)?;
    if kind == Some(Kind::Npy) || kind.is_none() && bytes.starts_with(npy::MAGIC) {
        return if npy::is_complex(&bytes) {
            Err(FileError::unsupported("complex numbers"))
        } else {
            npy::parse(bytes)
        };
    }
    let dtype = args.dtype.or_else(|| extension(&args.file).parse().ok());
    // Any bytes make some doubles, so a table under an unknown name would give a wrong answer in silence.
    let is_text = |start: &[u8]| {
        !start.is_empty() && start.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
    };
    let unmarked = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    if kind.is_none()
        && dtype.is_none()
        && (is_text(&unmarked[..unmarked.len().min(64)])
            || bytes.starts_with(&[0x1f, 0x8b, 8])
            || bytes.starts_with(b"PK\x03\x04"))
    {
        return Err(FileError::invalid("this looks like text or an archive; give --format csv, or --format raw"));
    }
    Array::from_raw(
        dtype.unwrap_or(DType::F64),
        if args.big_endian { ByteOrder::Big } else { ByteOrder::Little },
        bytes,
    )
}
