"""The keys in the database. Only a secret's digest is kept, and a revoked key's row stays."""

import hashlib
from typing import Any

import msgspec

from respgate.config import Grant
from respgate.ids import is_key_name
from respgate.store.database import Database, Statement

_SELECT = "SELECT digest, name, created_at, revoked_at, grants FROM api_keys"
_LIVE = "name = ? AND revoked_at IS NULL"
_decode_grant = msgspec.json.Decoder(Grant).decode


class StoredKey(msgspec.Struct):
    """A key's row."""

    digest: str
    name: str
    created_at: int
    revoked_at: int | None
    grant: Grant


def digest_of(secret: bytes) -> str:
    """No stretching: a made key holds 256 random bits."""
    return hashlib.sha256(secret).hexdigest()


def _key(row: Any) -> StoredKey:
    digest, name, created_at, revoked_at, grant = row
    return StoredKey(digest, name, created_at, revoked_at, _decode_grant(grant))


class Keys:
    """Reads keys. A change is a statement for `Audit.commit`, so none goes unrecorded."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def all(self) -> list[StoredKey]:
        """Every key by name, the revoked ones too."""
        return [*map(_key, await self._database.query(f"{_SELECT} ORDER BY name, created_at"))]

    async def get(self, name: str) -> StoredKey | None:
        """The key of this name that is not revoked."""
        sql = f"{_SELECT} WHERE {_LIVE}"
        rows = await self._database.query(sql, name) if is_key_name(name) else []
        return _key(rows[0]) if rows else None

    async def version(self) -> tuple[int, ...]:
        """Differs after any change to keys or teams, and after rows were copied in."""
        sql = """SELECT (SELECT MAX(number) FROM audit), (SELECT COUNT(*) FROM teams),
            (SELECT COUNT(*) FROM inherited_secrets), COUNT(*), COUNT(revoked_at) FROM api_keys"""
        return tuple((await self._database.query(sql))[0])

    def adding(self, key: StoredKey) -> Statement:
        sql = "INSERT INTO api_keys (digest, name, created_at, grants) VALUES (?, ?, ?, ?)"
        return sql, (key.digest, key.name, key.created_at, msgspec.json.encode(key.grant).decode())

    def replacing(self, key: StoredKey) -> Statement:
        sql = f"UPDATE api_keys SET digest = ?, revoked_at = ?, grants = ? WHERE {_LIVE}"
        return sql, (key.digest, key.revoked_at, msgspec.json.encode(key.grant).decode(), key.name)
