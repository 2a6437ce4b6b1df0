//! A response's headers, kept for look-up, and what they say about its framing.

use std::ops::Range;

use crate::{ProtocolError, protocol_error};

/// Where one header lies in the shared buffer.
struct Field {
    name: Range<usize>,
    value: Range<usize>,
}

/// All names and values share one buffer, which serves a connection's next response too.
#[derive(Default)]
pub struct Headers {
    bytes: Vec<u8>,
    fields: Vec<Field>,
}

impl Headers {
    /// Swaps in the headers of a new response.
    pub(crate) fn replace(&mut self, headers: &[httparse::Header]) {
        self.bytes.clear();
        self.fields.clear();
        for header in headers {
            let (name, value) = (self.append(header.name.as_bytes()), self.append(header.value));
            self.fields.push(Field { name, value });
        }
    }

    fn append(&mut self, bytes: &[u8]) -> Range<usize> {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        start..self.bytes.len()
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.fields
            .iter()
            .filter(|field| self.bytes[field.name.clone()].eq_ignore_ascii_case(name.as_bytes()))
            .map(|field| &self.bytes[field.value.clone()])
    }

    /// The members of a header that is a comma-separated list.
    fn members(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.values(name)
            .flat_map(|value| value.split(|byte| *byte == b','))
            .map(<[u8]>::trim_ascii)
    }

    /// A header's value, unfolded, with repeats joined by commas. Empty if it is absent.
    pub fn get(&self, name: &str) -> String {
        let unfold = |value| {
            String::from_utf8_lossy(value).lines().map(str::trim).collect::<Vec<_>>().join(" ")
        };
        self.values(name).map(unfold).collect::<Vec<_>>().join(", ")
    }

    /// Whether the server will close the connection after this response.
    pub(crate) fn says_close(&self) -> bool {
        self.members("connection").any(|option| option.eq_ignore_ascii_case(b"close"))
    }

    /// Any other transfer coding is an error.
    pub(crate) fn is_chunked(&self) -> Result<bool, ProtocolError> {
        let mut chunked = false;
        for coding in self.members("transfer-encoding") {
            if coding.eq_ignore_ascii_case(b"chunked") {
                chunked = true;
            } else if !coding.eq_ignore_ascii_case(b"identity") {
                return protocol_error("the response has a Transfer-Encoding other than chunked");
            }
        }
        Ok(chunked)
    }

    /// Proxies sometimes repeat the length, which is harmless while the copies agree.
    pub(crate) fn content_length(&self) -> Result<Option<u64>, ProtocolError> {
        let mut length = None;
        for digits in self.members("content-length") {
            let Ok(stated) = String::from_utf8_lossy(digits).parse() else {
                return protocol_error("the response's Content-Length is not a number");
            };
            if length.replace(stated).is_some_and(|earlier| earlier != stated) {
                return protocol_error("the response has conflicting Content-Length headers");
            }
        }
        Ok(length)
    }
}
