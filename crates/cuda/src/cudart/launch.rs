//! Launches, `<<< >>>` among them, and the attributes of a kernel.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use smallvec::SmallVec;

use crate::abi::prelude::*;
use crate::driver::function;
use crate::driver::launch::{Arguments, launch};

/// `dim3`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Dim3([u32; 3]);

impl std::fmt::Debug for Dim3 {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// The grid, block, shared memory and stream between `<<<` and `>>>`.
type Chevrons = (Dim3, Dim3, u64, Handle);

thread_local! {
    /// A stack, since a launch's arguments may launch. Never dropped, so that exit handlers can launch too.
    static PENDING: ManuallyDrop<RefCell<SmallVec<[Chevrons; 4]>>> =
        const { ManuallyDrop::new(RefCell::new(SmallVec::new_const())) };
}

fn shape(grid: Dim3, block: Dim3, shared: u64, cooperative: bool) -> rt::Shape {
    rt::Shape {
        grid: grid.0,
        block: block.0,
        shared: shared.try_into().unwrap_or(u32::MAX),
        cooperative,
    }
}

/// `cudaFuncAttributes`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Attributes {
    /// Of shared, constant and local memory.
    sizes: [u64; 3],
    others: [i32; 13],
    _reserved: [i32; 16],
}

api!(
    fn __cudaPushCallConfiguration(grid: Dim3, block: Dim3, shared: u64, stream: Handle) -> Status {
        PENDING.with(|pending| pending.borrow_mut().push((grid, block, shared, stream)));
        Ok(())
    }

    fn __cudaPopCallConfiguration(
        grid: Out<Dim3>,
        block: Out<Dim3>,
        shared: Out<u64>,
        stream: Out<Handle>,
    ) -> Status {
        let chevrons =
            PENDING.with(|pending| pending.borrow_mut().pop()).ok_or(MISSING_CONFIGURATION)?;
        grid.set(chevrons.0)
            .and(block.set(chevrons.1))
            .and(shared.set(chevrons.2))
            .and(stream.set(chevrons.3))
    }

    #[also(__cudaLaunchKernel)]
    #[per_thread(ptsz)]
    fn cudaLaunchKernel(
        function: Handle,
        grid: Dim3,
        block: Dim3,
        each: In<In<u8>>,
        shared: u64,
        stream: Handle,
    ) -> Status {
        launch(function, shape(grid, block, shared, false), stream, Arguments::each(each))
    }

    #[per_thread(ptsz)]
    fn cudaLaunchCooperativeKernel(
        function: Handle,
        grid: Dim3,
        block: Dim3,
        each: In<In<u8>>,
        shared: u64,
        stream: Handle,
    ) -> Status {
        launch(function, shape(grid, block, shared, true), stream, Arguments::each(each))
    }

    fn cudaFuncGetAttributes(out: Out<Attributes>, function: Handle) -> Status {
        let function = function::find(function)?;
        let mut attributes = Attributes { sizes: [0; 3], others: [0; 13], _reserved: [0; 16] };
        for (size, which) in attributes.sizes.iter_mut().zip(1..) {
            *size = function.attribute(which)? as u64;
        }
        for (value, which) in
            attributes.others.iter_mut().zip([0, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 14])
        {
            *value = function.attribute(which)?;
        }
        out.set(attributes)
    }
);
