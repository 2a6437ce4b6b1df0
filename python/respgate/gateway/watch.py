"""One timer for all open turns. A timer or a task each would cost more than a small turn does."""

import time
from typing import Protocol

TICK = 0.1


class Watched(Protocol):
    due: float

    def tick(self, now: float) -> None: ...


class Watch:
    def __init__(self) -> None:
        self.now = time.monotonic()  # as of the last tick
        self.turns: set[Watched] = set()
        self.buffered = 0  # bytes of request bodies that turns hold

    def tick(self) -> None:
        self.now = now = time.monotonic()
        for turn in [turn for turn in self.turns if turn.due <= now]:
            turn.tick(now)
