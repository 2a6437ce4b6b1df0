"""Expiring counters that every worker shares: in a mapped file, or in Valkey for several nodes."""

import hashlib
import mmap
import os
import struct
import sys
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from respgate.store.causes import unavailable

if sys.platform != "win32":  # where Granian runs a single worker
    from fcntl import LOCK_EX, LOCK_UN, flock

SLOTS = 10
_SLOT = struct.Struct("<qd")


class Step(Struct, gc=False):
    """A change to one of an owner's counters. With no amount it only reads."""

    slot: int
    amount: int = 0
    expiry: float = 0  # applies if this step starts the counter
    least: int = 0  # what a lower result is raised to


class Count(Struct, gc=False):
    """A counter after a step."""

    value: int
    expiry: float


class Counters(Protocol):
    """Each owner has `SLOTS` counters, which never go below zero."""

    async def add(self, owner: str, steps: list[Step], now: float) -> dict[int, Count]:
        """Applies the steps as one; returns counts by slot. Only an increase starts a counter."""

    async def ping(self) -> None:
        """Raises `Unavailable` if the counters cannot be reached."""

    async def close(self) -> None:
        """Releases its files or connections."""


class LocalCounters:
    """Counters for one node: a memory-mapped file for each owner."""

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
        except OSError as error:
            if descriptor >= 0:
                os.close(descriptor)
            raise unavailable("limit store", error) from None
        return self._open[owner]

    async def add(self, owner: str, steps: list[Step], now: float) -> dict[int, Count]:
        """Applies the steps under a lock on the owner's file."""
        descriptor, memory = self._open.get(owner) or self._map(owner)
        counts = {}
        if sys.platform != "win32":
            flock(descriptor, LOCK_EX)
        try:
            for step in steps:
                offset = step.slot * _SLOT.size
                value, expiry = _SLOT.unpack_from(memory, offset)
                if expiry <= now:
                    value, expiry = 0, step.expiry if step.amount > 0 or step.least else 0
                value = max(value + step.amount, step.least)
                _SLOT.pack_into(memory, offset, value, expiry)
                counts[step.slot] = Count(value, expiry)
        finally:
            if sys.platform != "win32":
                flock(descriptor, LOCK_UN)
        return counts

    async def ping(self) -> None:
        """A local file needs no probe."""

    async def close(self) -> None:
        """Unmaps and closes the files."""
        while self._open:
            descriptor, memory = self._open.popitem()[1]
            memory.close()
            os.close(descriptor)


_ADD = """
local counts = {}
for i, key in ipairs(KEYS) do
  local value = redis.call('INCRBY', key, ARGV[3 * i - 2])
  local least = ARGV[3 * i]
  if value < tonumber(least) then
    redis.call('SET', key, least, 'KEEPTTL')
    value = tonumber(least)
  end
  local ttl = redis.call('PTTL', key)
  if ttl < 0 and value <= 0 then
    redis.call('DEL', key)
    value, ttl = 0, 0
  elseif ttl < 0 then
    ttl = tonumber(ARGV[3 * i - 1])
    redis.call('PEXPIRE', key, ttl)
  end
  counts[i] = {value, ttl}
end
return counts
"""


class ValkeyCounters:
    """Counters for several nodes, as expiring keys in Valkey or Redis."""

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

    async def add(self, owner: str, steps: list[Step], now: float) -> dict[int, Count]:
        """Applies the steps in one script, which the server runs atomically."""
        keys = [f"respgate:{{{owner}}}:{step.slot}" for step in steps]
        args = [
            n
            for step in steps
            for n in (step.amount, max(1, int((step.expiry - now) * 1000)), step.least)
        ]
        try:
            results = await self._add(keys, args)
        except self._errors as error:
            raise unavailable("limit store", error) from None
        return {
            step.slot: Count(value, now + ttl / 1000)
            for step, (value, ttl) in zip(steps, results, strict=True)
        }

    async def ping(self) -> None:
        """Runs the script with no steps."""
        await self.add("", [], 0)

    async def close(self) -> None:
        """Closes the connections."""
        await self._client.aclose()
