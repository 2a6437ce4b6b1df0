"""Inserts that wait at the same time share one commit."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from respgate.fair_executor import OWNER

Row = Sequence[Any]
Inserts = dict[str, list[Row]]  # rows by statement; `{rows}` stands for their placeholders

COMMIT_BYTES = 1 << 20  # a commit of this size holds the writer for a few milliseconds


T = TypeVar("T")


def deliver(result: asyncio.Future[T], value: T, error: BaseException | None) -> None:
    """Resolves a future, unless its waiter has already given up."""
    if result.done():
        return
    if error:
        result.set_exception(error)
    else:
        result.set_result(value)


class _Waiting(NamedTuple):
    inserts: Inserts
    size: int
    done: asyncio.Future[None]


class GroupCommit:
    """Keys take turns to fill each commit. An insert that is cancelled in time is left out."""

    def __init__(self, commit: Callable[[Inserts, int], Awaitable[object]]) -> None:
        self._commit = commit
        self._queues: dict[str, deque[_Waiting]] = {}
        self._task: asyncio.Task[None] | None = None

    def add(self, inserts: Inserts, size: int) -> asyncio.Future[None]:
        """All or nothing; committed by the time the future resolves. `size` is in bytes."""
        loop, owner = asyncio.get_running_loop(), OWNER.get()
        queue = self._queues.get(owner) or self._queues.setdefault(owner, deque())
        queue.append(_Waiting(inserts, size, done := loop.create_future()))
        if not self._task:  # with no context, since it works for every key
            self._task = loop.create_task(self._commit_all(), context=contextvars.Context())
        return done

    async def _commit_all(self) -> None:
        while self._queues:
            await self._commit_some()
        self._task = None

    async def _commit_some(self) -> None:
        batch, size, waiters = self._take()
        failure = None
        try:
            if batch:
                await self._commit(batch, size)
        except Exception as error:
            failure = error
        for waiter in waiters:
            deliver(waiter, None, failure)

    def _take(self) -> tuple[Inserts, int, list[asyncio.Future[None]]]:
        batch: Inserts = {}
        total, waiters = 0, []
        while self._queues and total < COMMIT_BYTES:
            queue = self._queues.pop(owner := next(iter(self._queues)))
            while queue and total < COMMIT_BYTES:
                inserts, size, done = queue.popleft()
                if not done.cancelled():
                    for sql, rows in inserts.items():
                        batch.setdefault(sql, []).extend(rows)
                    total += size
                    waiters.append(done)
            if queue:
                self._queues[owner] = queue  # at the back
        return batch, total, waiters
