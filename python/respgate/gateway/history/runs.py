"""Work on runs: items as JSON, joined by commas."""

from collections.abc import Callable
from typing import TypeVar

from respgate.codec import engine
from respgate.errors import ApiError
from respgate.gateway import request_work
from respgate.gateway.memory import Reservation
from respgate.gateway.offload import offload_if_costly

T = TypeVar("T")


def too_long() -> ApiError:
    """For a history that no request could hold."""
    message = "The conversation is larger than 64 MB."
    return ApiError(400, "context_length_exceeded", message, "input")


async def join(*runs: bytes) -> bytes:
    """One run of them all."""
    filled = [*filter(None, runs)]
    if len(filled) == 1:
        return filled[0]
    return await offload_if_costly(sum(map(len, filled)), b",".join, filled)


async def rewritten(memory: Reservation, rewrite: Callable[[bytes], T], run: bytes) -> T:
    """Calls a `rewrite` that decodes the run."""
    values = await offload_if_costly(len(run), engine.count_values, run, len(run))
    measured = request_work.Measured(len(run), values)
    return await request_work.run(memory, request_work.IN_PYTHON, measured, rewrite, run)
