//! Launches, `<<< >>>` among them, and the attributes of a kernel.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use smallvec::SmallVec;

use crate::abi::prelude::*;
use crate::driver::cluster::Occupancy;
use crate::driver::function;
use crate::driver::launch::{Arguments, launch, launch_with_attributes};

/// What stands between `<<<` and `>>>`.
struct Chevrons {
    grid: dim3,
    block: dim3,
    shared: u64,
    stream: Handle,
}

thread_local! {
    /// A stack, since a launch's arguments may launch. Never dropped, so that exit handlers can
    /// launch too.
    static PENDING: ManuallyDrop<RefCell<SmallVec<[Chevrons; 4]>>> =
        const { ManuallyDrop::new(RefCell::new(SmallVec::new_const())) };
}

fn shape(grid: dim3, block: dim3, shared: u64, cooperative: bool) -> rt::Shape {
    rt::Shape {
        grid: [grid.x, grid.y, grid.z],
        block: [block.x, block.y, block.z],
        // A size that saturates is refused as too large.
        shared: shared.try_into().unwrap_or(u32::MAX),
        cooperative,
        cluster: None,
    }
}

/// The shape and the attributes in a caller's `cudaLaunchConfig_t`.
fn read_config(config: &cudaLaunchConfig_t) -> Result<(rt::Shape, Vec<CUlaunchAttribute>)> {
    // SAFETY: the field is an array of `numAttrs` attributes, laid out as the driver's are.
    let attributes = unsafe { In::from_address(config.attrs) }.to_vec(config.numAttrs as usize)?;
    Ok((shape(config.gridDim, config.blockDim, config.dynamicSmemBytes, false), attributes))
}

pub(crate) fn attributes_of(function: &function::Function) -> Result<cudaFuncAttributes> {
    let get = |which| function.attribute(which);
    Ok(cudaFuncAttributes {
        sharedSizeBytes: get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? as u64,
        constSizeBytes: get(CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES)? as u64,
        localSizeBytes: get(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)? as u64,
        maxThreadsPerBlock: get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        numRegs: get(CU_FUNC_ATTRIBUTE_NUM_REGS)?,
        ptxVersion: get(CU_FUNC_ATTRIBUTE_PTX_VERSION)?,
        binaryVersion: get(CU_FUNC_ATTRIBUTE_BINARY_VERSION)?,
        cacheModeCA: get(CU_FUNC_ATTRIBUTE_CACHE_MODE_CA)?,
        maxDynamicSharedSizeBytes: get(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)?,
        preferredShmemCarveout: get(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)?,
        clusterDimMustBeSet: get(CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET)?,
        requiredClusterWidth: get(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH)?,
        requiredClusterHeight: get(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT)?,
        requiredClusterDepth: get(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)?,
        clusterSchedulingPolicyPreference: get(
            CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
        )?,
        nonPortableClusterSizeAllowed: get(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED)?,
        ..Default::default()
    })
}

api!(
    const FAMILY: Family = Family::Runtime;

    #[needs(Nothing)]
    fn __cudaPushCallConfiguration(grid: dim3, block: dim3, shared: u64, stream: Handle) -> Status {
        PENDING.with(|pending| pending.borrow_mut().push(Chevrons { grid, block, shared, stream }));
        Ok(())
    }

    #[needs(Nothing)]
    fn __cudaPopCallConfiguration(
        grid: Out<dim3>,
        block: Out<dim3>,
        shared: Out<u64>,
        stream: Out<Handle>,
    ) -> Status {
        let chevrons =
            PENDING.with(|pending| pending.borrow_mut().pop()).ok_or(MISSING_CONFIGURATION)?;
        grid.set(chevrons.grid)?;
        block.set(chevrons.block)?;
        shared.set(chevrons.shared)?;
        stream.set(chevrons.stream)
    }

    #[also(__cudaLaunchKernel)]
    #[per_thread(ptsz)]
    fn cudaLaunchKernel(
        function: Handle,
        grid: dim3,
        block: dim3,
        each: In<In<u8>>,
        shared: u64,
        stream: Handle,
    ) -> Status {
        launch(function, shape(grid, block, shared, false), stream, Arguments::each(each))
    }

    #[per_thread(ptsz)]
    fn cudaLaunchCooperativeKernel(
        function: Handle,
        grid: dim3,
        block: dim3,
        each: In<In<u8>>,
        shared: u64,
        stream: Handle,
    ) -> Status {
        launch(function, shape(grid, block, shared, true), stream, Arguments::each(each))
    }

    #[per_thread(ptsz)]
    fn cudaLaunchKernelExC(
        config: In<cudaLaunchConfig_t>,
        function: Handle,
        each: In<In<u8>>,
    ) -> Status {
        let config = config.get()?;
        let (shape, attributes) = read_config(&config)?;
        launch_with_attributes(function, shape, config.stream, Arguments::each(each), &attributes)
    }

    fn cudaOccupancyMaxPotentialClusterSize(
        size: Out<i32>,
        function: Handle,
        config: In<cudaLaunchConfig_t>,
    ) -> Status {
        let (shape, attributes) = read_config(&config.get()?)?;
        size.set(Occupancy::of(function, shape, &attributes)?.largest)
    }

    fn cudaOccupancyMaxActiveClusters(
        count: Out<i32>,
        function: Handle,
        config: In<cudaLaunchConfig_t>,
    ) -> Status {
        let (shape, attributes) = read_config(&config.get()?)?;
        count.set(Occupancy::of(function, shape, &attributes)?.active)
    }

    fn cudaFuncGetAttributes(out: Out<cudaFuncAttributes>, function: Handle) -> Status {
        out.set(attributes_of(&*function::find(function)?)?)
    }
);
