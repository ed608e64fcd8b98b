//! Loading and saving an array in the format that its file's name asks for.

use std::borrow::Cow;
use std::path::Path;

use crate::picture::{self, Encoding};
use crate::{
    Array, ByteOrder, Colormap, DType, Error, Picture, Result, csv, extension, input, npy,
    write_whole,
};

/// The ways to store an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// NumPy's `.npy`.
    Npy,
    /// A table in text: `.csv`, `.tsv` or `.txt`.
    Csv,
    /// A PNG or JPEG picture.
    Picture(Encoding),
    /// The elements' bytes and nothing else: any other name.
    Raw,
}

impl Format {
    /// The format that a file's extension asks for.
    pub fn of(path: &Path) -> Self {
        match &*extension(path) {
            "npy" | "npz" => Self::Npy,
            "csv" | "tsv" | "txt" => Self::Csv,
            _ => Encoding::of(path).map_or(Self::Raw, Self::Picture),
        }
    }
}

/// What a file may not say about itself.
#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// The format, if the extension is not to decide.
    pub format: Option<Format>,
    /// The type to convert to. Without it a table is `f64`, a raw file is `u8`, and the others keep
    /// their own.
    pub dtype: Option<DType>,
    /// The byte order of a raw file.
    pub order: ByteOrder,
    /// How to read a table.
    pub csv: csv::Options,
    /// Is told what was guessed about a table, in a sentence that names the file.
    pub on_guess: Option<fn(&str)>,
}

/// Reads an array.
pub fn load(path: &Path, options: &LoadOptions) -> Result<Array> {
    let array = match options.format.unwrap_or_else(|| Format::of(path)) {
        Format::Npy => input::read_binary(path, npy::parse),
        Format::Csv => load_table(path, options),
        Format::Picture(_) => Picture::read(path).map(|picture| picture.samples),
        // Taking a .npy file's header for values is never what was meant.
        Format::Raw => input::read_binary(path, |bytes| match options.dtype {
            _ if options.format.is_none() && bytes.starts_with(npy::MAGIC) => npy::parse(bytes),
            dtype => Array::from_raw(dtype.unwrap_or(DType::U8), options.order, bytes),
        }),
    };
    let converted = array.and_then(|array| match options.dtype {
        Some(dtype) => array.cast(dtype),
        None => Ok(array),
    });
    converted.map_err(|error| error.in_file(path))
}

fn load_table(path: &Path, options: &LoadOptions) -> Result<Array> {
    let dtype = options.dtype.unwrap_or(DType::F64);
    let table = csv::parse(&input::read_text(path)?, dtype, &options.csv)?;
    if let Some(tell) = options.on_guess.filter(|_| !table.assumed.is_empty()) {
        tell(&format!("{}: {}", path.display(), table.assumed.join("; ")));
    }
    Ok(table.array)
}

/// Writes an array whole or not at all.
///
/// As a picture, `u8` and `u16` are samples; other types with two axes go through the default
/// [`Colormap`], and floats with channels run from 0 to 1.
pub fn save(path: &Path, array: &Array) -> Result<()> {
    let last = path.extension().unwrap_or_default();
    if last.eq_ignore_ascii_case("gz") || last.eq_ignore_ascii_case("npz") {
        let refusal = Error::unsupported("writing an archive; use .npy, .csv, .png, .jpg or .bin");
        return Err(refusal.in_file(path));
    }
    write_whole(path, |out| match Format::of(path) {
        Format::Npy => npy::write(out, array),
        Format::Csv => csv::write(out, array),
        Format::Raw => Ok(out.write_all(array.bytes())?),
        Format::Picture(encoding) => picture::write_samples(out, &*samples(array)?, None, encoding),
    })
}

/// The samples of the picture that shows an array.
fn samples(array: &Array) -> Result<Cow<'_, Array>> {
    match (array.dtype(), array.shape().len()) {
        (DType::U8 | DType::U16, _) => Ok(Cow::Borrowed(array)),
        (dtype, 3) if dtype.is_float() => {
            let levels = array.numbers().map(|number| (number.to_f64() * 255.0).round() as u8);
            Array::new(DType::U8, array.shape().to_vec(), levels.collect()).map(Cow::Owned)
        }
        _ => Colormap::default().paint(array, None).map(Cow::Owned),
    }
}
