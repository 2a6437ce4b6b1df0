"""`encrypted_content`, format 1. docs/security.md specifies it."""

import base64
import hmac
import os

from nacl._sodium import ffi, lib  # type: ignore[import-not-found]
from nacl.bindings import crypto_aead_chacha20poly1305_ietf_decrypt as decrypt
from nacl.exceptions import CryptoError

from respgate.codec.json import Object, decode, encode, encode_into
from respgate.codec.vocabulary import REASONING

_SALT, _TAG = 16, 16
_NONCE = bytes(12)  # every message has a key of its own
_STEP = 3 << 16  # base64 takes three bytes at a time


def _to_text(data: bytes | bytearray) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _encrypt_in_place(sealed: bytearray, prefix: bytes, key: bytes) -> None:
    """What follows the salt, to which it adds the tag. PyNaCl's wrapper makes two more copies."""
    size = len(sealed) - _SALT
    sealed += bytes(_TAG)
    with ffi.from_buffer("unsigned char[]", sealed) as buffer:
        text = buffer + _SALT
        failed = lib.crypto_aead_chacha20poly1305_ietf_encrypt(
            text, ffi.NULL, text, size, prefix, len(prefix), ffi.NULL, _NONCE, key
        )
    if failed:
        raise CryptoError("Encryption failed.")


def _to_token_in_place(sealed: bytearray, prefix: bytes) -> None:
    """From the end, so that nothing is overwritten before it is read."""
    size = len(sealed)
    sealed += bytes(len(prefix) + (size + 2) // 3)
    for start in reversed(range(0, size, _STEP)):
        text, at = _to_text(sealed[start : min(start + _STEP, size)]), len(prefix) + start // 3 * 4
        sealed[at : at + len(text)] = text
    sealed[: len(prefix)] = prefix


class Sealer:
    """Seals with the first key and opens with any."""

    def __init__(self, keys: list[bytes]) -> None:
        self._keys = keys

    def seal(self, prefix: str, payload: Object) -> bytearray:
        """A token that starts with `prefix`, and opens only under that prefix."""
        salt = os.urandom(_SALT)
        key = hmac.digest(self._keys[0], salt, "sha256")
        token = bytearray(salt)
        encode_into(payload, token, _SALT)
        _encrypt_in_place(token, prefix.encode(), key)
        _to_token_in_place(token, prefix.encode())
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
