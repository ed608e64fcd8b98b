//! The macro that turns Rust functions into exported C functions.

/// An exported function's name and address.
pub(crate) type Symbol = (&'static str, *const ());

/// Exports functions that return a status, and lists them in the module's `SYMBOLS`.
///
/// The first line says which API they belong to: `const FAMILY: Family = Family::Driver;`. Each
/// function stays callable from Rust, and gets a C entry point that goes through
/// [`super::call::enter`]. These attributes may come before it, in this order:
///
/// - `#[also(a, b)]`: more names for it, in the same API.
/// - `#[runtime(a, b)]`: its names in the runtime API.
/// - `#[per_thread(ptsz)]`: each name again with this suffix, for which the null stream is the
///   thread's own.
/// - `#[needs(Nothing)]`: see [`super::call::Needs`].
macro_rules! api {
    (
        const FAMILY: Family = $family:expr;
        $(
            $(#[also($($alias:ident),+)])?
            $(#[runtime($($runtime_name:ident),+)])?
            $(#[per_thread($suffix:ident)])?
            $(#[needs($needs:ident)])?
            fn $name:ident $parameters:tt -> Status $body:block
        )*
    ) => {
        $(
            #[allow(non_snake_case, clippy::too_many_arguments)]
            pub(crate) fn $name $parameters -> Status $body
        )*

        pub(crate) const SYMBOLS: &[&[$crate::abi::export::Symbol]] = &[$(
            $crate::abi::export::entries!($name $parameters [$($needs)?] [$($suffix)?]
                $name: $family,
                $($($alias: $family,)+)?
                $($($runtime_name: $crate::abi::call::Family::Runtime,)+)?
            )
        ),*];
    };
}

/// The symbols of one function, without and with a per-thread suffix.
macro_rules! entries {
    ($target:ident $parameters:tt $needs:tt [] $($name:ident: $family:expr,)+) => {
        &[$($crate::abi::export::entry!($target $parameters $needs $family, stringify!($name))),+]
    };
    ($target:ident $parameters:tt $needs:tt [$suffix:ident] $($name:ident: $family:expr,)+) => {
        &[$(
            $crate::abi::export::entry!($target $parameters $needs $family, stringify!($name)),
            $crate::abi::export::entry!(
                $target $parameters $needs $family,
                concat!(stringify!($name), "_", stringify!($suffix)),
                per_thread
            )
        ),+]
    };
}

/// One C entry point, as a [`Symbol`].
macro_rules! entry {
    (
        $target:ident ($($argument:ident: $type:ty),* $(,)?) [$($needs:ident)?]
        $family:expr, $name:expr $(, $per_thread:ident)?
    ) => {{
        #[unsafe(export_name = $name)]
        unsafe extern "C" fn entry($($argument: $type),*) -> u32 {
            use $crate::abi::call::{Call, enter};
            const CALL: Call = Call::new($name, $family)
                $(.$per_thread())?
                $(.needs($crate::abi::call::Needs::$needs))?;
            let arguments: &[(&str, &dyn std::fmt::Debug)] =
                &[$((stringify!($argument), &$argument)),*];
            enter(&CALL, arguments, &|| $target($($argument),*))
        }
        ($name, entry as *const ())
    }};
}

pub(crate) use {api, entries, entry};
