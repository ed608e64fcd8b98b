//! Arrays and mipmapped arrays: device memory with a shape, for textures and surfaces.

use rt::texture::{ArrayLayout, Format};

use super::context::{self, Context};
use crate::abi::prelude::*;

pub(crate) static ARRAYS: Table<Array> = Table::new(INVALID_HANDLE);
pub(crate) static MIPMAPS: Table<Mipmap> = Table::new(INVALID_HANDLE);

const LAYERED: u32 = 1;
const CUBE: u32 = 4;
/// Layers, surfaces, cubes and gathers. The other flags are for graphics and for sparse arrays.
const KNOWN_FLAGS: u32 = 0xf;

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Descriptor {
    pub size: [u64; 3],
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
}

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct FlatDescriptor {
    pub width: u64,
    pub height: u64,
    pub format: u32,
    pub channels: u32,
}

#[derive(Clone)]
pub(crate) struct Array {
    pub address: u64,
    pub layout: ArrayLayout,
    pub descriptor: Descriptor,
    /// Whether it is a level of a mipmapped array, which owns it.
    is_level: bool,
    storage: Arc<Storage>,
}

pub(crate) struct Mipmap {
    pub whole: Array,
    levels: Vec<Handle>,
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
    fn new(descriptor: Descriptor, levels: u32) -> Result<Self> {
        let context = context::current()?.inner.clone();
        if descriptor.flags & !KNOWN_FLAGS != 0 {
            return Err(NOT_SUPPORTED);
        }
        let [width, height, depth] =
            descriptor.size.map(|size| u32::try_from(size).unwrap_or(u32::MAX));
        let format = Format::from_driver(descriptor.format, descriptor.channels)?;
        let (layered, cube) = (descriptor.flags & LAYERED != 0, descriptor.flags & CUBE != 0);
        let mut layout = ArrayLayout { format, width, height, depth, layered, cube, levels };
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
        let descriptor = Descriptor {
            size: [layout.width, layout.height, layout.depth].map(u64::from),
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

pub(crate) fn create(array: Out<Handle>, descriptor: Descriptor) -> Status {
    array.make(|| Ok(ARRAYS.add(Array::new(descriptor, 1)?)))
}

pub(crate) fn create_mipmap(mipmap: Out<Handle>, descriptor: Descriptor, levels: u32) -> Status {
    mipmap.make(|| {
        let whole = Array::new(descriptor, levels)?;
        let levels =
            (0..).map_while(|level| whole.level(level)).map(|level| ARRAYS.add(level)).collect();
        Ok(MIPMAPS.add(Mipmap { whole, levels }))
    })
}

pub(crate) fn forget_context(context: &Context) {
    ARRAYS.forget_where(|array| array.storage.context.id() == context.id());
    MIPMAPS.forget_where(|mipmap| mipmap.whole.storage.context.id() == context.id());
}

api!(
    fn cuArrayCreate_v2(array: Out<Handle>, descriptor: In<FlatDescriptor>) -> Status {
        let FlatDescriptor { width, height, format, channels } = descriptor.get()?;
        create(array, Descriptor { size: [width, height, 0], format, channels, flags: 0 })
    }

    fn cuArray3DCreate_v2(array: Out<Handle>, descriptor: In<Descriptor>) -> Status {
        create(array, descriptor.get()?)
    }

    fn cuArrayGetDescriptor_v2(descriptor: Out<FlatDescriptor>, array: Handle) -> Status {
        let Descriptor { size: [width, height, _], format, channels, .. } =
            ARRAYS.get(array)?.descriptor;
        descriptor.set(FlatDescriptor { width, height, format, channels })
    }

    fn cuArray3DGetDescriptor_v2(descriptor: Out<Descriptor>, array: Handle) -> Status {
        descriptor.set(ARRAYS.get(array)?.descriptor)
    }

    fn cuArrayDestroy(array: Handle) -> Status {
        if ARRAYS.get(array)?.is_level { Ok(()) } else { ARRAYS.remove(array).map(drop) }
    }

    fn cuMipmappedArrayCreate(
        mipmap: Out<Handle>,
        descriptor: In<Descriptor>,
        levels: u32,
    ) -> Status {
        create_mipmap(mipmap, descriptor.get()?, levels)
    }

    #[also(cudaGetMipmappedArrayLevel)]
    fn cuMipmappedArrayGetLevel(array: Out<Handle>, mipmap: Handle, level: u32) -> Status {
        array.set(*MIPMAPS.get(mipmap)?.levels.get(level as usize).ok_or(INVALID_VALUE)?)
    }

    fn cuMipmappedArrayDestroy(mipmap: Handle) -> Status {
        ARRAYS.forget(MIPMAPS.remove(mipmap)?.levels.iter().copied());
        Ok(())
    }
);
