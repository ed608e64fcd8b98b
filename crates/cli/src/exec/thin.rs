//! Writing a *thin library*: an ELF shared object with one of NVIDIA's sonames, whose every
//! function is a jump into the core, the one file that holds softwarp's code and state.
//!
//! It is written here, and not linked, since packages ship one library and users may have no
//! linker. The loader finds its tables through the dynamic segment, and a linker through its
//! sections. The sections leave out the imports, so a linker sees a library that needs no other.

use object::elf;
use object::pod::{Pod, bytes_of};
use object::{I64, LittleEndian as LE, U16, U32, U64};

/// The version that `libcuda.map` gives to the core's functions.
const CORE_VERSION: &str = "SOFTWARP";
const OWN_VERSION_INDEX: u16 = 2;
const CORE_VERSION_INDEX: u16 = 3;
/// The largest page of any host. The writable segment lies this far above its place in the file.
const PAGE: u64 = 0x10000;
const FUNCTION_BYTES: u64 = 16;
const BLOOM_SHIFT: u32 = 6;
const SEGMENT_COUNT: usize = 4;

const SECTION_NAMES: [&str; 7] =
    ["", ".dynsym", ".dynstr", ".text", ".gnu.version", ".gnu.version_d", ".dynamic"];
const SYMBOLS_SECTION: u32 = 1;
const STRINGS_SECTION: u32 = 2;
const TEXT_SECTION: u16 = 3;

type Symbol = elf::Sym64<LE>;
type Dynamic = elf::Dyn64<LE>;

pub(super) struct Function<'a> {
    pub name: String,
    /// Its name in the core.
    pub target: &'a str,
}

/// What a library's functions do.
#[derive(Clone, Copy)]
pub(super) enum Body<'a> {
    /// Jump into the core, which has this file name in the library's own folder.
    JumpInto(&'a str),
    /// Return this status. Such a library serves only to link against.
    Return(u16),
}

pub(super) struct Library<'a> {
    pub soname: &'a str,
    /// The version of its symbols.
    pub version: Option<&'a str>,
    pub functions: Vec<Function<'a>>,
    pub body: Body<'a>,
}

#[cfg(not(target_arch = "aarch64"))]
mod processor {
    pub const MACHINE: u16 = object::elf::EM_X86_64;
    pub const RELOCATION: u32 = object::elf::R_X86_64_GLOB_DAT;

    /// `jmp *slot(%rip)`
    pub fn jump(here: u64, slot: u64) -> Vec<u8> {
        let distance = (slot - (here + 6)) as u32;
        [&[0xff, 0x25][..], &distance.to_le_bytes()].concat()
    }

    /// `mov $status, %eax; ret`
    pub fn return_status(status: u16) -> Vec<u8> {
        [&[0xb8][..], &u32::from(status).to_le_bytes(), &[0xc3]].concat()
    }
}

#[cfg(target_arch = "aarch64")]
mod processor {
    pub const MACHINE: u16 = object::elf::EM_AARCH64;
    pub const RELOCATION: u32 = object::elf::R_AARCH64_GLOB_DAT;

    /// `ldr x16, slot; br x16`
    pub fn jump(here: u64, slot: u64) -> Vec<u8> {
        let words = (slot - here) as u32 / 4;
        assert!(words < 1 << 18, "a literal load reaches 1 MiB");
        [0x5800_0010 | words << 5, 0xd61f_0200].map(u32::to_le_bytes).concat()
    }

    /// `mov w0, status; ret`
    pub fn return_status(status: u16) -> Vec<u8> {
        [0x5280_0000 | u32::from(status) << 5, 0xd65f_03c0].map(u32::to_le_bytes).concat()
    }
}

/// A range of the file.
#[derive(Clone, Copy, Default)]
struct Part {
    start: u64,
    size: u64,
}

/// The file so far, and where its parts are.
#[derive(Default)]
struct Layout {
    file: Vec<u8>,
    names: Vec<u8>,
    text: Part,
    symbols: Part,
    hash: Part,
    versions: Part,
    definitions: Part,
    needs: Part,
    slots: Part,
    relocations: Part,
    dynamic: Part,
    strings: Part,
}

impl Layout {
    /// Appends a table, aligned for any entry.
    fn append<T: Pod>(&mut self, entries: &[T]) -> Part {
        self.file.resize(self.file.len().next_multiple_of(16), 0);
        let start = self.file.len() as u64;
        self.file.extend(object::pod::bytes_of_slice(entries));
        Part { start, size: size_of_val(entries) as u64 }
    }

    fn overwrite(&mut self, offset: u64, bytes: &[u8]) {
        self.file[offset as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Adds a string to the table of strings, and gives its offset there.
    fn name(&mut self, name: &str) -> u32 {
        let offset = self.names.len() as u32;
        self.names.extend(name.bytes().chain([0]));
        offset
    }

    fn function_symbol(&mut self, name: &str, binding: u8, address: Option<u64>) -> Symbol {
        Symbol {
            st_name: U32::new(LE, self.name(name)),
            st_info: binding << 4 | elf::STT_FUNC,
            st_other: elf::STV_DEFAULT,
            st_shndx: U16::new(LE, address.map_or(elf::SHN_UNDEF, |_| TEXT_SECTION)),
            st_value: U64::new(LE, address.unwrap_or(0)),
            st_size: U64::new(LE, address.map_or(0, |_| FUNCTION_BYTES)),
        }
    }

    /// The versions that the library defines: its soname, which is the base, and its symbols'.
    fn define_versions(&mut self, names: &[&str]) {
        let own_size = size_of::<elf::Verdef<LE>>() as u32;
        let whole_size = own_size + size_of::<elf::Verdaux<LE>>() as u32;
        let mut table = Vec::<u8>::new();
        for (index, name) in names.iter().enumerate() {
            table.extend(bytes_of(&elf::Verdef {
                vd_version: U16::new(LE, elf::VER_DEF_CURRENT),
                vd_flags: U16::new(LE, if index == 0 { elf::VER_FLG_BASE } else { 0 }),
                vd_ndx: U16::new(LE, index as u16 + 1),
                vd_cnt: U16::new(LE, 1),
                vd_hash: U32::new(LE, elf::hash(name.as_bytes())),
                vd_aux: U32::new(LE, own_size),
                vd_next: U32::new(LE, if index + 1 < names.len() { whole_size } else { 0 }),
            }));
            let vda_name = U32::new(LE, self.name(name));
            table.extend(bytes_of(&elf::Verdaux { vda_name, vda_next: U32::default() }));
        }
        self.definitions = self.append(&table);
    }

    fn need_core_version(&mut self, core: &str) {
        let file = elf::Verneed {
            vn_version: U16::new(LE, elf::VER_NEED_CURRENT),
            vn_cnt: U16::new(LE, 1),
            vn_file: U32::new(LE, self.name(core)),
            vn_aux: U32::new(LE, size_of::<elf::Verneed<LE>>() as u32),
            vn_next: U32::default(),
        };
        let version = elf::Vernaux {
            vna_hash: U32::new(LE, elf::hash(CORE_VERSION.as_bytes())),
            vna_flags: U16::default(),
            // A hidden version matches only itself. Otherwise a jump could lead to a symbol with no
            // version, such as this library's own or a tracer's, and from there back to the jump.
            vna_other: U16::new(LE, CORE_VERSION_INDEX | elf::VERSYM_HIDDEN),
            vna_name: U32::new(LE, self.name(CORE_VERSION)),
            vna_next: U32::default(),
        };
        self.needs = self.append(&[bytes_of(&file), bytes_of(&version)].concat());
    }

    /// The table of sections. They show only the first `exports` symbols, and leave out the first
    /// `hidden_entries` of the dynamic segment.
    fn sections(
        &self,
        names: [u32; SECTION_NAMES.len()],
        exports: u64,
        version_count: u32,
        hidden_entries: u64,
    ) -> Vec<elf::SectionHeader64<LE>> {
        let symbol_size = size_of::<Symbol>() as u64;
        let entry_size = size_of::<Dynamic>() as u64;
        let symbols = Part { size: exports * symbol_size, ..self.symbols };
        let versions = Part { size: exports * 2, ..self.versions };
        let hidden = hidden_entries * entry_size;
        let dynamic = Part { start: self.dynamic.start + hidden, size: self.dynamic.size - hidden };
        let strings = STRINGS_SECTION;
        // Each section's type, bytes, link, information and size of an entry.
        let rows = [
            (elf::SHT_NULL, Part::default(), 0, 0, 0),
            (elf::SHT_DYNSYM, symbols, strings, 1, symbol_size),
            (elf::SHT_STRTAB, self.strings, 0, 0, 0),
            (elf::SHT_PROGBITS, self.text, 0, 0, 0),
            (elf::SHT_GNU_VERSYM, versions, SYMBOLS_SECTION, 0, 2),
            (elf::SHT_GNU_VERDEF, self.definitions, strings, version_count, 0),
            (elf::SHT_DYNAMIC, dynamic, strings, 0, entry_size),
        ];
        let header = |(name, (kind, part, link, info, entry_size)): (_, (_, Part, _, _, _))| {
            let (flags, address) = match kind {
                elf::SHT_NULL => (0, 0),
                elf::SHT_PROGBITS => (elf::SHF_ALLOC | elf::SHF_EXECINSTR, part.start),
                elf::SHT_DYNAMIC => (elf::SHF_ALLOC | elf::SHF_WRITE, part.start + PAGE),
                _ => (elf::SHF_ALLOC, part.start),
            };
            elf::SectionHeader64 {
                sh_name: U32::new(LE, name),
                sh_type: U32::new(LE, kind),
                sh_flags: U64::new(LE, flags.into()),
                sh_addr: U64::new(LE, address),
                sh_offset: U64::new(LE, part.start),
                sh_size: U64::new(LE, part.size),
                sh_link: U32::new(LE, link),
                sh_info: U32::new(LE, info),
                sh_addralign: U64::new(LE, if kind == elf::SHT_NULL { 0 } else { 8 }),
                sh_entsize: U64::new(LE, entry_size),
            }
        };
        names.into_iter().zip(rows).map(header).collect()
    }

    fn write_headers(&mut self, sections: Part) {
        let segment = |kind, flags, part: Part, shift, align| elf::ProgramHeader64 {
            p_type: U32::new(LE, kind),
            p_flags: U32::new(LE, flags),
            p_offset: U64::new(LE, part.start),
            p_vaddr: U64::new(LE, part.start + shift),
            p_paddr: U64::new(LE, part.start + shift),
            p_filesz: U64::new(LE, part.size),
            p_memsz: U64::new(LE, part.size),
            p_align: U64::new(LE, align),
        };
        let code = Part { start: 0, size: self.slots.start };
        let data = Part { start: self.slots.start, size: sections.start - self.slots.start };
        let writable = elf::PF_R | elf::PF_W;
        let segments: [_; SEGMENT_COUNT] = [
            segment(elf::PT_LOAD, elf::PF_R | elf::PF_X, code, 0, PAGE),
            segment(elf::PT_LOAD, writable, data, PAGE, PAGE),
            segment(elf::PT_DYNAMIC, writable, self.dynamic, PAGE, 8),
            // Without this one, the loader would make the stack executable.
            segment(elf::PT_GNU_STACK, writable, Part::default(), 0, 16),
        ];
        let header_size = size_of::<elf::FileHeader64<LE>>();
        let section_size = size_of::<elf::SectionHeader64<LE>>() as u16;
        let header = elf::FileHeader64 {
            e_ident: elf::Ident {
                magic: elf::ELFMAG,
                class: elf::ELFCLASS64,
                data: elf::ELFDATA2LSB,
                version: elf::EV_CURRENT,
                os_abi: elf::ELFOSABI_NONE,
                abi_version: 0,
                padding: [0; 7],
            },
            e_type: U16::new(LE, elf::ET_DYN),
            e_machine: U16::new(LE, processor::MACHINE),
            e_version: U32::new(LE, elf::EV_CURRENT.into()),
            e_entry: U64::default(),
            e_phoff: U64::new(LE, header_size as u64),
            e_shoff: U64::new(LE, sections.start),
            e_flags: U32::default(),
            e_ehsize: U16::new(LE, header_size as u16),
            e_phentsize: U16::new(LE, size_of::<elf::ProgramHeader64<LE>>() as u16),
            e_phnum: U16::new(LE, SEGMENT_COUNT as u16),
            e_shentsize: U16::new(LE, section_size),
            e_shnum: U16::new(LE, sections.size as u16 / section_size),
            e_shstrndx: U16::new(LE, STRINGS_SECTION as u16),
        };
        self.overwrite(0, bytes_of(&header));
        self.overwrite(header_size as u64, object::pod::bytes_of_slice(&segments));
    }
}

/// The GNU hash table of symbols 1 and up, whose hashes these are, sorted by bucket.
fn hash_table(hashes: &[u32], bucket_count: u32) -> Vec<u8> {
    let mut bloom = vec![0_u64; hashes.len().div_ceil(4).next_power_of_two()];
    let mut buckets = vec![0; bucket_count as usize];
    let mut chains = Vec::new();
    for (index, &hash) in hashes.iter().enumerate() {
        let word = (hash / 64) as usize % bloom.len();
        bloom[word] |= 1 << (hash % 64) | 1 << ((hash >> BLOOM_SHIFT) % 64);
        let bucket = hash % bucket_count;
        if buckets[bucket as usize] == 0 {
            buckets[bucket as usize] = index as u32 + 1;
        }
        let ends_chain = hashes.get(index + 1).is_none_or(|next| next % bucket_count != bucket);
        chains.push(hash & !1 | u32::from(ends_chain));
    }
    let mut table =
        [bucket_count, 1, bloom.len() as u32, BLOOM_SHIFT].map(u32::to_le_bytes).concat();
    table.extend(bloom.into_iter().flat_map(u64::to_le_bytes));
    table.extend(buckets.into_iter().chain(chains).flat_map(u32::to_le_bytes));
    table
}

impl Library<'_> {
    /// The bytes of its file.
    pub fn write(mut self) -> Vec<u8> {
        let hash_of = |function: &Function| elf::gnu_hash(function.name.as_bytes());
        let count = self.functions.len() as u64;
        let bucket_count = count as u32 / 2 + 1;
        self.functions.sort_by_key(|function| hash_of(function) % bucket_count);
        let core = match self.body {
            Body::JumpInto(core) => Some(core),
            Body::Return(_) => None,
        };

        let mut layout = Layout::default();
        layout.name("");
        let headers = size_of::<elf::FileHeader64<LE>>()
            + SEGMENT_COUNT * size_of::<elf::ProgramHeader64<LE>>();
        layout.file.resize(headers, 0);
        layout.text = layout.append(&vec![0_u8; (count * FUNCTION_BYTES) as usize]);

        // The symbols are the null one, then the exports, then an import for each.
        let mut symbols = vec![Symbol::default()];
        let mut versions = vec![elf::VER_NDX_LOCAL];
        for (index, function) in (0..).zip(&self.functions) {
            let address = layout.text.start + index * FUNCTION_BYTES;
            symbols.push(layout.function_symbol(&function.name, elf::STB_GLOBAL, Some(address)));
            versions.push(self.version.map_or(elf::VER_NDX_GLOBAL, |_| OWN_VERSION_INDEX));
        }
        let imports = if core.is_some() { &self.functions[..] } else { &[] };
        for function in imports {
            // Weak, so that processes still start when the core has been replaced by an older one.
            symbols.push(layout.function_symbol(function.target, elf::STB_WEAK, None));
            versions.push(CORE_VERSION_INDEX);
        }
        layout.symbols = layout.append(&symbols);
        layout.versions = layout.append(&versions);
        let hashes: Vec<_> = self.functions.iter().map(hash_of).collect();
        layout.hash = layout.append(&hash_table(&hashes, bucket_count));
        let version_names: Vec<_> = std::iter::once(self.soname).chain(self.version).collect();
        layout.define_versions(&version_names);
        if let Some(core) = core {
            layout.need_core_version(core);
        }
        let relocation_size = size_of::<elf::Rela64<LE>>();
        layout.relocations = layout.append(&vec![0_u8; imports.len() * relocation_size]);

        let soname = layout.name(self.soname);
        let hidden_entries = match core {
            Some(core) => {
                vec![(elf::DT_NEEDED, layout.name(core)), (elf::DT_RUNPATH, layout.name("$ORIGIN"))]
            }
            None => Vec::new(),
        };
        let section_names = SECTION_NAMES.map(|name| layout.name(name));
        let strings = std::mem::take(&mut layout.names);
        layout.strings = layout.append(&strings);

        layout.slots = layout.append(&vec![0_u64; imports.len()]);
        let mut entries: Vec<_> =
            hidden_entries.iter().map(|&(tag, name)| (tag, u64::from(name))).collect();
        entries.extend([
            (elf::DT_SONAME, soname.into()),
            (elf::DT_GNU_HASH, layout.hash.start),
            (elf::DT_SYMTAB, layout.symbols.start),
            (elf::DT_SYMENT, size_of::<Symbol>() as u64),
            (elf::DT_STRTAB, layout.strings.start),
            (elf::DT_STRSZ, layout.strings.size),
            (elf::DT_VERSYM, layout.versions.start),
            (elf::DT_VERDEF, layout.definitions.start),
            (elf::DT_VERDEFNUM, version_names.len() as u64),
        ]);
        if core.is_some() {
            entries.extend([
                (elf::DT_VERNEED, layout.needs.start),
                (elf::DT_VERNEEDNUM, 1),
                (elf::DT_RELA, layout.relocations.start),
                (elf::DT_RELASZ, layout.relocations.size),
                (elf::DT_RELAENT, relocation_size as u64),
            ]);
        }
        entries.push((elf::DT_NULL, 0));
        let entry = |(tag, value): (u32, u64)| Dynamic {
            d_tag: U64::new(LE, tag.into()),
            d_val: U64::new(LE, value),
        };
        layout.dynamic = layout.append(&entries.into_iter().map(entry).collect::<Vec<_>>());

        self.write_functions(&mut layout);
        let hidden_count = hidden_entries.len() as u64;
        let version_count = version_names.len() as u32;
        let sections = layout.sections(section_names, count + 1, version_count, hidden_count);
        let sections = layout.append(&sections);
        layout.write_headers(sections);
        layout.file
    }

    /// Fills in each function's code, and the relocation that puts its target in its slot.
    fn write_functions(&self, layout: &mut Layout) {
        let count = self.functions.len() as u64;
        for index in 0..count {
            let here = layout.text.start + index * FUNCTION_BYTES;
            if let Body::Return(status) = self.body {
                layout.overwrite(here, &processor::return_status(status));
                continue;
            }
            let slot = PAGE + layout.slots.start + index * 8;
            layout.overwrite(here, &processor::jump(here, slot));
            let import = 1 + count + index;
            let relocation = elf::Rela64 {
                r_offset: U64::new(LE, slot),
                r_info: U64::new(LE, import << 32 | u64::from(processor::RELOCATION)),
                r_addend: I64::default(),
            };
            let offset = layout.relocations.start + index * size_of_val(&relocation) as u64;
            layout.overwrite(offset, bytes_of(&relocation));
        }
    }
}
