//! Finding PTX in what people have: fatbins, C sources, web pages and pasted fragments.
//!
//! What is found in text keeps its line numbers, so that errors point into the file as the user sees it.

mod fatbin;
mod page;
mod quoted;
mod repair;
mod two_over_pi;

use std::borrow::Cow;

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

/// Reads what a driver accepts: PTX text, which a NUL may end, or a fatbin.
///
/// Of a fatbin's modules, it takes the newest that is not above `architecture` (80 for `sm_80`), or else the oldest.
///
/// # Errors
/// [`ErrorKind::Unsupported`] when there is only machine code; otherwise a fatbin is damaged or past a limit.
pub fn unpack(name: &str, bytes: &[u8], architecture: u32) -> Result<Source, Error> {
    let fail = |kind, message: &str| Error::in_file(kind, name, message);
    let bytes = if fatbin::starts(bytes) {
        fatbin::ptx(bytes, architecture).map_err(|fault| fail(fault.kind(), &fault.to_string()))?
    } else if bytes.starts_with(b"\x7fELF") {
        let message = "this is machine code (a cubin or an executable), and softwarp runs only PTX: make some with `nvcc -ptx`";
        return Err(fail(ErrorKind::Unsupported, message));
    } else {
        Cow::Borrowed(bytes)
    };
    let text = std::ffi::CStr::from_bytes_until_nul(&bytes).map_or(&*bytes, |text| text.to_bytes());
    if text.len() > limits::TEXT_BYTES {
        return Err(Error::too_long(name));
    }
    Ok(Source::new(name, String::from_utf8_lossy(text)))
}

/// Reads a file that holds PTX in any wrapping, and supplies what a fragment lacks.
///
/// # Errors
/// Those of [`unpack`], or there is no PTX in it.
pub fn extract(name: &str, bytes: &[u8]) -> Result<Extracted, Error> {
    let (mut assumed, bytes) = (Vec::new(), without_utf16(bytes));
    let mut text = unpack(name, &bytes, PREFERRED_ARCHITECTURE)?.text;
    let mut after_nul = bytes.iter().skip_while(|&&byte| byte != 0);
    let cut = (!fatbin::starts(&bytes)
        && after_nul.any(|&byte| byte != 0 && !byte.is_ascii_whitespace()))
    .then(|| format!("the NUL byte on line {}", text.matches('\n').count() + 1));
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
    let span = Lexer::new(text).next().span;
    &text[span.start as usize..span.end as usize]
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
