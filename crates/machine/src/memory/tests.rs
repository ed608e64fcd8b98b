use super::*;
use crate::Pool;

fn memory() -> Memory {
    Memory::with_size(256 << 20).unwrap()
}

struct Deaf;

impl Watcher for Deaf {
    fn allocated(&self, _: &Allocation) {}
    fn freed(&self, _: &Allocation) {}
    fn written(&self, _: u64, _: u64) {}
    fn copied(&self, _: u64, _: u64, _: u64) {}
}

#[test]
fn only_device_memory_is_accessible() {
    let memory = memory();
    let address = memory.allocate(100, Purpose::Device).unwrap();
    assert!(memory.is_accessible(address, 100));
    let host = [0_u8; 8];
    for outside in [0, memory.origin(), memory.valid().end - 3, u64::MAX - 1, host.as_ptr() as u64]
    {
        assert!(!memory.is_accessible(outside, 4), "{outside:#x}");
    }
    assert_eq!(memory.find(address + 99).map(|a| a.address), Some(address));
    assert_eq!(memory.find(address + 100), None);
    assert_eq!(memory.free(address + 1), Err(MemoryError::NotAllocated(address + 1)));
}

#[test]
fn registered_ranges_are_accessible_until_unregistered() {
    let memory = memory();
    let host = [0_u8; 64];
    let address = host.as_ptr() as u64;
    // SAFETY: no kernel runs, and `host` outlives its registration.
    let results = unsafe { [0, 32, 16].map(|offset| memory.register(address + offset, 32)) };
    assert_eq!(results, [Ok(()), Ok(()), Err(MemoryError::AlreadyRegistered(address + 16))]);
    assert!(memory.is_accessible(address + 8, 56) && !memory.is_accessible(address + 8, 57));
    memory.unregister(address).unwrap();
    assert!(!memory.is_accessible(address + 8, 4));
    // SAFETY: it is refused.
    assert!(unsafe { memory.register(Space::Shared.window() - 8, 16) }.is_err());
}

#[test]
fn allocating_and_freeing_for_ever_takes_no_more_room() {
    let memory = memory();
    let round =
        || [1, 700, 5 << 20, 40 << 20].map(|size| memory.allocate(size, Purpose::Device).unwrap());
    let free = |all: [u64; 4]| {
        for address in all {
            memory.free(address).unwrap();
        }
    };
    free(round());
    let valid = memory.valid();
    for _ in 0..1000 {
        free(round());
    }
    assert_eq!((memory.valid(), memory.available()), (valid, memory.capacity()));
    assert!(matches!(
        memory.allocate(u64::MAX, Purpose::Device),
        Err(MemoryError::OutOfMemory { .. })
    ));
}

#[test]
fn large_buffers_start_in_different_cache_sets() {
    let memory = memory();
    let offsets: Vec<_> =
        (0..7).map(|_| memory.allocate(4 << 20, Purpose::Device).unwrap() % 4096).collect();
    assert_eq!(offsets[0], 0, "the first of its size starts at a page");
    assert_eq!(offsets.iter().collect::<std::collections::BTreeSet<_>>().len(), 7);
}

#[test]
fn watched_allocations_are_apart_and_not_reused() {
    let memory = memory();
    memory.watch(Arc::new(Deaf));
    let first = memory.allocate(8, Purpose::Device).unwrap();
    memory.free(first).unwrap();
    assert!(memory.allocate(8, Purpose::Device).unwrap() >= first + 8 + SLACK);
}

#[test]
fn parallel_fills_and_copies_write_exactly_their_range() {
    let memory = memory();
    let pool = Pool::new(3);
    let size = 3 * 1_000_001;
    let [a, b] = [(); 2].map(|()| memory.allocate(size + 2, Purpose::Device).unwrap());
    memory.fill(&pool, a + 1, &[1, 2, 3], size / 3).unwrap();
    // SAFETY: both ranges were just allocated.
    unsafe { memory.copy(&pool, b, a, size + 2) };
    let mut bytes = vec![9; size as usize + 2];
    memory.read(b, &mut bytes).unwrap();
    assert!(bytes == [&[0], &[1, 2, 3].repeat(size as usize / 3)[..], &[0]].concat());
}

/// Whether the process can read a byte. The system reports a bad address in place of a signal.
fn is_readable(address: u64) -> bool {
    let (_reader, writer) = std::io::pipe().unwrap();
    // SAFETY: `write` only reads, and checks the address itself.
    unsafe { libc::write(std::os::fd::AsRawFd::as_raw_fd(&writer), address as *const _, 1) == 1 }
}

#[test]
fn a_guard_follows_the_slack_as_device_memory_grows() {
    let memory = memory();
    let slack_pages = SLACK.next_multiple_of(page_size());
    for (size, max_gap) in
        [(1, slack_pages), (200 << 10, slack_pages), (9 << 20, SLACK + HUGE_PAGE)]
    {
        memory.allocate(size, Purpose::Device).unwrap();
        let valid = memory.valid();
        assert!(is_readable(valid.start - SLACK));
        assert!(is_readable(valid.end + SLACK - 1));
        assert!(!is_readable(valid.end + max_gap), "after {size} bytes");
    }
    if slack_pages < MARGIN {
        assert!(!is_readable(memory.valid().start - slack_pages - 1));
    }
}

#[test]
fn full_device_memory_still_has_its_slack_and_its_guard() {
    let memory = Memory::with_size(MIN_RESERVED).unwrap();
    while memory.allocate(ALIGNMENT, Purpose::Device).is_ok() {}
    assert_eq!(memory.available(), 0);
    assert!(is_readable(memory.valid().end + SLACK - 1));
    assert!(!is_readable(memory.reserved().end - GUARD));
}

#[test]
fn a_blocks_memory_has_slack_and_then_a_guard_on_each_side() {
    let memory = GuardedMemory::new(5000).unwrap();
    assert!(memory.size() >= 5000);
    let first = memory.start() as u64 - SLACK;
    let end = memory.start() as u64 + memory.size() + SLACK;
    assert_eq!([first - 1, first, end - 1, end].map(is_readable), [false, true, true, false]);
    assert!(GuardedMemory::new(u64::MAX - 1).is_none());
}
