//! Texture objects and references, over arrays or linear memory.

use std::ptr;
use std::sync::Arc;

use crate::driver::Handle;
use crate::{Context, Error, Result};

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
pub(crate) struct ArrayDescriptor {
    size: [usize; 3],
    format: u32,
    channels: u32,
    flags: u32,
}

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
pub(crate) struct PitchedDescriptor {
    size: [usize; 2],
    format: u32,
    channels: u32,
}

/// `CUDA_RESOURCE_DESC`, with its union laid out as its largest member.
#[derive(Default)]
#[repr(C)]
pub(crate) struct ResourceDescriptor {
    kind: u32,
    source: u64,
    format: u32,
    channels: u32,
    sizes: [usize; 3],
    reserved: [u64; 11],
    flags: u32,
}

/// `CUDA_TEXTURE_DESC`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct TextureDescriptor {
    address_modes: [u32; 3],
    filter: u32,
    flags: u32,
    unused: [u32; 21],
}

/// The source or the destination of a `CUDA_MEMCPY3D`.
#[derive(Default)]
#[repr(C)]
struct CopySide {
    origin: [usize; 4],
    memory_type: u32,
    host: usize,
    device: u64,
    array: Handle,
    reserved: usize,
    pitch: usize,
    height: usize,
}

/// `CUDA_MEMCPY3D`.
#[repr(C)]
pub(crate) struct Copy3d {
    from: CopySide,
    to: CopySide,
    extent: [usize; 3],
}

const _: () =
    assert!(size_of::<ResourceDescriptor>() == 144 && size_of::<TextureDescriptor>() == 104);
const _: () = assert!(size_of::<Copy3d>() == 200);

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
        let (mut array, descriptor) =
            (Handle::default(), ArrayDescriptor { size, format, channels, flags: 0 });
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
        let mut texture = Self { context: context.clone(), layout, sampler, source, object: 0 };
        let Layout { format, channels, size: [width, height, _], .. } = layout;
        let resource = match source {
            Source::Array(array) => {
                ResourceDescriptor { kind: 0, source: array.0 as u64, ..Default::default() }
            }
            Source::Linear(source) => {
                let row = layout.row_bytes();
                let (kind, sizes) =
                    if height == 0 { (2, [row, 0, 0]) } else { (3, [width, height, row]) };
                ResourceDescriptor { kind, source, format, channels, sizes, ..Default::default() }
            }
        };
        let Sampler { address_mode, filter, flags } = sampler;
        let sampler = TextureDescriptor {
            address_modes: [address_mode; 3],
            filter,
            flags,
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
        if extent.iter().try_fold(1usize, |total, &side| total.checked_mul(side))
            != Some(bytes.len())
        {
            return Err(Error::Invalid("the data does not have the texture's size"));
        }
        let array = match self.source {
            Source::Array(array) => array,
            Source::Linear(address) => return self.context.write(address, bytes),
        };
        let (host, pitch, height) = (bytes.as_ptr() as usize, extent[0], extent[1]);
        let from = CopySide { memory_type: 1, host, pitch, height, ..Default::default() };
        let copy =
            Copy3d { from, to: CopySide { memory_type: 3, array, ..Default::default() }, extent };
        // SAFETY: the extent covers exactly the slice, as checked above.
        self.context.enter(|driver| unsafe { driver.cuMemcpy3D_v2(&copy) })
    }

    pub(crate) fn bind(&self, reference: Handle) -> Result<()> {
        const OVERRIDE_FORMAT: u32 = 1;
        let Layout { format, channels, size: [width, height, _], .. } = self.layout;
        let row = self.layout.row_bytes();
        // SAFETY: the reference comes from a live module, and the pointers are to locals.
        self.context.enter(|driver| unsafe {
            driver.cuTexRefSetFormat(reference, format, channels as i32)?;
            match self.source {
                Source::Array(array) => {
                    driver.cuTexRefSetArray(reference, array, OVERRIDE_FORMAT)?
                }
                Source::Linear(address) if height == 0 => {
                    driver.cuTexRefSetAddress_v2(&mut 0, reference, address, row)?
                }
                Source::Linear(address) => {
                    let descriptor = PitchedDescriptor { size: [width, height], format, channels };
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
