"""A worker's open requests. One timer serves them all, so a quick request creates none."""

import time
from typing import Protocol

from respgate.errors import overloaded

TICK = 0.1


class Timed(Protocol):
    """An open request, as the timer sees it."""

    def is_due(self, now: float) -> bool:
        """Whether it has anything to do at this tick."""

    def tick(self, now: float) -> None:
        """Acts on its time-out and its heartbeat."""


class InFlight:
    """Counts the open requests and the bytes that they hold, and gives each its ticks."""

    def __init__(self) -> None:
        self.now = time.monotonic()  # as of the last tick
        self._requests: set[Timed] = set()
        self._buffered = 0

    def __len__(self) -> int:
        return len(self._requests)

    def add(self, request: Timed, limit: int) -> None:
        """Raises a 503 if `limit` requests are already open."""
        if len(self._requests) >= limit:
            raise overloaded()
        self._requests.add(request)

    def remove(self, request: Timed) -> None:
        """Ends a request's ticks, and frees its place."""
        self._requests.discard(request)

    def reserve(self, size: int, limit: int) -> None:
        """The bytes count even if this raises, so the caller releases them either way."""
        self._buffered += size
        if self._buffered > limit:
            raise overloaded()

    def release(self, size: int) -> None:
        """Gives back bytes that `reserve` counted."""
        self._buffered -= size

    async def tick(self) -> None:
        """Advances the clock, and runs the requests that are due."""
        self.now = now = time.monotonic()
        for request in [request for request in self._requests if request.is_due(now)]:
            request.tick(now)
