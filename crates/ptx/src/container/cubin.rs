//! The PTX that a cubin may hold as text, beside its machine code. A cubin is an ELF file.

use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, U32, U64, pod};

use super::Fault;

/// The size of the ELF header, which is the least that [`cubin_length`] needs to see.
pub const CUBIN_HEADER_BYTES: usize = size_of::<Header>();

/// The section that [`with_ptx`] adds: the PTX as it was given to `ptxas`.
const OWN_SECTION: &[u8] = b".softwarp.ptx";
/// What `ptxas -lineinfo` keeps: the PTX without comments, `.loc` and `.file`, and with a NUL at
/// the end of each line. A linked cubin has one for each module, with a suffix to the name.
const DEBUG_SECTION: &[u8] = b".nv_debug_ptx_txt";
const EM_CUDA: u16 = 190;

type Header = FileHeader64<LE>;

pub(super) fn is_elf(bytes: &[u8]) -> bool {
    bytes.starts_with(&elf::ELFMAG)
}

/// Whether `bytes` start with the header of a cubin, as opposed to that of a host's ELF file.
pub fn is_cubin(bytes: &[u8]) -> bool {
    let machine = std::mem::offset_of!(Header, e_machine);
    is_elf(bytes) && bytes.get(machine..machine + 2) == Some(&EM_CUDA.to_le_bytes())
}

/// How many bytes hold a cubin's sections, as far as its first bytes tell; `None` if it is damaged.
///
/// Only the table of sections knows, so ask again while the answer is longer than `prefix`.
pub fn cubin_length(prefix: &[u8]) -> Option<usize> {
    let header = Header::parse(prefix).ok()?;
    let table_bytes = u64::from(header.e_shnum(LE)) * u64::from(header.e_shentsize(LE));
    let mut end = header.e_shoff(LE).checked_add(table_bytes)?;
    if end <= prefix.len() as u64 {
        for section in header.section_headers(LE, prefix).ok()? {
            // NVIDIA's own types of section may have a size and yet no bytes in the file.
            if matches!(section.sh_type(LE), elf::SHT_PROGBITS | elf::SHT_STRTAB) {
                end = end.max(section.sh_offset(LE).checked_add(section.sh_size(LE))?);
            }
        }
    }
    end.try_into().ok()
}

/// The text of each PTX module in a cubin.
pub(super) fn modules(bytes: &[u8]) -> Result<Vec<Vec<u8>>, Fault> {
    if !is_cubin(bytes) {
        return Err(Fault::HostCode);
    }
    let found = read_modules(bytes).ok_or(Fault::DamagedCubin)?;
    if found.is_empty() { Err(Fault::BareCubin) } else { Ok(found) }
}

fn read_modules(bytes: &[u8]) -> Option<Vec<Vec<u8>>> {
    let sections = Header::parse(bytes).ok()?.sections(LE, bytes).ok()?;
    if let Some((_, section)) = sections.section_by_name(LE, OWN_SECTION) {
        return Some(vec![section.data(LE, bytes).ok()?.to_vec()]);
    }
    let mut found = Vec::new();
    // Sections that overlap could make gigabytes of text out of a small file.
    let mut unclaimed = bytes.len();
    for section in sections.iter() {
        if sections.section_name(LE, section).ok()?.starts_with(DEBUG_SECTION) {
            let data = section.data(LE, bytes).ok()?;
            unclaimed = unclaimed.checked_sub(data.len())?;
            found.push(data.iter().map(|&byte| if byte == 0 { b'\n' } else { byte }).collect());
        }
    }
    Some(found)
}

/// A copy of a cubin with `ptx` in a new section, or `None` if it is no cubin.
///
/// Nothing that was there moves, so NVIDIA's tools read the copy as they did the original: the
/// text, a longer table of names and a longer table of sections all go at the end.
pub fn with_ptx(cubin: &[u8], ptx: &[u8]) -> Option<Vec<u8>> {
    let mut header = *Header::parse(cubin).ok().filter(|_| is_cubin(cubin))?;
    let mut sections = header.section_headers(LE, cubin).ok()?.to_vec();
    let names = sections.get_mut(usize::from(header.e_shstrndx(LE)))?;
    let old_names = names.data(LE, cubin).ok()?;

    let mut file = cubin.to_vec();
    let mut append = |bytes: &[u8]| {
        file.resize(file.len().next_multiple_of(8), 0);
        let offset = file.len() as u64;
        file.extend_from_slice(bytes);
        offset
    };
    let new_names = [old_names, OWN_SECTION, &[0]].concat();
    names.sh_offset.set(LE, append(&new_names));
    names.sh_size.set(LE, new_names.len() as u64);
    sections.push(SectionHeader64 {
        sh_name: U32::new(LE, old_names.len().try_into().ok()?),
        sh_type: U32::new(LE, elf::SHT_PROGBITS),
        sh_flags: U64::default(),
        sh_addr: U64::default(),
        sh_offset: U64::new(LE, append(ptx)),
        sh_size: U64::new(LE, ptx.len() as u64),
        sh_link: U32::default(),
        sh_info: U32::default(),
        sh_addralign: U64::new(LE, 1),
        sh_entsize: U64::default(),
    });
    header.e_shoff.set(LE, append(pod::bytes_of_slice(&sections)));
    header.e_shnum.set(LE, sections.len().try_into().ok()?);
    file[..CUBIN_HEADER_BYTES].copy_from_slice(pod::bytes_of(&header));
    Some(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A cubin with a table of names and these sections.
    fn cubin(sections: &[(&str, &[u8])]) -> Vec<u8> {
        let mut names = b"\0.shstrtab\0".to_vec();
        let mut file = vec![0; CUBIN_HEADER_BYTES];
        let mut table = vec![0; 64];
        let mut add = |file: &mut Vec<u8>, name: usize, kind: u32, data: &[u8]| {
            let name_and_kind = name as u64 | u64::from(kind) << 32;
            for word in [name_and_kind, 0, 0, file.len() as u64, data.len() as u64, 0, 1, 0] {
                table.extend(word.to_le_bytes());
            }
            file.extend(data);
        };
        for (name, data) in sections {
            add(&mut file, names.len(), elf::SHT_PROGBITS, data);
            names.extend(name.bytes().chain([0]));
        }
        add(&mut file, 1, elf::SHT_STRTAB, &names);

        let table_offset = file.len() as u64;
        file[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
        let (header, _) = pod::from_bytes_mut::<Header>(&mut file).unwrap();
        header.e_machine.set(LE, EM_CUDA);
        header.e_shoff.set(LE, table_offset);
        header.e_shentsize.set(LE, 64);
        header.e_shnum.set(LE, sections.len() as u16 + 2);
        header.e_shstrndx.set(LE, sections.len() as u16 + 1);
        [file, table].concat()
    }

    #[test]
    fn each_debug_section_is_a_module_whose_lines_end_in_nul() {
        let file = cubin(&[
            (".nv_debug_ptx_txt.1", b"\0one\0"),
            (".text.f", b"code"),
            (".nv_debug_ptx_txt.2", b"two\0"),
        ]);
        assert_eq!(modules(&file).unwrap(), [&b"\none\n"[..], b"two\n"]);
    }

    #[test]
    fn added_ptx_is_preferred_as_it_has_source_lines() {
        let file = cubin(&[(".nv_debug_ptx_txt", b"stripped\0")]);
        let longer = with_ptx(&file, b"whole").unwrap();
        assert_eq!(modules(&longer).unwrap(), [b"whole"]);
        assert_eq!(longer[CUBIN_HEADER_BYTES..file.len()], file[CUBIN_HEADER_BYTES..]);
        assert_eq!(cubin_length(&longer[..CUBIN_HEADER_BYTES]), Some(longer.len()));
        assert_eq!(cubin_length(&longer), Some(longer.len()));
    }

    #[test]
    fn sections_cannot_hold_more_text_than_the_file() {
        let mut file = cubin(&[(".nv_debug_ptx_txt", &[b'x'; 4096]), (".nv_debug_ptx_txt", b"")]);
        // Make the second section's header a copy of the first's. That of the names is the last.
        let second = file.len() - 2 * 64;
        file.copy_within(second - 64..second, second);
        assert!(matches!(modules(&file), Err(Fault::DamagedCubin)));
    }

    #[test]
    fn a_cubin_without_ptx_or_cut_short_is_refused() {
        let file = cubin(&[(".text.f", b"code")]);
        assert!(matches!(modules(&file), Err(Fault::BareCubin)));
        for length in 20..file.len() {
            assert!(matches!(modules(&file[..length]), Err(Fault::DamagedCubin)), "{length}");
        }
    }
}
