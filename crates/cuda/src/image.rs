//! What programs hand over as code: PTX, a fatbin, nvcc's wrapper around one, a cubin with PTX in
//! it, or what our own linker returned.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use softwarp_lower::Module;
use softwarp_ptx::{ErrorKind, container};
use softwarp_runtime::{Image, Source, isolate_from_host};

use crate::abi::prelude::*;
use crate::{device_runtime, foreign, system};

const FATBIN_MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
const FATBIN_VERSION: [u8; 2] = [1, 0];
const WRAPPER_MAGIC: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();
const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
/// The first line of a linked image. Each module follows as a line with its length and name, then
/// its text.
const BUNDLE: &str = "// softwarp: linked PTX modules, format 1\n";
/// The largest file that is read as code.
const MAX_FILE_BYTES: u64 = 2 << 30;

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

/// Whether the bytes at `start` begin so. It reads no further than the first that differs, which
/// may end a string.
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
        cubin(start)
    } else {
        in_bytes(&unnamed(), start.cast().c_str()?.to_bytes())
    }
}

/// Whether `length` bytes can be read. A damaged length must not lead out of the program's memory.
fn is_there(start: In<u8>, length: usize) -> bool {
    let end = start.address().checked_add(length as u64);
    end.is_some_and(|end| system::is_readable(start.address()..end))
}

fn fatbin(start: In<u8>) -> Result<Vec<Source>> {
    let header = start.cast::<[u8; container::FATBIN_HEADER_BYTES]>().get()?;
    let length = container::fatbin_length(&header)
        .filter(|&length| header[4..6] == FATBIN_VERSION && is_there(start, length))
        .ok_or_else(|| INVALID_IMAGE.hint("the fatbin's header is damaged"))?;
    in_bytes(&unnamed(), start.bytes(length)?).map_err(|failure| {
        // Advice on how to build is of no use to someone who did not build it.
        let lacks_ptx = failure.code == NO_BINARY_FOR_GPU.code;
        match lacks_ptx.then(|| foreign::advice_on_machine_code(start.address())).flatten() {
            Some(advice) => failure.advise(advice),
            None => failure,
        }
    })
}

fn cubin(start: In<u8>) -> Result<Vec<Source>> {
    let mut bytes = start.bytes(container::CUBIN_HEADER_BYTES)?;
    // The header tells where the table of sections is, and the table where the sections are.
    while container::is_cubin(bytes) {
        let length = container::cubin_length(bytes)
            .filter(|&length| length <= bytes.len() || is_there(start, length))
            .ok_or_else(|| INVALID_IMAGE.hint("the cubin's header is damaged"))?;
        if length <= bytes.len() {
            break;
        }
        bytes = start.bytes(length)?;
    }
    in_bytes(&unnamed(), bytes)
}

/// The modules in an image.
pub(crate) fn in_bytes(name: &str, bytes: &[u8]) -> Result<Vec<Source>> {
    if bytes.starts_with(&ELF_MAGIC) && !container::is_cubin(bytes) {
        return Err(INVALID_IMAGE.hint("this is an ELF file, but no cubin"));
    }
    if let Some(modules) = bytes.strip_prefix(BUNDLE.as_bytes()) {
        return unbundle(modules).ok_or_else(|| INVALID_IMAGE.hint("the linked image is damaged"));
    }
    let capability = runtime()?.settings().capability;
    let architecture = capability.major * 10 + capability.minor;
    let refuse = |error: softwarp_ptx::Error| match error.kind() {
        ErrorKind::Unsupported => NO_BINARY_FOR_GPU.advise(error.to_string()),
        _ => INVALID_IMAGE.hint(error.to_string()),
    };
    let sources =
        isolate_from_host(|| container::unpack_all(name, bytes, architecture)).map_err(refuse)?;
    if sources.iter().any(|source| !source.text.contains(".version")) {
        let hint = format!("{name} is neither a fatbin nor PTX, which starts with `.version`");
        return Err(INVALID_IMAGE.hint(hint));
    }
    Ok(sources)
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

    let name = path.string()?.into_owned();
    let mut bytes = Vec::new();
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

/// Parses modules, but for NVIDIA's device runtime.
pub(crate) fn parse(sources: Vec<Source>) -> Result<Vec<Module>> {
    let wanted = sources.into_iter().filter(|source| !device_runtime::is_nvidias(source));
    wanted.map(|source| Ok(isolate_from_host(|| Module::load(source))?)).collect()
}

/// Links modules into a whole program, with what they use of the device runtime.
pub(crate) fn link(sources: Vec<Source>) -> Result<Arc<Image>> {
    let mut parsed = parse(sources)?;
    if let [alone] = &mut parsed[..] {
        alone.close();
    }
    let mut modules: Vec<_> = parsed.into_iter().map(Arc::new).collect();
    for source in device_runtime::sources_for(&modules) {
        modules.push(Arc::new(isolate_from_host(|| Module::load(source))?));
    }
    Ok(Arc::new(Image::link(modules)?))
}

/// The text that stands for linked modules. Programs may store it, so its format has a version.
pub(crate) fn bundle(modules: &[Arc<Module>]) -> String {
    let entry = |module: &Arc<Module>| {
        let Source { name, text } = module.source();
        format!("// {} {}\n{text}\n", text.len(), name.replace(['\n', '\0'], " "))
    };
    std::iter::once(BUNDLE.to_owned()).chain(modules.iter().map(entry)).collect()
}

fn unbundle(bytes: &[u8]) -> Option<Vec<Source>> {
    let mut rest = std::str::from_utf8(bytes).ok()?.trim_end_matches('\0');
    let mut sources = Vec::new();
    while !rest.is_empty() {
        let (header, body) = rest.split_once('\n')?;
        let (length, name) = header.strip_prefix("// ")?.split_once(' ')?;
        let (text, after) = body.split_at_checked(length.parse().ok()?)?;
        sources.push(Source::new(name, text));
        rest = after.strip_prefix('\n')?;
    }
    Some(sources)
}
