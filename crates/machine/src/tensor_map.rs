//! Tensor maps: what the driver's encoders accept, and the 128 bytes that kernels are given.

pub use softwarp_ir::TensorElement;
use softwarp_ir::tensor_map as layout;
pub use softwarp_ir::tensor_map::{BYTES, MAX_RANK};

/// The dimensions of an im2col map that have corners: all but the channels and the images.
pub const MAX_SPATIAL: usize = MAX_RANK - 2;

const MAX_SIZE: u64 = 1 << 32;
const STRIDE_LIMIT: u64 = 1 << 40;
const MAX_BOX_SIDE: u32 = 256;
const MAX_PIXELS: u32 = 1024;
const MAX_STEP: u32 = 8;
/// The shared memory of an H100's multiprocessor.
const MAX_BOX_BYTES: u64 = 228 << 10;

/// Why a tensor map is not valid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadTensorMap(pub String);

/// What one copy moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    /// A box with these sides.
    Tiled([u32; MAX_RANK]),
    /// Some channels of each of a run of pixels.
    Im2col {
        /// The elements of each pixel.
        channels: u32,
        /// The pixels.
        pixels: u32,
        /// Where the run starts again in each spatial dimension, from the tensor's first pixel.
        lower: [i32; MAX_SPATIAL],
        /// How far it goes, from the tensor's last pixel.
        upper: [i32; MAX_SPATIAL],
    },
}

/// A tensor in global memory, and how copies move parts of it. Lists start with the innermost
/// dimension, and mean nothing past the rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorMap {
    /// The address of the first element.
    pub address: u64,
    /// The type of the elements.
    pub element: TensorElement,
    /// The number of dimensions.
    pub rank: usize,
    /// The elements along each dimension.
    pub sizes: [u64; MAX_RANK],
    /// The bytes between neighbours, from the second dimension on.
    pub strides: [u64; MAX_RANK],
    /// What one copy moves.
    pub window: Window,
    /// The traversal strides: a copy takes every so many elements.
    pub steps: [u32; MAX_RANK],
    /// 0, 16 or 32. Unless 0, the innermost dimension counts in units of so many bytes.
    pub interleave: u32,
    /// The bytes within which shared memory is swizzled: 0, 32, 64 or 128.
    pub swizzle: u32,
    /// Whether what lies outside the tensor reads as NaN, not zero.
    pub nan_fill: bool,
}

macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(BadTensorMap(format!($($message)+)));
        }
    };
}

impl TensorMap {
    /// The bytes of an interleave, by its number in the driver's enumeration and in PTX.
    pub const INTERLEAVES: [u32; 3] = [0, 16, 32];
    /// The bytes of a swizzle, likewise.
    pub const SWIZZLES: [u32; 4] = [0, 32, 64, 128];

    /// The bytes of a map, if NVIDIA's driver would encode it.
    pub fn encode(&self) -> Result<[u8; BYTES], BadTensorMap> {
        self.check()?;
        self.check_driver_limits()?;

        let mut bytes = [0; BYTES];
        let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
        put(layout::ADDRESS, &self.address.to_le_bytes());
        put(layout::RANK, &[self.rank as u8 - 1]);
        put(layout::ELEMENT, &[self.element as u8]);
        put(layout::INTERLEAVE, &[(self.interleave / 16) as u8]);
        put(layout::SWIZZLE, &[(self.swizzle / 16).max(1).ilog2() as u8]);
        put(layout::FILL, &[self.nan_fill.into()]);
        for axis in 0..self.rank {
            put(layout::SIZES + 4 * axis, &((self.sizes[axis] - 1) as u32).to_le_bytes());
            put(layout::STEPS + axis, &[self.steps[axis] as u8 - 1]);
        }
        for (axis, stride) in self.strides[..self.rank - 1].iter().enumerate() {
            put(layout::STRIDES + 8 * axis, &stride.to_le_bytes());
        }
        let sides = match self.window {
            Window::Tiled(ref sides) => &sides[..self.rank],
            Window::Im2col { channels, pixels, lower, upper } => {
                put(layout::IM2COL, &[1]);
                for axis in 0..self.rank - 2 {
                    put(layout::LOWER_CORNER + 2 * axis, &(lower[axis] as i16).to_le_bytes());
                    put(layout::UPPER_CORNER + 2 * axis, &(upper[axis] as i16).to_le_bytes());
                }
                &[channels, pixels]
            }
        };
        for (axis, &side) in sides.iter().enumerate() {
            put(layout::BOX + 2 * axis, &(side as u16 - 1).to_le_bytes());
        }
        Ok(bytes)
    }

    /// The map that some bytes hold. Kernels can write any, so all that a copy relies on is checked.
    pub fn decode(bytes: &[u8; BYTES]) -> Result<Self, BadTensorMap> {
        fn list<const N: usize, const SIZE: usize>(bytes: &[u8], at: usize) -> [[u8; SIZE]; N] {
            std::array::from_fn(|index| bytes[at..].as_chunks().0[index])
        }
        fn choose<T: Copy>(what: &str, choices: &[T], code: u8) -> Result<T, BadTensorMap> {
            let choice = choices.get(usize::from(code)).copied();
            choice.ok_or_else(|| BadTensorMap(format!("there is no {what} numbered {code}")))
        }
        let corner = |at| list(bytes, at).map(|field| i32::from(i16::from_le_bytes(field)));
        let sides = list(bytes, layout::BOX).map(|field| u32::from(u16::from_le_bytes(field)) + 1);
        let window = match choose("mode", &[false, true], bytes[layout::IM2COL])? {
            false => Window::Tiled(sides),
            true => Window::Im2col {
                channels: sides[0],
                pixels: sides[1],
                lower: corner(layout::LOWER_CORNER),
                upper: corner(layout::UPPER_CORNER),
            },
        };
        let [address] = list(bytes, layout::ADDRESS).map(u64::from_le_bytes);
        let map = Self {
            address,
            element: choose("element type", &TensorElement::ALL, bytes[layout::ELEMENT])?,
            rank: usize::from(bytes[layout::RANK]) + 1,
            sizes: list(bytes, layout::SIZES).map(|field| u64::from(u32::from_le_bytes(field)) + 1),
            strides: list(bytes, layout::STRIDES).map(u64::from_le_bytes),
            window,
            steps: list(bytes, layout::STEPS).map(|[step]| u32::from(step) + 1),
            interleave: choose("interleave", &Self::INTERLEAVES, bytes[layout::INTERLEAVE])?,
            swizzle: choose("swizzle", &Self::SWIZZLES, bytes[layout::SWIZZLE])?,
            nan_fill: choose("fill", &[false, true], bytes[layout::FILL])?,
        };
        map.check()?;
        Ok(map)
    }

    /// The elements of the innermost dimension that a copy moves.
    pub fn inner_side(&self) -> u32 {
        match self.window {
            Window::Tiled(sides) => sides[0],
            Window::Im2col { channels, .. } => channels,
        }
    }

    /// What every copy needs to be true.
    fn check(&self) -> Result<(), BadTensorMap> {
        let rank = self.rank;
        let is_tiled = matches!(self.window, Window::Tiled(_));
        let min_rank = if is_tiled && self.interleave == 0 { 1 } else { 3 };
        require!(
            (min_rank..=MAX_RANK).contains(&rank),
            "its rank must be from {min_rank} to {MAX_RANK}, not {rank}"
        );

        let alignment = u64::from(self.interleave.max(16));
        require!(
            self.address.is_multiple_of(alignment),
            "its address must be a multiple of {alignment}, not {:#x}",
            self.address
        );
        for &stride in &self.strides[..rank - 1] {
            require!(
                stride.is_multiple_of(alignment) && stride < STRIDE_LIMIT,
                "a stride must be a multiple of {alignment} below 2^40, not {stride}"
            );
        }
        for (size, step) in self.sizes.into_iter().zip(self.steps).take(rank) {
            require!((1..=MAX_SIZE).contains(&size), "a size must be from 1 to 2^32, not {size}");
            require!(
                (1..=MAX_STEP).contains(&step),
                "an element stride must be from 1 to {MAX_STEP}, not {step}"
            );
        }
        self.check_window()
    }

    fn check_window(&self) -> Result<(), BadTensorMap> {
        let sides = match &self.window {
            Window::Tiled(sides) => &sides[..self.rank],
            Window::Im2col { channels, pixels, lower, upper } => {
                require!(
                    (1..=MAX_PIXELS).contains(pixels),
                    "a column must have from 1 to {MAX_PIXELS} pixels, not {pixels}"
                );
                self.check_corners(lower, upper)?;
                std::slice::from_ref(channels)
            }
        };
        for side in sides {
            require!(
                (1..=MAX_BOX_SIDE).contains(side),
                "a side of its box must be from 1 to {MAX_BOX_SIDE}, not {side}"
            );
        }
        if self.interleave == 0 {
            let row = self.inner_side() * self.element.bytes();
            require!(row.is_multiple_of(16), "its box's rows of {row} bytes are no multiple of 16");
            require!(
                self.swizzle == 0 || row <= self.swizzle,
                "its box's rows of {row} bytes are longer than its swizzle of {}",
                self.swizzle
            );
        }
        Ok(())
    }

    fn check_corners(&self, lower: &[i32], upper: &[i32]) -> Result<(), BadTensorMap> {
        // The spatial dimensions share 16 bits for each corner.
        let spatial = self.rank - 2;
        let reach = 1 << (16 / spatial - 1);
        let first_spatial = usize::from(self.interleave == 0);
        for axis in 0..spatial {
            for corner in [lower[axis], upper[axis]] {
                require!(
                    (-reach..reach).contains(&corner),
                    "a corner must be from -{reach} to {}, not {corner}",
                    reach - 1
                );
            }
            let size = self.sizes[first_spatial + axis] as i64;
            require!(
                i64::from(lower[axis]) < size + i64::from(upper[axis]),
                "its corners leave no pixel between them"
            );
        }
        Ok(())
    }

    /// What only the driver refuses.
    fn check_driver_limits(&self) -> Result<(), BadTensorMap> {
        require!(!self.nan_fill || self.element.is_float(), "only floats can be filled with NaN");
        let row = self.inner_side() * self.element.bytes();
        require!(row.is_multiple_of(16), "its box's rows of {row} bytes are no multiple of 16");
        let elements: u64 = match self.window {
            Window::Tiled(sides) => {
                let taken = sides.into_iter().zip(self.steps).map(|(side, step)| side / step);
                taken.take(self.rank).map(u64::from).product()
            }
            Window::Im2col { channels, pixels, .. } => u64::from(channels * pixels),
        };
        let bytes = elements * u64::from(self.element.bytes());
        require!(bytes <= MAX_BOX_BYTES, "its box of {bytes} bytes is larger than {MAX_BOX_BYTES}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IMAGES: TensorMap = TensorMap {
        address: 0x1000,
        element: TensorElement::Bf16,
        rank: 5,
        sizes: [16, 7, 1 << 32, 3, 2],
        strides: [32, 256, STRIDE_LIMIT - 16, 0, 0],
        window: Window::Im2col {
            channels: 16,
            pixels: 1024,
            lower: [-16, 0, 1],
            upper: [15, -1, 0],
        },
        steps: [1, 8, 2, 1, 1],
        interleave: 0,
        swizzle: 64,
        nan_fill: true,
    };

    #[test]
    fn a_map_survives_encoding_and_cutes_cleared_bit() {
        let mut bytes = IMAGES.encode().unwrap();
        bytes[10] &= !(1 << 5);
        assert_eq!(TensorMap::decode(&bytes), Ok(IMAGES));
    }

    #[test]
    fn no_byte_that_a_kernel_writes_makes_decoding_panic() {
        let valid = IMAGES.encode().unwrap();
        let mut refused = 0;
        for at in 0..BYTES {
            for value in [0, 1, 2, 5, 0x7F, 0x80, 0xFF] {
                let mut bytes = valid;
                bytes[at] = value;
                refused += usize::from(TensorMap::decode(&bytes).is_err());
            }
        }
        assert!(refused > 0);
    }
}
