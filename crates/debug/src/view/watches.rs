//! The memory that a watchpoint covers: finding it, describing it, and showing its value.

use softwarp_ir::{Space, cluster};

use super::{FrameView, View};
use crate::Result;
use crate::breakpoints::{Owner, Watch};
use crate::expression::{self, Place, Value};
use crate::protocol::Index;
use crate::trace::Thread;

impl View<'_> {
    /// The memory that an expression names in a frame.
    pub fn watch(&self, id: u32, text: &str, frame: &FrameView<'_>) -> Result<Watch> {
        let value = frame.evaluate(text)?;
        let mut start = match value.place {
            Place::Memory(address) if value.ty.size > 0 => address,
            Place::Memory(_) => {
                return Err(format!(
                    "`{text}` has no known size; watch a part, as in `{text}[0]@8`"
                ));
            }
            Place::Missing(why) => return Err(format!("`{text}` is {why}")),
            Place::Bytes(_) => {
                return Err(format!(
                    "`{text}` is not in memory; use a breakpoint with a condition"
                ));
            }
        };
        expression::Memory::read(frame, start, &mut [0])?;
        let owner = match (Space::resolve(start), frame.thread()) {
            ((Space::Global, _), _) => Owner::Device,
            ((Space::Local, _), Some(thread)) => Owner::Thread(thread),
            ((Space::Shared, address), Some(thread)) => {
                let (rank, offset) = cluster::split(address as u32);
                start = Space::Shared.window() + u64::from(offset);
                let owner = self.threads.find(thread.cta).and_then(|own| self.peer(own, rank));
                Owner::Cta(owner.ok_or("the block that has that memory has not begun")?.cta.number)
            }
            _ => {
                return Err(format!("`{text}` is an argument of the kernel, which nothing writes"));
            }
        };
        let range = start..start.saturating_add(value.ty.size);
        Ok(Watch { id, owner, launch: self.session.number, range, ty: value.ty })
    }

    pub fn describe_watch(&self, watch: &Watch) -> String {
        let size = watch.ty.size;
        let (_, address) = Space::resolve(watch.range.start);
        let bytes = if size == 1 { "1 byte".to_owned() } else { format!("{size} bytes") };
        match watch.owner {
            Owner::Device => format!("{bytes} of global memory at {address:#x}"),
            Owner::Cta(cta) => {
                let block = Index(self.session.id_of(Thread { cta, number: 0 }).block);
                format!("{bytes} at offset {address} of the shared memory of block {block}")
            }
            Owner::Thread(thread) => {
                let id = self.session.id_of(thread);
                format!("{bytes} at offset {address} of the local memory of {id}")
            }
        }
    }

    pub fn watched_value(&self, watch: &Watch) -> String {
        let reader = self.reader(match watch.owner {
            Owner::Device => None,
            Owner::Cta(cta) => Some(Thread { cta, number: 0 }),
            Owner::Thread(thread) => Some(thread),
        });
        let value = Value { ty: watch.ty.clone(), place: Place::Memory(watch.range.start) };
        expression::format(&value, None, &reader).unwrap_or_else(|error| format!("<{error}>"))
    }
}
