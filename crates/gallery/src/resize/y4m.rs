//! The headers of YUV4MPEG2 video: a line for the stream, then a line before each frame's planes.

use std::io::{BufRead, Read};

use softwarp_formats::{Error, Result, quote};

/// The bytes that every stream starts with.
pub const MAGIC: &str = "YUV4MPEG2";
/// The longest header, in bytes.
const MAX_LINE: u64 = 1 << 16;

/// How a plane is sampled, across and down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sampling {
    pub factor: [usize; 2],
    pub centred: [bool; 2],
}

/// A stream's header.
#[derive(Clone, Debug)]
pub struct Header {
    pub(super) width: usize,
    pub(super) height: usize,
    pub(super) bits: u32,
    pub(super) planes: Vec<Sampling>,
    pub(super) interlaced: bool,
    /// Every field but the size, to pass on.
    rest: Vec<String>,
}

/// The next line, or `None` at the end of the stream.
fn read_line(input: &mut dyn BufRead) -> Result<Option<String>> {
    let mut line = Vec::new();
    input.take(MAX_LINE).read_until(b'\n', &mut line)?;
    match line.last() {
        None => Ok(None),
        Some(b'\n') => Ok(Some(String::from_utf8_lossy(&line).trim_end().to_owned())),
        Some(_) => {
            Err(Error::invalid("a header line does not end; the video is cut short or damaged"))
        }
    }
}

/// The next frame's header, or `None` at the end of the stream.
pub(super) fn read_frame_header(input: &mut dyn BufRead, frame: u64) -> Result<Option<String>> {
    match read_line(input)? {
        Some(line) if !line.starts_with("FRAME") => Err(Error::invalid(format!(
            "frame {frame} does not start with FRAME; the video is damaged, or its header has the \
             wrong size or colour space"
        ))),
        line => Ok(line),
    }
}

impl Header {
    /// Reads the first line of a stream.
    pub fn read(input: &mut dyn BufRead) -> Result<Self> {
        let line = read_line(input)?.unwrap_or_default();
        let fields = line.strip_prefix(MAGIC).ok_or_else(|| {
            Error::invalid(format!("this is not Y4M video, which starts with {MAGIC}"))
        })?;
        let field =
            |tag: char| fields.split_whitespace().rev().find_map(|field| field.strip_prefix(tag));
        let length = |tag: char| {
            let value = field(tag)
                .ok_or_else(|| Error::invalid(format!("the header has no {tag} field")))?;
            let positive = value.parse().ok().filter(|&length: &usize| length > 0);
            positive.ok_or_else(|| {
                Error::invalid(format!("the header's {tag} is {}, not a length", quote(value)))
            })
        };
        let space = field('C').unwrap_or("420jpeg");
        let (planes, bits) = color_space(space)
            .ok_or_else(|| Error::unsupported(format!("the colour space {}", quote(space))))?;
        Ok(Self {
            width: length('W')?,
            height: length('H')?,
            bits,
            planes,
            interlaced: matches!(field('I'), Some("t" | "b" | "m")),
            rest: fields
                .split_whitespace()
                .filter(|field| !field.starts_with(['W', 'H']))
                .map(str::to_owned)
                .collect(),
        })
    }

    /// The header's line for another size.
    pub(super) fn resized(&self, width: usize, height: usize) -> String {
        let rest: String = self.rest.iter().flat_map(|field| [" ", field]).collect();
        format!("{MAGIC} W{width} H{height}{rest}")
    }
}

/// The planes and bit depth that a `C` field names.
fn color_space(name: &str) -> Option<(Vec<Sampling>, u32)> {
    let full = Sampling { factor: [1, 1], centred: [true, true] };
    let depth = |digits: &str| digits.parse().ok().filter(|bits| (8..=16).contains(bits));
    if let Some(digits) = name.strip_prefix("mono") {
        return Some((vec![full], if digits.is_empty() { 8 } else { depth(digits)? }));
    }
    let (family, variant) = name.split_at_checked(3)?;
    let (factor, centred) = match (family, variant) {
        ("420", "" | "jpeg") => ([2, 2], [true, true]),
        ("420", "paldv") => ([2, 2], [false, false]),
        ("420", _) => ([2, 2], [false, true]),
        ("422", _) => ([2, 1], [false, true]),
        ("411", _) => ([4, 1], [false, true]),
        ("444", _) => ([1, 1], [true, true]),
        _ => return None,
    };
    let chroma = Sampling { factor, centred };
    Some(match variant {
        "" | "jpeg" | "mpeg2" | "paldv" => (vec![full, chroma, chroma], 8),
        "alpha" => (vec![full, chroma, chroma, full], 8),
        _ => (vec![full, chroma, chroma], depth(variant.strip_prefix('p')?)?),
    })
}
