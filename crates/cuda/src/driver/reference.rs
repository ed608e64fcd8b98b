//! Texture and surface references: the variables of a module that older programs bind one setting
//! at a time.

use super::array::{ARRAYS, MIPMAPS};
use super::texture::{self, ResourceDescription};
use crate::abi::prelude::*;

pub(crate) static REFERENCES: Table<Reference> = Table::new(INVALID_HANDLE);

pub(crate) struct Reference {
    context: Arc<rt::Context>,
    /// Its handle in the context's table of textures. One from `cuTexRefCreate` has none, as no
    /// kernel can name it.
    slot: Option<u64>,
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
struct State {
    /// Nothing is bound while `target` is 0.
    resource: ResourceDescription,
    sampler: CUDA_TEXTURE_DESC,
}

impl Reference {
    pub fn create(parent: &Children, context: &Arc<rt::Context>, slot: Option<u64>) -> Handle {
        let resource = ResourceDescription {
            format: CU_AD_FORMAT_FLOAT,
            channels: 1,
            ..ResourceDescription::default()
        };
        let state = Mutex::new(State { resource, sampler: CUDA_TEXTURE_DESC::default() });
        REFERENCES.add_child(parent, Self { context: context.clone(), slot, state })
    }
}

/// Changes a reference for later launches, unless that would make it invalid.
fn change(
    handle: Handle,
    edit: impl FnOnce(&mut ResourceDescription, &mut CUDA_TEXTURE_DESC),
) -> Status {
    let reference = REFERENCES.get(handle)?;
    let mut state = lock(&reference.state);
    let mut new = *state;
    edit(&mut new.resource, &mut new.sampler);
    let sampler = texture::sampler(&new.sampler)?;
    let resource = match (new.resource.target != 0).then(|| new.resource.resource()) {
        // The memory may have been freed since it was bound, and the program be on its way to
        // binding other memory.
        Some(Err(_)) if new.resource.target == state.resource.target => None,
        resource => resource.transpose()?,
    };
    if let Some(slot) = reference.slot {
        reference.context.textures().bind(slot, resource, sampler)?;
    }
    *state = new;
    Ok(())
}

fn state(handle: Handle) -> Result<State> {
    Ok(*lock(&REFERENCES.get(handle)?.state))
}

fn bound(handle: Handle, kinds: &[u32]) -> Result<u64> {
    let resource = state(handle)?.resource;
    require(resource.target != 0 && kinds.contains(&resource.kind)).map(|()| resource.target)
}

fn bind_array(
    handle: Handle,
    kind: u32,
    target: Handle,
    descriptor: CUDA_ARRAY3D_DESCRIPTOR,
) -> Status {
    let format = descriptor.Format;
    let channels = descriptor.NumChannels;
    change(handle, |resource, _| {
        *resource = ResourceDescription { kind, target, format, channels, ..*resource }
    })
}

api!(
    const FAMILY: Family = Family::Driver;

    fn cuTexRefCreate(reference: Out<Handle>) -> Status {
        let context = super::context::current()?;
        reference.make(|| Ok(Reference::create(&context.objects, &context.inner, None)))
    }

    fn cuTexRefDestroy(reference: Handle) -> Status {
        require(REFERENCES.get(reference)?.slot.is_none())?;
        REFERENCES.remove(reference).map(drop)
    }

    #[also(cuSurfRefSetArray)]
    fn cuTexRefSetArray(reference: Handle, array: Handle, _flags: u32) -> Status {
        bind_array(reference, CU_RESOURCE_TYPE_ARRAY, array, ARRAYS.get(array)?.descriptor)
    }

    fn cuTexRefSetMipmappedArray(reference: Handle, mipmap: Handle, _flags: u32) -> Status {
        bind_array(
            reference,
            CU_RESOURCE_TYPE_MIPMAPPED_ARRAY,
            mipmap,
            MIPMAPS.get(mipmap)?.whole.descriptor,
        )
    }

    // Any address can be bound as it is, so kernels need add no offset.
    fn cuTexRefSetAddress_v2(
        offset: Out<u64>,
        reference: Handle,
        target: u64,
        width: u64,
    ) -> Status {
        offset.set_if_present(0);
        // Until a format is set, the texels are taken to be floats; a size too great for them is
        // cut, as on a GPU.
        let width = width.min(rt::texture::MAX_LINEAR_WIDTH * 4);
        change(reference, |resource, _| {
            *resource =
                ResourceDescription { kind: CU_RESOURCE_TYPE_LINEAR, target, width, ..*resource }
        })
    }

    #[also(cuTexRefSetAddress2D_v2)]
    fn cuTexRefSetAddress2D_v3(
        reference: Handle,
        descriptor: In<CUDA_ARRAY_DESCRIPTOR>,
        target: u64,
        pitch: u64,
    ) -> Status {
        let descriptor = descriptor.get()?;
        change(reference, |resource, _| {
            *resource = ResourceDescription {
                kind: CU_RESOURCE_TYPE_PITCH2D,
                target,
                format: descriptor.Format,
                channels: descriptor.NumChannels,
                width: descriptor.Width,
                height: descriptor.Height,
                pitch,
            };
        })
    }

    fn cuTexRefSetFormat(reference: Handle, format: u32, channels: u32) -> Status {
        rt::texture::Format::from_driver(format, channels)?;
        change(reference, |resource, _| {
            resource.format = format;
            resource.channels = channels;
        })
    }

    fn cuTexRefSetAddressMode(reference: Handle, axis: u32, mode: u32) -> Status {
        require((axis as usize) < state(reference)?.sampler.addressMode.len())?;
        change(reference, |_, sampler| sampler.addressMode[axis as usize] = mode)
    }

    fn cuTexRefSetFilterMode(reference: Handle, filter: u32) -> Status {
        change(reference, |_, sampler| sampler.filterMode = filter)
    }

    fn cuTexRefSetMipmapFilterMode(reference: Handle, filter: u32) -> Status {
        change(reference, |_, sampler| sampler.mipmapFilterMode = filter)
    }

    fn cuTexRefSetMipmapLevelBias(reference: Handle, bias: f32) -> Status {
        change(reference, |_, sampler| sampler.mipmapLevelBias = bias)
    }

    fn cuTexRefSetMipmapLevelClamp(reference: Handle, least: f32, greatest: f32) -> Status {
        change(reference, |_, sampler| {
            sampler.minMipmapLevelClamp = least;
            sampler.maxMipmapLevelClamp = greatest;
        })
    }

    fn cuTexRefSetMaxAnisotropy(reference: Handle, anisotropy: u32) -> Status {
        change(reference, |_, sampler| sampler.maxAnisotropy = anisotropy)
    }

    fn cuTexRefSetBorderColor(reference: Handle, color: In<[f32; 4]>) -> Status {
        let color = color.get()?;
        change(reference, |_, sampler| sampler.borderColor = color)
    }

    fn cuTexRefSetFlags(reference: Handle, flags: u32) -> Status {
        change(reference, |_, sampler| sampler.flags = flags)
    }

    fn cuTexRefGetAddress_v2(address: Out<u64>, reference: Handle) -> Status {
        address.set(bound(reference, &[CU_RESOURCE_TYPE_LINEAR, CU_RESOURCE_TYPE_PITCH2D])?)
    }

    #[also(cuSurfRefGetArray)]
    fn cuTexRefGetArray(array: Out<Handle>, reference: Handle) -> Status {
        array.set(bound(reference, &[CU_RESOURCE_TYPE_ARRAY])?)
    }

    fn cuTexRefGetMipmappedArray(mipmap: Out<Handle>, reference: Handle) -> Status {
        mipmap.set(bound(reference, &[CU_RESOURCE_TYPE_MIPMAPPED_ARRAY])?)
    }

    fn cuTexRefGetFormat(format: Out<u32>, channels: Out<u32>, reference: Handle) -> Status {
        let resource = state(reference)?.resource;
        format.set_if_present(resource.format);
        channels.set_if_present(resource.channels);
        Ok(())
    }

    fn cuTexRefGetAddressMode(mode: Out<u32>, reference: Handle, axis: u32) -> Status {
        mode.set(*state(reference)?.sampler.addressMode.get(axis as usize).ok_or(INVALID_VALUE)?)
    }

    fn cuTexRefGetFilterMode(filter: Out<u32>, reference: Handle) -> Status {
        filter.set(state(reference)?.sampler.filterMode)
    }

    fn cuTexRefGetMipmapFilterMode(filter: Out<u32>, reference: Handle) -> Status {
        filter.set(state(reference)?.sampler.mipmapFilterMode)
    }

    fn cuTexRefGetMipmapLevelBias(bias: Out<f32>, reference: Handle) -> Status {
        bias.set(state(reference)?.sampler.mipmapLevelBias)
    }

    fn cuTexRefGetMipmapLevelClamp(
        least: Out<f32>,
        greatest: Out<f32>,
        reference: Handle,
    ) -> Status {
        let sampler = state(reference)?.sampler;
        least.set(sampler.minMipmapLevelClamp)?;
        greatest.set(sampler.maxMipmapLevelClamp)
    }

    fn cuTexRefGetMaxAnisotropy(anisotropy: Out<u32>, reference: Handle) -> Status {
        anisotropy.set(state(reference)?.sampler.maxAnisotropy)
    }

    fn cuTexRefGetBorderColor(color: Out<[f32; 4]>, reference: Handle) -> Status {
        color.set(state(reference)?.sampler.borderColor)
    }

    fn cuTexRefGetFlags(flags: Out<u32>, reference: Handle) -> Status {
        flags.set(state(reference)?.sampler.flags)
    }
);
