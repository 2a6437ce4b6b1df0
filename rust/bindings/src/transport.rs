//! The protocol state of one upstream connection, driven by `python/respgate/upstream/native.py`.

use pyo3::exceptions::PyConnectionError;
use pyo3::prelude::*;
use respgate_transport::{self as transport, ProtocolError, ResponseParser, Tls};

fn raised<T>(result: Result<T, ProtocolError>) -> PyResult<T> {
    result.map_err(|error| PyConnectionError::new_err(error.0))
}

/// The certificate authorities that one upstream's connections trust.
#[pyclass(frozen)]
pub struct TlsConfig(transport::TlsConfig);

#[pymethods]
impl TlsConfig {
    #[new]
    fn new(py: Python, ca_file: Option<&str>) -> PyResult<Self> {
        raised(py.detach(|| transport::TlsConfig::new(ca_file))).map(Self)
    }
}

/// One connection's HTTP parser and, once started, its TLS.
#[pyclass]
#[derive(Default)]
pub struct HttpState {
    parser: ResponseParser,
    tls: Option<Tls>,
}

#[pymethods]
impl HttpState {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn start_tls(&mut self, config: &TlsConfig, host: &str) -> PyResult<()> {
        self.tls = Some(raised(Tls::new(&config.0, host))?);
        Ok(())
    }

    #[getter]
    fn handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(Tls::is_handshaking)
    }

    fn encrypt(&mut self, plain: &[u8]) -> PyResult<Vec<u8>> {
        self.tls.as_mut().map_or_else(|| Ok(plain.into()), |tls| raised(tls.encrypt(plain)))
    }

    fn expect(&mut self, tunnel: bool) {
        self.parser.expect(tunnel);
    }

    /// Returns the body bytes in a network read, whether the response is over, and whether the
    /// peer has ended the TLS session.
    fn feed(&mut self, data: &[u8]) -> PyResult<(Vec<u8>, bool, bool)> {
        let mut body = Vec::new();
        raised(match &mut self.tls {
            Some(tls) => tls.decrypt(data).and_then(|plain| self.parser.feed(&plain, &mut body)),
            None => self.parser.feed(data, &mut body),
        })?;
        let peer_closed = self.tls.as_ref().is_some_and(|tls| tls.peer_closed);
        if peer_closed {
            self.parser.close();
        }
        Ok((body, self.parser.is_done(), peer_closed))
    }

    /// The peer closed. Returns whether the response is whole.
    fn close(&mut self) -> bool {
        self.parser.close();
        self.parser.is_done()
    }

    #[getter]
    fn status(&self) -> u16 {
        self.parser.status
    }

    #[getter]
    fn keep_alive(&self) -> bool {
        self.parser.keep_alive
    }

    #[getter]
    fn begun(&self) -> bool {
        self.parser.begun
    }

    fn header(&self, name: &str) -> String {
        self.parser.headers.get(name)
    }
}
