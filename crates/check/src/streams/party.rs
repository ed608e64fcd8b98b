//! An operation's part in a finding, as data and as text.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::backtrace::Frame;
use crate::finding::headline;
use crate::sources::{Sources, printable};
use crate::{Finding, Location};

/// An operation, or the host, as one side of a finding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Party {
    /// What its part is, such as "the write by a copy in stream 3".
    pub label: String,
    /// The host's stack when it issued the operation, innermost first.
    pub issued: Vec<Frame>,
    /// For a graph's node, that when it was captured or added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added: Vec<Frame>,
}

impl Party {
    /// The host's frames as locations, for suppressions to match and to tell findings apart.
    pub(super) fn locations(&self, side: usize) -> impl Iterator<Item = Location> {
        self.added.iter().chain(&self.issued).map(move |frame| Location {
            file: frame.file.clone(),
            line: frame.line,
            side,
            ..Location::default()
        })
    }
}

/// Writes a finding that has parties, with the lines of source that can be found.
pub(crate) fn render(
    finding: &Finding,
    out: &mut impl fmt::Write,
    sources: &mut Sources,
) -> fmt::Result {
    let mut lines = vec![format!("error[{}]: {}", finding.kind.name(), finding.message)];
    for (side, party) in finding.operations.iter().enumerate() {
        if side > 0 {
            lines.push(format!("note: {}", party.label));
        }
        let is_in_kernel = |location: &&Location| location.side == side && location.ptx_line > 0;
        let in_kernel: Vec<_> = finding.locations.iter().filter(is_in_kernel).cloned().collect();
        let mut added = party.added.as_slice();
        let mut issued = party.issued.as_slice();
        let mut issued_as = if added.is_empty() { "launched at" } else { "its graph launched at" };
        let mut added_as = "added to its graph at";

        // The arrow points into the kernel, or else at the host's innermost frame.
        if let Some(shown) = headline(&in_kernel) {
            lines.push(format!("    --> {shown}"));
            lines.extend(shown.excerpt(sources));
            for caller in in_kernel.iter().skip_while(|frame| *frame != shown).skip(1) {
                lines.push(format!("       = inlined at {caller}"));
            }
        } else {
            let (stack, verb) = match added {
                [] => (&mut issued, &mut issued_as),
                _ => (&mut added, &mut added_as),
            };
            if let Some(shown) = stack.split_off_first() {
                lines.push(format!("    --> {shown}"));
                lines.extend(sources.quote(&shown.file, shown.line));
                *verb = "called from";
            }
        }
        for (first_verb, stack) in [(added_as, added), (issued_as, issued)] {
            for (depth, frame) in stack.iter().enumerate() {
                let verb = if depth == 0 { first_verb } else { "called from" };
                lines.push(format!("       = {verb} {frame}"));
            }
        }
    }
    lines.push(match finding.count {
        1 => "       = seen once".to_owned(),
        count => format!("       = seen {count} times"),
    });
    let stacks = || finding.operations.iter().flat_map(|party| &party.issued);
    if stacks().next().is_some() && stacks().all(|frame| frame.line == 0) {
        lines.push("       = for the host's lines, build it with -g".to_owned());
    }
    lines.push(format!("help: {}", finding.help));
    for line in lines {
        writeln!(out, "{}", printable(&line))?;
    }
    Ok(())
}
