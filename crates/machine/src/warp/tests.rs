use std::sync::Arc;

use softwarp_ir::{Access, Atomic, Binary, Space};

use super::*;
use crate::{FULL, Footprint, Lanes, Memory, Purpose, Storage};

fn with_warp(test: impl FnOnce(Warp<'_>, u64)) {
    let memory = Arc::new(Memory::with_size(0).unwrap());
    let buffer = memory.allocate(1024, Purpose::Device).unwrap();
    let launch = Launch::new(memory, [1; 3], [64, 1, 1], vec![7; 8]);
    let footprint = Footprint { shared: 256, local: 32, uses_stack: false };
    let cta = Cta::new(Storage::new(&launch, footprint, None).unwrap(), 0);
    test(Warp { launch: &launch, cta: &cta, number: 1 }, buffer);
}

#[test]
fn one_generic_access_reaches_a_different_space_in_each_lane() {
    with_warp(|warp, buffer| {
        let starts = [buffer, Space::Shared.window(), Space::Local.window()];
        let address = Lanes::from_b64(|lane| {
            starts[lane % 3] + if lane % 3 == 2 { 8 } else { 8 * lane as u64 }
        });
        let access = Access::weak(Space::Generic, 8);
        let value = Lanes::from_b64(|lane| !(lane as u64) << 20);
        let mut loaded = [Lanes::ZERO];
        warp.store(access, FULL, &address, &[value]).unwrap();
        warp.load(access, FULL, &address, &mut loaded).unwrap();
        assert_eq!(loaded, [value]);
    });
}

#[test]
fn bad_accesses_name_their_lane_and_cause() {
    with_warp(|warp, buffer| {
        let store = |generic: u64| {
            let fault = warp.store(
                Access::weak(Space::Generic, 4),
                1 << 5,
                &Lanes::from_b64(|_| generic),
                &[Lanes::ZERO],
            );
            fault.map_err(|fault| (fault.lane, fault.kind.to_string())).unwrap_err()
        };
        assert_eq!(
            store(0),
            (5, "out-of-bounds write of 4 bytes at global address 0x0".to_owned())
        );
        assert!(store(buffer + 2).1.starts_with("misaligned"));
        assert!(store(Space::Shared.window() + 256).1.ends_with("shared address 0x100"));
        assert!(store(Space::Local.window() + 32).1.ends_with("local address 0x20"));
        assert!(store(Space::Param.window()).1.ends_with("does not allow"));
    });
}

#[test]
fn lanes_take_their_turns_at_an_atomic_from_the_lowest_up() {
    with_warp(|warp, buffer| {
        let address = Lanes::from_b64(|lane| buffer + 4 * (lane as u64 / 16));
        let mut old = [Lanes::ZERO];
        let add = Atomic::Integer(Binary::Add);
        let access = Access::weak(Space::Global, 4);
        warp.atomic(add, access, FULL, &address, &[Lanes::from_b32(|_| 3)], &mut old).unwrap();
        assert_eq!(old, [Lanes::from_b32(|lane| lane as u32 % 16 * 3)]);
        assert_eq!(warp.read(0, buffer, 8), Ok(48 << 32 | 48));
    });
}
