"""`response_bytes_per_key`: one cap on all that a key's model requests leave in the database."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Protocol

from respgate.errors import Unavailable
from respgate.store.evictions import Eviction

_CHECKS_PER_CAP = 16


class Capped(Protocol):
    """A kind of data that counts against the cap."""

    async def sizes(self, owner: str | None) -> dict[str, int]:
        """The bytes that this owner has, or that each has."""

    async def shrink(self, owner: str, excess: int) -> Eviction:
        """Deletes about `excess` bytes of what the owner needs least."""


def _ceiling(sizes: list[int], limit: int) -> int:
    """The size to cut the largest kinds to, so that all of them fit."""
    for position, size in enumerate(sorted(sizes)):
        if size > (share := limit // (len(sizes) - position)):
            return share
        limit -= size
    return max(sizes)


class StorageCap:
    """Enforced by each sweep, and whenever this worker has written a sixteenth of it for a key."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.kinds: list[Capped] = []
        self.report: Callable[[Eviction], None] = lambda _: None
        self._written: Counter[str] = Counter()  # since the owner's last check began
        self._checks: dict[str, asyncio.Task[None]] = {}
        self._borrowed: Counter[str] = Counter()

    def wrote(self, owner: str, size: int) -> None:
        """Notes a write that has been committed."""
        self._written[owner] += size
        if self._is_due(owner) and owner not in self._checks:
            self._checks[owner] = asyncio.create_task(self._check(owner))

    def is_behind(self, owner: str) -> bool:
        """Whether the owner writes faster than its old data goes, and so must `catch_up`."""
        return owner in self._checks and self._is_due(owner)

    async def catch_up(self, owner: str) -> None:
        """Waits for the checks that are under way."""
        if check := self._checks.get(owner):
            await asyncio.shield(check)

    def borrow(self, owner: str, size: int) -> bool:
        """Takes disk for an open request. If the key has too much out, the request uses memory."""
        if self._borrowed[owner] + size > self.limit // 4:
            return False
        self._borrowed[owner] += size
        return True

    def give_back(self, owner: str, size: int) -> None:
        """Undoes `borrow`."""
        self._borrowed[owner] -= size

    def _is_due(self, owner: str) -> bool:
        return self._written[owner] * _CHECKS_PER_CAP > self.limit

    async def _check(self, owner: str) -> None:
        try:
            with contextlib.suppress(Unavailable):
                while self._is_due(owner):
                    del self._written[owner]
                    await self._enforce(owner)
        finally:
            del self._checks[owner]

    async def sweep(self) -> None:
        """Enforces the cap on every key."""
        totals: defaultdict[str, int] = defaultdict(int)
        for kind in self.kinds:
            for owner, size in (await kind.sizes(None)).items():
                totals[owner] += size
        for owner, total in totals.items():
            if total > self.limit:
                self.wrote(owner, self.limit + 1)
                await self.catch_up(owner)

    async def _enforce(self, owner: str) -> None:
        sizes = [(await kind.sizes(owner)).get(owner, 0) for kind in self.kinds]
        ceiling = _ceiling(sizes, self.limit)
        for kind, size in zip(self.kinds, sizes, strict=True):
            if size > ceiling and (eviction := await kind.shrink(owner, size - ceiling)).count:
                self.report(eviction)

    def close(self) -> None:
        """Stops the checks that are under way."""
        for check in self._checks.values():
            check.cancel()
