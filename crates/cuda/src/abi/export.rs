//! The macro that turns Rust functions into exported C functions.

/// An exported function's name and address.
pub(crate) type Symbol = (&'static str, *const ());

/// Exports functions that return a status, and lists them in the module's `SYMBOLS`.
///
/// Each function stays callable from Rust, and gets a C entry point that goes through [`super::call::enter`].
/// These attributes may come before it, in this order:
///
/// - `#[also(a, b)]`: more names for it. A name that starts with `cuda` has the runtime API's manners.
/// - `#[per_thread(ptsz)]`: each name again with this suffix, for which the null stream is the thread's own.
macro_rules! api {
    ($(
        $(#[also($($alias:ident),+)])?
        $(#[per_thread($suffix:ident)])?
        fn $name:ident $parameters:tt -> Status $body:block
    )*) => {
        $(
            #[allow(non_snake_case, clippy::too_many_arguments)]
            pub(crate) fn $name $parameters -> Status $body
        )*

        pub(crate) const SYMBOLS: &[&[$crate::abi::export::Symbol]] =
            &[$($crate::abi::export::entries!($name $parameters [$name $($($alias)+)?] $($suffix)?)),*];
    };
}

macro_rules! entries {
    ($target:ident $parameters:tt [$($name:ident)+]) => {
        &[$($crate::abi::export::entry!($target $parameters stringify!($name))),+]
    };
    ($target:ident $parameters:tt [$($name:ident)+] $suffix:ident) => {
        &[$(
            $crate::abi::export::entry!($target $parameters stringify!($name)),
            $crate::abi::export::entry!($target $parameters concat!(stringify!($name), "_", stringify!($suffix)))
        ),+]
    };
}

macro_rules! entry {
    ($target:ident ($($argument:ident: $type:ty),* $(,)?) $name:expr) => {{
        #[unsafe(export_name = $name)]
        unsafe extern "C" fn entry($($argument: $type),*) -> u32 {
            const CALL: $crate::abi::call::Call = $crate::abi::call::Call::named($name);
            let arguments: &[(&str, &dyn std::fmt::Debug)] = &[$((stringify!($argument), &$argument)),*];
            $crate::abi::call::enter(&CALL, arguments, &|| $target($($argument),*))
        }
        ($name, entry as *const ())
    }};
}

pub(crate) use {api, entries, entry};
