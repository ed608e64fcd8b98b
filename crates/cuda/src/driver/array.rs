//! Arrays and mipmapped arrays: device memory with a shape, for textures and surfaces.

use rt::texture::{ArrayLayout, Format};

use super::context::{self, Context};
use crate::abi::prelude::*;

pub(crate) static ARRAYS: Table<Array> = Table::new(INVALID_HANDLE);
pub(crate) static MIPMAPS: Table<Mipmap> = Table::new(INVALID_HANDLE);

/// The other flags are for graphics and for sparse arrays.
const SUPPORTED_FLAGS: u32 = CUDA_ARRAY3D_LAYERED
    | CUDA_ARRAY3D_SURFACE_LDST
    | CUDA_ARRAY3D_CUBEMAP
    | CUDA_ARRAY3D_TEXTURE_GATHER;

#[derive(Clone)]
pub(crate) struct Array {
    pub address: u64,
    pub layout: ArrayLayout,
    pub descriptor: CUDA_ARRAY3D_DESCRIPTOR,
    /// Whether it is a level of a mipmapped array, which owns it.
    is_level: bool,
    storage: Arc<Storage>,
}

pub(crate) struct Mipmap {
    pub whole: Array,
    levels: Vec<Handle>,
    _children: Children,
}

struct Storage {
    address: u64,
    context: Arc<rt::Context>,
}

impl Drop for Storage {
    fn drop(&mut self) {
        // The memory goes even after a fault, and nobody is left to hear of that.
        let _ = self.context.free(self.address);
    }
}

impl Array {
    fn new(context: &Context, descriptor: CUDA_ARRAY3D_DESCRIPTOR, levels: u32) -> Result<Self> {
        super::capture::forbid()?;
        let context = context.inner.clone();
        if descriptor.Flags & !SUPPORTED_FLAGS != 0 {
            return Err(NOT_SUPPORTED);
        }
        // A size that saturates is refused by `validate`.
        let narrow = |size: u64| u32::try_from(size).unwrap_or(u32::MAX);
        let mut layout = ArrayLayout {
            format: Format::from_driver(descriptor.Format, descriptor.NumChannels)?,
            width: narrow(descriptor.Width),
            height: narrow(descriptor.Height),
            depth: narrow(descriptor.Depth),
            layered: descriptor.Flags & CUDA_ARRAY3D_LAYERED != 0,
            cube: descriptor.Flags & CUDA_ARRAY3D_CUBEMAP != 0,
            levels,
        };
        layout.levels = levels.clamp(1, layout.most_levels());
        layout.validate()?;
        let address = context.alloc(layout.bytes(), rt::MemoryKind::Array)?;
        Ok(Self {
            address,
            layout,
            descriptor,
            is_level: false,
            storage: Arc::new(Storage { address, context }),
        })
    }

    pub fn rows_and_slices(&self) -> [u64; 2] {
        [self.layout.height, self.layout.depth].map(|size| size.max(1).into())
    }

    pub fn resource(&self) -> rt::texture::Resource {
        rt::texture::Resource::Array { address: self.address, layout: self.layout }
    }

    fn level(&self, level: u32) -> Option<Self> {
        let (offset, layout) = self.layout.level(level)?;
        let descriptor = CUDA_ARRAY3D_DESCRIPTOR {
            Width: layout.width.into(),
            Height: layout.height.into(),
            Depth: layout.depth.into(),
            ..self.descriptor
        };
        Some(Self {
            address: self.address + offset,
            layout,
            descriptor,
            is_level: true,
            storage: self.storage.clone(),
        })
    }
}

pub(crate) fn create(array: Out<Handle>, descriptor: CUDA_ARRAY3D_DESCRIPTOR) -> Status {
    let context = context::current()?;
    array.make(|| Ok(ARRAYS.add_child(&context.objects, Array::new(&context, descriptor, 1)?)))
}

pub(crate) fn create_mipmap(
    mipmap: Out<Handle>,
    descriptor: CUDA_ARRAY3D_DESCRIPTOR,
    levels: u32,
) -> Status {
    let context = context::current()?;
    mipmap.make(|| {
        let whole = Array::new(&context, descriptor, levels)?;
        let children = Children::default();
        let levels = (0..).map_while(|level| whole.level(level));
        let levels = levels.map(|level| ARRAYS.add_child(&children, level)).collect();
        Ok(MIPMAPS.add_child(&context.objects, Mipmap { whole, levels, _children: children }))
    })
}

api!(
    const FAMILY: Family = Family::Driver;

    fn cuArrayCreate_v2(array: Out<Handle>, descriptor: In<CUDA_ARRAY_DESCRIPTOR>) -> Status {
        let CUDA_ARRAY_DESCRIPTOR { Width, Height, Format, NumChannels } = descriptor.get()?;
        create(
            array,
            CUDA_ARRAY3D_DESCRIPTOR { Width, Height, Format, NumChannels, ..Default::default() },
        )
    }

    fn cuArray3DCreate_v2(array: Out<Handle>, descriptor: In<CUDA_ARRAY3D_DESCRIPTOR>) -> Status {
        create(array, descriptor.get()?)
    }

    fn cuArrayGetDescriptor_v2(descriptor: Out<CUDA_ARRAY_DESCRIPTOR>, array: Handle) -> Status {
        let CUDA_ARRAY3D_DESCRIPTOR { Width, Height, Format, NumChannels, .. } =
            ARRAYS.get(array)?.descriptor;
        descriptor.set(CUDA_ARRAY_DESCRIPTOR { Width, Height, Format, NumChannels })
    }

    fn cuArray3DGetDescriptor_v2(
        descriptor: Out<CUDA_ARRAY3D_DESCRIPTOR>,
        array: Handle,
    ) -> Status {
        descriptor.set(ARRAYS.get(array)?.descriptor)
    }

    fn cuArrayDestroy(array: Handle) -> Status {
        if ARRAYS.get(array)?.is_level { Ok(()) } else { ARRAYS.remove(array).map(drop) }
    }

    fn cuMipmappedArrayCreate(
        mipmap: Out<Handle>,
        descriptor: In<CUDA_ARRAY3D_DESCRIPTOR>,
        levels: u32,
    ) -> Status {
        create_mipmap(mipmap, descriptor.get()?, levels)
    }

    #[runtime(cudaGetMipmappedArrayLevel)]
    fn cuMipmappedArrayGetLevel(array: Out<Handle>, mipmap: Handle, level: u32) -> Status {
        array.set(*MIPMAPS.get(mipmap)?.levels.get(level as usize).ok_or(INVALID_VALUE)?)
    }

    fn cuMipmappedArrayDestroy(mipmap: Handle) -> Status {
        MIPMAPS.remove(mipmap).map(drop)
    }
);
