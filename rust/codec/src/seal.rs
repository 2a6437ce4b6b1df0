//! `encrypted_content`, format 1. docs/security.md specifies it.

use std::sync::Arc;

use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use aws_lc_rs::rand::{SecureRandom, SystemRandom};
use base64_simd::{AsOut, URL_SAFE_NO_PAD};

use crate::tape::Document;

pub const REASONING: &str = "rg1r.";
pub const SUMMARY: &str = "rg1s.";
pub const CHECKPOINT: &str = "rg1c.";
pub const TOOL_RESULT: &str = "rg1t.";
const SALT: usize = 16;
/// Base64 takes three bytes at a time.
const STEP: usize = 3 << 20;

/// Seals with the first key and opens with any.
#[derive(Clone)]
pub struct Sealer(Arc<[hmac::Key]>);

/// Every message has a key of its own, so the nonce can be fixed.
fn cipher(owner_key: &hmac::Key, salt: &[u8]) -> (LessSafeKey, Nonce) {
    let key = UnboundKey::new(&CHACHA20_POLY1305, hmac::sign(owner_key, salt).as_ref());
    (LessSafeKey::new(key.expect("SHA-256 gives 32 bytes")), Nonce::assume_unique_for_key([0; 12]))
}

impl Sealer {
    pub fn new(keys: &[Vec<u8>]) -> Self {
        Self(keys.iter().map(|key| hmac::Key::new(hmac::HMAC_SHA256, key)).collect())
    }

    pub(crate) fn seal(&self, prefix: &str, mut payload: Vec<u8>) -> String {
        let mut salt = [0; SALT];
        SystemRandom::new().fill(&mut salt).expect("the system has randomness");
        let (key, nonce) = cipher(&self.0[0], &salt);
        key.seal_in_place_append_tag(nonce, Aad::from(prefix), &mut payload).expect("below 256 GB");
        payload.splice(..0, salt);
        let mut token = vec![0; prefix.len() + URL_SAFE_NO_PAD.encoded_length(payload.len())];
        token[..prefix.len()].copy_from_slice(prefix.as_bytes());
        // From the end, so that a long payload is freed as its token is written.
        for start in (0..payload.len()).step_by(STEP).rev() {
            let out = token[prefix.len() + start / 3 * 4..].as_out();
            let _ = URL_SAFE_NO_PAD.encode(&payload[start..], out);
            payload.truncate(start);
            payload.shrink_to_fit();
        }
        String::from_utf8(token).expect("base64 is ASCII")
    }

    pub(crate) fn open(&self, prefix: &str, token: &str) -> Option<Document> {
        let text = token.strip_prefix(prefix)?;
        self.0.iter().find_map(|owner_key| {
            let mut sealed = URL_SAFE_NO_PAD.decode_to_vec(text).ok()?;
            let (key, nonce) = cipher(owner_key, sealed.get(..SALT)?);
            let length = key.open_within(nonce, Aad::from(prefix), &mut sealed, SALT..).ok()?.len();
            sealed.truncate(length);
            Document::object(sealed)
        })
    }

    /// For callers outside the engine, which hold JSON.
    pub fn seal_reasoning(&self, state: &[u8]) -> String {
        self.seal(REASONING, state.to_vec())
    }

    /// The reverse of `seal_reasoning`.
    pub fn open_reasoning(&self, sealed: &str) -> Option<Vec<u8>> {
        self.open(REASONING, sealed).map(|state| state.source().to_vec())
    }
}
