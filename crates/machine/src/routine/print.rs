//! Device `printf`. As with NVIDIA's driver, the host's C library spells each number.

use std::ffi::CString;

use crate::{LaneFault, Warp};

/// The greatest width, precision or string length that is honoured.
const MAX_FIELD: usize = 1 << 20;

/// A thread's view of memory.
#[derive(Clone, Copy)]
pub(super) struct Thread<'a> {
    pub warp: Warp<'a>,
    pub lane: usize,
}

impl Thread<'_> {
    /// The C string at a generic address, or its first `limit` bytes.
    pub fn string(self, address: u64, limit: Option<usize>) -> Result<Vec<u8>, LaneFault> {
        let limit = limit.unwrap_or(MAX_FIELD);
        if address == 0 {
            return Ok(b"(null)".iter().copied().take(limit).collect());
        }
        let bytes = (0..limit as u64).map(|at| {
            self.warp.read(self.lane, address.wrapping_add(at), 1).map(|byte| byte as u8)
        });
        bytes.take_while(|byte| *byte != Ok(0)).collect()
    }
}

/// The arguments of a call, each at a multiple of its size.
struct Arguments<'a> {
    thread: Thread<'a>,
    address: u64,
    offset: u64,
    count: u32,
}

impl Arguments<'_> {
    fn next(&mut self, size: u8) -> Result<u64, LaneFault> {
        let at = self.offset.next_multiple_of(size.into());
        self.offset = at + u64::from(size);
        self.count += 1;
        self.thread.warp.read(self.thread.lane, self.address.wrapping_add(at), size)
    }
}

/// Takes the leading bytes of `text` that are among `wanted`.
fn take<'a>(text: &mut &'a [u8], wanted: &[u8]) -> &'a [u8] {
    let (taken, rest) = text.split_at(text.iter().take_while(|byte| wanted.contains(byte)).count());
    *text = rest;
    taken
}

/// Takes a width or a precision.
fn number(text: &mut &[u8], arguments: &mut Arguments) -> Result<i32, LaneFault> {
    const LIMIT: i32 = MAX_FIELD as i32;
    if let Some(rest) = text.strip_prefix(b"*") {
        *text = rest;
        return Ok((arguments.next(4)? as i32).clamp(-LIMIT, LIMIT));
    }
    Ok(take(text, b"0123456789")
        .iter()
        .fold(0, |value, digit| (value * 10 + i32::from(digit - b'0')).min(LIMIT)))
}

/// Formats a call into `write`, piece by piece, and counts the arguments that it read.
pub(super) fn format(
    thread: Thread,
    mut text: &[u8],
    address: u64,
    mut write: impl FnMut(&[u8]),
) -> Result<u32, LaneFault> {
    let mut arguments = Arguments { thread, address, offset: 0, count: 0 };
    while let Some(percent) = text.iter().position(|&byte| byte == b'%') {
        write(&text[..percent]);
        let start = &text[percent..];
        text = &start[1..];
        let flags = take(&mut text, b"-+ #0");
        let width = number(&mut text, &mut arguments)?;
        let precision =
            if take(&mut text, b".").is_empty() { -1 } else { number(&mut text, &mut arguments)? };
        // The bytes that an integer argument takes, and the bits of it that count.
        let (size, bits) = match take(&mut text, b"hlLqjzt") {
            b"" => (4, 32),
            b"h" => (4, 16),
            b"hh" => (4, 8),
            _ => (8, 64),
        };
        // A format that ends within a conversion gives 0, which is none.
        let conversion = text.split_off_first().copied().unwrap_or(0);
        let value = match conversion {
            b'd' | b'i' => {
                Value::Integer((arguments.next(size)? as i64) << (64 - bits) >> (64 - bits))
            }
            b'o' | b'u' | b'x' | b'X' => {
                Value::Integer((arguments.next(size)? << (64 - bits) >> (64 - bits)) as i64)
            }
            b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' => {
                Value::Real(f64::from_bits(arguments.next(8)?))
            }
            b'c' => Value::Text(vec![arguments.next(4)? as u8]),
            b's' => Value::Text(thread.string(arguments.next(8)?, precision.try_into().ok())?),
            b'p' => Value::Text(match arguments.next(8)? {
                0 => b"(nil)".to_vec(),
                pointer => format!("{pointer:#x}").into_bytes(),
            }),
            // What is no conversion, `%n` among it, is shown as it stands.
            _ => {
                write(if conversion == b'%' { b"%" } else { &start[..start.len() - text.len()] });
                continue;
            }
        };
        write(&Field { flags, width, precision, conversion }.spell(value));
    }
    write(text);
    Ok(arguments.count)
}

enum Value {
    Integer(i64),
    Real(f64),
    Text(Vec<u8>),
}

/// One conversion. A negative width aligns left, and a negative precision is none.
struct Field<'a> {
    flags: &'a [u8],
    width: i32,
    precision: i32,
    conversion: u8,
}

impl Field<'_> {
    fn spell(&self, value: Value) -> Vec<u8> {
        let Self { flags, width, precision, conversion } = *self;
        let pattern = |length: &[u8]| {
            let pattern = [b"%", flags, b"*.*", length, &[conversion]].concat();
            CString::new(pattern).expect("flags and conversions are not NUL")
        };
        // The digits of the largest double, its sign and its point fit in the slack.
        let mut bytes = vec![0; (width.abs() + precision.max(0)) as usize + 330];
        let buffer = bytes.as_mut_ptr().cast();
        let room = bytes.len();
        let length = match value {
            // SAFETY: the pattern is one integer conversion, which takes two `int` and a
            // `long long`.
            Value::Integer(value) => unsafe {
                libc::snprintf(buffer, room, pattern(b"ll").as_ptr(), width, precision, value)
            },
            // SAFETY: the pattern is one floating conversion, which takes two `int` and a `double`.
            Value::Real(value) => unsafe {
                libc::snprintf(buffer, room, pattern(b"").as_ptr(), width, precision, value)
            },
            Value::Text(text) => {
                let padding =
                    vec![b' '; (width.unsigned_abs() as usize).saturating_sub(text.len())];
                let is_left = width < 0 || flags.contains(&b'-');
                return if is_left { [text, padding].concat() } else { [padding, text].concat() };
            }
        };
        bytes.truncate(length.max(0) as usize);
        bytes
    }
}
