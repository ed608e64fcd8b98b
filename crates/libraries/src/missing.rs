//! The documented functions that are not implemented. Programs do not start without them.

use crate::blas::LIBRARY as BLAS;
use crate::fft::LIBRARY as FFT;
use crate::nvml::LIBRARY as NVML;
use crate::prelude::*;
use crate::rand::LIBRARY as RAND;

fn refuse(library: &Library, function: &str) -> u32 {
    // Programs ask NVML for all that a device might have, and expect to be refused much of it. So
    // those refusals show only in the trace.
    let error = if function.starts_with("nvml") {
        Error::quiet(library.unsupported)
    } else {
        Error::unimplemented("this call; its manual's page on libraries has those that it does")
    };
    library.enter(function, &[], &|| Err(error.clone()))
}

macro_rules! missing {
    ($library:ident: $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> u32 {
            refuse(&$library, stringify!($name))
        }
    )*};
}

include!("generated/missing.rs");
