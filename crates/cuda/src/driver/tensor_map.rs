//! The encoders of tensor maps.

use rt::tensor_map::{BYTES, BadTensorMap, MAX_RANK, TensorElement, TensorMap, Window};

use crate::abi::prelude::*;

/// A `CUtensorMap`. Against its documentation, NVIDIA's driver takes one at any address.
type Encoded = [u8; BYTES];

/// The arguments that both encoders have.
struct Common {
    data_type: u32,
    rank: u32,
    address: u64,
    sizes: In<u64>,
    strides: In<u64>,
    steps: In<u32>,
    interleave: u32,
    swizzle: u32,
    promotion: u32,
    fill: u32,
}

impl From<BadTensorMap> for Failure {
    fn from(why: BadTensorMap) -> Self {
        INVALID_VALUE.hint(format!("the tensor map is not valid: {why}"))
    }
}

/// The first `count` items of a caller's array, and then zeros.
fn list<T: bytemuck::Pod + Default, const N: usize>(items: In<T>, count: u32) -> Result<[T; N]> {
    let mut list = [T::default(); N];
    let Some(given) = list.get_mut(..count as usize) else {
        return Err(BadTensorMap(format!("its rank must be at most {MAX_RANK}")).into());
    };
    given.copy_from_slice(&items.to_vec(given.len())?);
    Ok(list)
}

fn element(data_type: u32) -> Option<TensorElement> {
    Some(match data_type {
        CU_TENSOR_MAP_DATA_TYPE_UINT8 => TensorElement::U8,
        CU_TENSOR_MAP_DATA_TYPE_UINT16 => TensorElement::U16,
        CU_TENSOR_MAP_DATA_TYPE_UINT32 => TensorElement::U32,
        CU_TENSOR_MAP_DATA_TYPE_INT32 => TensorElement::S32,
        CU_TENSOR_MAP_DATA_TYPE_UINT64 => TensorElement::U64,
        CU_TENSOR_MAP_DATA_TYPE_INT64 => TensorElement::S64,
        CU_TENSOR_MAP_DATA_TYPE_FLOAT16 => TensorElement::F16,
        CU_TENSOR_MAP_DATA_TYPE_FLOAT32 => TensorElement::F32,
        CU_TENSOR_MAP_DATA_TYPE_FLOAT64 => TensorElement::F64,
        CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 => TensorElement::Bf16,
        CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ => TensorElement::F32Ftz,
        CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 => TensorElement::Tf32,
        CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ => TensorElement::Tf32Ftz,
        // The packed types came with Blackwell.
        _ => return None,
    })
}

impl Common {
    fn encode(self, window: Window) -> Result<Encoded> {
        let unknown = |what, code| BadTensorMap(format!("an H100 has no {what} numbered {code}"));
        let bytes_of = |what, choices: &[u32], code: u32| {
            choices.get(code as usize).copied().ok_or_else(|| unknown(what, code))
        };
        require(self.promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B)?;
        require(self.fill <= CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA)?;
        let map = TensorMap {
            address: self.address,
            element: element(self.data_type).ok_or_else(|| unknown("type", self.data_type))?,
            rank: self.rank as usize,
            sizes: list(self.sizes, self.rank)?,
            strides: list(self.strides, self.rank.saturating_sub(1))?,
            window,
            steps: list(self.steps, self.rank)?,
            interleave: bytes_of("interleave", &TensorMap::INTERLEAVES, self.interleave)?,
            swizzle: bytes_of("swizzle", &TensorMap::SWIZZLES, self.swizzle)?,
            nan_fill: self.fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        };
        Ok(map.encode()?)
    }
}

api!(
    const FAMILY: Family = Family::Driver;

    fn cuTensorMapEncodeTiled(
        map: Out<Encoded>,
        data_type: u32,
        rank: u32,
        address: u64,
        sizes: In<u64>,
        strides: In<u64>,
        sides: In<u32>,
        steps: In<u32>,
        interleave: u32,
        swizzle: u32,
        promotion: u32,
        fill: u32,
    ) -> Status {
        let window = Window::Tiled(list(sides, rank)?);
        let common = Common {
            data_type,
            rank,
            address,
            sizes,
            strides,
            steps,
            interleave,
            swizzle,
            promotion,
            fill,
        };
        map.set(common.encode(window)?)
    }

    fn cuTensorMapEncodeIm2col(
        map: Out<Encoded>,
        data_type: u32,
        rank: u32,
        address: u64,
        sizes: In<u64>,
        strides: In<u64>,
        lower: In<i32>,
        upper: In<i32>,
        channels: u32,
        pixels: u32,
        steps: In<u32>,
        interleave: u32,
        swizzle: u32,
        promotion: u32,
        fill: u32,
    ) -> Status {
        let spatial = rank.saturating_sub(2);
        let lower = list(lower, spatial)?;
        let upper = list(upper, spatial)?;
        let common = Common {
            data_type,
            rank,
            address,
            sizes,
            strides,
            steps,
            interleave,
            swizzle,
            promotion,
            fill,
        };
        map.set(common.encode(Window::Im2col { channels, pixels, lower, upper })?)
    }

    fn cuTensorMapReplaceAddress(map: Out<Encoded>, address: u64) -> Status {
        let old = TensorMap::decode(&map.get()?)?;
        map.set(TensorMap { address, ..old }.encode()?)
    }
);
