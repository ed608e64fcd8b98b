//! The grammar: what errors look like, what constants fold to, and that printing and parsing undo
//! each other.

use fastrand::Rng;
use softwarp_ptx::{Error, ErrorKind, Source, limits, parse};

const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";

fn printed(text: &str) -> Result<String, Error> {
    parse(&Source::new("k.ptx", text)).map(|module| module.to_string())
}

fn refusal(items: &str) -> Error {
    printed(&format!("{HEADER}{items}")).unwrap_err()
}

#[test]
fn several_faults_are_shown_with_carets() {
    let items = ".global .u33 x;\n.entry \
                 k()\n{\n\tadd.u32 a, b, ;\n\tmov.u32 a, 1\n\tmov.u32 a, 0x; ret;\n}\n.func f( \
                 {}\n";
    let expected = "\
k.ptx:4:9: a variable cannot be declared `.u33`
  4 | .global .u33 x;
    |         ^^^^
k.ptx:7:16: expected an operand, found `;`
  7 | add.u32 a, b, ;
    |               ^
k.ptx:8:14: expected `;` at the end of the statement
  8 | mov.u32 a, 1
    |             ^
k.ptx:9:13: `0x` is not a number of 64 bits
  9 | mov.u32 a, 0x; ret;
    |            ^^
k.ptx:11:10: expected a state space such as `.param`, found `{`
  11 | .func f( {}
     |          ^";
    assert_eq!(refusal(items).to_string(), expected);
}

#[test]
fn each_fault_names_its_cause() {
    for (items, message) in [
        (".entry k() { ret;", "this `{` is never closed"),
        (".entry k() { ret;\n.entry j() { ret; }", "this `{` is not closed before the next kernel"),
        ("/* and so on", "this comment has no closing `*/`"),
        (".file 1 \"k.cu", "this string has no closing quote"),
        (".global .u32 é;", "expected a name, found the character `\\u{e9}`"),
        (".global .u32", "expected a name, but the text ends here"),
        (".global .u32 .f32 x;", "`.f32` conflicts with what precedes it"),
        (".global .align 3 .u32 x;", "an alignment must be a power of two"),
        (".global .u32 x = 1 / 0;", "this divides by zero"),
        (
            ".global .u32 x = 1 + 1.0;",
            "this operator takes two integers, or two floats that are not `0f` literals",
        ),
        (".global .u8 x = 0xF0(y);", "a mask must pick one whole byte, as `0xFF00` does"),
        (".entry k() .maxntid 1, 2, 3, 4 {}", "`.maxntid` has too many numbers"),
        (".file 1 \"a.cu\n.file 2 \"b.cu\"", "this string has no closing quote"),
        (
            ".version 8.0",
            "this file holds several modules, and another starts here; save each in a file of \
             its own",
        ),
        (".entry k()\n.entry l() { }", "expected `{`, found `.entry`"),
        (".address_size 64", "`.address_size` belongs once, in the header"),
    ] {
        let error = refusal(items);
        assert_eq!(
            (error.kind(), &*error.diagnostics[0].message),
            (ErrorKind::Invalid, message),
            "{items}"
        );
    }
}

#[test]
fn versions_are_tried_up_to_ten() {
    let kind = |version| {
        printed(&format!(".version {version} .target sm_200a")).err().map(|error| error.kind())
    };
    assert_eq!(
        ["1.4", "10.9", "11.0", "8"].map(kind),
        [None, None, Some(ErrorKind::Version), Some(ErrorKind::Invalid)]
    );
}

#[test]
fn nesting_is_bounded() {
    let deep = |open: &str| open.repeat(100_000);
    for items in [
        format!(".global .u32 x = {}", deep("(")),
        format!(".global .u32 x = {}", deep("-")),
        format!(".global .u32 x = {}", deep("1?")),
        format!(".global .u32 x = {}", deep("(1||1&&1|1^1&1==1<1<<1+1*")),
        format!(".global .u32 x[] = {}", deep("{")),
        format!(".global .u32 x{};", deep("[1]")),
        format!(".entry k() {}", deep("{")),
        format!(".entry k() {{ mov.u32 {}", deep("{")),
        format!(".entry k() {{ tex {}", deep("[a,")),
        ".global .u32 x<4000000000>;".to_owned(),
    ] {
        assert_eq!(refusal(&items).kind(), ErrorKind::Limit, "{items:.40}");
    }
}

#[test]
fn a_flood_of_errors_is_cut_short() {
    let error = refusal(&format!(".entry k() {{ {} }}", "?;".repeat(100_000)));
    assert_eq!(error.diagnostics.len(), limits::REPORTED_ERRORS);
    assert!(error.to_string().len() < 1000 * limits::REPORTED_ERRORS);
}

#[test]
fn constants_fold_by_their_signedness() {
    for (expression, value) in [
        ("017 + 0b11 + 0xfU", "33"),
        ("1 + 2 * 3 << 1 | 1", "15"),
        ("-8 >> 1", "-4"),
        ("(.u64)-8 >> 60", "15"),
        ("-1 < 0", "1"),
        ("-1 < 0U", "0"),
        ("-7 / 2", "-3"),
        ("0 ? 1 : !0 ? WARP_SZ : 3", "32"),
        ("18446744073709551615", "-1"),
        ("1.5e+0 * -.5", "0dBFE8000000000000"),
        ("0f7FA00001", "0f7FA00001"),
    ] {
        let text = printed(&format!("{HEADER}.global .b64 x = {expression};")).unwrap();
        assert_eq!(text, format!("{HEADER}.global .b64 x = {value};\n"), "{expression}");
    }
}

/// Writes random modules in the printer's own spelling.
struct Writer(Rng);

impl Writer {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.0.usize(..choices.len())]
    }

    fn name(&mut self) -> String {
        format!("{}{}", self.pick(&["%r", "$L__", "_x", "generic", "add"]), self.0.u8(..))
    }

    fn list(
        &mut self,
        counts: std::ops::Range<usize>,
        between: &str,
        item: impl Fn(&mut Self) -> String,
    ) -> String {
        (0..self.0.usize(counts)).map(|_| item(self)).collect::<Vec<_>>().join(between)
    }

    fn number(&mut self) -> String {
        match self.0.u8(..3) {
            0 => (self.0.i64(..) >> self.0.u8(..64)).to_string(),
            1 => format!("0f{:08X}", self.0.u32(..)),
            _ => format!("0d{:016X}", self.0.u64(..)),
        }
    }

    fn operand(&mut self) -> String {
        let name = self.name();
        let offset = self.0.i64(..) | 1;
        match self.0.u8(..9) {
            0 => {
                format!("{}{name}{}", self.pick(&["", "!", "-"]), self.pick(&["", ".x", ".b3210"]))
            }
            1 => format!("{name}+{offset}"),
            2 => format!("[{name}+{offset}]"),
            3 => format!("[{offset}]"),
            4 => format!("{name}[{}+{offset}]", self.name()),
            5 => format!("{{{}}}", self.list(1..3, ", ", Self::operand)),
            6 => format!("[{name}, {}]", self.operand()),
            7 => "_".to_owned(),
            _ => self.number(),
        }
    }

    fn initializer(&mut self) -> String {
        match self.0.u8(..5) {
            0 => format!("{{{}}}", self.list(0..4, ", ", Self::initializer)),
            1 => format!("0xFF00(generic({})+-4)", self.name()),
            2 => self.name(),
            _ => self.number(),
        }
    }

    fn variable(&mut self, space: &str) -> String {
        let align = self.pick(&["", " .align 16"]);
        let ty = self.pick(&[".b8", ".v4 .f32", ".f16x2", ".texref"]);
        format!("{space}{align} {ty} {}{}", self.name(), self.pick(&["", "[]", "[3][5]"]))
    }

    fn statement(&mut self) -> String {
        match self.0.u8(..10) {
            0 => format!("{}:\n", self.name()),
            1 => format!("\t{{\n{}\t}}\n", self.list(0..4, "", Self::statement)),
            2 => format!("\t{};\n\t.reg .pred %p<{}>;\n", self.variable(".local"), self.0.u32(..)),
            3 => format!(
                "\t.loc 1 {} 3, function_name {}, inlined_at 2 5 0\n",
                self.0.u32(..),
                self.name()
            ),
            4 => {
                format!("{}: .branchtargets {};\n", self.name(), self.list(1..4, ", ", Self::name))
            }
            5 => format!("{}: .callprototype ({}) _();\n", self.name(), self.variable(".param")),
            6 => format!(
                "\tcall.uni ({}), f, ({});\n",
                self.name(),
                self.list(0..3, ", ", Self::name)
            ),
            _ => {
                let guard = self.pick(&["", "@%p1 ", "@!p "]);
                let mnemonic = self.pick(&[
                    "tex.1d.v4.f32.s32",
                    "ld.shared::cta.L2::128B.b8",
                    "setp.lt.f32 a|b,",
                ]);
                format!("\t{guard}{mnemonic} {};\n", self.list(1..5, ", ", Self::operand))
            }
        }
    }

    fn item(&mut self) -> String {
        let linkage = self.pick(&["", ".visible ", ".weak "]);
        if self.0.bool() {
            return format!("{linkage}{} = {};\n", self.variable(".global"), self.initializer());
        }
        let kind = self.pick(&["entry", "func"]);
        let parameters = self.list(0..3, ", ", |writer| writer.variable(".param"));
        let tuning = self.pick(&["", " .maxntid 8, 4", " .noreturn"]);
        let body = self.list(0..12, "", Self::statement);
        format!("\n{linkage}.{kind} {}({parameters}){tuning}\n{{\n{body}}}\n", self.name())
    }
}

#[test]
fn empty_ranges_print_as_text_that_parses() {
    let items = ".global .u32 g<0>; .entry k() \
                 { .reg .u32 r<0>; .shared .u32 s<0>; table: .branchtargets case<0>; }";
    let once = printed(&format!(".version 8.0 .target sm_80 {items}")).unwrap();
    assert!(once.contains("table: .branchtargets L<0>;"), "{once}");
    assert_eq!(printed(&once).unwrap(), once);
}

#[test]
fn printing_undoes_parsing_however_the_text_is_spaced() {
    for seed in 0..500 {
        let mut writer = Writer(Rng::with_seed(seed));
        let text = format!("{HEADER}{}", writer.list(1..5, "", Writer::item));
        let gaps = [" ", "\t ", "\r\n", " /* ; */ ", " // }\n"];
        let scattered: String =
            text.split_whitespace().flat_map(|word| [word, writer.pick(&gaps)]).collect();
        assert_eq!(printed(&text).as_ref(), Ok(&text), "seed {seed}");
        assert_eq!(printed(&scattered).as_ref(), Ok(&text), "seed {seed}");
    }
}

#[test]
fn what_ptxas_lets_compilers_write_means_the_same_as_the_usual_spelling() {
    for (unusual, usual) in [
        (".extern .func f()\n.func g()", ".extern .func f();\n.func g();"),
        (".entry k(.hidden .param .b8 a[8]) { }", ".entry k(.param .b8 a[8]) { }"),
        (".file 1 \"lib/help\r\ners.h\"", ".file 1 \"lib/helpers.h\""),
        (r#".file 1 "Zo\303\253/k.cu""#, ".file 1 \"Zoë/k.cu\""),
        (r#".file 1 "c:\new\101\k.cu""#, r#".file 1 "c:\\new\\101\\k.cu""#),
    ] {
        let [unusual, usual] = [unusual, usual].map(|items| printed(&format!("{HEADER}{items}")));
        assert_eq!(unusual.unwrap(), usual.unwrap());
    }
}
