//! TLS between the socket and the HTTP parser.

use std::io::{ErrorKind, Read, Write};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::ProtocolError;

/// The system's authorities and an upstream's own. It also holds the sessions to resume.
pub struct TlsConfig(Arc<ClientConfig>);

impl TlsConfig {
    /// Reads the certificates from disk, so it blocks.
    pub fn new(ca_file: Option<&str>) -> Result<Self, ProtocolError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if let Some(path) = ca_file {
            for certificate in CertificateDer::pem_file_iter(path)? {
                roots.add(certificate?)?;
            }
        }
        let mut config = ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Self(Arc::new(config)))
    }
}

/// The TLS state of one connection. It turns bytes into bytes, and touches no socket.
pub struct Tls {
    connection: ClientConnection,
    /// The peer has sent close_notify, whether or not it goes on to close the socket.
    pub peer_closed: bool,
}

impl Tls {
    /// Begins a handshake with `host`, whose first bytes the next `encrypt` returns.
    pub fn new(config: &TlsConfig, host: &str) -> Result<Self, ProtocolError> {
        let mut connection =
            ClientConnection::new(config.0.clone(), ServerName::try_from(host.to_owned())?)?;
        connection.set_buffer_limit(None); // the caller paces its writes
        Ok(Self { connection, peer_closed: false })
    }

    /// Whether the handshake has yet to finish.
    pub fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    /// Returns what is to be sent: `plain` encrypted, after anything that the protocol owes.
    pub fn encrypt(&mut self, plain: &[u8]) -> Result<Vec<u8>, ProtocolError> {
        self.connection.writer().write_all(plain)?;
        let mut ciphertext = Vec::with_capacity(plain.len() + plain.len() / 256 + 64);
        while self.connection.wants_write() {
            self.connection.write_tls(&mut ciphertext)?;
        }
        Ok(ciphertext)
    }

    /// Returns the plain bytes that a network read completes.
    pub fn decrypt(&mut self, mut ciphertext: &[u8]) -> Result<Vec<u8>, ProtocolError> {
        let mut plain = Vec::with_capacity(ciphertext.len());
        while !ciphertext.is_empty() && self.connection.read_tls(&mut ciphertext)? > 0 {
            self.peer_closed = self.connection.process_new_packets()?.peer_has_closed();
            match self.connection.reader().read_to_end(&mut plain) {
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
                _ => {}
            }
        }
        Ok(plain)
    }
}
