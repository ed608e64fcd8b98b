//! Finding PTX in what people have: fatbins, cubins, C sources, web pages and pasted fragments.
//!
//! What is found in text keeps its line numbers, so that errors point into the user's file.

mod cubin;
mod fatbin;
mod page;
mod quoted;
mod repair;

use std::borrow::Cow;
use std::ffi::CStr;

pub use self::cubin::{CUBIN_HEADER_BYTES, cubin_length, is_cubin, with_ptx};
pub use self::fatbin::{FATBIN_HEADER_BYTES, fatbin_length};
use crate::lex::Lexer;
use crate::{Error, ErrorKind, Source, limits};

/// PTX that has been found in a file.
#[derive(Clone, Debug)]
pub struct Extracted {
    /// The PTX.
    pub source: Source,
    /// One sentence on all that was assumed, unless the file was plain PTX or a fatbin.
    pub warning: Option<String>,
}

/// The architecture whose PTX [`extract`] prefers in a fatbin.
const PREFERRED_ARCHITECTURE: u32 = 89;

/// Why a fatbin or a cubin gives no PTX.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("the fatbin is cut short or damaged")]
    Damaged,
    #[error("the fatbin's compressed PTX is damaged")]
    Compression,
    #[error(
        "the fatbin is compressed in a way that is not supported: \
         build it with `-Xfatbin -compress=false`"
    )]
    UnknownCompression,
    #[error("the fatbin's PTX is longer than the limit of {} MiB", limits::TEXT_BYTES >> 20)]
    TooLong,
    #[error(
        "the fatbin holds no PTX, only machine code, which softwarp cannot run: \
         build it with `-gencode arch=compute_80,code=compute_80`"
    )]
    NoPtx,
    #[error("the cubin is cut short or damaged")]
    DamagedCubin,
    #[error(
        "this cubin holds only machine code, and softwarp runs only PTX: \
         make some with `nvcc -ptx`, or add `-lineinfo`, which keeps the PTX in the cubin"
    )]
    BareCubin,
    #[error(
        "this is machine code for the host, and softwarp runs only PTX: make some with `nvcc -ptx`"
    )]
    HostCode,
    #[error("this cubin was linked from several modules: give their PTX files in its place")]
    SeveralModules,
}

impl Fault {
    fn in_file(self, name: &str) -> Error {
        let kind = match self {
            Self::Damaged | Self::Compression | Self::DamagedCubin => ErrorKind::Invalid,
            Self::TooLong => ErrorKind::Limit,
            Self::UnknownCompression
            | Self::NoPtx
            | Self::BareCubin
            | Self::HostCode
            | Self::SeveralModules => ErrorKind::Unsupported,
        };
        Error::in_file(kind, name, self.to_string())
    }
}

/// Reads what a driver accepts: PTX text, which a NUL may end, a fatbin, or a cubin with PTX in it.
///
/// Of a fatbin's entries, it takes the one that a device of `architecture` (80 for `sm_80`) would,
/// or else the nearest. Only a linked cubin gives more than one module.
///
/// # Errors
/// [`ErrorKind::Unsupported`] when there is only machine code; otherwise the container is damaged
/// or past a limit.
pub fn unpack_all(name: &str, bytes: &[u8], architecture: u32) -> Result<Vec<Source>, Error> {
    let modules = if fatbin::starts(bytes) {
        fatbin::modules(bytes, architecture)
    } else if cubin::is_elf(bytes) {
        cubin::modules(bytes).map(|modules| modules.into_iter().map(Cow::Owned).collect())
    } else {
        Ok(vec![Cow::Borrowed(bytes)])
    };
    let mut sources = Vec::new();
    for module in modules.map_err(|fault| fault.in_file(name))? {
        let text = CStr::from_bytes_until_nul(&module).map_or(&*module, CStr::to_bytes);
        if text.len() > limits::TEXT_BYTES {
            return Err(Error::too_long(name));
        }
        sources.push(Source::new(name, String::from_utf8_lossy(text)));
    }
    Ok(sources)
}

/// The one module that [`unpack_all`] finds.
///
/// # Errors
/// Those of [`unpack_all`], or there are several modules.
pub fn unpack(name: &str, bytes: &[u8], architecture: u32) -> Result<Source, Error> {
    match <[Source; 1]>::try_from(unpack_all(name, bytes, architecture)?) {
        Ok([source]) => Ok(source),
        Err(_) => Err(Fault::SeveralModules.in_file(name)),
    }
}

/// Reads a file that holds PTX in any wrapping, and supplies what a fragment lacks.
///
/// # Errors
/// Those of [`unpack`], or there is no PTX in it.
pub fn extract(name: &str, bytes: &[u8]) -> Result<Extracted, Error> {
    let bytes = without_utf16(bytes);
    let mut assumed = Vec::new();
    let mut text = unpack(name, &bytes, PREFERRED_ARCHITECTURE)?.text;
    let is_binary = fatbin::starts(&bytes) || cubin::is_elf(&bytes);
    let mut after_nul = bytes.iter().skip_while(|&&byte| byte != 0);
    let is_cut = !is_binary && after_nul.any(|&byte| byte != 0 && !byte.is_ascii_whitespace());
    let cut = is_cut.then(|| format!("the NUL byte on line {}", text.matches('\n').count() + 1));
    assumed.extend(cut.iter().map(|cut| format!("ignored all after {cut}")));
    if !has_header(&text)
        && let Some(bytes) = quoted::byte_array(&text)
    {
        text = unpack(name, &bytes, PREFERRED_ARCHITECTURE)?.text;
        assumed.push("read the PTX from an array of bytes".to_owned());
    }
    if !has_header(&text) {
        text = page::plain_text(&text);
        if let Some(unquoted) = quoted::string(&text) {
            text = unquoted;
            assumed.push("read the PTX from a C string".to_owned());
        }
        let no_ptx = || {
            let before = cut.as_ref().map_or(String::new(), |cut| format!(" before {cut}"));
            let message = format!(
                "there is no PTX here: no line{before} starts with `.version`, `.entry` or the like"
            );
            Error::in_file(ErrorKind::Invalid, name, message)
        };
        text = page::isolate(&text, &mut assumed).ok_or_else(no_ptx)?;
        repair::add_header(&mut text, &mut assumed);
    }
    repair::add_tables(&mut text, &mut assumed);
    let warning = (!assumed.is_empty()).then(|| format!("{name}: {}", assumed.join("; ")));
    Ok(Extracted { source: Source::new(name, text), warning })
}

fn first_word(text: &str) -> &str {
    Lexer::new(text).next().spelling(text)
}

fn has_header(text: &str) -> bool {
    first_word(text) == ".version"
}

/// Windows' shell writes UTF-16 when it redirects output.
fn without_utf16(bytes: &[u8]) -> Cow<'_, [u8]> {
    let Some(units) = bytes.strip_prefix(b"\xff\xfe") else { return Cow::Borrowed(bytes) };
    let units: Vec<_> =
        units.chunks_exact(2).map(|pair| u16::from_le_bytes([pair[0], pair[1]])).collect();
    Cow::Owned(String::from_utf16_lossy(&units).into_bytes())
}
