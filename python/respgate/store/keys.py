"""Keys made by `respgate keys`. Only a secret's digest is kept, and a revoked key's row stays."""

import hashlib
import secrets
import time

import msgspec

from respgate.config import Grant
from respgate.store.database import Database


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


class Keys:
    """The keys in the database."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def create(self, name: str, grant: Grant) -> str | None:
        """The secret, or None if a live key has this name."""
        secret = f"rg-{secrets.token_urlsafe(32)}"
        sql = """INSERT INTO api_keys (digest, name, created_at, grants) VALUES (?, ?, ?, ?)
            ON CONFLICT DO NOTHING"""
        row = (
            digest_of(secret.encode()),
            name,
            int(time.time()),
            msgspec.json.encode(grant).decode(),
        )
        return secret if await self._database.change(sql, *row) else None

    async def all(self) -> list[StoredKey]:
        """Every key by name, the revoked ones too."""
        sql = """SELECT digest, name, created_at, revoked_at, grants FROM api_keys
            ORDER BY name, created_at"""
        return [
            StoredKey(digest, name, created_at, revoked_at, msgspec.json.decode(grant, type=Grant))
            for digest, name, created_at, revoked_at, grant in await self._database.query(sql)
        ]

    async def revoke(self, name: str) -> bool:
        """False if no live key has this name."""
        sql = "UPDATE api_keys SET revoked_at = ? WHERE name = ? AND revoked_at IS NULL"
        return bool(await self._database.change(sql, int(time.time()), name))
