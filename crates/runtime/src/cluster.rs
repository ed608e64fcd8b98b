//! The shape of a launch's clusters, from what the launch, the program and the PTX ask for.

use crate::launch::show;
use crate::limits::{MAX_CLUSTER, MAX_PORTABLE_CLUSTER};
use crate::{Error, Kernel, Shape};

/// What a program has set on a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClusterAttributes {
    /// The shape of every launch's clusters, or zeros for none.
    pub required: [u32; 3],
    /// Whether clusters may be larger than every GPU allows.
    pub non_portable: bool,
}

impl Kernel {
    /// The most blocks that a cluster of it may have on this device.
    pub fn max_cluster_size(&self) -> u32 {
        if self.cluster_attributes().non_portable { MAX_CLUSTER } else { MAX_PORTABLE_CLUSTER }
    }
}

impl Shape {
    /// The grid in blocks, and the shape of the clusters if there are any.
    pub fn in_clusters(&self, kernel: &Kernel) -> Result<([u32; 3], Option<[u32; 3]>), Error> {
        let entry = kernel.entry();
        let name = &entry.name;
        let refuse = |message: String| Err(Error::Cluster(message));

        let set = Some(kernel.cluster_attributes().required).filter(|&shape| shape != [0; 3]);
        let cluster = match (entry.required_cluster.or(set), self.cluster) {
            (Some(required), Some(asked)) if required != asked => {
                let [required, asked] = [required, asked].map(show);
                return refuse(format!("`{name}` needs clusters of {required}, not {asked}"));
            }
            (Some(cluster), _) | (None, Some(cluster)) => cluster,
            (None, None) if entry.explicit_cluster => {
                return refuse(format!("`{name}` must be launched with a shape for its clusters"));
            }
            (None, None) => return Ok((self.grid, None)),
        };

        let blocks = cluster.into_iter().fold(1, u32::saturating_mul);
        let most = kernel.max_cluster_size().min(entry.max_cluster_blocks.unwrap_or(u32::MAX));
        if !(1..=most).contains(&blocks) {
            let cluster = show(cluster);
            return refuse(format!(
                "`{name}` allows 1 to {most} blocks in a cluster, not {cluster}"
            ));
        }
        let mut grid = self.grid;
        for (size, side) in grid.iter_mut().zip(cluster) {
            if entry.blocks_are_clusters {
                *size = size.saturating_mul(side);
            } else if !size.is_multiple_of(side) {
                let [grid, cluster] = [self.grid, cluster].map(show);
                return refuse(format!(
                    "a grid of {grid} cannot be cut into clusters of {cluster}"
                ));
            }
        }
        Ok((grid, Some(cluster)))
    }
}
