"""Long work in Python, cut into steps so that it neither keeps the GIL nor outlives its client."""

import time
from collections.abc import Generator
from typing import TypeVar

from respgate.gateway.offload import offload, offload_if_costly

T = TypeVar("T")
Steps = Generator[None, None, T]  # it yields wherever it may be paused

STEP_BYTES = 64 << 10
_TURN_SECONDS = 0.002
_COST_PER_BYTE = 16


def _advance(steps: Steps[T]) -> tuple[T] | None:
    """Its result, if it ends within one turn."""
    deadline = time.monotonic() + _TURN_SECONDS
    try:
        while time.monotonic() < deadline:
            next(steps)
    except StopIteration as stop:
        return (stop.value,)
    return None


async def run_steps(size: int, steps: Steps[T]) -> T:
    """The result of work on `size` bytes. Small work needs no thread."""
    ended = await offload_if_costly(size * _COST_PER_BYTE, _advance, steps)
    while not ended:
        ended = await offload(_advance, steps)
    return ended[0]
