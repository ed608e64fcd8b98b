//! Texture and surface objects.

use std::collections::BTreeMap;

use rt::texture::{AddressMode, Filter, Format, Resource, Sampler};

use super::array::{ARRAYS, MIPMAPS};
use super::context::{self, Context};
use crate::abi::prelude::*;

/// What each object was made from, by its context's id and its handle.
static OBJECTS: Mutex<BTreeMap<(u64, u64), Object>> = Mutex::new(BTreeMap::new());

pub(crate) const OF_ARRAY: u32 = 0;
pub(crate) const OF_MIPMAP: u32 = 1;
pub(crate) const OF_LINEAR: u32 = 2;
pub(crate) const OF_PITCHED: u32 = 3;

pub(crate) const READ_AS_INTEGER: u32 = 1;
pub(crate) const NORMALIZED_COORDINATES: u32 = 2;
pub(crate) const SRGB: u32 = 0x10;
pub(crate) const EXACT_TRILINEAR: u32 = 0x20;
pub(crate) const SEAMLESS_CUBE: u32 = 0x40;

#[derive(Clone, Copy)]
pub(crate) struct Object {
    pub resource: ResourceDescription,
    /// A surface has none.
    pub sampler: Option<SamplerDescription>,
    view: Option<View>,
}

/// `CUDA_RESOURCE_DESC`, with its union laid out as for pitched memory.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct ResourceDescription {
    pub kind: u32,
    /// An array's handle, or an address.
    pub target: u64,
    pub format: u32,
    pub channels: u32,
    /// For linear memory, in bytes.
    pub width: u64,
    pub height: u64,
    pub pitch: u64,
    pub reserved: [u64; 11],
    pub flags: u32,
}

/// `CUDA_TEXTURE_DESC`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct SamplerDescription {
    pub address: [u32; 3],
    pub filter: u32,
    pub flags: u32,
    pub anisotropy: u32,
    pub mipmap_filter: u32,
    pub level_bias: f32,
    pub levels: [f32; 2],
    pub border: [f32; 4],
    pub reserved: [u32; 12],
}

/// `CUDA_RESOURCE_VIEW_DESC` and `cudaResourceViewDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct View {
    format: u32,
    size: [u64; 3],
    levels: [u32; 2],
    layers: [u32; 2],
}

impl ResourceDescription {
    pub fn resource(&self) -> Result<Resource> {
        let Self { target: address, width, height, pitch, .. } = *self;
        let format = || Format::from_driver(self.format, self.channels);
        require(self.flags == 0)?;
        match self.kind {
            OF_ARRAY => return Ok(ARRAYS.get(self.target)?.resource()),
            OF_MIPMAP => return Ok(MIPMAPS.get(self.target)?.whole.resource()),
            _ => require(runtime()?.memory().find(address).is_some())?,
        }
        let narrow = |size: u64| u32::try_from(size).map_err(|_| INVALID_VALUE);
        match self.kind {
            OF_LINEAR => Ok(Resource::Linear { address, format: format()?, bytes: width }),
            OF_PITCHED => Ok(Resource::Pitched {
                address,
                format: format()?,
                width: narrow(width)?,
                height: narrow(height)?,
                pitch,
            }),
            _ => Err(INVALID_VALUE),
        }
    }
}

impl SamplerDescription {
    pub fn sampler(&self) -> Result<Sampler> {
        use AddressMode::{Border, Clamp, Mirror, Wrap};
        require(
            self.address.iter().all(|&mode| mode < 4) && self.filter.max(self.mipmap_filter) < 2,
        )?;
        let filter = |filter| if filter == 0 { Filter::Point } else { Filter::Linear };
        let has = |flag| self.flags & flag != 0;
        Ok(Sampler {
            address: self.address.map(|mode| [Wrap, Clamp, Mirror, Border][mode as usize]),
            filter: filter(self.filter),
            mipmap_filter: filter(self.mipmap_filter),
            normalized_coordinates: has(NORMALIZED_COORDINATES),
            read_as_integer: has(READ_AS_INTEGER),
            srgb: has(SRGB),
            seamless_cube: has(SEAMLESS_CUBE),
            border: self.border,
            level_bias: self.level_bias,
            min_level: self.levels[0],
            max_level: self.levels[1],
        })
    }
}

impl View {
    /// The part of an array that the view shows, in the view's format.
    fn apply(&self, resource: Resource) -> Result<Resource> {
        let Resource::Array { mut address, mut layout } = resource else {
            return Err(INVALID_VALUE);
        };
        if self.format != 0 {
            // Formats come in threes, of 1, 2 and 4 channels; the compressed ones follow.
            let (kind, channels) = ((self.format as usize - 1) / 3, 1 << ((self.format - 1) % 3));
            let code = *[1, 8, 2, 9, 3, 10, 0x10, 0x20].get(kind).ok_or(NOT_SUPPORTED)?;
            let format = Format::from_driver(code, channels)?;
            require(format.bytes() == layout.format.bytes())?;
            layout.format = format;
        }
        let ([first, last], [first_layer, last_layer]) = (self.levels, self.layers);
        require(first <= last && last < layout.levels && first_layer <= last_layer)?;
        let (offset, level) = layout.level(first).ok_or(INVALID_VALUE)?;
        (address, layout) =
            (address + offset, rt::texture::ArrayLayout { levels: last - first + 1, ..level });
        let layers =
            if layout.layered { layout.depth / if layout.cube { 6 } else { 1 } } else { 1 };
        if first_layer != 0 || (last_layer != layers - 1 && last_layer != 0) {
            return Err(NOT_SUPPORTED
                .advise("a texture view of only some layers of an array is not supported"));
        }
        Ok(Resource::Array { address, layout })
    }
}

pub(crate) fn create(
    out: Out<u64>,
    resource: ResourceDescription,
    sampler: Option<SamplerDescription>,
    view: In<View>,
) -> Status {
    let (context, view) = (context::current()?, view.get().ok());
    let texels = view.iter().try_fold(resource.resource()?, |texels, view| view.apply(texels))?;
    out.make(|| {
        let handle = match sampler {
            Some(sampler) => context.inner.textures().create_texture(texels, sampler.sampler()?)?,
            None if resource.kind == OF_ARRAY => context.inner.textures().create_surface(texels)?,
            None => return Err(INVALID_VALUE),
        };
        lock(&OBJECTS).insert((context.id(), handle), Object { resource, sampler, view });
        Ok(handle)
    })
}

pub(crate) fn object(handle: u64) -> Result<Object> {
    let context = context::current()?.id();
    lock(&OBJECTS).get(&(context, handle)).copied().ok_or(INVALID_VALUE)
}

pub(crate) fn forget_context(context: &Context) {
    lock(&OBJECTS).retain(|&(id, _), _| id != context.id());
}

api!(
    fn cuTexObjectCreate(
        texture: Out<u64>,
        resource: In<ResourceDescription>,
        sampler: In<SamplerDescription>,
        view: In<View>,
    ) -> Status {
        create(texture, resource.get()?, Some(sampler.get()?), view)
    }

    fn cuSurfObjectCreate(surface: Out<u64>, resource: In<ResourceDescription>) -> Status {
        create(surface, resource.get()?, None, In::NULL)
    }

    #[also(cuSurfObjectDestroy, cudaDestroyTextureObject, cudaDestroySurfaceObject)]
    fn cuTexObjectDestroy(handle: u64) -> Status {
        let context = context::current()?;
        if handle != 0 {
            lock(&OBJECTS).remove(&(context.id(), handle)).ok_or(INVALID_VALUE)?;
            context.inner.textures().destroy(handle)?;
        }
        Ok(())
    }

    #[also(cuSurfObjectGetResourceDesc)]
    fn cuTexObjectGetResourceDesc(resource: Out<ResourceDescription>, handle: u64) -> Status {
        resource.set(object(handle)?.resource)
    }

    fn cuTexObjectGetTextureDesc(sampler: Out<SamplerDescription>, handle: u64) -> Status {
        sampler.set(object(handle)?.sampler.ok_or(INVALID_VALUE)?)
    }

    #[also(cudaGetTextureObjectResourceViewDesc)]
    fn cuTexObjectGetResourceViewDesc(view: Out<View>, handle: u64) -> Status {
        view.set(object(handle)?.view.ok_or(INVALID_VALUE)?)
    }
);
