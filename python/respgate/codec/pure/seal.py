"""`encrypted_content`, format 1. docs/security.md specifies it."""

import base64
import hmac
import os

from nacl.bindings import crypto_aead_chacha20poly1305_ietf_decrypt as decrypt
from nacl.bindings import crypto_aead_chacha20poly1305_ietf_encrypt as encrypt
from nacl.exceptions import CryptoError

from respgate.codec.json import Object, decode, encode
from respgate.codec.vocabulary import REASONING

_SALT, _TAG = 16, 16
_NONCE = bytes(12)  # every message has a key of its own
_STEP = 3 << 16  # base64 takes three bytes at a time


def _to_text(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _taken(payload: Object) -> bytes:
    """Frees what it encodes, since encrypting makes two more copies."""
    text = encode(payload)
    payload.clear()
    return text


class Sealer:
    """Seals with the first key and opens with any."""

    def __init__(self, keys: list[bytes]) -> None:
        self._keys = keys

    def seal(self, prefix: str, payload: Object) -> bytearray:
        """A token that starts with `prefix`, and opens only under it. `payload` is emptied."""
        salt = os.urandom(_SALT)
        key = hmac.digest(self._keys[0], salt, "sha256")
        sealed = salt + encrypt(_taken(payload), prefix.encode(), _NONCE, key)
        token = bytearray(prefix, "ascii")
        for start in range(0, len(sealed), _STEP):  # at once, it would make three more copies
            token += _to_text(sealed[start : start + _STEP])
        return token

    def open(self, prefix: str, token: str) -> Object | None:
        """The payload, or None if the token was altered or sealed with another key."""
        if not token.startswith(prefix):
            return None
        text = token[len(prefix) :]
        try:
            sealed = base64.urlsafe_b64decode(text + "==")
        except ValueError:
            return None
        if len(sealed) < _SALT + _TAG or _to_text(sealed).decode() != text:
            return None
        for owner_key in self._keys:
            key = hmac.digest(owner_key, sealed[:_SALT], "sha256")
            try:
                payload: Object = decode(decrypt(sealed[_SALT:], prefix.encode(), _NONCE, key))
            except CryptoError:
                continue
            return payload
        return None

    def seal_reasoning(self, state: bytes) -> str:
        """For callers outside the engine, which hold JSON."""
        return self.seal(REASONING, decode(state)).decode()

    def open_reasoning(self, sealed: str) -> bytes | None:
        """The reverse of `seal_reasoning`."""
        state = self.open(REASONING, sealed)
        return None if state is None else encode(state)
