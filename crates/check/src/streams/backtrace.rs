//! Reads the text of a backtrace, and picks the frames that are the program's own.

use std::fmt;

use serde::{Deserialize, Serialize};
use softwarp_machine::demangle;

use super::unwind::Object;

/// How many of the program's frames a finding shows.
const SHOWN_FRAMES: usize = 3;

/// One frame of the host's stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// The function, or nothing if that is not known.
    pub function: String,
    /// Its source file; without debug information, its program or library and the offset there.
    pub file: String,
    /// The line from 1, or 0 without debug information.
    pub line: u32,
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        if self.line > 0 {
            write!(f, ":{}", self.line)?;
        }
        if !self.function.is_empty() {
            write!(f, ", in `{}`", self.function)?;
        }
        Ok(())
    }
}

/// The frames in a backtrace's full text, each with its address.
pub(super) fn parse(text: &str) -> Vec<(usize, Frame)> {
    let mut frames: Vec<(usize, Frame)> = Vec::new();
    for line in text.lines().map(str::trim) {
        if let Some(place) = line.strip_prefix("at ") {
            let Some((_, frame)) = frames.last_mut() else { continue };
            // The line may be followed by a column.
            frame.file = place.to_owned();
            for _ in 0..2 {
                if let Some((file, number)) = frame.file.rsplit_once(':')
                    && let Ok(number) = number.parse()
                {
                    frame.line = number;
                    frame.file.truncate(file.len());
                }
            }
        } else if let Some((head, name)) = line.split_once(" - ")
            && let Some((_, digits)) = head.split_once("0x")
            && let Ok(address) = usize::from_str_radix(digits, 16)
        {
            frames.push((address, Frame { function: readable(name), ..Frame::default() }));
        }
    }
    frames
}

fn readable(symbol: &str) -> String {
    const RUST_HASH_DIGITS: usize = 16;
    match symbol.rsplit_once("::h") {
        _ if symbol == "<unknown>" => String::new(),
        Some((name, hash)) if hash.len() == RUST_HASH_DIGITS => name.to_owned(),
        _ => demangle(symbol).into_owned(),
    }
}

/// Leaves out softwarp's frames, and those of the code that nvcc and its headers put around a call.
pub(super) fn program_frames(
    mut frames: Vec<(usize, Frame)>,
    interrupted: Option<usize>,
) -> Vec<Frame> {
    let is_ours = |(address, frame): &(usize, Frame)| {
        let name = frame.function.trim_start_matches('<');
        let krate = name.split([':', '[']).next();
        matches!(krate, Some("softwarp" | "softwarp_runtime" | "softwarp_check"))
            || Object::at(*address).is_some_and(|object| object.is_ours() && !object.is_program())
    };
    let first = frames.iter().position(|&(address, _)| Some(address) == interrupted);
    let first = first.or_else(|| frames.iter().rposition(is_ours).map(|last| last + 1));
    frames.drain(..first.unwrap_or(0));

    let mut shown = Vec::new();
    let mut follows_stub = false;
    for (address, mut frame) in frames {
        // The caller of a kernel's stub is a host function with the kernel's own name.
        let is_stub = frame.function.contains("_device_stub_");
        let is_generated = std::mem::replace(&mut follows_stub, is_stub) || is_stub;
        let object = Object::at(address);
        let is_system = object.as_ref().is_some_and(|object| object.path.contains("/libc.so"));
        if is_generated || is_system || is_wrapper(&frame) {
            continue;
        }
        if frame.line == 0 {
            frame.file = match object {
                Some(Object { path, base }) => format!("{path}+{:#x}", address - base),
                None => format!("{address:#x}"),
            };
        }
        let is_outermost = frame.function == "main";
        shown.push(frame);
        if is_outermost || shown.len() == SHOWN_FRAMES {
            break;
        }
    }
    shown
}

/// Whether a frame is one of the inline functions of CUDA's headers, such as `cudaLaunchKernel<T>`.
fn is_wrapper(frame: &Frame) -> bool {
    let head = frame.function.split(['<', '(']).next().unwrap_or_default();
    let name = head.rsplit(' ').next().unwrap_or_default().trim_start_matches('_');
    let is_in_header = frame.line == 0 || frame.file.contains("/include/");
    is_in_header && name.strip_prefix("cuda").is_some_and(|it| it.starts_with(char::is_uppercase))
}

#[cfg(test)]
mod tests {
    use std::backtrace::Backtrace;

    use super::*;

    #[test]
    fn the_standard_librarys_text_is_understood() {
        let frames = parse(&format!("{:#}", Backtrace::force_capture()));
        let is_this = |frame: &Frame| frame.function.ends_with("text_is_understood");
        assert!(frames.iter().any(|(_, frame)| is_this(frame)), "{frames:?}");
    }

    #[test]
    fn a_launch_is_shown_at_the_programs_own_line() {
        let text = "
   0:             0x10 - softwarp_runtime::stream::Stream::submit::h0123456789abcdef
   1:             0x20 - _Z16cudaLaunchKernelIcE9cudaErrorPKT_
                               at /cuda/include/cuda_runtime.h:216:26
   2:             0x30 - _Z23__device_stub__Z4fillPiPi
   3:             0x40 - _Z4fillPi
                               at /src/a.cu:3
   4:             0x50 - _Z4stepv
                               at /src/a:b.cu:9:5
   5:             0x60 - main
   6:             0x70 - _start";
        let shown = program_frames(parse(text), None);
        let shown: Vec<_> = shown.iter().map(Frame::to_string).collect();
        assert_eq!(shown, ["/src/a:b.cu:9, in `step()`", "0x60, in `main`"]);
    }
}
