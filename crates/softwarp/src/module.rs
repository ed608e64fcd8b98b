//! A loaded module: its kernels, variables and texture references.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::Pod;

use crate::backend::{Program, Sampled, ptx};
use crate::{Buffer, Device, Error, ErrorKind, Kernel, Result, Texture};

/// A module of PTX, loaded on a device. Clones share its variables.
#[derive(Clone)]
pub struct Module {
    pub(crate) device: Device,
    program: Arc<dyn Program>,
    /// Keeps a texture alive for as long as a reference points at it.
    bound: Arc<Mutex<HashMap<String, Arc<dyn Sampled>>>>,
}

impl Module {
    pub(crate) fn new(device: Device, program: Arc<dyn Program>) -> Self {
        Self { device, program, bound: Arc::default() }
    }

    /// The names of the module's kernels, in the file's order.
    pub fn kernel_names(&self) -> Vec<String> {
        self.program.image().kernels().iter().map(|kernel| kernel.name.clone()).collect()
    }

    /// Looks up a kernel by its name in the PTX. It fails if the kernel uses something that is not
    /// supported.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        const MAX_LISTED: usize = 8;
        let image = self.program.image();
        let Some(index) = image.find_kernel(name) else {
            let names = self.kernel_names();
            let known = match names.len() {
                0 => "none".to_owned(),
                1..=MAX_LISTED => names.join(", "),
                count => {
                    format!("{} and {} more", names[..MAX_LISTED].join(", "), count - MAX_LISTED)
                }
            };
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("there is no kernel `{name}`; the module has {known}"),
            ));
        };
        let parameters = ptx::parameters(&image.kernels()[index]);
        let function = self.program.clone().function(name)?;
        Ok(Kernel { module: self.clone(), name: name.to_owned(), parameters, function })
    }

    /// A `.global` or `.const` variable (`__device__` or `__constant__` in CUDA C), as a buffer to
    /// read and write.
    pub fn variable<T: Pod>(&self, name: &str) -> Result<Buffer<T>> {
        let (region, bytes) = self.program.clone().variable(name)?;
        let element = size_of::<T>();
        if element == 0 || bytes % element != 0 {
            let message = format!(
                "`{name}` has {bytes} bytes, which is no whole number of {element}-byte values"
            );
            return Err(Error::invalid(message));
        }
        Ok(Buffer::over(&self.device, region, bytes / element))
    }

    /// Points the texture reference `name` (a `.texref`, as code from before CUDA 12 has) at
    /// `texture`.
    pub fn bind_texture(&self, name: &str, texture: &Texture) -> Result<()> {
        self.device.owns(&texture.device, "the texture")?;
        self.program.bind_texture(name, &*texture.inner)?;
        self.bound
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(name.to_owned(), texture.inner.clone());
        Ok(())
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.kernel_names()).finish()
    }
}
