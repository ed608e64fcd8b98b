//! Arrays, textures and surfaces, which the runtime API describes in structures of its own.

use std::mem::offset_of;

use crate::abi::prelude::*;
use crate::driver::array::{self, ARRAYS, MIPMAPS};
use crate::driver::texture::{self, ResourceDescription};
use crate::driver::{device, memory};

/// A channel's kind and bits in the runtime API, and the driver's format for them.
#[derive(Clone, Copy)]
struct Channel {
    kind: u32,
    bits: i32,
    format: u32,
}

const fn channel(kind: u32, bits: i32, format: u32) -> Channel {
    Channel { kind, bits, format }
}

const CHANNELS: [Channel; 20] = [
    channel(cudaChannelFormatKindUnsigned, 8, CU_AD_FORMAT_UNSIGNED_INT8),
    channel(cudaChannelFormatKindUnsigned, 16, CU_AD_FORMAT_UNSIGNED_INT16),
    channel(cudaChannelFormatKindUnsigned, 32, CU_AD_FORMAT_UNSIGNED_INT32),
    channel(cudaChannelFormatKindSigned, 8, CU_AD_FORMAT_SIGNED_INT8),
    channel(cudaChannelFormatKindSigned, 16, CU_AD_FORMAT_SIGNED_INT16),
    channel(cudaChannelFormatKindSigned, 32, CU_AD_FORMAT_SIGNED_INT32),
    channel(cudaChannelFormatKindFloat, 16, CU_AD_FORMAT_HALF),
    channel(cudaChannelFormatKindFloat, 32, CU_AD_FORMAT_FLOAT),
    channel(cudaChannelFormatKindUnsignedNormalized8X1, 8, CU_AD_FORMAT_UNORM_INT8X1),
    channel(cudaChannelFormatKindUnsignedNormalized8X2, 8, CU_AD_FORMAT_UNORM_INT8X2),
    channel(cudaChannelFormatKindUnsignedNormalized8X4, 8, CU_AD_FORMAT_UNORM_INT8X4),
    channel(cudaChannelFormatKindUnsignedNormalized16X1, 16, CU_AD_FORMAT_UNORM_INT16X1),
    channel(cudaChannelFormatKindUnsignedNormalized16X2, 16, CU_AD_FORMAT_UNORM_INT16X2),
    channel(cudaChannelFormatKindUnsignedNormalized16X4, 16, CU_AD_FORMAT_UNORM_INT16X4),
    channel(cudaChannelFormatKindSignedNormalized8X1, 8, CU_AD_FORMAT_SNORM_INT8X1),
    channel(cudaChannelFormatKindSignedNormalized8X2, 8, CU_AD_FORMAT_SNORM_INT8X2),
    channel(cudaChannelFormatKindSignedNormalized8X4, 8, CU_AD_FORMAT_SNORM_INT8X4),
    channel(cudaChannelFormatKindSignedNormalized16X1, 16, CU_AD_FORMAT_SNORM_INT16X1),
    channel(cudaChannelFormatKindSignedNormalized16X2, 16, CU_AD_FORMAT_SNORM_INT16X2),
    channel(cudaChannelFormatKindSignedNormalized16X4, 16, CU_AD_FORMAT_SNORM_INT16X4),
];

/// The bytes of a `cudaResourceDesc` that count. Before CUDA 13 it ends there.
const RESOURCE_BYTES: usize =
    offset_of!(cudaResourceDesc, res) + size_of::<cudaResourceDesc_res_pitch2D>();

/// The driver's format and count of channels.
fn format_of(description: cudaChannelFormatDesc) -> Result<(u32, u32)> {
    let cudaChannelFormatDesc { x, y, z, w, f: kind } = description;
    let count = match [y, z, w] {
        [0, 0, 0] => 1,
        others if others == [x, 0, 0] => 2,
        others if others == [x, x, x] => 4,
        _ => return Err(INVALID_CHANNEL_DESCRIPTOR),
    };
    let channel = CHANNELS.iter().find(|channel| channel.kind == kind && channel.bits == x);
    Ok((channel.ok_or(INVALID_CHANNEL_DESCRIPTOR)?.format, count))
}

/// The reverse. The description of an array's resource has no format, and gets all zeros.
fn channels_of(format: u32, count: u32) -> cudaChannelFormatDesc {
    let Some(channel) = CHANNELS.iter().find(|channel| channel.format == format) else {
        return cudaChannelFormatDesc::default();
    };
    let [x, y, z, w] = [0, 1, 2, 3].map(|index| if index < count { channel.bits } else { 0 });
    cudaChannelFormatDesc { x, y, z, w, f: channel.kind }
}

fn array_descriptor(
    channels: In<cudaChannelFormatDesc>,
    size: cudaExtent,
    flags: u32,
) -> Result<CUDA_ARRAY3D_DESCRIPTOR> {
    let (format, count) = format_of(channels.get()?)?;
    Ok(CUDA_ARRAY3D_DESCRIPTOR {
        Width: size.width,
        Height: size.height,
        Depth: size.depth,
        Format: format,
        NumChannels: count,
        Flags: flags,
        ..Default::default()
    })
}

fn resource_of(description: In<cudaResourceDesc>) -> Result<ResourceDescription> {
    let description = description.get_prefix(RESOURCE_BYTES)?;
    // Each of the union's other members has the first fields of this one.
    let fields = description.res.pitch2D();
    let (format, channels) = match description.resType {
        cudaResourceTypeArray | cudaResourceTypeMipmappedArray => (0, 0),
        _ => format_of(fields.desc)?,
    };
    Ok(ResourceDescription {
        kind: description.resType,
        target: fields.devPtr,
        format,
        channels,
        width: fields.width,
        height: fields.height,
        pitch: fields.pitchInBytes,
    })
}

/// Refuses what the runtime API refuses to do with integer texels, and the driver ignores.
fn check_sampler(sampler: &cudaTextureDesc, format: u32) -> Status {
    let is_integer = |channel: &&Channel| {
        matches!(channel.kind, cudaChannelFormatKindSigned | cudaChannelFormatKindUnsigned)
    };
    let Some(channel) = CHANNELS.iter().filter(is_integer).find(|it| it.format == format) else {
        return Ok(());
    };
    match sampler.readMode {
        cudaReadModeElementType if sampler.filterMode != cudaFilterModePoint => {
            Err(INVALID_FILTER_SETTING)
        }
        cudaReadModeElementType => Ok(()),
        _ if channel.bits == 32 => Err(INVALID_NORM_SETTING),
        _ => Ok(()),
    }
}

fn sampler_to_driver(sampler: &cudaTextureDesc) -> CUDA_TEXTURE_DESC {
    let flag = |on: bool, flag: u32| if on { flag } else { 0 };
    CUDA_TEXTURE_DESC {
        addressMode: sampler.addressMode,
        filterMode: sampler.filterMode,
        flags: flag(sampler.readMode == cudaReadModeElementType, CU_TRSF_READ_AS_INTEGER)
            | flag(sampler.normalizedCoords != 0, CU_TRSF_NORMALIZED_COORDINATES)
            | flag(sampler.sRGB != 0, CU_TRSF_SRGB)
            | flag(
                sampler.disableTrilinearOptimization != 0,
                CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION,
            )
            | flag(sampler.seamlessCubemap != 0, CU_TRSF_SEAMLESS_CUBEMAP),
        maxAnisotropy: sampler.maxAnisotropy,
        mipmapFilterMode: sampler.mipmapFilterMode,
        mipmapLevelBias: sampler.mipmapLevelBias,
        minMipmapLevelClamp: sampler.minMipmapLevelClamp,
        maxMipmapLevelClamp: sampler.maxMipmapLevelClamp,
        borderColor: sampler.borderColor,
        ..Default::default()
    }
}

fn sampler_from_driver(sampler: &CUDA_TEXTURE_DESC) -> cudaTextureDesc {
    let has = |flag| sampler.flags & flag != 0;
    cudaTextureDesc {
        addressMode: sampler.addressMode,
        filterMode: sampler.filterMode,
        readMode: match has(CU_TRSF_READ_AS_INTEGER) {
            true => cudaReadModeElementType,
            false => cudaReadModeNormalizedFloat,
        },
        sRGB: has(CU_TRSF_SRGB).into(),
        borderColor: sampler.borderColor,
        normalizedCoords: has(CU_TRSF_NORMALIZED_COORDINATES).into(),
        maxAnisotropy: sampler.maxAnisotropy,
        mipmapFilterMode: sampler.mipmapFilterMode,
        mipmapLevelBias: sampler.mipmapLevelBias,
        minMipmapLevelClamp: sampler.minMipmapLevelClamp,
        maxMipmapLevelClamp: sampler.maxMipmapLevelClamp,
        disableTrilinearOptimization: has(CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION).into(),
        seamlessCubemap: has(CU_TRSF_SEAMLESS_CUBEMAP).into(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudaCreateChannelDesc(
    x: i32,
    y: i32,
    z: i32,
    w: i32,
    f: u32,
) -> cudaChannelFormatDesc {
    cudaChannelFormatDesc { x, y, z, w, f }
}

api!(
    const FAMILY: Family = Family::Runtime;

    fn cudaMallocPitch(address: Out<u64>, pitch: Out<u64>, width: u64, height: u64) -> Status {
        memory::allocate_pitched_into(address, pitch, width, height)
    }

    fn cudaMalloc3D(out: Out<cudaPitchedPtr>, size: cudaExtent) -> Status {
        out.make(|| {
            let rows = size.height.saturating_mul(size.depth);
            let (ptr, pitch) = memory::allocate_pitched(size.width, rows)?;
            Ok(cudaPitchedPtr { ptr, pitch, xsize: size.width, ysize: size.height })
        })
    }

    fn cudaMallocArray(
        array: Out<Handle>,
        channels: In<cudaChannelFormatDesc>,
        width: u64,
        height: u64,
        flags: u32,
    ) -> Status {
        cudaMalloc3DArray(array, channels, cudaExtent { width, height, depth: 0 }, flags)
    }

    fn cudaMalloc3DArray(
        array: Out<Handle>,
        channels: In<cudaChannelFormatDesc>,
        size: cudaExtent,
        flags: u32,
    ) -> Status {
        array::create(array, array_descriptor(channels, size, flags)?)
    }

    fn cudaMallocMipmappedArray(
        mipmap: Out<Handle>,
        channels: In<cudaChannelFormatDesc>,
        size: cudaExtent,
        levels: u32,
        flags: u32,
    ) -> Status {
        array::create_mipmap(mipmap, array_descriptor(channels, size, flags)?, levels)
    }

    fn cudaFreeArray(array: Handle) -> Status {
        if array == 0 { Ok(()) } else { array::cuArrayDestroy(array) }
    }

    fn cudaFreeMipmappedArray(mipmap: Handle) -> Status {
        if mipmap == 0 { Ok(()) } else { array::cuMipmappedArrayDestroy(mipmap) }
    }

    fn cudaArrayGetInfo(
        channels: Out<cudaChannelFormatDesc>,
        size: Out<cudaExtent>,
        flags: Out<u32>,
        array: Handle,
    ) -> Status {
        let array = ARRAYS.get(array)?.descriptor;
        channels.set_if_present(channels_of(array.Format, array.NumChannels));
        size.set_if_present(cudaExtent {
            width: array.Width,
            height: array.Height,
            depth: array.Depth,
        });
        flags.set_if_present(array.Flags);
        Ok(())
    }

    fn cudaGetChannelDesc(channels: Out<cudaChannelFormatDesc>, array: Handle) -> Status {
        require(!channels.is_null())?;
        cudaArrayGetInfo(channels, Out::NULL, Out::NULL, array)
    }

    fn cudaDeviceGetTexture1DLinearMaxWidth(
        width: Out<u64>,
        channels: In<cudaChannelFormatDesc>,
        device: i32,
    ) -> Status {
        let (format, count) = format_of(channels.get()?)?;
        device::cuDeviceGetTexture1DLinearMaxWidth(width, format, count, device)
    }

    fn cudaCreateTextureObject(
        out: Out<u64>,
        resource: In<cudaResourceDesc>,
        sampler: In<cudaTextureDesc>,
        view: In<CUDA_RESOURCE_VIEW_DESC>,
    ) -> Status {
        let resource = resource_of(resource)?;
        let sampler = sampler.get()?;
        // A view may show the texels in any format.
        if view.is_null() {
            let format = match resource.kind {
                cudaResourceTypeArray => ARRAYS.get(resource.target)?.descriptor.Format,
                cudaResourceTypeMipmappedArray => {
                    MIPMAPS.get(resource.target)?.whole.descriptor.Format
                }
                _ => resource.format,
            };
            check_sampler(&sampler, format)?;
        }
        texture::create(out, resource, Some(sampler_to_driver(&sampler)), view)
    }

    fn cudaCreateSurfaceObject(out: Out<u64>, resource: In<cudaResourceDesc>) -> Status {
        texture::create(out, resource_of(resource)?, None, In::NULL)
    }

    #[also(cudaGetSurfaceObjectResourceDesc)]
    fn cudaGetTextureObjectResourceDesc(out: Out<cudaResourceDesc>, handle: u64) -> Status {
        let resource = texture::object(handle)?.resource;
        let res = cudaResourceDesc_res::from_pitch2D(cudaResourceDesc_res_pitch2D {
            devPtr: resource.target,
            desc: channels_of(resource.format, resource.channels),
            width: resource.width,
            height: resource.height,
            pitchInBytes: resource.pitch,
            ..Default::default()
        });
        let description = cudaResourceDesc { resType: resource.kind, res, ..Default::default() };
        out.set_prefix(description, RESOURCE_BYTES)
    }

    fn cudaGetTextureObjectTextureDesc(out: Out<cudaTextureDesc>, handle: u64) -> Status {
        out.set(sampler_from_driver(&texture::object(handle)?.sampler.ok_or(INVALID_VALUE)?))
    }
);
