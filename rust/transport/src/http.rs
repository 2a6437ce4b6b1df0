//! One response at a time: its head, then its body less the framing.

use httparse::Status;

use crate::Broken;

const MAX_HEAD: usize = 64 << 10;
const MAX_HEADERS: usize = 128;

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

#[derive(Default)]
pub struct ResponseParser {
    state: State,
    /// The start of a head or a chunk line that a read cut short.
    pending: Vec<u8>,
    tunnel: bool,
    /// Zero until the head has arrived.
    pub status: u16,
    /// `retry-after` and `retry-after-ms`, the only headers that the gateway reads.
    pub retry_after: [String; 2],
    pub keep_alive: bool,
}

fn broken<T>(problem: &str) -> Result<T, Broken> {
    Err(Broken(problem.into()))
}

impl ResponseParser {
    /// `tunnel`: the request is a CONNECT, whose success has no body.
    pub fn expect(&mut self, tunnel: bool) {
        *self = Self { state: State::Head, tunnel, ..Self::default() };
    }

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

    pub fn feed(&mut self, data: &[u8], body: &mut Vec<u8>) -> Result<(), Broken> {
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
            return broken("the response head is too long");
        }
        self.pending = rest.to_vec();
        Ok(())
    }

    /// Returns how many bytes it used, or nothing if it needs more.
    fn step(&mut self, data: &[u8], body: &mut Vec<u8>) -> Result<Option<usize>, Broken> {
        let mut take = |wanted: u64| {
            let taken = data.len().min(usize::try_from(wanted).unwrap_or(usize::MAX));
            body.extend_from_slice(&data[..taken]);
            (taken, wanted - taken as u64)
        };
        let (used, next) = match self.state {
            State::Done => return broken("the server sent more than its response"),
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
            State::ChunkSize => match httparse::parse_chunk_size(data) {
                Ok(Status::Complete((used, 0))) => (used, State::Trailer),
                Ok(Status::Complete((used, size))) => (used, State::Chunk(size)),
                Ok(Status::Partial) => return Ok(None),
                Err(_) => return broken("invalid chunk size"),
            },
            State::ChunkEnd => match data {
                [b'\r', b'\n', ..] => (2, State::ChunkSize),
                [b'\r'] => return Ok(None),
                _ => return broken("a chunk is longer than its size"),
            },
            State::Trailer => match data.iter().position(|byte| *byte == b'\n') {
                Some(end) => (end + 1, if end <= 1 { State::Done } else { State::Trailer }),
                None => return Ok(None),
            },
        };
        self.state = next;
        Ok(Some(used))
    }

    fn head(&mut self, data: &[u8]) -> Result<Option<usize>, Broken> {
        let mut headers = [const { std::mem::MaybeUninit::uninit() }; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut []);
        let config = httparse::ParserConfig::default();
        let Status::Complete(used) =
            config.parse_response_with_uninit_headers(&mut response, data, &mut headers)?
        else {
            return Ok(None);
        };
        let status = response.code.unwrap_or(0);
        if status < 200 {
            return Ok(Some(used)); // an interim response
        }
        let (mut length, mut chunked) = (None, false);
        self.keep_alive = response.version == Some(1);
        for header in response.headers.iter() {
            let is = |name: &str| header.name.eq_ignore_ascii_case(name);
            let value = || String::from_utf8_lossy(header.value).to_ascii_lowercase();
            if is("content-length") {
                length = Some(value().trim().parse::<u64>()?);
            } else if is("transfer-encoding") {
                chunked = value().contains("chunked");
            } else if is("connection") {
                self.keep_alive &= !value().contains("close");
            } else if is("retry-after") || is("retry-after-ms") {
                self.retry_after[usize::from(is("retry-after-ms"))] =
                    String::from_utf8_lossy(header.value).into();
            }
        }
        self.status = status;
        self.state = match length {
            _ if matches!(status, 204 | 304) || self.tunnel && status < 300 => State::Done,
            _ if chunked => State::ChunkSize,
            Some(0) => State::Done,
            Some(length) => State::Sized(length),
            None => State::UntilClose,
        };
        Ok(Some(used))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(
        reads: impl Iterator<Item = &'static [u8]>,
    ) -> Result<(ResponseParser, Vec<u8>), Broken> {
        let (mut parser, mut body) = (ResponseParser::default(), Vec::new());
        parser.expect(false);
        for read in reads {
            parser.feed(read, &mut body)?;
        }
        Ok((parser, body))
    }

    #[test]
    fn a_chunked_body_survives_any_read_size() {
        let wire = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 429 No\r\nRetry-After: 7\r\n\
            Transfer-Encoding: chunked\r\n\r\n2;x=y\r\nab\r\n1\r\nc\r\n0\r\nTrailer: 1\r\n\r\n";
        for size in 1..wire.len() {
            let (parser, body) = parse(wire.chunks(size)).unwrap();
            assert_eq!((parser.status, &*parser.retry_after[0], &*body), (429, "7", &b"abc"[..]));
            assert!(parser.is_done() && parser.keep_alive);
        }
    }

    #[test]
    fn only_an_unframed_body_ends_with_the_connection() {
        for (wire, is_whole) in [
            (&b"HTTP/1.0 200 OK\r\n\r\nab"[..], true),
            (b"HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nab", false),
        ] {
            let (mut parser, _) = parse([wire].into_iter()).unwrap();
            parser.close();
            assert_eq!((parser.is_done(), parser.keep_alive), (is_whole, false));
        }
    }

    #[test]
    fn garbage_and_endless_heads_are_refused() {
        assert!(parse([&b"<html>"[..]].into_iter()).is_err());
        let filler = std::iter::repeat_n(&[b'a'; 4096][..], 20);
        assert!(parse([&b"HTTP/1.1 200 OK\r\nx: "[..]].into_iter().chain(filler)).is_err());
    }
}
