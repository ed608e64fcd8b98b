//! A copy of device memory from before a launch that runs at full speed.
//!
//! Compiled code keeps no variables and no history. If such a launch faults or is interrupted, it is
//! run again under trace from this copy. Copies are rationed, so that they cost little of the time.

use std::time::{Duration, Instant};

use softwarp_machine::routine::HeapBooks;
use softwarp_machine::{Allocation, Launch, Purpose};

/// The time for copies before each kernel's first launch, which is where most faults are.
const FOR_FIRST_LAUNCHES: Duration = Duration::from_millis(250);
/// That for all other launches, beside their share.
const FOR_OTHERS: Duration = Duration::from_millis(50);
/// Copies get a twentieth of the time that kernels take.
const SHARE: u32 = 20;
/// A cautious guess at the time to copy into fresh pages.
const NANOSECONDS_PER_BYTE: u64 = 1;

/// The time that copies may still take.
pub(crate) struct Budget {
    first_launches: Duration,
    others: Duration,
}

impl Default for Budget {
    fn default() -> Self {
        Self { first_launches: FOR_FIRST_LAUNCHES, others: FOR_OTHERS }
    }
}

impl Budget {
    /// Takes in the time of a launch.
    pub fn earn(&mut self, time: Duration) {
        self.others += time / SHARE;
    }

    /// Copies all memory, if there is time for that.
    pub fn snapshot(&mut self, launch: &Launch, is_first: bool) -> Option<Snapshot> {
        // What a kernel has asked of the device runtime cannot be undone.
        if launch.device_calls.is_some() {
            return None;
        }
        let left = if is_first { &mut self.first_launches } else { &mut self.others };
        let affords = |bytes: u64| Duration::from_nanos(bytes * NANOSECONDS_PER_BYTE) <= *left;
        let memory = &launch.memory;
        // This is quick to ask, but leaves out registered memory and reserved addresses.
        if left.is_zero() || !affords(memory.capacity() - memory.available()) {
            return None;
        }
        let start = Instant::now();
        let mut allocations = memory.allocations();
        allocations.sort_unstable_by_key(|allocation| allocation.address);
        let is_affordable = affords(allocations.iter().map(|allocation| allocation.size).sum());
        let snapshot = is_affordable.then(|| Snapshot::take(launch, allocations)).flatten();
        *left = left.saturating_sub(start.elapsed());
        snapshot
    }
}

pub(crate) struct Snapshot {
    /// In the order of their addresses.
    copies: Vec<(Allocation, Vec<u8>)>,
    heap: HeapBooks,
}

impl Snapshot {
    fn take(launch: &Launch, allocations: Vec<Allocation>) -> Option<Self> {
        let mut copies = Vec::new();
        for allocation in allocations {
            let mut bytes = vec![0; allocation.size as usize];
            launch.memory.read(allocation.address, &mut bytes).ok()?;
            copies.push((allocation, bytes));
        }
        Some(Self { copies, heap: launch.services.save_heap() })
    }

    /// Undoes the launch, which has ended.
    pub fn restore(self, launch: &Launch) {
        let memory = &launch.memory;
        for ((allocation, bytes), is_ours) in self.copies.iter().zip(self.reached(launch)) {
            if is_ours && memory.find(allocation.address) == Some(*allocation) {
                memory.restore(allocation.address, bytes).expect("it is still allocated");
            }
        }
        launch.services.restore_heap(self.heap, memory);
        launch.services.take_output();
    }

    /// Whether the kernel may have written each allocation. The host goes on writing the memory that
    /// it shares, so that counts only if a word that the kernel can read points into it.
    fn reached(&self, launch: &Launch) -> Vec<bool> {
        let is_shared = |allocation: &Allocation| {
            matches!(allocation.purpose, Purpose::Pinned | Purpose::Managed | Purpose::Registered)
        };
        let mut reached: Vec<bool> = self.copies.iter().map(|(it, _)| !is_shared(it)).collect();
        if !reached.contains(&false) {
            return reached;
        }
        let variables: Vec<u8> =
            launch.variables().iter().flat_map(|it| it.to_le_bytes()).collect();
        let mut unread = vec![&launch.params[..], &variables[..]];
        let own = self.copies.iter().filter(|(allocation, _)| !is_shared(allocation));
        unread.extend(own.map(|(_, bytes)| &bytes[..]));
        while let Some(bytes) = unread.pop() {
            for &word in bytes.as_chunks().0 {
                let address = u64::from_le_bytes(word);
                let after = self.copies.partition_point(|(it, _)| it.address <= address);
                if let Some(index) = after.checked_sub(1)
                    && address <= self.copies[index].0.end()
                    && !std::mem::replace(&mut reached[index], true)
                {
                    unread.push(&self.copies[index].1);
                }
            }
        }
        reached
    }
}
