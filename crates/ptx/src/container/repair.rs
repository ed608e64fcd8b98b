//! Supplying what pasted PTX often lacks. Each addition goes on a line that is already there, so no
//! line moves.

use super::{first_word, two_over_pi};
use crate::lex::{Kind, Lexer};

/// libdevice's tables of the bits of 2/π, for reducing large angles, and the number of 32-bit words
/// in each.
const TABLES: [(&str, usize); 2] = [("__cudart_i2opi_f", 6), ("__cudart_i2opi_d", 36)];

pub(super) fn add_header(text: &mut String, assumed: &mut Vec<String>) {
    // These forms were withdrawn with sm_70.
    let old = ["shfl.", "vote."].iter().any(|opcode| {
        let mnemonics = text.match_indices(opcode).filter_map(|(at, _)| text[at..].get(..16));
        mnemonics.into_iter().any(|mnemonic| !mnemonic.contains(".sync"))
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
        let Some(first) = text.contains(name).then(|| undeclared_use(text, name)).flatten() else {
            continue;
        };
        let distance = |space| text[first..].find(space).unwrap_or(usize::MAX);
        let space = if distance(".const") < distance(".global") { "const" } else { "global" };
        let values: Vec<_> =
            two_over_pi::words(words).iter().rev().map(|word| format!("{word:#x}")).collect();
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
            Kind::Word if &text[token.span.start as usize..token.span.end as usize] == name => {
                return (previous != Kind::Dotted).then_some(token.span.start as usize);
            }
            kind => previous = kind,
        }
    }
}

fn header_end(text: &str) -> usize {
    let mut lexer = Lexer::new(text);
    let mut end = 0;
    loop {
        let token = lexer.next();
        let spelling = &text[token.span.start as usize..token.span.end as usize];
        if token.kind == Kind::End
            || (token.kind == Kind::Dotted
                && ![".version", ".target", ".address_size"].contains(&spelling))
        {
            return end;
        }
        end = token.span.end as usize;
    }
}
