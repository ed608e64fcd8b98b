//! What programs hand over as code: PTX, a fatbin, nvcc's wrapper around one, or what our own linker returned.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use softwarp_lower::Module;
use softwarp_ptx::{ErrorKind, container};
use softwarp_runtime::{Image, Source};

use crate::abi::prelude::*;
use crate::system;

const FATBIN_MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
const FATBIN_VERSION: [u8; 2] = [1, 0];
const WRAPPER_MAGIC: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();
const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
/// Where an ELF header says what the code is for.
const ELF_MACHINE: std::ops::Range<usize> = 18..20;
const CUDA_MACHINE: u8 = 190;
/// The first line of a linked image. Each module follows as a line with its length and name, then its text.
const BUNDLE: &str = "// softwarp: linked PTX modules, format 1\n";
/// The largest file that is read as code.
const MAX_FILE_BYTES: u64 = 2 << 30;

const NO_PTX: &str = "this code holds only a cubin, and softwarp runs PTX. Build it with PTX in it: `nvcc -arch=sm_80` \
                      and `-gencode arch=compute_80,code=compute_80` do that, and `-cubin` and `code=sm_80` do not";

/// `__fatBinC_Wrapper_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Wrapper {
    _magic: u32,
    version: u32,
    fatbin: In<u8>,
    /// In version 2, the fatbins that were linked to make this one, up to a null.
    parts: In<In<u8>>,
}

// SAFETY: its fields are numbers and pointers, for which all bits are valid.
unsafe impl bytemuck::Zeroable for Wrapper {}
// SAFETY: likewise.
unsafe impl bytemuck::AnyBitPattern for Wrapper {}

/// What to call code that the program gives no name.
pub(crate) fn unnamed() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(1);
    format!("<module {}>", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// Whether the bytes at `start` begin so. It reads no further than the first that differs, which may end a string.
fn starts_with(start: In<u8>, magic: [u8; 4]) -> bool {
    // SAFETY: every byte before this one matched, and none of those is the zero that ends a string.
    let byte_at = |index| unsafe { start.at(index) };
    magic.iter().enumerate().all(|(index, &byte)| byte_at(index).is_ok_and(|found| found == byte))
}

/// The modules in an image whose length only the image itself tells.
pub(crate) fn in_memory(start: In<u8>) -> Result<Vec<Source>> {
    if starts_with(start, WRAPPER_MAGIC) {
        let wrapper: Wrapper = start.cast().get()?;
        // `-rdc=true` links to a cubin, but leaves the PTX of the parts.
        if wrapper.version == 2 && !wrapper.parts.is_null() {
            // SAFETY: the list is read no further than the null that ends it.
            let part_at = |index| unsafe { wrapper.parts.at(index) };
            let parts = (0..).map_while(|index| part_at(index).ok().filter(|part| !part.is_null()));
            return Ok(parts.map(fatbin).collect::<Result<Vec<_>>>()?.concat());
        }
        fatbin(wrapper.fatbin)
    } else if starts_with(start, FATBIN_MAGIC) {
        fatbin(start)
    } else if starts_with(start, ELF_MAGIC) {
        Err(refuse_elf(start.bytes(ELF_MACHINE.end)?))
    } else {
        in_bytes(&unnamed(), start.cast().c_str()?.to_bytes())
    }
}

fn refuse_elf(header: &[u8]) -> Failure {
    match header.get(ELF_MACHINE) {
        Some([CUDA_MACHINE, 0]) => NO_BINARY_FOR_GPU.advise(NO_PTX),
        _ => INVALID_IMAGE.hint("this is an ELF file, but no cubin"),
    }
}

fn fatbin(start: In<u8>) -> Result<Vec<Source>> {
    let is_there = |length: usize| {
        start
            .address()
            .checked_add(length as u64)
            .is_some_and(|end| system::is_readable(start.address()..end))
    };
    let header = start.cast::<[u8; 16]>().get()?;
    // A damaged length must not lead out of the program's memory.
    let length = container::fatbin_length(&header)
        .filter(|&length| header[4..6] == FATBIN_VERSION && is_there(length));
    in_bytes(
        &unnamed(),
        start.bytes(length.ok_or_else(|| INVALID_IMAGE.hint("the fatbin's header is damaged"))?)?,
    )
}

/// The modules in an image.
pub(crate) fn in_bytes(name: &str, bytes: &[u8]) -> Result<Vec<Source>> {
    if bytes.starts_with(&ELF_MAGIC) {
        return Err(refuse_elf(bytes));
    }
    if let Some(modules) = bytes.strip_prefix(BUNDLE.as_bytes()) {
        return unbundle(modules).ok_or_else(|| INVALID_IMAGE.hint("the linked image is damaged"));
    }
    let capability = runtime()?.settings().capability;
    let source = container::unpack(name, bytes, capability.major * 10 + capability.minor).map_err(
        |error| match error.kind() {
            ErrorKind::Unsupported => NO_BINARY_FOR_GPU.advise(error.to_string()),
            _ => INVALID_IMAGE.hint(error.to_string()),
        },
    )?;
    if !source.text.contains(".version") {
        return Err(INVALID_IMAGE
            .hint(format!("{name} is neither a fatbin nor PTX, which starts with `.version`")));
    }
    Ok(vec![source])
}

/// The modules in the fatbins within an object file or an archive of them.
pub(crate) fn embedded(name: &str, mut bytes: &[u8]) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    while let Some(start) =
        bytes.windows(FATBIN_MAGIC.len()).position(|window| window == FATBIN_MAGIC)
    {
        let rest = &bytes[start..];
        let fatbin = rest
            .first_chunk()
            .and_then(container::fatbin_length)
            .and_then(|length| rest.get(..length));
        if let Some(fatbin) = fatbin {
            sources.extend(in_bytes(name, fatbin)?);
        }
        bytes = &rest[fatbin.map_or(0, <[u8]>::len).max(1)..];
    }
    Ok(sources)
}

/// A file's name and bytes.
pub(crate) fn read(path: Text) -> Result<(String, Vec<u8>)> {
    use std::io::Read;
    use std::os::unix::ffi::OsStrExt;

    let (name, mut bytes) = (path.string()?.into_owned(), Vec::new());
    let file = std::fs::File::open(std::ffi::OsStr::from_bytes(path.c_str()?.to_bytes()));
    file.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|_| FILE_NOT_FOUND)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(INVALID_IMAGE.hint(format!("{name} is larger than {MAX_FILE_BYTES} bytes")));
    }
    Ok((name, bytes))
}

pub(crate) fn in_file(path: Text) -> Result<Vec<Source>> {
    read(path).and_then(|(name, bytes)| in_bytes(&name, &bytes))
}

pub(crate) fn parse(sources: Vec<Source>) -> Result<Vec<Arc<Module>>> {
    sources.into_iter().map(|source| Ok(Arc::new(Module::load(source)?))).collect()
}

pub(crate) fn link(sources: Vec<Source>) -> Result<Arc<Image>> {
    let mut modules = parse(sources)?;
    let is_grid_sync =
        |name: &str| matches!(name, "cudaCGGetIntrinsicHandle" | "cudaCGSynchronize");
    if modules.iter().any(|module| module.imports().any(is_grid_sync)) {
        modules.extend(parse(vec![Source::new("<grid sync>", include_str!("grid_sync.ptx"))])?);
    }
    Ok(Arc::new(Image::link(modules)?))
}

/// The text that stands for linked modules. Programs may keep it on disk, so its format has a version.
pub(crate) fn bundle(modules: &[Arc<Module>]) -> String {
    let entry = |module: &Arc<Module>| {
        let Source { name, text } = module.source();
        format!("// {} {}\n{text}\n", text.len(), name.replace(['\n', '\0'], " "))
    };
    std::iter::once(BUNDLE.to_owned()).chain(modules.iter().map(entry)).collect()
}

fn unbundle(bytes: &[u8]) -> Option<Vec<Source>> {
    let (mut rest, mut sources) =
        (std::str::from_utf8(bytes).ok()?.trim_end_matches('\0'), Vec::new());
    while !rest.is_empty() {
        let (header, body) = rest.split_once('\n')?;
        let (length, name) = header.strip_prefix("// ")?.split_once(' ')?;
        let (text, after) = body.split_at_checked(length.parse().ok()?)?;
        sources.push(Source::new(name, text));
        rest = after.strip_prefix('\n')?;
    }
    Some(sources)
}
