//! Where an instruction is: its line of PTX, and its lines of source through every inlined call.

use std::sync::Arc;

use softwarp_ir::{Loc, Locations};

use crate::Location;
use crate::sources::shortened;

/// Bounds a chain of inlined calls, which the PTX could make circular.
const MAX_INLINE_DEPTH: usize = 256;

/// The text of a PTX module, for findings and profiles to quote.
pub struct PtxText {
    name: String,
    text: String,
    starts: Vec<usize>,
}

impl PtxText {
    /// Keeps a copy of a module's text.
    pub fn new(name: &str, text: &str) -> Self {
        let starts =
            std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { name: name.to_owned(), text: text.to_owned(), starts }
    }

    fn line(&self, line: u32) -> Option<String> {
        let index = line.checked_sub(1)? as usize;
        let start = *self.starts.get(index)?;
        let end = self.starts.get(index + 1).map_or(self.text.len(), |&end| end);
        let text = &self.text[start..end];
        Some(shortened(text.trim()).split_whitespace().collect::<Vec<_>>().join(" "))
    }
}

/// The frames of a place, innermost first, through the calls that nvcc inlined and those that we
/// did. A frame with no source is a line of the PTX.
pub(crate) fn frames(
    locations: &Locations,
    texts: &[Arc<PtxText>],
    loc: Loc,
    side: usize,
) -> Vec<Location> {
    let places = std::iter::successors(Some(loc), |&inner| Some(locations.copies[inner]?.call));
    let mut frames: Vec<_> =
        places.flat_map(|loc| frames_in_function(locations, texts, loc, side)).collect();
    // Beside a line of source, the instruction itself says more than a `call` would.
    if let [innermost, callers @ ..] = &mut frames[..] {
        for caller in callers.iter_mut().filter(|caller| caller.has_source()) {
            caller.ptx_file.clone_from(&innermost.ptx_file);
            caller.ptx_line = innermost.ptx_line;
            caller.ptx.clone_from(&innermost.ptx);
        }
    }
    frames
}

fn frames_in_function(
    locations: &Locations,
    texts: &[Arc<PtxText>],
    loc: Loc,
    side: usize,
) -> Vec<Location> {
    let Some(place) = locations.places.get(loc) else { return Vec::new() };
    let name = |file: u32| locations.files.get(file as usize).cloned().unwrap_or_default();
    let ptx_file = name(place.ptx_file);
    let ptx_line = place.ptx_line;
    // Linked modules can share a name, and then it is not known whose line this is.
    let mut namesakes = texts.iter().filter(|text| text.name == ptx_file);
    let ptx = namesakes
        .next()
        .filter(|_| namesakes.next().is_none())
        .and_then(|text| text.line(ptx_line))
        .unwrap_or_default();
    let bare = Location {
        file: ptx_file.clone(),
        line: ptx_line,
        column: 0,
        ptx_file,
        ptx_line,
        ptx,
        side,
    };
    let source = |index: Option<u32>| locations.sources.get(index? as usize);
    let chain = std::iter::successors(source(place.source), |inner| source(inner.inlined_at))
        .take(MAX_INLINE_DEPTH);
    let frames: Vec<_> = chain
        .map(|at| Location {
            file: name(at.file),
            line: at.line,
            column: at.column,
            ..bare.clone()
        })
        .collect();
    if frames.is_empty() { vec![bare] } else { frames }
}
