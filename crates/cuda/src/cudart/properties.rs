//! `cudaDeviceProp`, which is the device's attributes in another order.

use crate::abi::prelude::*;
use crate::driver::{attribute, device};

/// The structure's size in CUDA 13.
const SIZE: usize = 1008;

enum Fields {
    /// Each an `int` with the value of this attribute.
    Ints(&'static [u32]),
    /// Each a `size_t` likewise.
    Sizes(&'static [u32]),
}

/// The fields from `sharedMemPerBlock` on.
const LAYOUT: &[Fields] = {
    use Fields::{Ints, Sizes};
    &[
        Sizes(&[8]),
        Ints(&[12, 10]),
        Sizes(&[11]),
        // The limits of blocks and grids.
        Ints(&[1, 2, 3, 4, 5, 6, 7]),
        Sizes(&[9]),
        Ints(&[75, 76]),
        Sizes(&[14, 51]),
        Ints(&[16, 18, 19]),
        // The limits of textures, then of surfaces.
        Ints(&[
            21, 77, 22, 23, 73, 74, 70, 71, 72, 45, 46, 24, 25, 26, 47, 48, 49, 52, 42, 43, 27, 28,
            29, 53, 54,
        ]),
        Ints(&[55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68]),
        Sizes(&[30]),
        // From `concurrentKernels`.
        Ints(&[31, 32, 33, 34, 50, 35, 40, 41, 37, 38, 108, 39, 78, 79, 80]),
        Sizes(&[81]),
        // From `regsPerMultiprocessor`.
        Ints(&[82, 83, 84, 85, 86, 88, 89, 90, 91, 95]),
        Sizes(&[97]),
        Ints(&[100, 101, 106, 109]),
        Sizes(&[111]),
        // From `hostRegisterSupported`.
        Ints(&[
            99, 112, 113, 114, 115, 116, 117, 118, 119, 121, 125, 120, 129, 130, 131, 133, 134,
            139, 140, 143,
        ]),
    ]
};

/// The structure's bytes.
pub(crate) fn of(device: i32) -> Result<Vec<u8>> {
    let mut bytes = device::NAME.as_bytes().to_vec();
    bytes.resize(256, 0);
    bytes.extend(device::uuid(device)?);
    // The identity that Windows gives a device, and padding.
    bytes.extend([0; 16]);
    bytes.extend(runtime()?.memory().capacity().to_le_bytes());
    for fields in LAYOUT {
        let (size, attributes) = match *fields {
            Fields::Ints(attributes) => (4, attributes),
            Fields::Sizes(attributes) => (8, attributes),
        };
        bytes.resize(bytes.len().next_multiple_of(size), 0);
        for &which in attributes {
            bytes.extend(&i64::from(attribute::get(which, device)?).to_le_bytes()[..size]);
        }
    }
    bytes.resize(SIZE, 0);
    Ok(bytes)
}
