//! cuBLASLt's descriptors, which are all lists of attributes.
//!
//! A program may keep one in memory of its own, copy it, and never destroy it. So unlike other
//! objects they are plain bytes at an address: a tag, and then each attribute in turn.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::prelude::*;

type Tag = [u8; 4];
/// An attribute's number, its size, and its first value.
type Attribute = (u32, usize, u64);

/// A kind of descriptor. Its bytes must fit the opaque structure of CUDA 12.
pub(super) struct Kind {
    name: &'static str,
    tag: Tag,
    attributes: &'static [Attribute],
}

/// The value of a type that has not been set.
pub(super) const UNSET: u32 = u32::MAX;

pub(super) static LAYOUT: Kind = Kind {
    name: "matrix layout",
    tag: *b"swLy",
    attributes: &[
        (CUBLASLT_MATRIX_LAYOUT_TYPE, 4, 0),
        (CUBLASLT_MATRIX_LAYOUT_ORDER, 4, CUBLASLT_ORDER_COL as u64),
        (CUBLASLT_MATRIX_LAYOUT_ROWS, 8, 0),
        (CUBLASLT_MATRIX_LAYOUT_COLS, 8, 0),
        (CUBLASLT_MATRIX_LAYOUT_LD, 8, 0),
        (CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 4, 1),
        (CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 8, 0),
        (CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET, 8, 0),
        (CUBLASLT_MATRIX_LAYOUT_BATCH_MODE, 4, 0),
    ],
};

pub(super) static MATMUL: Kind = Kind {
    name: "matmul descriptor",
    tag: *b"swMm",
    attributes: &[
        (CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, 4, 0),
        (CUBLASLT_MATMUL_DESC_SCALE_TYPE, 4, 0),
        (CUBLASLT_MATMUL_DESC_POINTER_MODE, 4, 0),
        (CUBLASLT_MATMUL_DESC_TRANSA, 4, 0),
        (CUBLASLT_MATMUL_DESC_TRANSB, 4, 0),
        (CUBLASLT_MATMUL_DESC_TRANSC, 4, 0),
        (CUBLASLT_MATMUL_DESC_FILL_MODE, 4, CUBLAS_FILL_MODE_FULL as u64),
        (CUBLASLT_MATMUL_DESC_EPILOGUE, 4, CUBLASLT_EPILOGUE_DEFAULT as u64),
        (CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8, 0),
        (CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, 8, 0),
        (CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, 4, UNSET as u64),
        (CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, 8, 0),
        (CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, 8, 0),
        (CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE, 8, 0),
        (CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE, 4, UNSET as u64),
        (CUBLASLT_MATMUL_DESC_ALPHA_VECTOR_BATCH_STRIDE, 8, 0),
        (CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, 4, 0),
        (CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, 8, 0),
        (CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, 8, 0),
        (CUBLASLT_MATMUL_DESC_C_SCALE_POINTER, 8, 0),
        (CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, 8, 0),
        (CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, 8, 0),
        (CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1, 0),
        (CUBLASLT_MATMUL_DESC_A_SCALE_MODE, 4, 0),
        (CUBLASLT_MATMUL_DESC_B_SCALE_MODE, 4, 0),
    ],
};

pub(super) static PREFERENCE: Kind = Kind {
    name: "matmul preference",
    tag: *b"swPf",
    attributes: &[
        (CUBLASLT_MATMUL_PREF_SEARCH_MODE, 4, 0),
        (CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 8, 0),
        (CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 4, CUBLASLT_REDUCTION_SCHEME_MASK as u64),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 4, 256),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 4, 256),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 4, 256),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 4, 256),
        (CUBLASLT_MATMUL_PREF_MAX_WAVES_COUNT, 4, 0),
        (CUBLASLT_MATMUL_PREF_IMPL_MASK, 8, u64::MAX),
    ],
};

pub(super) static TRANSFORM: Kind = Kind {
    name: "transform descriptor",
    tag: *b"swTr",
    attributes: &[
        (CUBLASLT_MATRIX_TRANSFORM_DESC_SCALE_TYPE, 4, 0),
        (CUBLASLT_MATRIX_TRANSFORM_DESC_POINTER_MODE, 4, 0),
        (CUBLASLT_MATRIX_TRANSFORM_DESC_TRANSA, 4, 0),
        (CUBLASLT_MATRIX_TRANSFORM_DESC_TRANSB, 4, 0),
    ],
};

pub(super) static ALGORITHM: Kind = Kind {
    name: "algorithm",
    tag: *b"swAl",
    attributes: &[
        (CUBLASLT_ALGO_CONFIG_ID, 4, 0),
        (CUBLASLT_ALGO_CONFIG_TILE_ID, 4, 0),
        (CUBLASLT_ALGO_CONFIG_SPLITK_NUM, 4, 1),
        (CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, 4, 0),
        (CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, 4, 0),
        (CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, 4, 0),
        (CUBLASLT_ALGO_CONFIG_STAGES_ID, 4, 0),
        (CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, 2, 0),
        (CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, 2, 0),
    ],
};

/// The memory of the descriptors that the library has made, by address.
static CREATED: Mutex<BTreeMap<u64, Vec<u64>>> = Mutex::new(BTreeMap::new());

impl Kind {
    /// Makes a descriptor in the `size` bytes at `address`.
    pub fn initialise(&self, address: u64, size: usize, values: &[(u32, u64)]) -> Status {
        let mut bytes = self.tag.to_vec();
        for &(attribute, size, first) in self.attributes {
            let given = values.iter().find(|(number, _)| *number == attribute);
            bytes.extend(&given.map_or(first, |&(_, value)| value).to_le_bytes()[..size]);
        }
        require!(address != 0 && bytes.len() <= size, "there is no room for a {}", self.name);
        // SAFETY: the caller has that much room there.
        unsafe { std::ptr::copy(bytes.as_ptr(), address as *mut u8, bytes.len()) };
        Ok(())
    }

    pub fn create(&self, made: Out<u64>, values: &[(u32, u64)]) -> Status {
        // As large as the largest opaque structure, which the program may copy.
        let mut memory = vec![0_u64; 32];
        let address = memory.as_mut_ptr() as u64;
        self.initialise(address, size_of_val(&*memory), values)?;
        made.set(address)?;
        lock(&CREATED).insert(address, memory);
        Ok(())
    }

    /// The descriptor that a caller has passed.
    pub fn at(&'static self, address: u64) -> Result<Descriptor> {
        // SAFETY: the API says that it is null or points at a descriptor.
        let tag = unsafe { In::<Tag>::from_address(address) }.get();
        require!(tag.is_ok_and(|tag| tag == self.tag), "{address:#x} is not a {}", self.name);
        Ok(Descriptor { kind: self, address })
    }
}

pub(super) fn destroy(address: u64) -> Status {
    let memory = lock(&CREATED).remove(&address);
    require!(memory.is_some() || address == 0, "{address:#x} is no descriptor that was created");
    Ok(())
}

/// A descriptor of the current call.
#[derive(Clone, Copy)]
pub(super) struct Descriptor {
    kind: &'static Kind,
    address: u64,
}

impl Descriptor {
    /// The addresses of an attribute's bytes.
    fn find(self, attribute: u32) -> Result<Range<usize>> {
        let mut start = self.address as usize + size_of::<Tag>();
        for &(number, size, _) in self.kind.attributes {
            if number == attribute {
                return Ok(start..start + size);
            }
            start += size;
        }
        let what = format!("the attribute {attribute} of a {}", self.kind.name);
        Err(Error::unimplemented(&what).with_status(CUBLAS_STATUS_INVALID_VALUE))
    }

    pub fn get(self, attribute: u32) -> u64 {
        let place = self.find(attribute).expect("the kind has this attribute");
        let mut bytes = [0; 8];
        // SAFETY: the tag shows that the descriptor's bytes are there.
        unsafe { std::ptr::copy(place.start as *const u8, bytes.as_mut_ptr(), place.len()) };
        u64::from_le_bytes(bytes)
    }

    /// An attribute of 32 bits.
    pub fn code(self, attribute: u32) -> u32 {
        self.get(attribute) as u32
    }

    pub fn set(self, attribute: u32, value: &[u8]) -> Status {
        let place = self.find(attribute)?;
        require!(value.len() == place.len(), "the attribute has {} bytes", place.len());
        // SAFETY: the tag shows that the descriptor's bytes are there.
        unsafe { std::ptr::copy(value.as_ptr(), place.start as *mut u8, place.len()) };
        Ok(())
    }

    /// Gives the caller an attribute, or only its size if there is no room at all.
    pub fn answer(
        self,
        attribute: u32,
        value: Out<u8>,
        room: usize,
        written: Out<usize>,
    ) -> Status {
        let size = self.find(attribute)?.len();
        if room == 0 {
            return Ok(written.set(size)?);
        }
        require!(room == size, "the attribute has {size} bytes");
        written.set_if_present(size);
        Ok(value.set_all(&self.get(attribute).to_le_bytes()[..size])?)
    }
}
