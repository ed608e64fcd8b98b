//! Samplers, and the table from handles to textures, surfaces and samplers.

use std::sync::Arc;

use super::resource::Image;
use super::{Resource, TextureError};

/// What lies beyond the edge of a texture. In the order of `CUaddress_mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AddressMode {
    /// The texture again. Without normalised coordinates, as `Clamp`.
    #[default]
    Wrap,
    /// The nearest texel.
    Clamp,
    /// The texture's reflection. Without normalised coordinates, as `Clamp`.
    Mirror,
    /// The border colour.
    Border,
}

/// How neighbouring texels or levels are combined. In the order of `CUfilter_mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Filter {
    /// The nearest is taken.
    #[default]
    Point,
    /// They are blended.
    Linear,
}

/// How a texture is read: `CUDA_TEXTURE_DESC`, with the same default.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sampler {
    /// One mode for each axis.
    pub address: [AddressMode; 3],
    /// The filter within a level.
    pub filter: Filter,
    /// The filter between levels.
    pub mipmap_filter: Filter,
    /// Whether coordinates run from 0 to 1.
    pub normalized_coordinates: bool,
    /// Whether 8- and 16-bit integers are read as they are, not as fractions.
    pub read_as_integer: bool,
    /// Whether 8-bit fractions are decoded from sRGB.
    pub srgb: bool,
    /// Whether filtering continues across the edges of a cube.
    pub seamless_cube: bool,
    /// The border colour. For integer reads, the bits are those of integers.
    pub border: [f32; 4],
    /// Added to the mipmap level.
    pub level_bias: f32,
    /// The least mipmap level.
    pub min_level: f32,
    /// The greatest mipmap level.
    pub max_level: f32,
}

/// What a handle stands for. A surface's sampler is not used, and a lone sampler has no image.
#[derive(Debug, Default)]
pub(super) struct Entry {
    pub image: Option<Image>,
    pub sampler: Sampler,
}

/// A context's texture and surface objects and references. Handles count from 1.
///
/// A clone is a cheap snapshot: a launch takes one, and so keeps the bindings that it was made
/// with. The table owns no device memory.
#[derive(Clone, Debug, Default)]
pub struct TextureTable {
    slots: Arc<Slots>,
}

/// Slots are shared in pages, so that a change after a snapshot copies little.
const PAGE: usize = 256;

#[derive(Clone, Debug, Default)]
struct Slots {
    pages: Vec<Arc<Vec<Option<Arc<Entry>>>>>,
    used: usize,
    free: Vec<usize>,
}

impl TextureTable {
    /// Makes a texture object.
    pub fn create_texture(
        &mut self,
        resource: Resource,
        sampler: Sampler,
    ) -> Result<u64, TextureError> {
        Ok(self.insert(Entry { image: Some(Image::new(resource)?), sampler }))
    }

    /// Makes a surface object.
    pub fn create_surface(&mut self, resource: Resource) -> Result<u64, TextureError> {
        self.create_texture(resource, Sampler::default())
    }

    /// Makes the handle of a `.texref`, `.surfref` or `.samplerref`. It reads as zeros until it is
    /// bound.
    pub fn create_reference(&mut self) -> u64 {
        self.insert(Entry::default())
    }

    /// Replaces what a handle stands for. With no resource it is unbound, or a lone sampler.
    pub fn bind(
        &mut self,
        handle: u64,
        resource: Option<Resource>,
        sampler: Sampler,
    ) -> Result<(), TextureError> {
        self.get(handle)?;
        let image = resource.map(Image::new).transpose()?;
        self.set(handle as usize - 1, Some(Entry { image, sampler }));
        Ok(())
    }

    /// Destroys an object or a reference.
    pub fn destroy(&mut self, handle: u64) -> Result<(), TextureError> {
        self.get(handle)?;
        self.set(handle as usize - 1, None);
        Arc::make_mut(&mut self.slots).free.push(handle as usize - 1);
        Ok(())
    }

    /// The memory that a handle is bound to, if any.
    pub fn memory_of(&self, handle: u64) -> Option<std::ops::Range<u64>> {
        let image = self.get(handle).ok()?.image.as_ref()?;
        Some(image.address..image.address + image.bytes)
    }

    pub(super) fn get(&self, handle: u64) -> Result<&Entry, TextureError> {
        let index = handle.wrapping_sub(1) as usize;
        let entry =
            self.slots.pages.get(index / PAGE).and_then(|page| page[index % PAGE].as_deref());
        entry.ok_or(TextureError::Handle(handle))
    }

    fn insert(&mut self, entry: Entry) -> u64 {
        let slots = Arc::make_mut(&mut self.slots);
        let index = slots.free.pop().unwrap_or(slots.used);
        slots.used = slots.used.max(index + 1);
        slots.pages.resize_with(slots.used.div_ceil(PAGE), || Arc::new(vec![None; PAGE]));
        self.set(index, Some(entry));
        index as u64 + 1
    }

    fn set(&mut self, index: usize, entry: Option<Entry>) {
        // Copy on write: first the list of pages, then the one page.
        let page = &mut Arc::make_mut(&mut self.slots).pages[index / PAGE];
        Arc::make_mut(page)[index % PAGE] = entry.map(Arc::new);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_keeps_its_bindings() {
        let mut table = TextureTable::default();
        let handles: Vec<u64> = (0..300).map(|_| table.create_reference()).collect();
        let snapshot = table.clone();
        table.bind(handles[299], None, Sampler { srgb: true, ..Sampler::default() }).unwrap();
        table.destroy(handles[0]).unwrap();
        assert!(table.get(300).unwrap().sampler.srgb && !snapshot.get(300).unwrap().sampler.srgb);
        assert!(snapshot.get(1).is_ok());
        assert_eq!(table.destroy(1), Err(TextureError::Handle(1)));
        assert_eq!(table.destroy(0), Err(TextureError::Handle(0)));
        assert_eq!(table.create_reference(), 1);
    }
}
