//! Handles: numbers that stand for objects. None is ever reused or followed as a pointer, so a stale or made-up
//! handle, or one of the wrong kind, is an error code.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::status::{Failure, Result};

pub(crate) type Handle = u64;

const FIRST: Handle = 0x1000_0000_0000;
const STEP: u64 = 16;
static NEXT: AtomicU64 = AtomicU64::new(FIRST);

/// A handle that nothing has had before. Handles look like aligned pointers, but lie where Linux maps nothing by
/// itself, as some calls take either a handle or the address of a host function.
pub(crate) fn fresh() -> Handle {
    NEXT.fetch_add(STEP, Ordering::Relaxed)
}

/// Whether some object has or had this handle.
pub(crate) fn was_issued(handle: Handle) -> bool {
    (FIRST..NEXT.load(Ordering::Relaxed)).contains(&handle) && handle.is_multiple_of(STEP)
}

/// The live objects of one kind.
pub(crate) struct Table<T> {
    objects: RwLock<BTreeMap<Handle, Arc<T>>>,
    /// The answer to a handle that is not here.
    missing: Failure,
}

impl<T> Table<T> {
    pub const fn new(missing: Failure) -> Self {
        Self { objects: RwLock::new(BTreeMap::new()), missing }
    }

    pub fn add(&self, object: T) -> Handle {
        self.add_with(|_| object)
    }

    /// Adds an object that needs to know its own handle.
    pub fn add_with(&self, make: impl FnOnce(Handle) -> T) -> Handle {
        let handle = fresh();
        self.put(handle, Arc::new(make(handle)));
        handle
    }

    pub fn put(&self, handle: Handle, object: Arc<T>) {
        let _replaced = self.write().insert(handle, object);
    }

    pub fn get(&self, handle: Handle) -> Result<Arc<T>> {
        self.read().get(&handle).cloned().ok_or_else(|| self.missing.clone())
    }

    pub fn remove(&self, handle: Handle) -> Result<Arc<T>> {
        self.write().remove(&handle).ok_or_else(|| self.missing.clone())
    }

    /// Removes objects that may be gone already.
    pub fn forget(&self, handles: impl IntoIterator<Item = Handle>) {
        // Each is dropped outside the lock, as dropping one may remove others.
        handles.into_iter().for_each(|handle| drop(self.remove(handle)));
    }

    /// The handles of the objects that pass a test.
    pub fn select(&self, wanted: impl Fn(&T) -> bool) -> Vec<Handle> {
        self.read().iter().filter(|(_, object)| wanted(object)).map(|(&handle, _)| handle).collect()
    }

    pub fn forget_where(&self, unwanted: impl Fn(&T) -> bool) {
        self.forget(self.select(unwanted));
    }

    fn read(&self) -> RwLockReadGuard<'_, BTreeMap<Handle, Arc<T>>> {
        self.objects.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, BTreeMap<Handle, Arc<T>>> {
        self.objects.write().unwrap_or_else(PoisonError::into_inner)
    }
}
