//! Clusters: a launch's attribute, a function's attributes, and occupancy.

use std::sync::atomic::Ordering;

use super::function::{self, Function};
use crate::abi::prelude::*;

/// The shape that `CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION` asks for. All zeros ask for none.
pub(crate) fn shape_of(value: &CUlaunchAttributeValue) -> Option<[u32; 3]> {
    let size = value.clusterDim();
    Some([size.x, size.y, size.z]).filter(|&shape| shape != [0; 3])
}

/// The inverse of [`shape_of`].
pub(crate) fn attribute_of(shape: Option<[u32; 3]>) -> CUlaunchAttributeValue {
    let [x, y, z] = shape.unwrap_or([0; 3]);
    CUlaunchAttributeValue::from_clusterDim(CUlaunchAttributeValue_clusterDim { x, y, z })
}

/// The axis that a function's attribute is about, if it is one of the three.
fn axis_of(which: u32) -> Option<usize> {
    let axes = [
        CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
        CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
        CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
    ];
    axes.iter().position(|&attribute| attribute == which)
}

impl Function {
    /// One of the attributes that are about clusters.
    pub(super) fn cluster_attribute(&self, which: u32) -> Result<u32> {
        let entry = self.kernel.entry();
        let set = self.kernel.cluster_attributes();
        Ok(match which {
            CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET => entry.explicit_cluster.into(),
            CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED => set.non_portable.into(),
            CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => {
                self.cluster_policy.load(Ordering::Relaxed)
            }
            _ => {
                let axis = axis_of(which).ok_or(INVALID_VALUE)?;
                entry.required_cluster.unwrap_or(set.required)[axis]
            }
        })
    }

    /// Sets one. A shape is judged only by the launches that use it.
    pub(super) fn set_cluster_attribute(&self, which: u32, value: i32) -> Status {
        let value = u32::try_from(value).map_err(|_| INVALID_VALUE)?;
        match which {
            CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED => {
                self.kernel.change_cluster_attributes(|set| set.non_portable = value != 0);
            }
            CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => {
                require(value <= CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING)?;
                self.cluster_policy.store(value, Ordering::Relaxed);
            }
            _ => {
                let axis = axis_of(which).ok_or(INVALID_VALUE)?;
                require(self.kernel.entry().required_cluster.is_none())?;
                self.kernel.change_cluster_attributes(|set| set.required[axis] = value);
            }
        }
        Ok(())
    }
}

/// What occupancy comes to for a launch's configuration.
pub(crate) struct Occupancy {
    /// The most blocks that a cluster could have.
    pub largest: i32,
    /// How many of its clusters run at once; 0 if it has none.
    pub active: i32,
}

impl Occupancy {
    pub fn of(
        function: Handle,
        mut shape: rt::Shape,
        attributes: &[CUlaunchAttribute],
    ) -> Result<Self> {
        let kernel = &function::find(function)?.kernel;
        for CUlaunchAttribute { id, value, .. } in attributes {
            if *id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION {
                shape.cluster = shape_of(value);
            }
        }
        require(!shape.grid.contains(&0) && !shape.block.contains(&0))?;
        let (_, cluster) = shape.in_clusters(kernel)?;
        let threads = shape.block.into_iter().fold(1, u32::saturating_mul);
        let blocks = kernel.resident_blocks(threads, shape.shared)? * runtime()?.multiprocessors();
        if blocks == 0 {
            return Ok(Self { largest: 0, active: 0 });
        }
        // A cluster runs on one of the host's threads, so one always fits however few there are.
        let active = cluster.map_or(0, |sides| (blocks / sides.iter().product::<u32>()).max(1));
        Ok(Self { largest: kernel.max_cluster_size() as i32, active: active as i32 })
    }

    fn of_config(function: Handle, config: In<CUlaunchConfig>) -> Result<Self> {
        let (shape, attributes) = super::launch::read_config(&config.get()?)?;
        Self::of(function, shape, &attributes)
    }
}

api!(
    const FAMILY: Family = Family::Driver;

    fn cuOccupancyMaxPotentialClusterSize(
        size: Out<i32>,
        function: Handle,
        config: In<CUlaunchConfig>,
    ) -> Status {
        size.set(Occupancy::of_config(function, config)?.largest)
    }

    fn cuOccupancyMaxActiveClusters(
        count: Out<i32>,
        function: Handle,
        config: In<CUlaunchConfig>,
    ) -> Status {
        count.set(Occupancy::of_config(function, config)?.active)
    }
);
