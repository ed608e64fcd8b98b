//! Finding PTX in fatbins and in other text.

use softwarp_ptx::container::{extract, fatbin_length, unpack};
use softwarp_ptx::{ErrorKind, parse};

const KERNEL: &str = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry \
                      k()\n{\n.reg .b32 %r<2>;\nret;\n}\n";

/// The module that `text` holds, printed, and the warning.
fn found(text: impl AsRef<[u8]>) -> (String, Option<String>) {
    let extracted = extract("f", text.as_ref()).unwrap();
    (parse(&extracted.source).unwrap().to_string(), extracted.warning)
}

fn assert_holds_kernel(text: impl AsRef<[u8]>, warning: Option<&str>) {
    assert_eq!(found(text), (found(KERNEL).0, warning.map(|warning| format!("f: {warning}"))));
}

fn error_line(text: &str) -> u32 {
    parse(&extract("f", text.as_bytes()).unwrap().source).unwrap_err().diagnostics[0].line
}

#[test]
fn plain_text_needs_no_warning() {
    assert_holds_kernel(
        format!("\u{feff}// a comment\r\n{}\0\n", KERNEL.replace('\n', "\r\n")),
        None,
    );
    assert_holds_kernel(
        format!("{KERNEL}\0.entry lost {{}}"),
        Some("ignored all after the NUL byte on line 9"),
    );
    assert_holds_kernel(
        format!("\u{feff}{KERNEL}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
        None,
    );
}

#[test]
fn a_c_string_keeps_its_lines() {
    let lines: String =
        KERNEL.lines().map(|line| format!("\"\\t{line} // \\\"x\\\"\\n\" /* \" */\n")).collect();
    let source = format!("#include \"other.h\"\nconst char *ptx =\n{lines};\n");
    assert_holds_kernel(&source, Some("read the PTX from a C string"));
    assert_holds_kernel(format!("char *p = {KERNEL:?};"), Some("read the PTX from a C string"));
    assert_eq!(error_line(&source.replace("ret;", "ret ?;")), 9);
}

#[test]
fn an_array_of_bytes_is_read() {
    let bytes: Vec<_> = KERNEL.bytes().map(|byte| format!("{byte:#04x}")).collect();
    let source = format!("extern \"C\" {{\nchar ptx[] = {{\n{},0x00\n}};\n}}", bytes.join(","));
    assert_holds_kernel(source, Some("read the PTX from an array of bytes"));
}

#[test]
fn text_around_the_module_is_ignored() {
    let warning = Some("took lines 3 to 10 for PTX and ignored the text around them");
    let page = format!("It's \"here\nRaw\n{}Sign in {{ now\n", KERNEL.replace(' ', "\u{a0}"));
    assert_holds_kernel(&page, warning);
    assert_holds_kernel(format!("import os\n\nPTX = \"\"\"{KERNEL}\"\"\"\n"), warning);
    assert_holds_kernel(
        format!(
            "<html>\n<b>PTX</b>\n<pre>{}</pre>",
            KERNEL.replace('<', "&lt;").replace('>', "&gt;")
        ),
        warning,
    );
    assert_eq!(error_line(&page.replace("ret;", "ret ?;")), 9);
}

#[test]
fn a_fragment_gets_a_header_and_its_table() {
    let fragment = "a.ptx\n\
                    .entry a() { .reg .b64 p; mov.u64 p, __cudart_i2opi_f; \
                    ld.const.b64 p, [p]; }\n\
                    b.ptx\n.entry b() {}\n";
    let (module, warning) = found(fragment);
    assert!(
        module.contains(".const .align 8 .b32 __cudart_i2opi_f[6] = {1011060801, ")
            && module.contains(".entry b")
    );
    let expected = "f: took lines 2 to 2, 4 to 4 for PTX and ignored the text around them; \
        assumed the missing header `.version 8.8 .target sm_90 .address_size 64`; \
        supplied the missing table `__cudart_i2opi_f` (the bits of 2/π)";
    assert_eq!(warning.as_deref(), Some(expected));
    assert_eq!(found(module).1, None);
}

#[test]
fn a_misspelt_kernel_is_not_taken_for_prose() {
    assert_eq!(error_line("title\n.entry a() {}\nvisible .entry b() {}\n"), 3);
    assert_eq!(error_line(&format!("{KERNEL}stray\n")), 9);
}

#[test]
fn text_without_ptx_is_refused() {
    for text in ["", "__global__ void k() {}"] {
        assert!(
            extract("f", text.as_bytes())
                .unwrap_err()
                .to_string()
                .starts_with("f: there is no PTX here")
        );
    }
}

const PTX: u16 = 1;
const MACHINE_CODE: u16 = 2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const SPECIFIC: u64 = 0x10_0000;

fn entry(kind: u16, architecture: u32, flags: u64, payload: &[u8], unpacked: usize) -> Vec<u8> {
    let padded = payload.len().next_multiple_of(8);
    let mut bytes = vec![0; 64 + padded];
    let mut put = |at: usize, field: &[u8]| bytes[at..at + field.len()].copy_from_slice(field);
    put(0, &kind.to_le_bytes());
    put(4, &64u32.to_le_bytes());
    put(8, &(padded as u64).to_le_bytes());
    put(16, &(payload.len() as u32).to_le_bytes());
    put(28, &architecture.to_le_bytes());
    put(40, &flags.to_le_bytes());
    put(56, &(unpacked as u64).to_le_bytes());
    put(64, payload);
    bytes
}

fn fatbin(entries: &[Vec<u8>]) -> Vec<u8> {
    let entries = entries.concat();
    [&[0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0], &(entries.len() as u64).to_le_bytes(), &entries[..]]
        .concat()
}

/// A Zstandard frame that holds one byte `count` times.
fn repeated(byte: u8, count: u32) -> Vec<u8> {
    [&[0x28, 0xb5, 0x2f, 0xfd, 0, 0x38], &(count << 3 | 0b011).to_le_bytes()[..3], &[byte]].concat()
}

#[test]
fn a_fatbin_gives_the_nearest_ptx() {
    let lz4 = lz4_flex::block::compress(KERNEL.as_bytes());
    let bytes = fatbin(&[
        entry(MACHINE_CODE, 80, 0, b"\x7fELF", 0),
        entry(PTX, 52, 0, b"plain", 0),
        entry(PTX, 75, LZ4, &lz4, KERNEL.len()),
        entry(PTX, 90, ZSTD, &repeated(b'z', 3), 3),
    ]);
    assert_eq!(
        [30, 70, 89, 120].map(|wanted| unpack("f", &bytes, wanted).unwrap().text),
        ["plain", "plain", KERNEL, "zzz"]
    );
    assert_eq!(fatbin_length(bytes.first_chunk().unwrap()), Some(bytes.len()));
    assert_eq!(fatbin_length(KERNEL.as_bytes().first_chunk().unwrap()), None);
    for length in 4..bytes.len() {
        assert_eq!(unpack("f", &bytes[..length], 80).unwrap_err().kind(), ErrorKind::Invalid);
    }
}

#[test]
fn ptx_for_sm_90a_comes_first_but_on_later_devices() {
    let mut entries = [entry(PTX, 90, 0, b"90", 0), entry(PTX, 90, SPECIFIC, b"90a", 0)];
    for _ in 0..2 {
        let bytes = fatbin(&entries);
        assert_eq!(
            [80, 90, 120].map(|wanted| unpack("f", &bytes, wanted).unwrap().text),
            ["90a", "90a", "90"]
        );
        entries.reverse();
    }
}

#[test]
fn a_useless_fatbin_says_why() {
    for (bytes, kind, cause) in [
        (
            fatbin(&[entry(MACHINE_CODE, 80, 0, b"\x7fELF", 0)]),
            ErrorKind::Unsupported,
            "holds no PTX",
        ),
        (b"\x7fELF\x02".to_vec(), ErrorKind::Unsupported, "machine code"),
        (fatbin(&[entry(PTX, 80, ZSTD, &repeated(b'z', 9), 1 << 40)]), ErrorKind::Limit, "100 MiB"),
        (
            fatbin(&[entry(PTX, 80, ZSTD, &repeated(b'z', 100_000), 9)]),
            ErrorKind::Invalid,
            "damaged",
        ),
        (fatbin(&[entry(PTX, 80, LZ4, b"\xff\xff", 9)]), ErrorKind::Invalid, "damaged"),
    ] {
        let error = unpack("f", &bytes, 80).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
    }
}
