//! Texture objects and references, over arrays or linear memory.

use std::ptr;
use std::sync::Arc;

use softwarp_abi::*;

use crate::driver::Handle;
use crate::{Context, Error, Result};

/// The shape of a texture's data.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// A `CUarray_format`.
    pub format: u32,
    /// Values in a texel.
    pub channels: u32,
    /// Bytes in a texel.
    pub texel_bytes: usize,
    /// Width, height and depth; 0 for a dimension that it lacks.
    pub size: [usize; 3],
}

impl Layout {
    fn row_bytes(&self) -> usize {
        self.size[0].saturating_mul(self.texel_bytes)
    }
}

/// How a texture is read, in the driver's numbering.
#[derive(Clone, Copy, Debug)]
pub struct Sampler {
    /// A `CUaddress_mode`, for all dimensions.
    pub address_mode: u32,
    /// A `CUfilter_mode`.
    pub filter: u32,
    /// `CU_TRSF_*` flags.
    pub flags: u32,
}

#[derive(Clone, Copy)]
enum Source {
    Array(Handle),
    Linear(u64),
}

/// A texture object, and the array behind it if it has one.
pub struct Texture {
    context: Arc<Context>,
    layout: Layout,
    sampler: Sampler,
    source: Source,
    object: u64,
}

impl Texture {
    /// Makes a texture over a new array, which [`Texture::write`] fills.
    pub fn with_array(context: &Arc<Context>, layout: Layout, sampler: Sampler) -> Result<Self> {
        let Layout { format, channels, size, .. } = layout;
        let mut array = Handle::default();
        let descriptor = CUDA_ARRAY3D_DESCRIPTOR {
            Width: size[0] as u64,
            Height: size[1] as u64,
            Depth: size[2] as u64,
            Format: format,
            NumChannels: channels,
            ..Default::default()
        };
        // SAFETY: both pointers are to locals.
        context.enter(|driver| unsafe { driver.cuArray3DCreate_v2(&mut array, &descriptor) })?;
        Self::create(context, layout, sampler, Source::Array(array))
    }

    /// Makes a 1D or 2D texture over device memory with packed rows.
    pub fn over_memory(
        context: &Arc<Context>,
        layout: Layout,
        sampler: Sampler,
        address: u64,
    ) -> Result<Self> {
        Self::create(context, layout, sampler, Source::Linear(address))
    }

    fn create(
        context: &Arc<Context>,
        layout: Layout,
        sampler: Sampler,
        source: Source,
    ) -> Result<Self> {
        // From here on, dropping it frees the array if a call fails.
        let mut texture = Self { context: context.clone(), layout, sampler, source, object: 0 };
        let Layout { format, channels, size: [width, height, _], .. } = layout;
        let (kind, res) = match source {
            Source::Array(array) => {
                let array = CUDA_RESOURCE_DESC_res_array { hArray: array.0 as u64 };
                (CU_RESOURCE_TYPE_ARRAY, CUDA_RESOURCE_DESC_res::from_array(array))
            }
            Source::Linear(address) if height == 0 => {
                let linear = CUDA_RESOURCE_DESC_res_linear {
                    devPtr: address,
                    format,
                    numChannels: channels,
                    sizeInBytes: layout.row_bytes() as u64,
                };
                (CU_RESOURCE_TYPE_LINEAR, CUDA_RESOURCE_DESC_res::from_linear(linear))
            }
            Source::Linear(address) => {
                let pitched = CUDA_RESOURCE_DESC_res_pitch2D {
                    devPtr: address,
                    format,
                    numChannels: channels,
                    width: width as u64,
                    height: height as u64,
                    pitchInBytes: layout.row_bytes() as u64,
                };
                (CU_RESOURCE_TYPE_PITCH2D, CUDA_RESOURCE_DESC_res::from_pitch2D(pitched))
            }
        };
        let resource = CUDA_RESOURCE_DESC { resType: kind, res, ..Default::default() };
        let sampler = CUDA_TEXTURE_DESC {
            addressMode: [sampler.address_mode; 3],
            filterMode: sampler.filter,
            flags: sampler.flags,
            ..Default::default()
        };
        // SAFETY: the descriptors are locals with the driver's layout.
        context.enter(|driver| unsafe {
            driver.cuTexObjectCreate(&mut texture.object, &resource, &sampler, ptr::null())
        })?;
        Ok(texture)
    }

    /// The handle that a kernel takes.
    pub fn object(&self) -> u64 {
        self.object
    }

    /// Replaces all texels, from packed rows.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let extent =
            [self.layout.row_bytes(), self.layout.size[1].max(1), self.layout.size[2].max(1)];
        let total = extent.iter().try_fold(1usize, |total, &side| total.checked_mul(side));
        if total != Some(bytes.len()) {
            return Err(Error::Invalid("the data does not have the texture's size"));
        }
        let array = match self.source {
            Source::Array(array) => array,
            Source::Linear(address) => return self.context.write(address, bytes),
        };
        let [width, height, depth] = extent.map(|side| side as u64);
        let copy = CUDA_MEMCPY3D {
            srcMemoryType: CU_MEMORYTYPE_HOST,
            srcHost: bytes.as_ptr() as u64,
            srcPitch: width,
            srcHeight: height,
            dstMemoryType: CU_MEMORYTYPE_ARRAY,
            dstArray: array.0 as u64,
            WidthInBytes: width,
            Height: height,
            Depth: depth,
            ..Default::default()
        };
        // SAFETY: the extent covers exactly the slice, as checked above.
        self.context.enter(|driver| unsafe { driver.cuMemcpy3D_v2(&copy) })
    }

    pub(crate) fn bind(&self, reference: Handle) -> Result<()> {
        let Layout { format, channels, size: [width, height, _], .. } = self.layout;
        let row = self.layout.row_bytes();
        // SAFETY: the reference comes from a live module, and the pointers are to locals.
        self.context.enter(|driver| unsafe {
            driver.cuTexRefSetFormat(reference, format, channels as i32)?;
            match self.source {
                Source::Array(array) => {
                    driver.cuTexRefSetArray(reference, array, CU_TRSA_OVERRIDE_FORMAT)?
                }
                Source::Linear(address) if height == 0 => {
                    driver.cuTexRefSetAddress_v2(&mut 0, reference, address, row)?
                }
                Source::Linear(address) => {
                    let descriptor = CUDA_ARRAY_DESCRIPTOR {
                        Width: width as u64,
                        Height: height as u64,
                        Format: format,
                        NumChannels: channels,
                    };
                    driver.cuTexRefSetAddress2D_v3(reference, &descriptor, address, row)?;
                }
            }
            for dimension in 0..3 {
                driver.cuTexRefSetAddressMode(reference, dimension, self.sampler.address_mode)?;
            }
            driver.cuTexRefSetFilterMode(reference, self.sampler.filter)?;
            driver.cuTexRefSetFlags(reference, self.sampler.flags)
        })
    }
}

impl Drop for Texture {
    fn drop(&mut self) {
        // SAFETY: we own the object and the array, and no launch is running.
        self.context.release(|driver| unsafe {
            if self.object != 0 {
                driver.cuTexObjectDestroy(self.object)?;
            }
            match self.source {
                Source::Array(array) => driver.cuArrayDestroy(array),
                Source::Linear(_) => Ok(()),
            }
        });
    }
}
