"""Expiring counters that every worker shares: in a mapped file, or in Valkey for several nodes."""

import hashlib
import mmap
import os
import struct
import sys
from pathlib import Path
from typing import Protocol

from respgate.errors import Unavailable

if sys.platform != "win32":  # where Granian runs a single worker
    from fcntl import LOCK_EX, LOCK_UN, flock

SLOTS = 8
Step = tuple[int, int, float]  # slot, amount, and the expiry if this starts the counter
Count = tuple[int, float]  # value and expiry

_SLOT = struct.Struct("<qd")


class Counters(Protocol):
    async def add(self, owner: str, steps: list[Step], now: float) -> list[Count]:
        """Applies the steps as one. A counter starts only from a positive amount."""

    async def ping(self) -> None: ...

    async def close(self) -> None: ...


class LocalCounters:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, exist_ok=True)
        self._folder = folder
        self._open: dict[str, tuple[int, mmap.mmap]] = {}

    def _map(self, owner: str) -> tuple[int, mmap.mmap]:
        size, descriptor = SLOTS * _SLOT.size, -1
        try:
            path = self._folder / hashlib.sha256(owner.encode()).hexdigest()[:32]
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
            if os.fstat(descriptor).st_size < size:
                os.write(descriptor, bytes(size))  # real blocks: a hole would fault on a full disk
            self._open[owner] = descriptor, mmap.mmap(descriptor, size)
        except OSError:
            if descriptor >= 0:
                os.close(descriptor)
            raise Unavailable("limit store") from None
        return self._open[owner]

    async def add(self, owner: str, steps: list[Step], now: float) -> list[Count]:
        descriptor, memory = self._open.get(owner) or self._map(owner)
        counts = []
        if sys.platform != "win32":
            flock(descriptor, LOCK_EX)
        try:
            for slot, amount, fresh_expiry in steps:
                value, expiry = _SLOT.unpack_from(memory, slot * 16)
                if expiry <= now:
                    value, expiry = 0, fresh_expiry if amount > 0 else 0
                value += amount if value + amount > 0 else -value
                _SLOT.pack_into(memory, slot * 16, value, expiry)
                counts.append((value, expiry))
        finally:
            if sys.platform != "win32":
                flock(descriptor, LOCK_UN)
        return counts

    async def ping(self) -> None:
        """A local file needs no probe."""

    async def close(self) -> None:
        while self._open:
            descriptor, memory = self._open.popitem()[1]
            memory.close()
            os.close(descriptor)


_ADD = """
local counts = {}
for i, key in ipairs(KEYS) do
  local value = redis.call('INCRBY', key, ARGV[2 * i - 1])
  local ttl = redis.call('PTTL', key)
  if ttl < 0 and value <= 0 then
    redis.call('DEL', key)
    value, ttl = 0, 0
  elseif ttl < 0 then
    ttl = tonumber(ARGV[2 * i])
    redis.call('PEXPIRE', key, ttl)
  elseif value < 0 then
    value = redis.call('DECRBY', key, value)
  end
  counts[i] = {value, ttl}
end
return counts
"""


class ValkeyCounters:
    def __init__(self, url: str) -> None:
        from redis.asyncio import BlockingConnectionPool, Redis
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff
        from redis.exceptions import ConnectionError, RedisError

        self._errors = (RedisError, OSError)
        pool = BlockingConnectionPool.from_url(
            url,
            timeout=2,
            socket_timeout=2,
            socket_connect_timeout=2,
            retry=Retry(NoBackoff(), 1, (ConnectionError,)),  # for one that a restart left stale
        )
        self._client = Redis.from_pool(pool)
        self._add = self._client.register_script(_ADD)

    async def add(self, owner: str, steps: list[Step], now: float) -> list[Count]:
        keys = [f"respgate:{{{owner}}}:{slot}" for slot, _, _ in steps]
        args = [
            n for _, amount, expiry in steps for n in (amount, max(1, int((expiry - now) * 1000)))
        ]
        try:
            return [(value, now + ttl / 1000) for value, ttl in await self._add(keys, args)]
        except self._errors:
            raise Unavailable("limit store") from None

    async def ping(self) -> None:
        await self.add("", [], 0)

    async def close(self) -> None:
        await self._client.aclose()
