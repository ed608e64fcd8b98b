//! User objects: things of the program's that must last as long as some graph, or a launch of it,
//! needs them.

use std::any::Any;

use super::graph::GRAPHS;
use crate::abi::call::call_back;
use crate::abi::prelude::*;

/// The objects to which the program itself holds references, and how many.
static HELD: Table<Held> = Table::new(INVALID_VALUE);
/// A graph holds each reference separately, so their number is bounded.
const MAX_GRAPH_REFERENCES: u32 = 1 << 16;

struct Held {
    object: Arc<UserObject>,
    references: Mutex<u32>,
}

struct UserObject {
    handle: Handle,
    data: u64,
    destroy: extern "C" fn(u64),
}

impl Drop for UserObject {
    fn drop(&mut self) {
        call_back(|| (self.destroy)(self.data));
    }
}

api!(
    const FAMILY: Family = Family::Driver;

    #[runtime(cudaUserObjectCreate)]
    fn cuUserObjectCreate(
        object: Out<Handle>,
        data: u64,
        destroy: Option<extern "C" fn(u64)>,
        count: u32,
        flags: u32,
    ) -> Status {
        require(count != 0 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)?;
        let destroy = destroy.ok_or(INVALID_VALUE)?;
        let hold = |handle| Held {
            object: Arc::new(UserObject { handle, data, destroy }),
            references: Mutex::new(count),
        };
        object.make(|| Ok(HELD.add_with(hold)))
    }

    #[runtime(cudaUserObjectRetain)]
    fn cuUserObjectRetain(object: Handle, count: u32) -> Status {
        let held = HELD.get(object)?;
        let mut references = lock(&held.references);
        *references = references.checked_add(count).ok_or(INVALID_VALUE)?;
        Ok(())
    }

    #[runtime(cudaUserObjectRelease)]
    fn cuUserObjectRelease(object: Handle, count: u32) -> Status {
        let held = HELD.get(object)?;
        let mut references = lock(&held.references);
        *references = references.checked_sub(count).ok_or(INVALID_VALUE)?;
        if *references == 0 {
            HELD.forget(object);
        }
        Ok(())
    }

    #[runtime(cudaGraphRetainUserObject)]
    fn cuGraphRetainUserObject(graph: Handle, object: Handle, count: u32, flags: u32) -> Status {
        require(flags <= CU_GRAPH_USER_OBJECT_MOVE && (1..=MAX_GRAPH_REFERENCES).contains(&count))?;
        let graph = GRAPHS.get(graph)?;
        let kept = HELD.get(object)?.object.clone();
        if flags == CU_GRAPH_USER_OBJECT_MOVE {
            cuUserObjectRelease(object, count)?;
        }
        let references = std::iter::repeat_n(kept as rt::UserObject, count as usize);
        graph.shared.lock().user_objects.extend(references);
        Ok(())
    }

    #[runtime(cudaGraphReleaseUserObject)]
    fn cuGraphReleaseUserObject(graph: Handle, object: Handle, count: u32) -> Status {
        let graph = GRAPHS.get(graph)?;
        let is_it = |kept: &rt::UserObject| {
            (&**kept as &dyn Any).downcast_ref().is_some_and(|it: &UserObject| it.handle == object)
        };
        let mut locked = graph.shared.lock();
        require(locked.user_objects.iter().filter(|kept| is_it(kept)).count() >= count as usize)?;
        // The destructor is the program's, so it runs outside the lock.
        let released: Vec<_> =
            locked.user_objects.extract_if(.., |kept| is_it(kept)).take(count as usize).collect();
        drop(locked);
        drop(released);
        Ok(())
    }
);
