"""Costly work goes to a thread, so that other streams keep moving."""

import asyncio
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from respgate.fair_executor import FairExecutor

T = TypeVar("T")
Args = TypeVarTuple("Args")

MAX_BODY = 64 << 20
LARGE = 1 << 20  # above this, the extension also releases the GIL

_THREADS = FairExecutor(4, "respgate-work")


async def offload(work: Callable[[*Args], T], *args: *Args) -> T:
    """Calls `work(*args)` on a thread, in its key's turn, unless it is cancelled first."""
    job = _THREADS.submit(work, *args)
    try:
        return await asyncio.wrap_future(job)
    except asyncio.CancelledError:
        if not job.cancel():
            # Its memory stays in use until it ends, so its request must stay counted.
            await asyncio.gather(asyncio.wrap_future(job), return_exceptions=True)
        raise
    finally:
        del job  # an error's traceback holds this frame


async def offload_if_costly(cost: int, work: Callable[[*Args], T], *args: *Args) -> T:
    """Calls `work(*args)`. `cost` is in bytes of plain text that take as long to convert."""
    return await offload(work, *args) if cost > LARGE else work(*args)
