"""A worker's open requests. One timer serves them all, so a quick request creates none."""

import time
from collections import defaultdict
from typing import Protocol

from respgate.errors import overloaded
from respgate.gateway.connections import Peer

TICK = 0.1
_HELD_PER_FREE = 8  # so one key gets eight ninths of the slots, and several leave some too


class Timed(Protocol):
    """An open request, as the timer sees it."""

    def is_due(self, now: float) -> bool:
        """Whether it has anything to do at this tick."""

    def tick(self, now: float) -> None:
        """Acts on its time-out and its heartbeat."""


class Connected(Protocol):
    """What holds a slot: an HTTP exchange or a WebSocket."""

    peer: Peer


class Slots:
    """Shares the worker's `max_requests` between keys."""

    def __init__(self) -> None:
        self.holders: dict[Connected, str] = {}  # with their keys
        self._held: defaultdict[str, int] = defaultdict(int)

    def __len__(self) -> int:
        return len(self.holders)

    def take(self, holder: Connected, owner: str, limit: int, is_shared: bool) -> None:
        """Raises a 503 if `limit` slots are taken, or if other keys may need what is left."""
        left, held = limit - len(self.holders) - 1, self._held[owner]
        if left < 0 or is_shared and held and held >= left * _HELD_PER_FREE:
            raise overloaded()
        self.holders[holder] = owner
        self._held[owner] = held + 1

    def free(self, holder: Connected) -> None:
        """Gives its slot back."""
        self._held[self.holders.pop(holder)] -= 1


class InFlight:
    """Gives each open request its ticks."""

    def __init__(self) -> None:
        self.now = time.monotonic()  # as of the last tick
        self.requests: set[Timed] = set()

    def __len__(self) -> int:
        return len(self.requests)

    async def tick(self) -> None:
        """Advances the clock, and runs the requests that are due."""
        self.now = now = time.monotonic()
        for request in [request for request in self.requests if request.is_due(now)]:
            request.tick(now)
