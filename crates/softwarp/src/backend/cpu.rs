//! The CPU as a device.

use std::sync::Arc;

use super::Backend;
use crate::{Error, ErrorKind, Options, Result};

pub(crate) fn open(options: &Options) -> Result<Arc<dyn Backend>> {
    let _ = (options.engine, options.threads, options.timeout);
    Err(Error::new(ErrorKind::Unsupported, "this build has no CPU device"))
}
