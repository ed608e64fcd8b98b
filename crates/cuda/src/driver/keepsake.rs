//! User objects: things of the program's that must last as long as some graph, or a launch of it, needs them.

use std::any::Any;

use super::graph::GRAPHS;
use crate::abi::call::call_back;
use crate::abi::prelude::*;

/// The objects to which the program itself holds references, and how many.
static HELD: Table<Mutex<(Arc<UserObject>, u32)>> = Table::new(INVALID_VALUE);

/// The one flag of creation, which is required, and that of handing references to a graph.
const NO_DESTRUCTOR_SYNC: u32 = 1;
const MOVE: u32 = 1;
/// A graph holds each reference separately, so their number is bounded.
const MAX_GRAPH_REFERENCES: u32 = 1 << 16;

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
    #[also(cudaUserObjectCreate)]
    fn cuUserObjectCreate(
        object: Out<Handle>,
        data: u64,
        destroy: Option<extern "C" fn(u64)>,
        count: u32,
        flags: u32,
    ) -> Status {
        let destroy =
            destroy.filter(|_| count != 0 && flags == NO_DESTRUCTOR_SYNC).ok_or(INVALID_VALUE)?;
        object.make(|| {
            Ok(HELD.add_with(|handle| {
                Mutex::new((Arc::new(UserObject { handle, data, destroy }), count))
            }))
        })
    }

    #[also(cudaUserObjectRetain)]
    fn cuUserObjectRetain(object: Handle, count: u32) -> Status {
        let held = HELD.get(object)?;
        let references = &mut lock(&held).1;
        *references = references.checked_add(count).ok_or(INVALID_VALUE)?;
        Ok(())
    }

    #[also(cudaUserObjectRelease)]
    fn cuUserObjectRelease(object: Handle, count: u32) -> Status {
        let held = HELD.get(object)?;
        let references = &mut lock(&held).1;
        *references = references.checked_sub(count).ok_or(INVALID_VALUE)?;
        HELD.forget((*references == 0).then_some(object));
        Ok(())
    }

    #[also(cudaGraphRetainUserObject)]
    fn cuGraphRetainUserObject(graph: Handle, object: Handle, count: u32, flags: u32) -> Status {
        require(flags <= MOVE && (1..=MAX_GRAPH_REFERENCES).contains(&count))?;
        let (graph, kept) = (GRAPHS.get(graph)?, lock(&*HELD.get(object)?).0.clone());
        if flags == MOVE {
            cuUserObjectRelease(object, count)?;
        }
        graph
            .shared
            .lock()
            .keepsakes
            .extend(std::iter::repeat_n(kept as rt::Keepsake, count as usize));
        Ok(())
    }

    #[also(cudaGraphReleaseUserObject)]
    fn cuGraphReleaseUserObject(graph: Handle, object: Handle, count: u32) -> Status {
        let graph = GRAPHS.get(graph)?;
        let is_it = |kept: &rt::Keepsake| {
            (&**kept as &dyn Any).downcast_ref().is_some_and(|it: &UserObject| it.handle == object)
        };
        let mut locked = graph.shared.lock();
        require(locked.keepsakes.iter().filter(|kept| is_it(kept)).count() >= count as usize)?;
        // The destructor is the program's, so it runs outside the lock.
        let released: Vec<_> =
            locked.keepsakes.extract_if(.., |kept| is_it(kept)).take(count as usize).collect();
        drop(locked);
        drop(released);
        Ok(())
    }
);
