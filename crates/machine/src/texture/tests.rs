//! Reads and writes through handles, at every vector level.

use std::sync::Arc;

use softwarp_ir::{Boundary, Detail, Geometry, SurfaceAccess, TextureRead};

use super::*;
use crate::{FULL, FaultKind, LaneFault, Lanes, Launch, Level, Memory, Purpose, Simd};

const PLANE: TextureRead = TextureRead {
    geometry: Geometry::D2,
    layered: false,
    integer: false,
    detail: Detail::Base,
    gather: None,
    sampler: false,
    offsets: false,
};

/// A launch, and an array of 4 by 2 bytes: 0, 10, 20, 30, and then 100 to 130. Its second level
/// holds 200 and 250.
fn scene(levels: u32) -> (Launch, Resource) {
    let memory = Arc::new(Memory::with_size(1 << 24).unwrap());
    let address = memory.allocate(10, Purpose::Array).unwrap();
    memory.write(address, &[0, 10, 20, 30, 100, 110, 120, 130, 200, 250]).unwrap();
    let format = Format::new(Channel::U8, 1).unwrap();
    let layout =
        ArrayLayout { format, width: 4, height: 2, depth: 0, layered: false, cube: false, levels };
    (Launch::new(memory, [1; 3], [32, 1, 1], Vec::new()), Resource::Array { address, layout })
}

/// Lane `i` has `values[i]`, and the idle lanes have NaN.
fn floats(values: &[f32]) -> Lanes {
    Lanes::from_b32(|lane| values.get(lane).unwrap_or(&f32::NAN).to_bits())
}

/// The first result of the first `count` lanes.
fn read(
    launch: &Launch,
    form: TextureRead,
    count: usize,
    args: &[Lanes],
) -> Result<Vec<u32>, LaneFault> {
    let [first, others @ ..] = [Simd::Baseline, Simd::Avx2, Simd::Avx512].map(|simd| {
        let mut results = [Lanes::ZERO; 4];
        sample::run(Level::at_most(simd), form, launch, FULL >> (32 - count), args, &mut results)?;
        Ok(results[0].b32()[..count].to_vec())
    });
    assert!(others.iter().all(|other| *other == first));
    first
}

fn integers() -> Sampler {
    Sampler { read_as_integer: true, ..Sampler::default() }
}

#[test]
fn each_address_mode_continues_the_texture() {
    let (mut launch, resource) = scene(1);
    let at = [floats(&[-0.3, 0.3, 1.1, f32::INFINITY]), floats(&[0.9; 4])];
    for (mode, wanted) in [
        (AddressMode::Wrap, [120, 110, 100, 100]),
        (AddressMode::Clamp, [100, 110, 130, 130]),
        (AddressMode::Mirror, [110, 110, 130, 100]),
        (AddressMode::Border, [0, 110, 0, 0]),
    ] {
        let sampler = Sampler { address: [mode; 3], normalized_coordinates: true, ..integers() };
        let handle = launch.textures.create_texture(resource, sampler).unwrap();
        assert_eq!(
            read(&launch, PLANE, 4, &[Lanes::from_b64(|_| handle), at[0], at[1]]).unwrap(),
            wanted,
            "{mode:?}"
        );
    }
}

#[test]
fn lanes_may_name_different_textures_and_samplers() {
    let (mut launch, resource) = scene(1);
    let smooth = Sampler { filter: Filter::Linear, ..integers() };
    let [point, linear] = [integers(), smooth]
        .map(|sampler| launch.textures.create_texture(resource, sampler).unwrap());
    let handles = [point, linear, launch.textures.create_reference(), 99];
    let args = [Lanes::from_b64(|lane| handles[lane % 4]), floats(&[2.0; 4]), floats(&[0.75; 4])];
    assert_eq!(read(&launch, PLANE, 3, &args).unwrap(), [20, 40, 0]);
    assert!(matches!(
        read(&launch, PLANE, 4, &args),
        Err(LaneFault { lane: 3, kind: FaultKind::BadOperand(_) })
    ));
    let independent = [Lanes::from_b64(|_| point), args[0], args[1], args[2]];
    assert_eq!(
        read(&launch, TextureRead { sampler: true, ..PLANE }, 2, &independent).unwrap(),
        [20, 40]
    );
}

#[test]
fn levels_are_chosen_and_blended_lane_by_lane() {
    let (mut launch, resource) = scene(2);
    let sampler = Sampler { mipmap_filter: Filter::Linear, max_level: 5.0, ..integers() };
    let handle = launch.textures.create_texture(resource, sampler).unwrap();
    let args = [
        Lanes::from_b64(|_| handle),
        floats(&[0.9; 4]),
        floats(&[0.1; 4]),
        floats(&[-1.0, 0.5, 1.0, 9.0]),
    ];
    assert_eq!(
        read(&launch, TextureRead { detail: Detail::Level, ..PLANE }, 4, &args).unwrap(),
        [30, 140, 250, 250]
    );
}

#[test]
fn a_texture_over_host_memory_is_a_fault() {
    let (mut launch, _) = scene(1);
    let secret = [7u8; 64];
    let format = Format::new(Channel::U8, 1).unwrap();
    let resource = Resource::Linear { address: secret.as_ptr() as u64, format, bytes: 64 };
    let handle = launch.textures.create_texture(resource, integers()).unwrap();
    let fetch = TextureRead { geometry: Geometry::D1, integer: true, ..PLANE };
    assert!(read(&launch, fetch, 1, &[Lanes::from_b64(|_| handle), Lanes::ZERO]).is_err());
}

#[test]
fn a_surface_clamps_drops_or_faults_outside() {
    let (mut launch, resource) = scene(1);
    let handle = launch.textures.create_surface(resource).unwrap();
    let access = |boundary| SurfaceAccess {
        geometry: Geometry::D2,
        layered: false,
        formatted: false,
        bytes: 1,
        count: 1,
        boundary,
    };
    let args = [
        Lanes::from_b64(|_| handle),
        Lanes::from_b32(|lane| 3 * lane as u32),
        Lanes::ZERO,
        Lanes::from_b32(|lane| 7 + lane as u32),
    ];
    surface::store(access(Boundary::Zero), &launch, 0b111, &args).unwrap();
    let load = |boundary| {
        let mut result = [Lanes::ZERO];
        surface::load(access(boundary), &launch, 0b111, &args[..3], &mut result)
            .map(|()| result[0].b32()[..3].to_vec())
    };
    assert_eq!(
        (load(Boundary::Zero), load(Boundary::Clamp)),
        (Ok(vec![7, 8, 0]), Ok(vec![7, 8, 8]))
    );
    assert_eq!(load(Boundary::Trap).unwrap_err().lane, 2);
}
