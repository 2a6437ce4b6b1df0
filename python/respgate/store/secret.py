"""The secrets behind `encrypted_content` and signed file URLs."""

import contextlib
import hmac
import os
import secrets
import tempfile
from pathlib import Path

from respgate.errors import ConfigError


class Secrets:
    """The first seals and signs. The others only open what they made before a rotation."""

    def __init__(self, data_dir: Path) -> None:
        path, current = data_dir / "secret", os.environ.get("RESPGATE_SECRET", "").strip()
        if not current and not path.exists():
            _create(path)
        saved = path.read_text("utf-8-sig").strip() if path.exists() else ""
        if not (current or saved):
            raise ConfigError(f"{path} is empty; restore it, or delete it to make a new secret")
        older = os.environ.get("RESPGATE_OLD_SECRETS", "").split(",")
        self._all = [text.strip().encode() for text in (current, saved, *older) if text.strip()]

    def sealing_keys(self, owner: str) -> list[bytes]:
        """The owner's encryption key under each secret, the current one first."""
        return [
            hmac.digest(secret, b"respgate seal 1:" + owner.encode(), "sha256")
            for secret in self._all
        ]

    def signatures(self, file_id: str, expiry: str) -> list[str]:
        """A file URL's signature under each secret, the current one first."""
        message = f"respgate file 1:{file_id}:{expiry}".encode()
        return [hmac.digest(secret, message, "sha256").hex() for secret in self._all]

    def item_signatures(self, facts: bytes) -> list[str]:
        """An output item's signature under each secret, the current one first."""
        message = b"respgate item 1:" + facts
        return [hmac.digest(secret, message, "sha256").hex() for secret in self._all]


def _create(path: Path) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(secrets.token_urlsafe(32) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with contextlib.suppress(FileExistsError):  # another worker was first
            os.link(draft.name, path)
