//! What happens around every call: catching panics, tracing, and choosing the status code.

use std::ffi::CStr;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cuda::libraries::{self, Out};

use crate::error::{Error, Kind, Status};

/// A library's status codes. Success is 0 in all.
pub(crate) struct Library {
    pub names: &'static [(u32, &'static CStr)],
    pub bad_handle: u32,
    pub not_started: u32,
    pub bad_value: u32,
    pub unsupported: u32,
    pub not_executed: u32,
    pub internal: u32,
}

impl Library {
    pub fn status_name(&self, status: u32) -> Option<&'static CStr> {
        self.names.iter().find(|(code, _)| *code == status).map(|(_, name)| *name)
    }

    /// Runs the body of an exported function, and returns its status.
    pub fn enter(
        &self,
        function: &str,
        arguments: &[(&str, &dyn Debug)],
        body: &dyn Fn() -> Status,
    ) -> u32 {
        let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
            let error = softwarp_runtime::Error::from_panic(&*panic);
            Err(Error { kind: Kind::Internal, ..error.into() })
        });
        let status = outcome.as_ref().err().map_or(0, |error| self.status(error.kind));
        if libraries::is_tracing() {
            let show = |(name, value): &(&str, &dyn Debug)| format!("{name}={value:?}");
            let arguments = arguments.iter().map(show).collect::<Vec<_>>().join(", ");
            let result = self.status_name(status).unwrap_or(c"?").to_string_lossy();
            libraries::trace(&format!("{function}({arguments}) = {result}"));
        }
        if let Err(error) = outcome {
            error.failure.explain(function);
        }
        status
    }

    fn status(&self, kind: Kind) -> u32 {
        match kind {
            Kind::Handle => self.bad_handle,
            Kind::Start => self.not_started,
            Kind::Value => self.bad_value,
            Kind::Unsupported => self.unsupported,
            Kind::Execution => self.not_executed,
            Kind::Internal => self.internal,
            Kind::Status(status) => status,
        }
    }
}

/// Answers a library's `GetProperty`, whose kinds are the three parts of its version.
pub(crate) fn version_part(version: [i32; 3], kind: u32, value: Out<i32>) -> Status {
    let part = version.get(kind as usize);
    Ok(value.set(*part.ok_or_else(|| Error::invalid(format!("{kind} is no property")))?)?)
}

/// Exports functions that return a status. The module's `LIBRARY` has their codes. Each stays
/// callable from Rust, and `#[also(a, b)]` gives it more names.
macro_rules! export {
    ($($(#[also($($alias:ident),+)])? fn $name:ident $parameters:tt -> Status $body:block)*) => {$(
        #[allow(non_snake_case, clippy::too_many_arguments)]
        fn $name $parameters -> Status $body

        $crate::export::entry!($name $name $parameters);
        $($($crate::export::entry!($alias $name $parameters);)+)?
    )*};
}

macro_rules! entry {
    ($name:ident $target:ident ($($argument:ident: $type:ty),* $(,)?)) => {
        const _: () = {
            #[unsafe(export_name = stringify!($name))]
            extern "C" fn entry($($argument: $type),*) -> u32 {
                let arguments: &[(&str, &dyn std::fmt::Debug)] =
                    &[$((stringify!($argument), &$argument)),*];
                LIBRARY.enter(stringify!($name), arguments, &|| $target($($argument),*))
            }
        };
    };
}

pub(crate) use {entry, export};
