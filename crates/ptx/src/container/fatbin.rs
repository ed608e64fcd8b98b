//! NVIDIA's fatbin: a header, then entries that each hold PTX or a cubin for one architecture.

use std::borrow::Cow;
use std::io::Read;

use super::{Fault, cubin};
use crate::limits;

/// How many bytes [`fatbin_length`] needs to see.
pub const FATBIN_HEADER_BYTES: usize = 16;

const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
const KIND_PTX: u64 = 1;
const KIND_CUBIN: u64 = 2;
/// The shortest header of an entry.
const ENTRY_HEADER_BYTES: usize = 48;
const FLAG_OLD_COMPRESSION: u64 = 0x1000;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
/// The target is one such as `sm_90a`.
const FLAG_SPECIFIC: u64 = 0x10_0000;
/// LZ4 cannot shrink anything by more than this.
const BEST_LZ4_RATIO: usize = 256;

pub(super) fn starts(bytes: &[u8]) -> bool {
    bytes.starts_with(&MAGIC)
}

/// The length of the fatbin that starts with `header`, or `None` if no fatbin starts so.
pub fn fatbin_length(header: &[u8; FATBIN_HEADER_BYTES]) -> Option<usize> {
    let own = number(header, 6, 2).ok()?;
    let entries = number(header, 8, 8).ok()?;
    own.checked_add(entries)?.try_into().ok().filter(|_| starts(header))
}

/// The little-endian number of `size` bytes at `offset`.
fn number(bytes: &[u8], offset: usize, size: usize) -> Result<u64, Fault> {
    let field = bytes.get(offset..offset + size).ok_or(Fault::Damaged)?;
    Ok(field.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}

fn split(bytes: &[u8], length: u64) -> Result<(&[u8], &[u8]), Fault> {
    usize::try_from(length)
        .ok()
        .and_then(|length| bytes.split_at_checked(length))
        .ok_or(Fault::Damaged)
}

/// What an entry was compiled for.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Target {
    /// 90 for both `sm_90` and `sm_90a`.
    architecture: u64,
    /// Whether it has features that later architectures lack.
    is_specific: bool,
}

impl Target {
    /// Whether PTX for it suits a device of this architecture.
    fn fits(self, device: u64) -> bool {
        if self.is_specific { self.architecture == device } else { self.architecture <= device }
    }

    /// Whether machine code for it does. That holds only within a generation.
    fn is_native_to(self, device: u64) -> bool {
        self.fits(device) && self.architecture / 10 == device / 10
    }
}

struct Entry<'a> {
    header: &'a [u8],
    payload: &'a [u8],
    kind: u64,
    flags: u64,
    target: Target,
}

/// The text of the code that a device of `architecture` would run. Code for another target may
/// compute something else, by way of `__CUDA_ARCH__`.
pub(super) fn modules(bytes: &[u8], architecture: u32) -> Result<Vec<Cow<'_, [u8]>>, Fault> {
    let device = u64::from(architecture);
    let entries = entries(bytes)?;
    let ptx = best(&entries, KIND_PTX, device);
    let cubin = best(&entries, KIND_CUBIN, device);
    let beats_ptx = |cubin: &&Entry<'_>| match ptx {
        None => true,
        // A device takes its own cubin first. PTX for the same target is that code with its lines.
        Some(ptx) if ptx.target.fits(device) => {
            cubin.target.is_native_to(device) && cubin.target != ptx.target
        }
        // `-arch=all` gives PTX only for the newest GPU.
        Some(_) => cubin.target.fits(device),
    };
    // Whatever is wrong with the machine code, it is the missing PTX that the user must hear of.
    let kept = cubin.filter(beats_ptx).and_then(|entry| {
        let code = entry.contents().ok()?;
        cubin::modules(&code).ok()
    });
    match kept {
        Some(modules) => Ok(modules.into_iter().map(Cow::Owned).collect()),
        None => Ok(vec![ptx.ok_or(Fault::NoPtx)?.contents()?]),
    }
}

fn entries(bytes: &[u8]) -> Result<Vec<Entry<'_>>, Fault> {
    let (_, body) = split(bytes, number(bytes, 6, 2)?)?;
    let (mut rest, _) = split(body, number(bytes, 8, 8)?)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let (header, after_header) = split(rest, number(rest, 4, 4)?)?;
        if header.len() < ENTRY_HEADER_BYTES {
            return Err(Fault::Damaged);
        }
        let (payload, after_payload) = split(after_header, number(header, 8, 8)?)?;
        let kind = number(header, 0, 2)?;
        let architecture = number(header, 28, 4)?;
        let flags = number(header, 40, 8)?;
        let target = Target { architecture, is_specific: flags & FLAG_SPECIFIC != 0 };
        entries.push(Entry { header, payload, kind, flags, target });
        rest = after_payload;
    }
    Ok(entries)
}

/// The newest entry of a kind that fits the device, or else the nearest. Of `sm_90` and `sm_90a`,
/// which `-arch=sm_90a` both makes, it is the second.
fn best<'e, 'a>(entries: &'e [Entry<'a>], kind: u64, device: u64) -> Option<&'e Entry<'a>> {
    let distance = |target: Target| {
        (!target.fits(device), target.architecture.abs_diff(device), !target.is_specific)
    };
    entries.iter().filter(|entry| entry.kind == kind).min_by_key(|entry| distance(entry.target))
}

impl<'a> Entry<'a> {
    fn contents(&self) -> Result<Cow<'a, [u8]>, Fault> {
        let flags = self.flags;
        if flags & (FLAG_LZ4 | FLAG_ZSTD) == 0 {
            return if flags & FLAG_OLD_COMPRESSION == 0 {
                Ok(self.payload.into())
            } else {
                Err(Fault::UnknownCompression)
            };
        }
        let (packed, _) = split(self.payload, number(self.header, 16, 4)?)?;
        let length = number(self.header, 56, 8)?;
        if length > limits::TEXT_BYTES as u64 {
            return Err(Fault::TooLong);
        }
        let mut text = Vec::new();
        if flags & FLAG_ZSTD != 0 {
            let decoder =
                ruzstd::decoding::StreamingDecoder::new(packed).map_err(|_| Fault::Compression)?;
            decoder.take(length + 1).read_to_end(&mut text).map_err(|_| Fault::Compression)?;
        } else {
            text.resize((length as usize).min(packed.len().saturating_mul(BEST_LZ4_RATIO)), 0);
            let written = lz4_flex::block::decompress_into(packed, &mut text)
                .map_err(|_| Fault::Compression)?;
            text.truncate(written);
        }
        if text.len() as u64 > length { Err(Fault::Compression) } else { Ok(text.into()) }
    }
}
