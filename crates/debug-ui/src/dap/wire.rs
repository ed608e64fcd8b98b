//! The protocol's framing: a header with `Content-Length`, an empty line, and so many bytes of JSON.

use std::io::{self, BufRead, Read, Write};

use serde_json::Value;

use crate::Result;

const LENGTH: &str = "content-length:";
const MAX_BODY_BYTES: u64 = 16 << 20;
const MAX_LINE_BYTES: u64 = 1 << 16;

/// The next message, or what is wrong with it. None at the end of the input.
pub(super) fn read(input: &mut impl BufRead) -> Option<Result<Value>> {
    let mut length = None;
    let mut has_header = false;
    loop {
        let mut line = Vec::new();
        if input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).ok()? == 0 {
            return None;
        }
        let line = String::from_utf8_lossy(&line).trim().to_ascii_lowercase();
        if line.is_empty() && has_header {
            break;
        }
        has_header |= !line.is_empty();
        // What is left of a bad message runs into the next one's header.
        if let Some((_, number)) = line.rsplit_once(LENGTH) {
            length = number.trim().parse::<u64>().ok();
        }
    }
    let Some(length) = length.filter(|&length| length <= MAX_BODY_BYTES) else {
        return Some(Err("a message has no `Content-Length` of up to 16 MiB".to_owned()));
    };
    let mut body = Vec::new();
    input.by_ref().take(length).read_to_end(&mut body).ok()?;
    Some(serde_json::from_slice(&body).map_err(|error| format!("a message is not JSON: {error}")))
}

pub(super) fn write(mut output: impl Write, message: &Value) -> io::Result<()> {
    let body = message.to_string();
    write!(output, "Content-Length: {}\r\n\r\n{body}", body.len())?;
    output.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_goes_on_after_bad_messages() {
        let mut input: &[u8] = b"Content-Length: x\r\n\r\n{}Content-Length: 1\r\n\r\n1\
            Content-Length: 2\r\n\r\n{]\xff\r\n\r\nContent-Length: 1\r\nOther: 2\r\n\r\n2";
        let messages: Vec<_> = std::iter::from_fn(|| read(&mut input)).map(|it| it.ok()).collect();
        assert_eq!(messages, [None, Some(1.into()), None, None, Some(2.into())]);
    }
}
