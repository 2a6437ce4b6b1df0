"""The prompts of the conversations that this worker has lately served.

It takes a 200-turn conversation from about 2.0 to 1.75 times the CPU of its history sent inline.
"""

import time
from collections import OrderedDict

from msgspec import Struct

from respgate.gateway.memory import MemoryBudget
from respgate.store.conversation_items import Version

_SHARE = 8  # of `max_buffered_bytes`; one conversation gets the same share of that
_LIFE_SECONDS = 300
_ENTRY_BYTES, _RUN_BYTES = 600, 64


class CachedPrompt(Struct):
    """True only while the stored conversation is at `version`."""

    runs: list[bytes]
    version: Version
    size: int
    expires_at: float


class ConversationCache:
    """Counts in `max_buffered_bytes`, and is emptied before any request has to give way."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._memory = budget.cache = budget.open("(cache)", self._clear)
        self._prompts: OrderedDict[str, CachedPrompt] = OrderedDict()  # the oldest first

    def take(self, name: str) -> CachedPrompt | None:
        """Removes it, too."""
        if prompt := self._prompts.pop(name, None):
            self._memory.add(-prompt.size)
        return prompt

    def put(self, name: str, runs: list[bytes], version: Version) -> None:
        """Does nothing if there is no room."""
        self.take(name)
        size = sum(map(len, runs)) + len(runs) * _RUN_BYTES + _ENTRY_BYTES
        budget, most = self._budget, self._budget.limit // _SHARE
        if size > most // _SHARE or budget.used + size > budget.limit:
            return
        self._memory.add(size)
        self._prompts[name] = CachedPrompt(runs, version, size, time.monotonic() + _LIFE_SECONDS)
        while self._memory.size > most:
            self.take(next(iter(self._prompts)))

    def expire(self) -> None:
        """Forgets those that have not been used for a while."""
        now = time.monotonic()
        while self._prompts and self._prompts[name := next(iter(self._prompts))].expires_at < now:
            self.take(name)

    def _clear(self) -> None:
        self._prompts.clear()
        self._memory.release("input")
