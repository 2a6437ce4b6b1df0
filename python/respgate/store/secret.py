"""The secrets behind `encrypted_content` and signed file URLs."""

import contextlib
import hmac
import logging
import os
import secrets
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from respgate.errors import ConfigError

if TYPE_CHECKING:
    from nacl.secret import SecretBox

INHERITED = "SELECT sealed FROM inherited_secrets ORDER BY sealed"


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
        self._saved = saved.encode()

    def sealed_for_nodes(self, known: list[str]) -> str | None:
        """The data folder's secret, encrypted for other nodes. None if they have no need of it."""
        if not self._saved or self._saved in (self._all[0], *map(self._open, known)):
            return None
        return str(_box(self._all[0]).encrypt(self._saved).hex())

    def inherit(self, sealed: list[str]) -> bool:
        """Takes these on as older secrets. True if any was new."""
        count = len(self._all)
        for secret in map(self._open, sealed):
            if secret is None:
                logging.getLogger("respgate").warning(
                    "what a migrated folder sealed cannot be opened: the RESPGATE_SECRET of that "
                    "migration is neither this node's nor in RESPGATE_OLD_SECRETS"
                )
            elif secret not in self._all:
                self._all.append(secret)
        return len(self._all) > count

    def _open(self, sealed: str) -> bytes | None:
        from nacl.exceptions import CryptoError

        for secret in self._all:
            with contextlib.suppress(CryptoError):
                return _box(secret).decrypt(bytes.fromhex(sealed))
        return None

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


def _box(secret: bytes) -> "SecretBox":
    from nacl.secret import SecretBox  # most workers never need it

    return SecretBox(hmac.digest(secret, b"respgate secret 1", "sha256"))


def _create(path: Path) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(secrets.token_urlsafe(32) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with contextlib.suppress(FileExistsError):  # another worker was first
            os.link(draft.name, path)
