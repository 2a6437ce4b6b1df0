//! The client side of HTTP/1.1 and TLS, without I/O: the event loop owns the sockets.
//!
//! Each network read is handed over whole on the loop's own thread, so a token costs no thread
//! hop and a burst of chunks costs one call.

mod headers;
mod http;
mod tls;

pub use headers::Headers;
pub use http::ResponseParser;
pub use tls::{Tls, TlsConfig};

/// Why a connection is of no further use.
#[derive(Debug)]
pub struct ProtocolError(pub String);

fn protocol_error<T>(problem: &str) -> Result<T, ProtocolError> {
    Err(ProtocolError(problem.into()))
}

impl<E: std::error::Error> From<E> for ProtocolError {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}
