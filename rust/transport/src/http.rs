//! One response at a time: its head, then its body less the framing.

use std::mem::MaybeUninit;

use httparse::Status;

use crate::{Headers, ProtocolError, protocol_error};

const MAX_HEAD: usize = 100 << 10; // as in httpx
const USUAL_HEADERS: usize = 128;

/// What the parser reads next. A number is how many bytes of it remain.
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    /// No response is due.
    #[default]
    Done,
    Head,
    Sized(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailer,
}

/// Reads a connection's responses from network reads of any size. Call `expect` before each.
#[derive(Default)]
pub struct ResponseParser {
    state: State,
    /// The start of a head or a chunk line that a read cut short.
    pending: Vec<u8>,
    tunnel: bool,
    /// Zero until the head has arrived.
    pub status: u16,
    pub headers: Headers,
    /// Some of the response has arrived, if only an interim one or part of a head.
    pub begun: bool,
    pub keep_alive: bool,
}

impl ResponseParser {
    /// `tunnel`: the request is a CONNECT, whose success has no body.
    pub fn expect(&mut self, tunnel: bool) {
        let headers = std::mem::take(&mut self.headers);
        *self = Self { state: State::Head, tunnel, headers, ..Self::default() };
    }

    /// Whether the whole response has arrived.
    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// The peer closed: that ends a body only if it had no other framing.
    pub fn close(&mut self) {
        self.keep_alive = false;
        if self.state == State::UntilClose {
            self.state = State::Done;
        }
    }

    /// Parses one network read, and appends its share of the body to `body`.
    pub fn feed(&mut self, data: &[u8], body: &mut Vec<u8>) -> Result<(), ProtocolError> {
        let mut joined = std::mem::take(&mut self.pending);
        let mut rest = data;
        if !joined.is_empty() {
            joined.extend_from_slice(data);
            rest = &joined;
        }
        body.reserve(rest.len());
        while !rest.is_empty() {
            let Some(used) = self.step(rest, body)? else { break };
            rest = &rest[used..];
        }
        if rest.len() > MAX_HEAD {
            return protocol_error(
                "the response's head, or a line of its framing, is over 100 KiB",
            );
        }
        self.pending = rest.to_vec();
        Ok(())
    }

    /// Returns how many bytes it used, or nothing if it needs more.
    fn step(&mut self, data: &[u8], body: &mut Vec<u8>) -> Result<Option<usize>, ProtocolError> {
        let mut take = |wanted: u64| {
            let taken = data.len().min(usize::try_from(wanted).unwrap_or(usize::MAX));
            body.extend_from_slice(&data[..taken]);
            (taken, wanted - taken as u64)
        };
        let (used, next) = match self.state {
            // Some servers end a body with a line break that its length leaves out.
            State::Done | State::Head if matches!(data[0], b'\r' | b'\n') => (1, self.state),
            // The response stands, but whatever follows it must not pass for the next one.
            State::Done => {
                self.keep_alive = false;
                (data.len(), State::Done)
            }
            State::Head => return self.head(data),
            State::UntilClose => (take(u64::MAX).0, State::UntilClose),
            State::Sized(wanted) => match take(wanted) {
                (used, 0) => (used, State::Done),
                (used, left) => (used, State::Sized(left)),
            },
            State::Chunk(wanted) => match take(wanted) {
                (used, 0) => (used, State::ChunkEnd),
                (used, left) => (used, State::Chunk(left)),
            },
            State::ChunkSize if !data[0].is_ascii_hexdigit() => {
                return protocol_error("invalid chunk size");
            }
            State::ChunkSize => match httparse::parse_chunk_size(data) {
                Ok(Status::Complete((used, 0))) => (used, State::Trailer),
                Ok(Status::Complete((used, size))) => (used, State::Chunk(size)),
                Ok(Status::Partial) => return Ok(None),
                Err(_) => {
                    return protocol_error("a chunk's size is invalid, or no CRLF follows it");
                }
            },
            State::ChunkEnd => match data {
                [b'\r', b'\n', ..] => (2, State::ChunkSize),
                [b'\r'] => return Ok(None),
                _ => return protocol_error("no CRLF follows a chunk of the stated size"),
            },
            State::Trailer => match data.iter().position(|byte| *byte == b'\n') {
                Some(end) => (end + 1, if end <= 1 { State::Done } else { State::Trailer }),
                None => return Ok(None),
            },
        };
        self.state = next;
        Ok(Some(used))
    }

    fn head(&mut self, data: &[u8]) -> Result<Option<usize>, ProtocolError> {
        self.begun = true;
        let mut config = httparse::ParserConfig::default();
        config
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_multiple_spaces_in_response_status_delimiters(true);
        let mut usual = [const { MaybeUninit::uninit() }; USUAL_HEADERS];
        let mut many;
        let mut response = httparse::Response::new(&mut []);
        let mut parsed = config.parse_response_with_uninit_headers(&mut response, data, &mut usual);
        if parsed == Err(httparse::Error::TooManyHeaders) {
            many = vec![MaybeUninit::uninit(); data.iter().filter(|byte| **byte == b'\n').count()];
            parsed = config.parse_response_with_uninit_headers(&mut response, data, &mut many);
        }
        let used = match parsed {
            Ok(Status::Complete(used)) => used,
            Ok(Status::Partial) => return Ok(None),
            Err(error) => {
                return protocol_error(&format!("the response is not HTTP/1.1 ({error})"));
            }
        };
        match response.code.unwrap_or(0) {
            101 => return protocol_error("the server switched protocols unasked"),
            ..200 => {} // an interim response
            status => {
                self.headers.replace(response.headers);
                self.keep_alive = response.version == Some(1) && !self.headers.says_close();
                self.state = self.framing(status)?;
                self.status = status;
            }
        }
        Ok(Some(used))
    }

    /// The state in which the body starts.
    fn framing(&self, status: u16) -> Result<State, ProtocolError> {
        if matches!(status, 204 | 304) || self.tunnel && status < 300 {
            return Ok(State::Done);
        }
        if self.headers.is_chunked()? {
            return Ok(State::ChunkSize);
        }
        Ok(match self.headers.content_length()? {
            Some(0) => State::Done,
            Some(length) => State::Sized(length),
            None => State::UntilClose,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(
        reads: impl Iterator<Item = &'static [u8]>,
    ) -> Result<(ResponseParser, Vec<u8>), ProtocolError> {
        let (mut parser, mut body) = (ResponseParser::default(), Vec::new());
        parser.expect(false);
        for read in reads {
            parser.feed(read, &mut body)?;
        }
        Ok((parser, body))
    }

    #[test]
    fn a_chunked_body_survives_any_read_size() {
        let response = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 429 No\r\nRetry-After: 7\r\n\
            Transfer-Encoding: chunked\r\n\r\n2;x=y\r\nab\r\n1\r\nc\r\n0\r\nTrailer: 1\r\n\r\n";
        for size in 1..response.len() {
            let (parser, body) = parse(response.chunks(size)).unwrap();
            assert_eq!((parser.status, &*body), (429, &b"abc"[..]));
            assert_eq!(parser.headers.get("retry-after"), "7");
            assert!(parser.is_done() && parser.keep_alive);
        }
    }

    #[test]
    fn only_an_unframed_body_ends_with_the_connection() {
        for (response, is_whole) in [
            (&b"HTTP/1.0 200 OK\r\n\r\nab"[..], true),
            (b"HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nab", false),
        ] {
            let (mut parser, _) = parse([response].into_iter()).unwrap();
            parser.close();
            assert_eq!((parser.is_done(), parser.keep_alive), (is_whole, false));
        }
    }

    #[test]
    fn garbage_and_endless_heads_are_refused() {
        assert!(parse([&b"<html>"[..]].into_iter()).is_err());
        let filler = std::iter::repeat_n(&[b'a'; 4096][..], 30);
        assert!(parse([&b"HTTP/1.1 200 OK\r\nx: "[..]].into_iter().chain(filler)).is_err());
    }
}
