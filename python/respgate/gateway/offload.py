"""Work on a large body goes to a thread, so that other streams keep moving."""

import asyncio
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Args = TypeVarTuple("Args")

MAX_BODY = 64 << 20
LARGE = 1 << 20  # above this, the extension also releases the GIL


async def offload_if_large(size: int, work: Callable[[*Args], T], *args: *Args) -> T:
    """Calls `work(*args)`, on a thread if its input of `size` bytes is large."""
    return await asyncio.to_thread(work, *args) if size > LARGE else work(*args)
