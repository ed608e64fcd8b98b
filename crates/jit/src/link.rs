//! Loads an x86-64 object file into executable memory.
//!
//! The emitter's objects refer only to themselves, so this is short. Doing it here lets a cached kernel start without
//! loading LLVM, which takes longer than most launches, and lets unloaded modules give their memory back.

use crate::Error;
use object::elf::{R_X86_64_64, R_X86_64_PC32, R_X86_64_PLT32, SHF_ALLOC};
use object::read::elf::ElfFile64;
use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget,
    SectionFlags,
};
use rustc_hash::FxHashMap;

/// Executable code and its constants.
pub struct Code {
    start: *mut u8,
    size: usize,
    entry: usize,
}

// SAFETY: the memory is read-only from when `load` returns.
unsafe impl Send for Code {}
// SAFETY: as above.
unsafe impl Sync for Code {}

fn unlinkable(reason: impl std::fmt::Display) -> Error {
    Error::Internal(format!("the object file cannot be loaded: {reason}"))
}

/// A jump to a function of the C library that LLVM may call for a plain copy or fill.
fn stub(name: &str) -> Option<Vec<u8>> {
    let address = match name {
        "memcpy" | "memmove" => libc::memmove as *const () as usize,
        "memset" => libc::memset as *const () as usize,
        _ => return None,
    };
    const JUMP_THROUGH_NEXT_BYTES: [u8; 6] = [0xFF, 0x25, 0, 0, 0, 0];
    Some(JUMP_THROUGH_NEXT_BYTES.into_iter().chain(address.to_le_bytes()).collect())
}

impl Code {
    /// Loads an object, and finds the function with this name.
    pub fn load(object: &[u8], entry: &str) -> Result<Code, Error> {
        let file = ElfFile64::<LittleEndian>::parse(object).map_err(unlinkable)?;
        let loaded = || {
            file.sections().filter(|section| matches!(section.flags(), SectionFlags::Elf { sh_flags } if sh_flags & u64::from(SHF_ALLOC) != 0))
        };
        let (mut image, mut sections, mut symbols) =
            (Vec::new(), FxHashMap::default(), FxHashMap::default());
        for section in loaded() {
            image.resize(image.len().next_multiple_of(section.align().clamp(64, 4096) as usize), 0);
            sections.insert(section.index(), image.len());
            image.extend(section.data().map_err(unlinkable)?);
        }
        for symbol in file.symbols() {
            if let Some(start) = symbol.section_index().and_then(|section| sections.get(&section)) {
                symbols.insert(symbol.index(), start + symbol.address() as usize);
            } else if let Some(stub) = symbol.name().ok().and_then(stub) {
                symbols.insert(symbol.index(), image.len());
                image.extend(stub);
            }
        }
        let entry = file
            .symbol_by_name(entry)
            .and_then(|symbol| symbols.get(&symbol.index()))
            .ok_or_else(|| unlinkable("no entry"))?;
        let code = Code::map(image.len(), *entry)?;
        for section in loaded() {
            for (offset, relocation) in section.relocations() {
                let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
                    (relocation.target(), relocation.flags())
                else {
                    return Err(unlinkable("a relocation has no symbol"));
                };
                let name =
                    || file.symbol_by_index(symbol).and_then(|symbol| symbol.name()).unwrap_or("?");
                let target = *symbols
                    .get(&symbol)
                    .ok_or_else(|| unlinkable(format!("it needs `{}`", name())))?
                    as i64
                    + relocation.addend();
                let at = sections[&section.index()] + offset as usize;
                let bytes = match r_type {
                    R_X86_64_PC32 | R_X86_64_PLT32 => {
                        ((target - at as i64) as i32).to_le_bytes().to_vec()
                    }
                    R_X86_64_64 => (code.start as i64 + target).to_le_bytes().to_vec(),
                    _ => return Err(unlinkable(format!("it has a relocation of type {r_type}"))),
                };
                image
                    .get_mut(at..at + bytes.len())
                    .ok_or_else(|| unlinkable("a relocation is outside it"))?
                    .copy_from_slice(&bytes);
            }
        }
        // SAFETY: the mapping is ours, writable, and of the image's size.
        let status = unsafe {
            code.start.copy_from_nonoverlapping(image.as_ptr(), image.len());
            libc::mprotect(code.start.cast(), code.size, libc::PROT_READ | libc::PROT_EXEC)
        };
        if status == 0 {
            Ok(code)
        } else {
            Err(Error::NoCodeMemory(std::io::Error::last_os_error().to_string()))
        }
    }

    fn map(size: usize, entry: usize) -> Result<Code, Error> {
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping disturbs nothing.
        match unsafe { libc::mmap(std::ptr::null_mut(), size, access, kind, -1, 0) } {
            libc::MAP_FAILED => {
                Err(Error::NoCodeMemory(std::io::Error::last_os_error().to_string()))
            }
            start => Ok(Code { start: start.cast(), size, entry }),
        }
    }

    /// The function's address.
    pub fn entry(&self) -> *const u8 {
        self.start.wrapping_add(self.entry)
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and whoever runs the code holds a reference to it.
        unsafe { libc::munmap(self.start.cast(), self.size) };
    }
}
