//! Supplying what pasted PTX often lacks. Each addition goes on a line that is already there, so no
//! line moves.

use super::first_word;
use crate::lex::{Kind, Lexer};

/// The first 1,152 bits of 2/π after the binary point, most significant first.
#[rustfmt::skip]
const TWO_OVER_PI: [u32; 36] = [
    0xa2f9_836e, 0x4e44_1529, 0xfc27_57d1, 0xf534_ddc0, 0xdb62_9599, 0x3c43_9041,
    0xfe51_63ab, 0xdebb_c561, 0xb724_6e3a, 0x424d_d2e0, 0x0649_2eea, 0x09d1_921c,
    0xfe1d_eb1c, 0xb129_a73e, 0xe882_35f5, 0x2ebb_4484, 0xe99c_7026, 0xb45f_7e41,
    0x3991_d639, 0x8353_39f4, 0x9c84_5f8b, 0xbdf9_283b, 0x1ff8_97ff, 0xde05_980f,
    0xef2f_118b, 0x5a0a_6d1f, 0x6d36_7ecf, 0x27cb_09b7, 0x4f46_3f66, 0x9e5f_ea2d,
    0x7527_bac7, 0xebe5_f17b, 0x3d07_39f7, 0x8a52_92ea, 0x6bfb_5fb1, 0x1f8d_5d08,
];

/// libdevice's tables of the bits of 2/π, for reducing large angles, and the number of 32-bit words
/// in each.
const TABLES: [(&str, usize); 2] = [("__cudart_i2opi_f", 6), ("__cudart_i2opi_d", 36)];

pub(super) fn add_header(text: &mut String, assumed: &mut Vec<String>) {
    // These forms were withdrawn with sm_70.
    let old = ["shfl.", "vote."].iter().any(|opcode| {
        let mut mnemonics = text.match_indices(opcode).filter_map(|(at, _)| text[at..].get(..16));
        mnemonics.any(|mnemonic| !mnemonic.contains(".sync"))
    });
    let header = match first_word(text) {
        ".version" => return,
        ".target" => ".version 8.8",
        _ if old => ".version 8.8 .target sm_62 .address_size 64",
        _ => ".version 8.8 .target sm_90 .address_size 64",
    };
    text.insert_str(0, &format!("{header} "));
    assumed.push(format!("assumed the missing header `{header}`"));
}

pub(super) fn add_tables(text: &mut String, assumed: &mut Vec<String>) {
    for (name, words) in TABLES {
        if !text.contains(name) {
            continue;
        }
        let Some(first) = undeclared_use(text, name) else { continue };
        // The table goes in the state space that the code names next.
        let distance = |space| text[first..].find(space).unwrap_or(usize::MAX);
        let space = if distance(".const") < distance(".global") { "const" } else { "global" };
        // libdevice has the least significant word first.
        let values: Vec<_> =
            TWO_OVER_PI[..words].iter().rev().map(|word| format!("{word:#x}")).collect();
        let definition =
            format!(" .{space} .align 8 .b32 {name}[{words}] = {{{}}};", values.join(", "));
        text.insert_str(header_end(text), &definition);
        assumed.push(format!("supplied the missing table `{name}` (the bits of 2/π)"));
    }
}

/// Where `name` first appears, unless that is its declaration.
fn undeclared_use(text: &str, name: &str) -> Option<usize> {
    let mut lexer = Lexer::new(text);
    let mut previous = Kind::End;
    loop {
        let token = lexer.next();
        match token.kind {
            Kind::End => return None,
            Kind::Word if token.spelling(text) == name => {
                return (previous != Kind::Dotted).then_some(token.span.start as usize);
            }
            kind => previous = kind,
        }
    }
}

/// Where the last of the header's tokens ends.
fn header_end(text: &str) -> usize {
    let mut lexer = Lexer::new(text);
    let mut end = 0;
    loop {
        let token = lexer.next();
        let spelling = token.spelling(text);
        if token.kind == Kind::End
            || (token.kind == Kind::Dotted
                && ![".version", ".target", ".address_size"].contains(&spelling))
        {
            return end;
        }
        end = token.span.end as usize;
    }
}
