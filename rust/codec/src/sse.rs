//! Splits a server-sent event stream, wherever its reads are cut.

use std::mem::take;
use std::ops::ControlFlow;

/// A buffer that has grown past this is not kept for the next event.
pub const LONG: usize = 256 << 10;

/// What upstreams call the events that only keep a connection open.
pub fn is_ping(name: &[u8]) -> bool {
    matches!(name, b"ping" | b"pong" | b"keepalive" | b"keep-alive" | b"keep_alive" | b"heartbeat")
}

/// Turns the reads of one stream into events.
#[derive(Default)]
pub struct Splitter {
    line: Vec<u8>,
    data: Vec<u8>,
    is_error: bool,
    is_ping: bool,
    after_cr: bool,
}

fn trim(mut bytes: &[u8]) -> &[u8] {
    while let [b' ' | b'\t' | b'\n', rest @ ..] | [rest @ .., b' ' | b'\t' | b'\n'] = bytes {
        bytes = rest;
    }
    bytes
}

impl Splitter {
    /// The bytes of the event that is not yet complete.
    pub fn held(&self) -> usize {
        self.line.len() + self.data.len()
    }

    /// Passes on each event's data, and whether the event is named `error`.
    pub fn feed(
        &mut self,
        mut chunk: &[u8],
        mut on_event: impl FnMut(&[u8], bool) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        if self.after_cr {
            chunk = chunk.strip_prefix(b"\n").unwrap_or(chunk);
        }
        self.after_cr = chunk.ends_with(b"\r");
        while let Some(end) = memchr::memchr2(b'\n', b'\r', chunk) {
            let mut line = &chunk[..end];
            if !self.line.is_empty() {
                self.line.extend_from_slice(line);
                line = &self.line;
            }
            if self.data.is_empty() && line.len() > LONG && line.starts_with(b"data:") {
                // Moved, so that it is not held twice.
                self.data = if self.line.is_empty() { line.into() } else { take(&mut self.line) };
                self.data[.."data:".len()].fill(b' ');
                self.data.push(b'\n');
            } else if let Some(data) = line.strip_prefix(b"data:") {
                put!(&mut self.data, data, "\n");
            } else if let Some(name) = line.strip_prefix(b"event:") {
                self.is_error = trim(name) == b"error";
                self.is_ping = is_ping(trim(name));
            } else if line.is_empty() {
                let (data, is_error) = (trim(&self.data), take(&mut self.is_error));
                // A name may outlive a ping that had no blank line, so objects always pass.
                let is_padding = take(&mut self.is_ping)
                    && !data.starts_with(b"{")
                    && !data.starts_with(b"[DONE]");
                if !data.is_empty() && !is_padding {
                    on_event(data, is_error)?;
                }
                self.data.clear();
                self.data.shrink_to(LONG);
            }
            self.line.clear();
            self.line.shrink_to(LONG);
            chunk = &chunk[end + if chunk[end..].starts_with(b"\r\n") { 2 } else { 1 }..];
        }
        self.line.extend_from_slice(chunk);
        ControlFlow::Continue(())
    }
}
