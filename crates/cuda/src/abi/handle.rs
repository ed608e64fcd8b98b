//! Handles: numbers that stand for objects. None is ever reused or followed as a pointer, so a
//! stale or made-up handle, or one of the wrong kind, is an error code.
//!
//! A program passes a handle with no word of where it belongs, so each kind of object has one
//! [`Table`] for the process. What belongs to a context, a module or a graph is also among that
//! parent's [`Children`], and goes when the parent does.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak};

use softwarp_runtime::lock;

use super::status::{Failure, Result};

pub type Handle = u64;

const FIRST: Handle = 0x1000_0000_0000;
const STEP: u64 = 16;
static NEXT: AtomicU64 = AtomicU64::new(FIRST);

/// A handle that nothing has had before. Handles look like aligned pointers, but lie where Linux
/// maps nothing by itself, as some calls take either a handle or the address of a host function.
pub(crate) fn fresh() -> Handle {
    NEXT.fetch_add(STEP, Ordering::Relaxed)
}

/// Whether some object has or had this handle.
pub(crate) fn was_issued(handle: Handle) -> bool {
    (FIRST..NEXT.load(Ordering::Relaxed)).contains(&handle) && handle.is_multiple_of(STEP)
}

/// A [`Table`] of any kind of object.
trait AnyTable: Sync {
    fn forget(&self, handle: Handle);
}

type ChildList = Mutex<BTreeMap<Handle, &'static dyn AnyTable>>;

/// The objects, of any kinds, that one parent owns. Dropping this destroys them.
#[derive(Default)]
pub struct Children(Arc<ChildList>);

impl Children {
    pub fn contains(&self, handle: Handle) -> bool {
        lock(&self.0).contains_key(&handle)
    }

    /// Destroys them all now.
    pub fn clear(&self) {
        // Outside the lock, as destroying one may destroy its siblings.
        let children = std::mem::take(&mut *lock(&self.0));
        for (handle, table) in children {
            table.forget(handle);
        }
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        self.clear();
    }
}

struct Entry<T> {
    object: Arc<T>,
    /// The list that it is on, if it has a parent.
    siblings: Weak<ChildList>,
}

/// The live objects of one kind.
pub struct Table<T> {
    entries: RwLock<BTreeMap<Handle, Entry<T>>>,
    /// The answer to a handle that is not here.
    missing: Failure,
}

impl<T: Send + Sync + 'static> Table<T> {
    pub const fn new(missing: Failure) -> Self {
        Self { entries: RwLock::new(BTreeMap::new()), missing }
    }

    /// Adds an object that lasts until the program destroys it.
    pub fn add(&'static self, object: T) -> Handle {
        self.add_with(|_| object)
    }

    /// Likewise, for one that needs to know its own handle.
    pub fn add_with(&'static self, make: impl FnOnce(Handle) -> T) -> Handle {
        let handle = fresh();
        self.insert(handle, Arc::new(make(handle)), None);
        handle
    }

    /// Adds an object that lasts no longer than its parent.
    pub fn add_child(&'static self, parent: &Children, object: T) -> Handle {
        let handle = fresh();
        self.insert(handle, Arc::new(object), Some(parent));
        handle
    }

    /// Adds an object under a handle of the caller's choice, in place of any that had it.
    pub fn insert(&'static self, handle: Handle, object: Arc<T>, parent: Option<&Children>) {
        let siblings = parent.map_or(Weak::new(), |parent| Arc::downgrade(&parent.0));
        let replaced = self.write().insert(handle, Entry { object, siblings });
        if let Some(entry) = replaced {
            entry.leave_parent(handle);
        }
        if let Some(parent) = parent {
            lock(&parent.0).insert(handle, self);
        }
    }

    pub fn get(&self, handle: Handle) -> Result<Arc<T>> {
        let object = self.read().get(&handle).map(|entry| entry.object.clone());
        object.ok_or_else(|| self.missing.clone())
    }

    pub fn remove(&self, handle: Handle) -> Result<Arc<T>> {
        let entry = self.write().remove(&handle).ok_or_else(|| self.missing.clone())?;
        Ok(entry.leave_parent(handle))
    }

    /// Removes an object that may be gone already.
    pub fn forget(&self, handle: Handle) {
        drop(self.remove(handle));
    }

    /// Every object, oldest first.
    pub fn all(&self) -> Vec<Arc<T>> {
        self.read().values().map(|entry| entry.object.clone()).collect()
    }

    /// The handle of the newest object that passes a test.
    pub fn find(&self, wanted: impl Fn(&T) -> bool) -> Option<Handle> {
        self.read().iter().rfind(|(_, entry)| wanted(&entry.object)).map(|(&handle, _)| handle)
    }

    fn read(&self) -> RwLockReadGuard<'_, BTreeMap<Handle, Entry<T>>> {
        self.entries.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, BTreeMap<Handle, Entry<T>>> {
        self.entries.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Entry<T> {
    fn leave_parent(self, handle: Handle) -> Arc<T> {
        if let Some(siblings) = self.siblings.upgrade() {
            lock(&siblings).remove(&handle);
        }
        self.object
    }
}

impl<T: Send + Sync + 'static> AnyTable for Table<T> {
    fn forget(&self, handle: Handle) {
        Table::forget(self, handle);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::status::INVALID_HANDLE;

    #[test]
    fn objects_go_with_their_parent_and_its_parent() {
        static PARENTS: Table<Children> = Table::new(INVALID_HANDLE);
        static NUMBERS: Table<u32> = Table::new(INVALID_HANDLE);
        let root = Children::default();
        let parent = PARENTS.add_child(&root, Children::default());
        let grandchild = NUMBERS.add_child(&PARENTS.get(parent).unwrap(), 1);
        let destroyed = NUMBERS.add_child(&root, 2);
        let stranger = NUMBERS.add(3);

        NUMBERS.remove(destroyed).unwrap();
        assert!(root.contains(parent) && !root.contains(destroyed));
        drop(root);
        assert!(PARENTS.get(parent).is_err() && NUMBERS.get(grandchild).is_err());
        assert_eq!(*NUMBERS.get(stranger).unwrap(), 3);
    }
}
