//! Textures and surfaces: their descriptions, the table of handles, and what instructions do with
//! them.

mod coordinates;
mod cube;
mod decode;
mod direct;
mod format;
pub(crate) mod query;
mod resource;
pub(crate) mod sample;
pub(crate) mod surface;
mod table;
#[cfg(test)]
mod tests;
mod texels;

pub use direct::DirectTexture;
pub use format::{Channel, Format};
pub use resource::{
    ArrayLayout, MAX_HEIGHT, MAX_LAYERS, MAX_LINEAR_WIDTH, MAX_VOLUME_SIDE, MAX_WIDTH, Resource,
};
pub use table::{AddressMode, Filter, Sampler, TextureTable};

/// Why a texture or a surface cannot be made or found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TextureError {
    /// A `CUarray_format` that is unknown, compressed or planar.
    #[error("texel format {0:#x} is not supported")]
    Format(u32),
    /// A channel count that the format cannot have.
    #[error("a texel of this format cannot have {0} channels")]
    Channels(u32),
    /// Sizes that no texture can have.
    #[error("no such texture can exist: {0}")]
    Shape(&'static str),
    /// A handle that was never made, or has been destroyed.
    #[error("{0:#x} is not a texture, surface or sampler")]
    Handle(u64),
}
