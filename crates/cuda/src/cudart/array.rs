//! Arrays, textures and surfaces, which the runtime API describes in structures of its own.

use super::copy::{Extent, Pitched};
use crate::abi::prelude::*;
use crate::driver::array::{self, ARRAYS, Descriptor, MIPMAPS};
use crate::driver::texture::{self, ResourceDescription, SamplerDescription, View};
use crate::driver::{device, memory};

const SIGNED: u32 = 0;
const UNSIGNED: u32 = 1;
const FLOAT: u32 = 2;
/// The kind and bits of a channel, and the driver's code for them.
const FORMATS: [(u32, u32, u32); 8] = [
    (UNSIGNED, 8, 1),
    (UNSIGNED, 16, 2),
    (UNSIGNED, 32, 3),
    (SIGNED, 8, 8),
    (SIGNED, 16, 9),
    (SIGNED, 32, 10),
    (FLOAT, 16, 0x10),
    (FLOAT, 32, 0x20),
];
/// The twelve normalised kinds have the same order in both APIs, from these.
const FIRST_NORMALISED: (u32, u32) = (5, 0xc0);

/// `cudaChannelFormatDesc`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Channels {
    bits: [u32; 4],
    kind: u32,
}

impl Channels {
    /// The driver's format and count of channels.
    fn to_driver(self) -> Result<(u32, u32)> {
        let count = self.bits.iter().take_while(|&&bits| bits == self.bits[0]).count();
        let plain = FORMATS
            .iter()
            .find(|format| (format.0, format.1) == (self.kind, self.bits[0]))
            .map(|format| format.2);
        let normalised = self
            .kind
            .checked_sub(FIRST_NORMALISED.0)
            .filter(|&n| n < 12)
            .map(|n| FIRST_NORMALISED.1 + n);
        let format = plain
            .or(normalised)
            .filter(|_| count != 3 && self.bits[count..].iter().all(|&bits| bits == 0));
        Ok((format.ok_or(INVALID_CHANNEL_DESCRIPTOR)?, count as u32))
    }

    fn from_driver(format: u32, count: u32) -> Self {
        let (kind, bits) = match (
            FORMATS.iter().find(|known| known.2 == format),
            format.checked_sub(FIRST_NORMALISED.1),
        ) {
            (Some(&(kind, bits, _)), _) => (kind, bits),
            (_, Some(n)) => (FIRST_NORMALISED.0 + n, 8 << (n / 3 % 2)),
            _ => return Self::default(),
        };
        Self { bits: [0, 1, 2, 3].map(|channel| if channel < count { bits } else { 0 }), kind }
    }

    fn array(self, size: Extent, flags: u32) -> Result<Descriptor> {
        let (format, channels) = self.to_driver()?;
        Ok(Descriptor { size: size.0, format, channels, flags })
    }
}

/// `cudaResourceDesc`, with its union laid out as for pitched memory.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Resource {
    kind: u32,
    target: u64,
    channels: Channels,
    width: u64,
    height: u64,
    pitch: u64,
}

impl Resource {
    fn to_driver(self) -> Result<ResourceDescription> {
        let Self { kind, target, width, height, pitch, .. } = self;
        let (format, channels) =
            if kind < texture::OF_LINEAR { (0, 0) } else { self.channels.to_driver()? };
        Ok(ResourceDescription {
            kind,
            target,
            format,
            channels,
            width,
            height,
            pitch,
            ..ResourceDescription::default()
        })
    }
}

/// `cudaTextureDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Sampler {
    address: [u32; 3],
    filter: u32,
    read_as_fraction: u32,
    srgb: u32,
    border: [f32; 4],
    normalized_coordinates: u32,
    anisotropy: u32,
    mipmap_filter: u32,
    level_bias: f32,
    levels: [f32; 2],
    exact_trilinear: u32,
    seamless_cube: u32,
}

impl Sampler {
    fn to_driver(self, format: u32) -> Result<SamplerDescription> {
        let Self { address, filter, border, anisotropy, mipmap_filter, level_bias, levels, .. } =
            self;
        let integers = FORMATS.iter().find(|known| known.2 == format && known.0 != FLOAT);
        match integers {
            Some((_, 32, _)) if self.read_as_fraction != 0 => return Err(INVALID_NORM_SETTING),
            Some(_) if self.read_as_fraction == 0 && filter != 0 => {
                return Err(INVALID_FILTER_SETTING);
            }
            _ => {}
        }
        let flag = |on: bool, flag: u32| if on { flag } else { 0 };
        let flags = flag(self.read_as_fraction == 0, texture::READ_AS_INTEGER)
            | flag(self.normalized_coordinates != 0, texture::NORMALIZED_COORDINATES)
            | flag(self.srgb != 0, texture::SRGB)
            | flag(self.exact_trilinear != 0, texture::EXACT_TRILINEAR)
            | flag(self.seamless_cube != 0, texture::SEAMLESS_CUBE);
        Ok(SamplerDescription {
            address,
            filter,
            flags,
            anisotropy,
            mipmap_filter,
            level_bias,
            levels,
            border,
            reserved: [0; 12],
        })
    }

    fn from_driver(sampler: SamplerDescription) -> Self {
        let SamplerDescription {
            address,
            filter,
            flags,
            anisotropy,
            mipmap_filter,
            level_bias,
            levels,
            border,
            ..
        } = sampler;
        let has = |flag| u32::from(flags & flag != 0);
        Self {
            address,
            filter,
            read_as_fraction: 1 - has(texture::READ_AS_INTEGER),
            srgb: has(texture::SRGB),
            border,
            normalized_coordinates: has(texture::NORMALIZED_COORDINATES),
            anisotropy,
            mipmap_filter,
            level_bias,
            levels,
            exact_trilinear: has(texture::EXACT_TRILINEAR),
            seamless_cube: has(texture::SEAMLESS_CUBE),
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudaCreateChannelDesc(x: u32, y: u32, z: u32, w: u32, kind: u32) -> Channels {
    Channels { bits: [x, y, z, w], kind }
}

api!(
    fn cudaMalloc3D(out: Out<Pitched>, size: Extent) -> Status {
        let [width, height, depth] = size.0;
        out.make(|| {
            let (address, pitch) = memory::allocate_pitched(width, height.saturating_mul(depth))?;
            Ok(Pitched { address, pitch, width, height })
        })
    }

    fn cudaMallocArray(
        array: Out<Handle>,
        channels: In<Channels>,
        width: u64,
        height: u64,
        flags: u32,
    ) -> Status {
        cudaMalloc3DArray(array, channels, Extent([width, height, 0]), flags)
    }

    fn cudaMalloc3DArray(
        array: Out<Handle>,
        channels: In<Channels>,
        size: Extent,
        flags: u32,
    ) -> Status {
        array::create(array, channels.get()?.array(size, flags)?)
    }

    fn cudaMallocMipmappedArray(
        mipmap: Out<Handle>,
        channels: In<Channels>,
        size: Extent,
        levels: u32,
        flags: u32,
    ) -> Status {
        array::create_mipmap(mipmap, channels.get()?.array(size, flags)?, levels)
    }

    fn cudaFreeArray(array: Handle) -> Status {
        if array == 0 { Ok(()) } else { array::cuArrayDestroy(array) }
    }

    fn cudaFreeMipmappedArray(mipmap: Handle) -> Status {
        if mipmap == 0 { Ok(()) } else { array::cuMipmappedArrayDestroy(mipmap) }
    }

    fn cudaArrayGetInfo(
        channels: Out<Channels>,
        size: Out<Extent>,
        flags: Out<u32>,
        array: Handle,
    ) -> Status {
        let descriptor = ARRAYS.get(array)?.descriptor;
        channels.offer(Channels::from_driver(descriptor.format, descriptor.channels));
        size.offer(Extent(descriptor.size));
        flags.offer(descriptor.flags);
        Ok(())
    }

    fn cudaGetChannelDesc(channels: Out<Channels>, array: Handle) -> Status {
        require(!channels.is_null())?;
        cudaArrayGetInfo(channels, Out::NULL, Out::NULL, array)
    }

    fn cudaDeviceGetTexture1DLinearMaxWidth(
        width: Out<u64>,
        channels: In<Channels>,
        device: i32,
    ) -> Status {
        let (format, count) = channels.get()?.to_driver()?;
        device::cuDeviceGetTexture1DLinearMaxWidth(width, format, count, device)
    }

    fn cudaCreateTextureObject(
        out: Out<u64>,
        resource: In<Resource>,
        sampler: In<Sampler>,
        view: In<View>,
    ) -> Status {
        let resource = resource.get()?.to_driver()?;
        let format = match resource.kind {
            // A view may show the texels in any format.
            _ if !view.is_null() => 0,
            texture::OF_ARRAY => ARRAYS.get(resource.target)?.descriptor.format,
            texture::OF_MIPMAP => MIPMAPS.get(resource.target)?.whole.descriptor.format,
            _ => resource.format,
        };
        texture::create(out, resource, Some(sampler.get()?.to_driver(format)?), view)
    }

    fn cudaCreateSurfaceObject(out: Out<u64>, resource: In<Resource>) -> Status {
        texture::create(out, resource.get()?.to_driver()?, None, In::NULL)
    }

    #[also(cudaGetSurfaceObjectResourceDesc)]
    fn cudaGetTextureObjectResourceDesc(out: Out<Resource>, handle: u64) -> Status {
        let ResourceDescription { kind, target, format, channels, width, height, pitch, .. } =
            texture::object(handle)?.resource;
        out.set(Resource {
            kind,
            target,
            channels: Channels::from_driver(format, channels),
            width,
            height,
            pitch,
        })
    }

    fn cudaGetTextureObjectTextureDesc(out: Out<Sampler>, handle: u64) -> Status {
        out.set(Sampler::from_driver(texture::object(handle)?.sampler.ok_or(INVALID_VALUE)?))
    }
);
