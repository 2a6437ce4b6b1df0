"""Costly work goes to a thread, and the rest takes turns, so that other streams keep moving."""

import asyncio
import functools
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar, TypeVarTuple

from respgate.codec import interruption
from respgate.fair_executor import OWNER, FairExecutor

T = TypeVar("T")
Args = TypeVarTuple("Args")

MAX_BODY = 64 << 20
LARGE = 1 << 20  # above this, the extension also releases the GIL
CROWD = 500  # open requests

# Costs, in bytes of plain text that take as long to convert.
_TRIVIAL = 16 << 10
_REQUEST = 64 << 10  # to open or to close one
MOST_ON_LOOP = 3 << 20  # a few milliseconds; threads would add a fifth to its CPU

_THREADS = FairExecutor(4, "respgate-work")


class _Pacer:
    """Lets the loop poll its sockets between jobs, since many cheap ones add up to a stall."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._spent = 0  # since the last poll
        self._task: object = None  # it may finish its steps, while its data is in the cache
        self._queues: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def take_turn(self, cost: int) -> None:
        task = asyncio.current_task(self._loop)
        if self._spent > MOST_ON_LOOP and task is not self._task:
            async with self._queues[OWNER.get()]:
                while self._spent > MOST_ON_LOOP:  # noqa: ASYNC110
                    await asyncio.sleep(0)
        if not self._spent:
            self._loop.call_soon(self._reset)
        self._spent += cost
        self._task = task

    def _reset(self) -> None:
        self._spent, self._task = 0, None


_pacer_of = functools.lru_cache(1)(_Pacer)


class _QuickSwitching:
    """Has threads hand the GIL over sooner, for as long as any work is offloaded.

    A token needs the GIL several times. Beside two busy threads a stream's longest gap was 65 ms or
    more at Python's 5 ms, and under 50 ms at 1 ms. Left on, that adds 5% to a small request.
    """

    def __init__(self) -> None:
        self._jobs = 0
        self._usual = sys.getswitchinterval()

    def __enter__(self) -> None:
        self._jobs += 1
        sys.setswitchinterval(min(self._usual, 0.001))

    def __exit__(self, *_: object) -> None:
        self._jobs -= 1
        if not self._jobs:
            sys.setswitchinterval(self._usual)


_QUICK_SWITCHING = _QuickSwitching()


async def offload(work: Callable[[*Args], T], *args: *Args) -> T:
    """Calls `work(*args)` on a thread, in its key's turn. If cancelled, it is interrupted."""
    stop = threading.Event()
    job: Future[T] = _THREADS.submit(interruption.run_until, stop, work, *args)
    try:
        with _QUICK_SWITCHING:
            return await asyncio.wrap_future(job)
    except asyncio.CancelledError:
        stop.set()
        if not job.cancel():
            # Its memory stays in use until it ends, so its request must stay counted.
            with _QUICK_SWITCHING:
                await asyncio.gather(asyncio.wrap_future(job), return_exceptions=True)
        raise
    finally:
        del job  # an error's traceback holds this frame


async def take_turn_in_crowd() -> None:
    """For one of thousands of requests that may all arrive, or leave, at the same moment."""
    await _pacer_of(asyncio.get_running_loop()).take_turn(_REQUEST)


async def offload_if_costly(cost: int, work: Callable[[*Args], T], *args: *Args) -> T:
    """Calls `work(*args)`. `cost` is in bytes of plain text that take as long to convert."""
    if cost > MOST_ON_LOOP:
        return await offload(work, *args)
    if cost > _TRIVIAL:
        await _pacer_of(asyncio.get_running_loop()).take_turn(cost)
    return work(*args)
