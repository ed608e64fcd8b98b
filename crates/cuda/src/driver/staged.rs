//! The oldest way to launch: the block's shape and the arguments are stored in the function, one
//! call at a time.

use super::function::find;
use super::launch;
use crate::abi::prelude::*;

/// The bytes of arguments that this way allows.
const MAX_ARGUMENT_BYTES: usize = 4096;

#[derive(Default)]
pub(crate) struct Staged {
    block: [u32; 3],
    shared: u32,
    arguments: Vec<u8>,
}

fn store(function: Handle, offset: u32, bytes: &[u8]) -> Status {
    let function = find(function)?;
    let end = offset as usize + bytes.len();
    require(end <= MAX_ARGUMENT_BYTES)?;
    let arguments = &mut lock(&function.staged).arguments;
    arguments.resize(arguments.len().max(end), 0);
    arguments[offset as usize..end].copy_from_slice(bytes);
    Ok(())
}

api!(
    const FAMILY: Family = Family::Driver;

    fn cuFuncSetBlockShape(function: Handle, x: u32, y: u32, z: u32) -> Status {
        lock(&find(function)?.staged).block = [x, y, z];
        Ok(())
    }

    fn cuFuncSetSharedSize(function: Handle, bytes: u32) -> Status {
        lock(&find(function)?.staged).shared = bytes;
        Ok(())
    }

    fn cuParamSetSize(function: Handle, bytes: u32) -> Status {
        store(function, bytes, &[])
    }

    fn cuParamSeti(function: Handle, offset: u32, value: u32) -> Status {
        store(function, offset, &value.to_ne_bytes())
    }

    fn cuParamSetf(function: Handle, offset: u32, value: f32) -> Status {
        store(function, offset, &value.to_ne_bytes())
    }

    fn cuParamSetv(function: Handle, offset: u32, bytes: In<u8>, size: u32) -> Status {
        store(function, offset, bytes.bytes(size as usize)?)
    }

    // A kernel sees all of its module's references without being told.
    fn cuParamSetTexRef(function: Handle, _unit: i32, reference: Handle) -> Status {
        find(function)?;
        super::reference::REFERENCES.get(reference).map(drop)
    }

    fn cuLaunch(function: Handle) -> Status {
        cuLaunchGrid(function, 1, 1)
    }

    fn cuLaunchGrid(function: Handle, width: u32, height: u32) -> Status {
        cuLaunchGridAsync(function, width, height, 0)
    }

    fn cuLaunchGridAsync(function: Handle, width: u32, height: u32, stream: Handle) -> Status {
        let found = find(function)?;
        let Staged { block, shared, .. } = *lock(&found.staged);
        let shape = rt::Shape::plain([width, height, 1], block, shared);
        launch::submit(function, shape, false, stream, |found| {
            Ok(launch::fit(&lock(&found.staged).arguments, found.kernel.entry()))
        })
    }
);
