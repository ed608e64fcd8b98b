//! NumPy's `.npy` files, versions 1 to 3, in either byte order and either layout.

use std::io::Write;

use crate::{Array, ByteOrder, DType, Error, Result, limits, quote};

/// The bytes that every such file starts with.
pub const MAGIC: &[u8] = b"\x93NUMPY";

/// What a file says before its data.
#[derive(Clone, Debug)]
pub struct Header {
    /// The type of the values. Booleans come as `u8`.
    pub dtype: DType,
    /// Their byte order.
    pub order: ByteOrder,
    /// Whether each element is two floats, which the shape then has as its last axis.
    pub is_complex: bool,
    /// Where the data starts.
    pub start: usize,
    shape: Vec<usize>,
    column_major: bool,
}

impl Header {
    /// Parses the first `bytes` of a file of `length` bytes, and checks that the data fills the
    /// rest.
    pub fn parse(bytes: &[u8], length: u64) -> Result<Self> {
        let (header, start) = split_header(bytes)?;
        let (dtype, order, is_complex) = parse_descr(value_of(&header, "descr")?)?;
        let mut shape = parse_shape(value_of(&header, "shape")?)?;
        if is_complex {
            shape.push(2);
        }
        let column_major = match value_of(&header, "fortran_order")? {
            value if value.starts_with("True") => true,
            value if value.starts_with("False") => false,
            _ => {
                return Err(Error::invalid(
                    "the header's `fortran_order` is neither True nor False",
                ));
            }
        };
        let needed = Array::byte_size(dtype, &shape)? as u64;
        let found = length.saturating_sub(start as u64);
        if found != needed {
            let fault =
                if found < needed { "is cut short" } else { "has more data after the array" };
            return Err(Error::invalid(format!(
                "the file {fault}: {dtype}{shape:?} takes {needed} bytes, not {found}"
            )));
        }
        Ok(Self { dtype, order, is_complex, start, shape, column_major })
    }
}

/// Parses a file's contents.
pub fn parse(mut bytes: Vec<u8>) -> Result<Array> {
    let Header { dtype, order, is_complex, start, shape, column_major } =
        Header::parse(&bytes, bytes.len() as u64)?;
    bytes.drain(..start);
    let axes = shape.len() - usize::from(is_complex);
    if column_major && axes > 1 && !bytes.is_empty() {
        // The two halves of a complex number stay together.
        let size = if is_complex { 2 * dtype.size() } else { dtype.size() };
        bytes = to_row_major(&bytes, &shape[..axes], size)?;
    }
    Array::from_raw(dtype, order, bytes)?.reshape(shape)
}

/// The header's text, and where the data starts.
fn split_header(bytes: &[u8]) -> Result<(String, usize)> {
    if bytes.starts_with(b"PK") {
        return Err(Error::unsupported(
            "an .npz archive; unzip it, or save one array with numpy.save",
        ));
    }
    let cut_short = || Error::invalid("the file ends inside its header");
    // After the version come the header's length, in two bytes or four, and then its text.
    let (text_start, length) = match bytes.strip_prefix(MAGIC) {
        None => {
            return Err(Error::invalid(
                "this is not a .npy file: it does not start with \\x93NUMPY",
            ));
        }
        Some(&[1, _, a, b, ..]) => (10, usize::from(u16::from_le_bytes([a, b]))),
        Some(&[2 | 3, _, a, b, c, d, ..]) => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        Some(&[major @ (0 | 4..), ..]) => {
            return Err(Error::unsupported(format!(".npy version {major}")));
        }
        Some(_) => return Err(cut_short()),
    };
    let header = bytes[text_start..].get(..length).ok_or_else(cut_short)?;
    Ok((String::from_utf8_lossy(header).replace('"', "'"), text_start + length))
}

/// The header from the start of `key`'s value onwards.
fn value_of<'a>(header: &'a str, key: &str) -> Result<&'a str> {
    let value = header
        .split_once(&format!("'{key}'"))
        .and_then(|(_, rest)| rest.trim_start().strip_prefix(':'));
    value.map(str::trim_start).ok_or_else(|| Error::invalid(format!("the header has no `{key}`")))
}

/// The type, its byte order, and whether two of it make a complex element.
fn parse_descr(value: &str) -> Result<(DType, ByteOrder, bool)> {
    let Some((descr, _)) = value.strip_prefix('\'').and_then(|rest| rest.split_once('\'')) else {
        return Err(Error::unsupported(
            "an array of records; save one field, or view it as numpy.uint8",
        ));
    };
    let order = if descr.starts_with('>') { ByteOrder::Big } else { ByteOrder::Little };
    let (code, is_complex) = match descr.trim_start_matches(['<', '>', '|', '=']) {
        "b1" => ("u1", false),
        "c8" => ("f4", true),
        "c16" => ("f8", true),
        code => (code, false),
    };
    let dtype =
        DType::ALL.into_iter().find(|&dtype| type_code(dtype).is_some_and(|known| known == code));
    let refusal =
        || Error::unsupported(format!("the NumPy type {}; convert it with astype", quote(descr)));
    Ok((dtype.ok_or_else(refusal)?, order, is_complex))
}

fn type_code(dtype: DType) -> Option<String> {
    let kind = match dtype {
        DType::Bf16 => return None,
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    Some(format!("{kind}{}", dtype.size()))
}

fn parse_shape(value: &str) -> Result<Vec<usize>> {
    let bad = || {
        Error::invalid(format!(
            "the header's shape {} is not a tuple of lengths",
            quote(value.trim_end())
        ))
    };
    let (tuple, _) =
        value.strip_prefix('(').and_then(|rest| rest.split_once(')')).ok_or_else(bad)?;
    let axes = tuple.split(',').map(str::trim).filter(|axis| !axis.is_empty());
    // Python 2 wrote long integers with an L.
    axes.map(|axis| axis.trim_end_matches('L').parse().map_err(|_| bad())).collect()
}

fn to_row_major(bytes: &[u8], shape: &[usize], size: usize) -> Result<Vec<u8>> {
    // In the source, the first axis is the contiguous one.
    let mut strides = Vec::new();
    let mut stride = size;
    for axis in shape {
        strides.push(stride);
        stride *= axis;
    }

    let mut rows = limits::try_vec(0, bytes.len())?;
    let mut index = vec![0; shape.len()];
    let mut from = 0;
    for element in rows.chunks_exact_mut(size) {
        element.copy_from_slice(&bytes[from..from + size]);
        // Step to the next index as an odometer does, the last axis fastest.
        for axis in (0..shape.len()).rev() {
            index[axis] += 1;
            from += strides[axis];
            if index[axis] < shape[axis] {
                break;
            }
            index[axis] = 0;
            from -= strides[axis] * shape[axis];
        }
    }
    Ok(rows)
}

/// Writes `array` in version 1. NumPy has no `bf16`, so that is widened to `f32`.
pub fn write(out: &mut dyn Write, array: &Array) -> Result<()> {
    let Some(code) = type_code(array.dtype()) else {
        return write(out, &array.clone().cast(DType::F32)?);
    };
    let shape: String = array.shape().iter().map(|axis| format!("{axis}, ")).collect();
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    // The header is padded with spaces and a line feed, so that the data is aligned to 64.
    let before = MAGIC.len() + 4;
    let length = (before + header.len() + 1).next_multiple_of(64) - before;
    out.write_all(&[MAGIC, &[1, 0], &(length as u16).to_le_bytes()].concat())?;
    writeln!(out, "{header:0$}", length - 1)?;
    Ok(out.write_all(array.bytes())?)
}
