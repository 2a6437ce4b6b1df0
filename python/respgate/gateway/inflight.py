"""A worker's open requests. One timer serves them all, so a quick request creates none."""

import time
from collections import defaultdict
from typing import Protocol

from respgate.errors import overloaded

TICK = 0.1
_HELD_PER_FREE = 8  # so one key gets eight ninths of the slots, and several leave some too


class Timed(Protocol):
    """An open request, as the timer sees it."""

    def is_due(self, now: float) -> bool:
        """Whether it has anything to do at this tick."""

    def tick(self, now: float) -> None:
        """Acts on its time-out and its heartbeat."""


class InFlight:
    """Shares the worker's slots between keys, and gives each open request its ticks."""

    def __init__(self) -> None:
        self.now = time.monotonic()  # as of the last tick
        self._requests: dict[Timed, str] = {}  # with their keys
        self._held: defaultdict[str, int] = defaultdict(int)

    def __len__(self) -> int:
        return len(self._requests)

    def add(self, request: Timed, owner: str, limit: int, is_shared: bool) -> None:
        """Raises a 503 if `limit` requests are open, or if other keys may need what is left."""
        left, held = limit - len(self._requests) - 1, self._held[owner]
        if left < 0 or is_shared and held and held >= left * _HELD_PER_FREE:
            raise overloaded()
        self._requests[request] = owner
        self._held[owner] = held + 1

    def remove(self, request: Timed) -> None:
        """Ends a request's ticks, and frees its slot."""
        self._held[self._requests.pop(request)] -= 1

    async def tick(self) -> None:
        """Advances the clock, and runs the requests that are due."""
        self.now = now = time.monotonic()
        for request in [request for request in self._requests if request.is_due(now)]:
            request.tick(now)
