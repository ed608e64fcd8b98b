//! Texture and surface objects.

use std::mem::offset_of;

use rt::texture::{AddressMode, Filter, Format, Resource, Sampler};

use super::array::{ARRAYS, MIPMAPS};
use super::context;
use crate::abi::prelude::*;

/// The bytes of a view that count. Before CUDA 13, `cudaResourceViewDesc` ends there.
const VIEW_BYTES: usize = offset_of!(CUDA_RESOURCE_VIEW_DESC, reserved);

/// The formats of a view's channels. Each has three view formats, of 1, 2 and 4 channels, in a row.
const VIEW_FORMATS: [(u32, u32); 8] = [
    (CU_RES_VIEW_FORMAT_UINT_1X8, CU_AD_FORMAT_UNSIGNED_INT8),
    (CU_RES_VIEW_FORMAT_SINT_1X8, CU_AD_FORMAT_SIGNED_INT8),
    (CU_RES_VIEW_FORMAT_UINT_1X16, CU_AD_FORMAT_UNSIGNED_INT16),
    (CU_RES_VIEW_FORMAT_SINT_1X16, CU_AD_FORMAT_SIGNED_INT16),
    (CU_RES_VIEW_FORMAT_UINT_1X32, CU_AD_FORMAT_UNSIGNED_INT32),
    (CU_RES_VIEW_FORMAT_SINT_1X32, CU_AD_FORMAT_SIGNED_INT32),
    (CU_RES_VIEW_FORMAT_FLOAT_1X16, CU_AD_FORMAT_HALF),
    (CU_RES_VIEW_FORMAT_FLOAT_1X32, CU_AD_FORMAT_FLOAT),
];

/// What a texture or a surface object was made from.
#[derive(Clone, Copy)]
pub(crate) struct Object {
    pub resource: ResourceDescription,
    /// A surface has none.
    pub sampler: Option<CUDA_TEXTURE_DESC>,
    view: Option<CUDA_RESOURCE_VIEW_DESC>,
}

/// Where the texels are: `CUDA_RESOURCE_DESC` or `cudaResourceDesc`, without the union.
#[derive(Clone, Copy, Default)]
pub(crate) struct ResourceDescription {
    /// A `CUresourcetype`.
    pub kind: u32,
    /// An array's handle, or an address.
    pub target: u64,
    pub format: u32,
    pub channels: u32,
    /// For linear memory, in bytes.
    pub width: u64,
    pub height: u64,
    pub pitch: u64,
}

impl ResourceDescription {
    fn from_c(description: CUDA_RESOURCE_DESC) -> Result<Self> {
        require(description.flags == 0)?;
        // Each of the union's other members has the first fields of this one.
        let fields = description.res.pitch2D();
        Ok(Self {
            kind: description.resType,
            target: fields.devPtr,
            format: fields.format,
            channels: fields.numChannels,
            width: fields.width,
            height: fields.height,
            pitch: fields.pitchInBytes,
        })
    }

    fn to_c(self) -> CUDA_RESOURCE_DESC {
        let res = CUDA_RESOURCE_DESC_res::from_pitch2D(CUDA_RESOURCE_DESC_res_pitch2D {
            devPtr: self.target,
            format: self.format,
            numChannels: self.channels,
            width: self.width,
            height: self.height,
            pitchInBytes: self.pitch,
        });
        CUDA_RESOURCE_DESC { resType: self.kind, res, ..Default::default() }
    }

    pub fn resource(&self) -> Result<Resource> {
        let Self { target: address, width, height, pitch, .. } = *self;
        let format = || Format::from_driver(self.format, self.channels);

        match self.kind {
            CU_RESOURCE_TYPE_ARRAY => return Ok(ARRAYS.get(self.target)?.resource()),
            CU_RESOURCE_TYPE_MIPMAPPED_ARRAY => {
                return Ok(MIPMAPS.get(self.target)?.whole.resource());
            }
            _ => require(runtime()?.memory().find(address).is_some())?,
        }
        let narrow = |size: u64| u32::try_from(size).map_err(|_| INVALID_VALUE);
        match self.kind {
            CU_RESOURCE_TYPE_LINEAR => {
                Ok(Resource::Linear { address, format: format()?, bytes: width })
            }
            CU_RESOURCE_TYPE_PITCH2D => Ok(Resource::Pitched {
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

pub(crate) fn sampler(description: &CUDA_TEXTURE_DESC) -> Result<Sampler> {
    let address = |axis: usize| match description.addressMode[axis] {
        CU_TR_ADDRESS_MODE_WRAP => Ok(AddressMode::Wrap),
        CU_TR_ADDRESS_MODE_CLAMP => Ok(AddressMode::Clamp),
        CU_TR_ADDRESS_MODE_MIRROR => Ok(AddressMode::Mirror),
        CU_TR_ADDRESS_MODE_BORDER => Ok(AddressMode::Border),
        _ => Err(INVALID_VALUE),
    };
    let filter = |mode| match mode {
        CU_TR_FILTER_MODE_POINT => Ok(Filter::Point),
        CU_TR_FILTER_MODE_LINEAR => Ok(Filter::Linear),
        _ => Err(INVALID_VALUE),
    };
    let has = |flag| description.flags & flag != 0;
    Ok(Sampler {
        address: [address(0)?, address(1)?, address(2)?],
        filter: filter(description.filterMode)?,
        mipmap_filter: filter(description.mipmapFilterMode)?,
        normalized_coordinates: has(CU_TRSF_NORMALIZED_COORDINATES),
        read_as_integer: has(CU_TRSF_READ_AS_INTEGER),
        srgb: has(CU_TRSF_SRGB),
        seamless_cube: has(CU_TRSF_SEAMLESS_CUBEMAP),
        border: description.borderColor,
        level_bias: description.mipmapLevelBias,
        min_level: description.minMipmapLevelClamp,
        max_level: description.maxMipmapLevelClamp,
    })
}

/// The format that a `CUresourceViewFormat` names. The compressed ones are not supported.
fn view_format(code: u32) -> Result<Format> {
    let found = VIEW_FORMATS.into_iter().find(|&(first, _)| (first..first + 3).contains(&code));
    let (first, channel) = found.ok_or(NOT_SUPPORTED)?;
    Ok(Format::from_driver(channel, 1 << (code - first))?)
}

/// The part of an array that a view shows, in the view's format.
fn through_view(view: &CUDA_RESOURCE_VIEW_DESC, resource: Resource) -> Result<Resource> {
    let Resource::Array { address, mut layout } = resource else { return Err(INVALID_VALUE) };
    if view.format != CU_RES_VIEW_FORMAT_NONE {
        let format = view_format(view.format)?;
        require(format.bytes() == layout.format.bytes())?;
        layout.format = format;
    }

    require(view.firstMipmapLevel <= view.lastMipmapLevel && view.lastMipmapLevel < layout.levels)?;
    let (offset, mut layout) = layout.level(view.firstMipmapLevel).ok_or(INVALID_VALUE)?;
    layout.levels = view.lastMipmapLevel - view.firstMipmapLevel + 1;

    require(view.firstLayer <= view.lastLayer)?;
    let faces = if layout.cube { 6 } else { 1 };
    let layers = if layout.layered { layout.depth / faces } else { 1 };
    if view.firstLayer != 0 || (view.lastLayer != layers - 1 && view.lastLayer != 0) {
        return Err(
            NOT_SUPPORTED.advise("a texture view of only some layers of an array is not supported")
        );
    }
    Ok(Resource::Array { address: address + offset, layout })
}

/// Makes a texture object or, without a sampler, a surface object.
pub(crate) fn create(
    out: Out<u64>,
    resource: ResourceDescription,
    sampler: Option<CUDA_TEXTURE_DESC>,
    view: In<CUDA_RESOURCE_VIEW_DESC>,
) -> Status {
    let context = context::current()?;
    let view = view.get_prefix(VIEW_BYTES).ok();
    let mut texels = resource.resource()?;
    if let Some(view) = &view {
        texels = through_view(view, texels)?;
    }
    out.make(|| {
        let handle = match &sampler {
            Some(it) => context.inner.textures().create_texture(texels, self::sampler(it)?)?,
            None if resource.kind == CU_RESOURCE_TYPE_ARRAY => {
                context.inner.textures().create_surface(texels)?
            }
            None => return Err(INVALID_VALUE),
        };
        lock(&context.textures).insert(handle, Object { resource, sampler, view });
        Ok(handle)
    })
}

pub(crate) fn object(handle: u64) -> Result<Object> {
    lock(&context::current()?.textures).get(&handle).copied().ok_or(INVALID_VALUE)
}

api!(
    const FAMILY: Family = Family::Driver;

    fn cuTexObjectCreate(
        texture: Out<u64>,
        resource: In<CUDA_RESOURCE_DESC>,
        sampler: In<CUDA_TEXTURE_DESC>,
        view: In<CUDA_RESOURCE_VIEW_DESC>,
    ) -> Status {
        create(texture, ResourceDescription::from_c(resource.get()?)?, Some(sampler.get()?), view)
    }

    fn cuSurfObjectCreate(surface: Out<u64>, resource: In<CUDA_RESOURCE_DESC>) -> Status {
        create(surface, ResourceDescription::from_c(resource.get()?)?, None, In::NULL)
    }

    #[also(cuSurfObjectDestroy)]
    #[runtime(cudaDestroyTextureObject, cudaDestroySurfaceObject)]
    fn cuTexObjectDestroy(handle: u64) -> Status {
        let context = context::current()?;
        if handle != 0 {
            lock(&context.textures).remove(&handle).ok_or(INVALID_VALUE)?;
            context.inner.textures().destroy(handle)?;
        }
        Ok(())
    }

    #[also(cuSurfObjectGetResourceDesc)]
    fn cuTexObjectGetResourceDesc(resource: Out<CUDA_RESOURCE_DESC>, handle: u64) -> Status {
        resource.set(object(handle)?.resource.to_c())
    }

    fn cuTexObjectGetTextureDesc(sampler: Out<CUDA_TEXTURE_DESC>, handle: u64) -> Status {
        sampler.set(object(handle)?.sampler.ok_or(INVALID_VALUE)?)
    }

    #[runtime(cudaGetTextureObjectResourceViewDesc)]
    fn cuTexObjectGetResourceViewDesc(view: Out<CUDA_RESOURCE_VIEW_DESC>, handle: u64) -> Status {
        view.set_prefix(object(handle)?.view.ok_or(INVALID_VALUE)?, VIEW_BYTES)
    }
);
