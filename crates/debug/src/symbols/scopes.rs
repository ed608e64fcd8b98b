//! Functions, blocks and inlined calls, with the variables that each declares.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::assemble::Sections;
use super::entries::{Entries, Entry};
use super::location::{Location, Storage};
use super::names;
use super::types::{self, Builder, Fields, Kind, Ty};
use crate::Result;

/// Scopes that are nested more deeply are left out.
const MAX_NESTING: usize = 256;

/// An index into [`Dwarf::scopes`].
pub(crate) type ScopeId = usize;

pub(crate) struct Scope {
    /// None for a function.
    pub parent: Option<ScopeId>,
    depth: usize,
    pub range: Range<u64>,
    /// The function's name, if this is one or an inlined call of one.
    pub function: Option<Arc<str>>,
    /// The number of the file, and the line, of an inlined call.
    pub call: Option<(u32, u32)>,
    /// What a function returns.
    pub result: Option<Ty>,
    /// Indices into [`Dwarf::variables`].
    pub variables: Vec<usize>,
    pub children: Vec<ScopeId>,
}

pub(crate) struct Variable {
    pub name: String,
    pub ty: Ty,
    pub is_parameter: bool,
    pub storage: Storage,
    /// What makes the address in a [`Location::Based`] generic.
    pub window: u64,
}

/// All that we use of a module's DWARF.
#[derive(Default)]
pub(crate) struct Dwarf {
    pub scopes: Vec<Scope>,
    pub variables: Vec<Variable>,
    /// The variables outside all functions.
    pub globals: Vec<usize>,
    /// Each function's scope, by the start of its code.
    pub functions: Vec<(u64, ScopeId)>,
    /// The named types, for casts.
    pub types: FxHashMap<String, Ty>,
    pub enumerators: FxHashMap<String, (Ty, i64)>,
    /// Where the compiler ran.
    pub folder: String,
    /// The types hold these weakly.
    _records: Vec<Arc<Fields>>,
}

impl Dwarf {
    pub(super) fn read(sections: &Sections) -> Result<Self> {
        let entries = Entries::read(sections).map_err(|error| error.to_string())?;
        if entries.list.iter().filter_map(|entry| entry.ty).any(|ty| entries.find(ty).is_none()) {
            return Err("an entry refers to a type that is not there".to_owned());
        }
        let mut dwarf = Self { folder: entries.folder.clone(), ..Self::default() };
        let mut types = Builder::new(&entries);
        // Where each entry's children belong.
        let mut homes: Vec<Home> = Vec::with_capacity(entries.list.len());
        for (index, entry) in entries.list.iter().enumerate() {
            let home = entry.parent.map_or(Home::Module, |parent| homes[parent]);
            homes.push(match entry.tag {
                gimli::DW_TAG_compile_unit | gimli::DW_TAG_namespace => home,
                gimli::DW_TAG_subprogram
                | gimli::DW_TAG_inlined_subroutine
                | gimli::DW_TAG_lexical_block => dwarf.add_scope(&entries, entry, home, &mut types),
                gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => {
                    dwarf.add_variable(&entries, entry, home, &mut types);
                    Home::Nowhere
                }
                gimli::DW_TAG_typedef
                | gimli::DW_TAG_structure_type
                | gimli::DW_TAG_class_type
                | gimli::DW_TAG_union_type
                | gimli::DW_TAG_enumeration_type => {
                    dwarf.add_type(types.described(index));
                    Home::Nowhere
                }
                _ => Home::Nowhere,
            });
        }
        dwarf.functions.sort_unstable();
        dwarf._records = types.finish();
        Ok(dwarf)
    }

    fn add_scope(
        &mut self,
        entries: &Entries,
        entry: &Entry,
        home: Home,
        types: &mut Builder<'_>,
    ) -> Home {
        let is_block = entry.tag == gimli::DW_TAG_lexical_block;
        let Some(range) = entry.range() else {
            // A function with no code is the pattern of its inlined copies.
            return if is_block { home } else { Home::Nowhere };
        };
        let id = self.scopes.len();
        let parent = match home {
            _ if entry.tag == gimli::DW_TAG_subprogram => None,
            Home::Scope(parent) if self.scopes[parent].depth < MAX_NESTING => Some(parent),
            _ => return Home::Nowhere,
        };
        match parent {
            Some(parent) => self.scopes[parent].children.push(id),
            None => self.functions.push((range.start, id)),
        }
        let number = |name| entry.number(name).unwrap_or(0) as u32;
        let name = || names::plain(entries.name(entry).unwrap_or("??")).into();
        self.scopes.push(Scope {
            parent,
            depth: parent.map_or(0, |parent| self.scopes[parent].depth + 1),
            range,
            function: (!is_block).then(name),
            call: (entry.tag == gimli::DW_TAG_inlined_subroutine)
                .then(|| (number(gimli::DW_AT_call_file), number(gimli::DW_AT_call_line))),
            result: parent.is_none().then(|| types.type_of(entry)),
            variables: Vec::new(),
            children: Vec::new(),
        });
        Home::Scope(id)
    }

    fn add_variable(
        &mut self,
        entries: &Entries,
        entry: &Entry,
        home: Home,
        types: &mut Builder<'_>,
    ) {
        let Some(name) = entries.name(entry).filter(|name| !name.is_empty()) else { return };
        let list = match home {
            Home::Module => &mut self.globals,
            Home::Scope(scope) => &mut self.scopes[scope].variables,
            Home::Nowhere => return,
        };
        list.push(self.variables.len());
        // A static variable of an inlined function has its place in the pattern.
        let storage = entries.with_origins(entry).find_map(|entry| entry.storage.clone());
        let constant = entry.number(gimli::DW_AT_const_value).map(Location::Constant);
        self.variables.push(Variable {
            name: names::plain(name),
            ty: types.type_of(entry),
            is_parameter: entry.tag == gimli::DW_TAG_formal_parameter,
            storage: storage.unwrap_or(Storage::Fixed(constant.unwrap_or(Location::Absent))),
            window: types::window(entry.number(gimli::DW_AT_address_class)),
        });
    }

    fn add_type(&mut self, ty: Ty) {
        if let Kind::Enum(values) = &ty.kind {
            for (value, name) in values.iter() {
                self.enumerators.insert(name.clone(), (ty.clone(), *value));
            }
        }
        // A struct that is only declared must not hide its definition.
        if ty.size > 0 {
            self.types.insert(ty.name.clone(), ty);
        }
    }

    /// A scope and those around it, up to the function or the inlined call that it is in.
    pub fn enclosing(&self, scope: Option<ScopeId>) -> impl Iterator<Item = &Scope> {
        let outer = |scope: &&Scope| match scope.function {
            Some(_) => None,
            None => Some(&self.scopes[scope.parent?]),
        };
        std::iter::successors(scope.map(|scope| &self.scopes[scope]), outer)
    }

    /// A scope and all that are within it, each before its children.
    pub fn within(&self, root: ScopeId) -> Vec<ScopeId> {
        let mut scopes = vec![root];
        let mut next = 0;
        while let Some(&scope) = scopes.get(next) {
            scopes.extend(&self.scopes[scope].children);
            next += 1;
        }
        scopes
    }
}

/// Where the things that an entry declares belong.
#[derive(Clone, Copy)]
enum Home {
    Module,
    Scope(ScopeId),
    Nowhere,
}
