//! The PTX side of the device runtime.
//!
//! A stub widens its arguments to 64 bits and passes them to the engines' one routine for this,
//! after the function's index in [`FUNCTIONS`]. The answer has a status above [`STATUS_SHIFT`], and a
//! value below.

use softwarp_abi::cudaFuncAttributes;
use softwarp_runtime::DEVICE_CALL_ARGUMENTS;

/// Device addresses fit below this bit.
pub(super) const STATUS_SHIFT: u32 = 48;

/// What the host does for a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    LastError,
    PeekError,
    ErrorName,
    ErrorString,
    /// Makes its argument the thread's last error, unless that is success.
    Report,
    Attribute,
    CacheConfig,
    SharedConfig,
    Limit,
    Device,
    DeviceCount,
    Version,
    FunctionAttributes,
    Occupancy,
    CreateStream,
    CreateEvent,
    /// Only orders work, which runs in the order of the calls anyway.
    Order,
    Buffer,
    Launch,
    BufferForKernel,
    LaunchBuffer,
    Copy,
    Copy2d,
    Fill,
    Fill2d,
    SetCondition,
}

#[derive(Clone, Copy)]
enum Parameter {
    B32,
    B64,
    /// A `dim3`, which is three arguments.
    Dim,
}

/// What a stub does with the answer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Nothing,
    Status,
    /// It returns the value.
    Pointer,
    /// It returns the status, and stores so many bits of the value through a first parameter.
    Stored(u32),
    /// Likewise, but it copies so many bytes, whose address the value is.
    Copied(usize),
}

type Function = (&'static str, Call, Answer, &'static [Parameter]);

use Answer::{Copied, Nothing, Pointer, Status, Stored};
use Parameter::{B32, B64, Dim};

/// Each function, less the `__cudaCDP2` that starts most names and any `_ptsz` that ends one.
#[rustfmt::skip]
const FUNCTIONS: &[Function] = &[
    ("softwarpReport", Call::Report, Status, &[B32]),
    ("GetLastError", Call::LastError, Status, &[]),
    ("PeekAtLastError", Call::PeekError, Status, &[]),
    ("GetErrorName", Call::ErrorName, Pointer, &[B32]),
    ("GetErrorString", Call::ErrorString, Pointer, &[B32]),
    ("DeviceGetAttribute", Call::Attribute, Stored(32), &[B32, B32]),
    ("DeviceGetCacheConfig", Call::CacheConfig, Stored(32), &[]),
    ("DeviceGetSharedMemConfig", Call::SharedConfig, Stored(32), &[]),
    ("DeviceGetLimit", Call::Limit, Stored(64), &[B32]),
    ("GetDevice", Call::Device, Stored(32), &[]),
    ("GetDeviceCount", Call::DeviceCount, Stored(32), &[]),
    ("RuntimeGetVersion", Call::Version, Stored(32), &[]),
    ("FuncGetAttributes", Call::FunctionAttributes, Copied(size_of::<cudaFuncAttributes>()), &[B64]),
    ("OccupancyMaxActiveBlocksPerMultiprocessor", Call::Occupancy, Stored(32), &[B64, B32, B64]),
    ("OccupancyMaxActiveBlocksPerMultiprocessorWithFlags", Call::Occupancy, Stored(32),
        &[B64, B32, B64, B32]),
    ("StreamCreateWithFlags", Call::CreateStream, Stored(64), &[B32]),
    ("EventCreateWithFlags", Call::CreateEvent, Stored(64), &[B32]),
    ("StreamDestroy", Call::Order, Status, &[B64]),
    ("EventDestroy", Call::Order, Status, &[B64]),
    ("EventRecord", Call::Order, Status, &[B64, B64]),
    ("EventRecordWithFlags", Call::Order, Status, &[B64, B64, B32]),
    ("StreamWaitEvent", Call::Order, Status, &[B64, B64, B32]),
    ("GetParameterBuffer", Call::Buffer, Pointer, &[B64, B64]),
    ("LaunchDevice", Call::Launch, Status, &[B64, B64, Dim, Dim, B32, B64]),
    ("GetParameterBufferV2", Call::BufferForKernel, Pointer, &[B64, Dim, Dim, B32]),
    ("LaunchDeviceV2", Call::LaunchBuffer, Status, &[B64, B64]),
    ("MemcpyAsync", Call::Copy, Status, &[B64, B64, B64, B32, B64]),
    ("Memcpy2DAsync", Call::Copy2d, Status, &[B64, B64, B64, B64, B64, B64, B32, B64]),
    ("MemsetAsync", Call::Fill, Status, &[B64, B32, B64, B64]),
    ("Memset2DAsync", Call::Fill2d, Status, &[B64, B64, B32, B64, B64, B64]),
    ("GraphSetConditional", Call::SetCondition, Nothing, &[B64, B32]),
];

/// These two use the heap of `malloc`, as NVIDIA's do.
const HEAP_FUNCTIONS: &str = include_str!("heap.ptx");

/// The call that a stub's first argument stands for.
pub(super) fn call(index: u64) -> Option<Call> {
    FUNCTIONS.get(index as usize).map(|&(_, call, ..)| call)
}

/// The index of a function, under the name that PTX has for it. Code that is written in PTX uses
/// the names that start with plain `cuda`.
fn find(name: &str) -> Option<usize> {
    let name = name.strip_prefix("__cudaCDP2").or_else(|| name.strip_prefix("cuda"))?;
    let name = name.strip_suffix("_ptsz").unwrap_or(name);
    FUNCTIONS.iter().position(|&(own_name, ..)| own_name == name)
}

/// A module that defines those of the names that are the device runtime's, if any are.
pub(super) fn module(names: &[&str]) -> Option<String> {
    let mut stubs: Vec<_> = names.iter().filter_map(|name| Some(stub(name, find(name)?))).collect();
    if names.iter().any(|name| matches!(*name, "__cudaCDP2Malloc" | "__cudaCDP2Free")) {
        stubs.extend([stub("softwarpReport", 0), HEAP_FUNCTIONS.to_owned()]);
    }
    if stubs.is_empty() {
        return None;
    }
    let parameters = (0..DEVICE_CALL_ARGUMENTS).map(|index| format!(".param .b64 a{index}"));
    let parameters = parameters.collect::<Vec<_>>().join(", ");
    Some(format!(
        ".version 7.0\n.target sm_70\n.address_size 64\n\
         .extern .func (.param .b64 answer) __softwarp_device_call({parameters});\n{}",
        stubs.concat()
    ))
}

fn stub(name: &str, index: usize) -> String {
    let (_, _, answer, parameters) = FUNCTIONS[index];
    let mut declared = Vec::new();
    if matches!(answer, Stored(_) | Copied(_)) {
        declared.push(".param .b64 place".to_owned());
    }
    // The type and the address of each argument.
    let mut loads = Vec::new();
    for (number, parameter) in parameters.iter().enumerate() {
        let (declaration, ty, offsets): (_, _, &[u32]) = match parameter {
            B32 => (format!(".b32 p{number}"), "u32", &[0]),
            B64 => (format!(".b64 p{number}"), "u64", &[0]),
            Dim => (format!(".align 4 .b8 p{number}[12]"), "u32", &[0, 4, 8]),
        };
        declared.push(format!(".param {declaration}"));
        loads.extend(offsets.iter().map(|offset| (ty, format!("p{number} + {offset}"))));
    }

    let mut lines = vec![
        format!(".reg .b64 %a<{DEVICE_CALL_ARGUMENTS}>, %answer, %value, %status, %place;"),
        ".reg .b32 %word;".to_owned(),
        ".reg .pred %failed;".to_owned(),
        format!("mov.u64 %a0, {index};"),
    ];
    for argument in 1..DEVICE_CALL_ARGUMENTS {
        lines.push(match loads.get(argument - 1) {
            Some((ty, address)) => format!("ld.param.{ty} %a{argument}, [{address}];"),
            None => format!("mov.u64 %a{argument}, 0;"),
        });
    }
    let arguments: Vec<_> = (0..DEVICE_CALL_ARGUMENTS).map(|index| format!("%a{index}")).collect();
    lines.extend([
        format!("call (%answer), __softwarp_device_call, ({});", arguments.join(", ")),
        format!("and.b64 %value, %answer, {};", (1_u64 << STATUS_SHIFT) - 1),
        format!("shr.u64 %status, %answer, {STATUS_SHIFT};"),
    ]);
    lines.extend(use_answer(answer));

    let result = match answer {
        Nothing => "",
        Pointer => "(.param .b64 result)",
        _ => "(.param .b32 result)",
    };
    let declared = declared.join(", ");
    format!(".weak .func {result} {name}({declared}) {{\n{}\nret;\n}}\n", lines.join("\n"))
}

/// The instructions that hand `%value` and `%status` to the caller.
fn use_answer(answer: Answer) -> Vec<String> {
    let mut lines = match answer {
        Nothing => return Vec::new(),
        Pointer => return vec!["st.param.b64 [result], %value;".to_owned()],
        _ => vec!["st.param.u32 [result], %status;".to_owned()],
    };
    if answer != Status {
        let prelude = ["setp.ne.u64 %failed, %status, 0;", "@%failed ret;"];
        lines.extend(prelude.map(str::to_owned));
        lines.push("ld.param.b64 %place, [place];".to_owned());
    }
    match answer {
        Stored(bits) => lines.push(format!("st.u{bits} [%place], %value;")),
        Copied(bytes) => {
            for offset in (0..bytes).step_by(4) {
                lines.push(format!("ld.global.b32 %word, [%value + {offset}];"));
                lines.push(format!("st.b32 [%place + {offset}], %word;"));
            }
        }
        _ => {}
    }
    lines
}

#[cfg(test)]
mod tests {
    use softwarp_runtime::{Image, Source};

    use super::*;

    #[test]
    fn every_stub_is_valid_ptx() {
        let names: Vec<_> =
            FUNCTIONS.iter().map(|(name, ..)| format!("__cudaCDP2{name}")).collect();
        let names: Vec<_> = names.iter().map(String::as_str).chain(["__cudaCDP2Free"]).collect();
        Image::load(Source::new("stubs", module(&names).unwrap())).unwrap();
        assert_eq!(module(&["vprintf", "cudaGraphLaunch"]), None);
    }
}
