//! Loads an object file into executable memory.
//!
//! The emitter's objects refer only to themselves, so this is short. Doing it here keeps LLVM out
//! of the process, and lets unloaded modules give their memory back.

mod aarch64;
mod x86;

use std::ops::Range;

use object::elf::SHF_ALLOC;
use object::read::elf::{ElfFile64, ElfSection64};
use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, Relocation, RelocationFlags,
    RelocationTarget, SectionFlags, SectionIndex, SymbolIndex,
};
use rustc_hash::FxHashMap;

use crate::Error;
use crate::target::Architecture;

type ObjectFile<'a> = ElfFile64<'a, LittleEndian>;

/// Executable code and its constants.
pub struct Code {
    start: *mut u8,
    size: usize,
    /// The function's offset.
    entry: usize,
    unmap_on_drop: bool,
}

// SAFETY: the memory is read-only from when `load` returns.
unsafe impl Send for Code {}
// SAFETY: as above.
unsafe impl Sync for Code {}

/// An object's sections, one after another, and where things lie in them.
#[derive(Default)]
struct Image {
    bytes: Vec<u8>,
    sections: FxHashMap<SectionIndex, usize>,
    symbols: FxHashMap<SymbolIndex, usize>,
}

/// A relocation, with the addresses that the code will have.
#[derive(Clone, Copy)]
struct Reference {
    /// ELF's `r_type`.
    kind: u32,
    /// Where it is.
    place: i64,
    /// What it refers to, with the addend.
    target: i64,
}

impl Reference {
    fn distance(self) -> i64 {
        self.target - self.place
    }
}

/// Replaces the first bytes of `code`, if it has so many.
fn overwrite<const N: usize>(code: &mut [u8], bytes: [u8; N]) -> Option<()> {
    code.first_chunk_mut().map(|start| *start = bytes)
}

fn unlinkable(reason: impl std::fmt::Display) -> Error {
    Error::Internal(format!("the object file cannot be loaded: {reason}"))
}

fn no_code_memory() -> Error {
    Error::NoCodeMemory(std::io::Error::last_os_error().to_string())
}

/// Whether a section takes memory at run time.
fn is_allocated(section: &ElfSection64<'_, '_, LittleEndian>) -> bool {
    let SectionFlags::Elf { sh_flags } = section.flags() else { return false };
    sh_flags & u64::from(SHF_ALLOC) != 0
}

/// A jump to a function of the C library that LLVM may call for a plain copy or fill.
fn stub(name: &str) -> Option<Vec<u8>> {
    let address = match name {
        "memcpy" | "memmove" => libc::memmove as *const () as u64,
        "memset" => libc::memset as *const () as u64,
        _ => return None,
    };
    Some(match Architecture::HOST {
        Architecture::X86_64 => x86::far_jump(address),
        Architecture::Aarch64 => aarch64::far_jump(address),
    })
}

unsafe extern "C" {
    /// The C compiler's runtime has it. Arm fetches instructions through a cache that stores do not
    /// update.
    #[cfg(target_arch = "aarch64")]
    fn __clear_cache(start: *mut u8, end: *mut u8);
}

impl Image {
    fn lay_out(file: &ObjectFile<'_>) -> Result<Self, Error> {
        let mut image = Self::default();
        for section in file.sections().filter(is_allocated) {
            // A cache line at least, and a page at most, which is all that the mapping has.
            let alignment = section.align().clamp(64, 4096) as usize;
            image.bytes.resize(image.bytes.len().next_multiple_of(alignment), 0);
            image.sections.insert(section.index(), image.bytes.len());
            image.bytes.extend(section.data().map_err(unlinkable)?);
        }
        for symbol in file.symbols() {
            let section = symbol.section_index().and_then(|index| image.sections.get(&index));
            if let Some(start) = section {
                image.symbols.insert(symbol.index(), start + symbol.address() as usize);
            } else if let Some(stub) = symbol.name().ok().and_then(stub) {
                image.bytes.resize(image.bytes.len().next_multiple_of(16), 0);
                image.symbols.insert(symbol.index(), image.bytes.len());
                image.bytes.extend(stub);
            }
        }
        Ok(image)
    }

    /// Applies the relocation at offset `at`, for an image that will lie at address `base`.
    fn relocate(
        &mut self,
        file: &ObjectFile<'_>,
        at: usize,
        relocation: &Relocation,
        base: i64,
    ) -> Result<(), Error> {
        let RelocationTarget::Symbol(symbol) = relocation.target() else {
            return Err(unlinkable("a relocation has no symbol"));
        };
        let Some(&symbol_offset) = self.symbols.get(&symbol) else {
            let name = file.symbol_by_index(symbol).and_then(|symbol| symbol.name());
            return Err(unlinkable(format!("it needs `{}`", name.map_err(unlinkable)?)));
        };
        let RelocationFlags::Elf { r_type: kind } = relocation.flags() else {
            unreachable!("the file was parsed as ELF");
        };
        let target = base + symbol_offset as i64 + relocation.addend();
        let reference = Reference { kind, place: base + at as i64, target };
        let applied = self.bytes.get_mut(at..).and_then(|code| match Architecture::HOST {
            Architecture::X86_64 => x86::relocate(code, reference),
            Architecture::Aarch64 => aarch64::relocate(code, reference),
        });
        applied
            .ok_or_else(|| unlinkable(format!("its relocation of type {kind} cannot be applied")))
    }
}

impl Code {
    /// Loads an object, and finds the function with this name.
    pub fn load(object: &[u8], entry: &str) -> Result<Code, Error> {
        let file = ObjectFile::parse(object).map_err(unlinkable)?;
        let mut image = Image::lay_out(&file)?;
        let entry = file
            .symbol_by_name(entry)
            .and_then(|symbol| image.symbols.get(&symbol.index()))
            .ok_or_else(|| unlinkable("no entry"))?;
        let code = Code::map(image.bytes.len(), *entry)?;
        for section in file.sections().filter(is_allocated) {
            for (offset, relocation) in section.relocations() {
                let at = image.sections[&section.index()] + offset as usize;
                image.relocate(&file, at, &relocation, code.start as i64)?;
            }
        }
        // SAFETY: the mapping is ours, writable, and of the image's size.
        let status = unsafe {
            code.start.copy_from_nonoverlapping(image.bytes.as_ptr(), code.size);
            #[cfg(target_arch = "aarch64")]
            __clear_cache(code.start, code.start.add(code.size));
            libc::mprotect(code.start.cast(), code.size, libc::PROT_READ | libc::PROT_EXEC)
        };
        if status == 0 { Ok(code) } else { Err(no_code_memory()) }
    }

    fn map(size: usize, entry: usize) -> Result<Code, Error> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping disturbs nothing.
        match unsafe { libc::mmap(std::ptr::null_mut(), size, protection, flags, -1, 0) } {
            libc::MAP_FAILED => Err(no_code_memory()),
            start => Ok(Code { start: start.cast(), size, entry, unmap_on_drop: true }),
        }
    }

    /// The function's address.
    pub fn entry(&self) -> *const u8 {
        self.start.wrapping_add(self.entry)
    }

    /// The addresses that it takes.
    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.start as usize + self.size
    }

    /// Keeps those addresses from being used for anything else.
    pub fn never_unmap(&mut self) {
        self.unmap_on_drop = false;
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        if self.unmap_on_drop {
            // SAFETY: the mapping is ours, and whoever runs the code holds a reference to it.
            unsafe { libc::munmap(self.start.cast(), self.size) };
        }
    }
}
