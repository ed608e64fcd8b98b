//! `txq` and `suq`.

use softwarp_ir::Property;

use super::table::Entry;
use super::texels::entry;
use super::{AddressMode, Channel, Format};
use crate::{LaneFault, Lanes, Launch, Mask, lanes_of};

/// Runs [`softwarp_ir::Routine::Query`].
pub(crate) fn run(
    property: Property,
    launch: &Launch,
    mask: Mask,
    args: &[Lanes],
    result: &mut Lanes,
) -> Result<(), LaneFault> {
    for lane in lanes_of(mask) {
        let entry = entry(launch, args[0].b64()[lane], lane)?;
        let level = args[1].b32()[lane] as usize;
        result.b32_mut()[lane] = answer(property, entry, level).unwrap_or(0);
    }
    Ok(())
}

/// `None` where the texture is unbound or lacks the level or the axis, which a GPU answers with 0.
fn answer(property: Property, Entry { image, sampler }: &Entry, level: usize) -> Option<u32> {
    let image = image.as_ref();
    let size = |axis: usize| Some(image?.levels.get(level)?.size[axis]);
    Some(match property {
        Property::Width => size(0)?,
        // The layers of a line count as its height, and those of a plane as its depth.
        Property::Height | Property::SurfaceHeight if image?.axes == 1 && image?.layers != 0 => {
            size(2)?
        }
        Property::Height => size(1).filter(|_| image.is_some_and(|image| !image.linear))?,
        Property::SurfaceHeight if image?.axes > 1 => size(1)?,
        Property::Depth | Property::SurfaceDepth if image?.axes == 3 => size(2)?,
        Property::Depth if image?.axes == 2 => size(2)?.min(image?.layers),
        Property::SurfaceDepth if image?.axes == 2 => size(2).filter(|&depth| depth > 1)?,
        Property::Depth | Property::SurfaceDepth | Property::SurfaceHeight => 0,
        Property::ArraySize => image?.layers,
        Property::MipmapLevels => image?.levels.len() as u32,
        Property::ChannelDataType => channel_data_type(image?.format, sampler.read_as_integer),
        // OpenCL's CLK_R, CLK_RG and CLK_RGBA.
        Property::ChannelOrder => [0x10B0, 0x10B2, 0x10B5][image?.format.channels.ilog2() as usize],
        Property::NormalizedCoords => sampler.normalized_coordinates.into(),
        Property::FilterMode => sampler.filter as u32,
        Property::AddressMode(axis) => match sampler.address.get(usize::from(axis))? {
            AddressMode::Wrap => 0,
            AddressMode::Mirror => 1,
            AddressMode::Clamp => 3,
            AddressMode::Border => 4,
        },
        Property::ForceUnnormalizedCoords | Property::Samples | Property::MemoryLayout => 0,
    })
}

/// OpenCL's number for the type, as only that language defines one.
fn channel_data_type(format: Format, read_as_integer: bool) -> u32 {
    let (fraction, integer) = match format.channel {
        Channel::S8 => (0x10D0, 0x10D7),
        Channel::S16 => (0x10D1, 0x10D8),
        Channel::U8 => (0x10D2, 0x10DA),
        Channel::U16 => (0x10D3, 0x10DB),
        Channel::S32 => return 0x10D9,
        Channel::U32 => return 0x10DC,
        Channel::F16 => return 0x10DD,
        Channel::F32 => return 0x10DE,
    };
    if read_as_integer && !format.fractions { integer } else { fraction }
}
