//! Interned identifiers, so that nothing past the parser compares or hashes their text.

use std::num::NonZeroU32;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

/// An identifier of one module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(NonZeroU32);

impl Name {
    fn new(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    /// Its place among the module's names, for side tables.
    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// A set of distinct names. Index it with a [`Name`] to get the text.
#[derive(Clone, Debug, Default)]
pub struct Names(IndexSet<Box<str>, FxBuildHasher>);

impl Names {
    /// The name for `text`, added if it is new.
    pub fn intern(&mut self, text: &str) -> Name {
        self.find(text).unwrap_or_else(|| Name::new(self.0.insert_full(text.into()).0))
    }

    /// The name for `text`, if the module has it.
    pub fn find(&self, text: &str) -> Option<Name> {
        self.0.get_index_of(text).map(Name::new)
    }

    /// Every name's text, in the order of [`Name::index`].
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(|text| &**text)
    }
}

impl std::ops::Index<Name> for Names {
    type Output = str;

    fn index(&self, name: Name) -> &str {
        &self.0[name.index()]
    }
}
