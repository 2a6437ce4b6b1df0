"""Work on a request's JSON: counted against the memory limit, and on a thread if it is costly.

The cost of a text follows its count of values as much as its size: `0,` is two bytes.
"""

import functools
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol, TypeVar, TypeVarTuple

from respgate.codec import NATIVE, engine
from respgate.codec.interface import Request
from respgate.codec.limits import MAX_VALUES, TOO_MANY_VALUES, too_many_values
from respgate.codec.refusal import Refusal
from respgate.gateway.memory import TINY, Reservation
from respgate.gateway.offload import LARGE, MOST_ON_LOOP, offload, offload_if_costly


class Parsed(Protocol):
    """A request of any protocol."""

    @property
    def size(self) -> int: ...

    @property
    def values(self) -> int: ...


class Measured(NamedTuple):
    """Stands in for `Parsed`, for JSON that has not been parsed as a request."""

    size: int
    values: int


T = TypeVar("T")
P = TypeVar("P", bound=Parsed)
Args = TypeVarTuple("Args")


class Rates(NamedTuple):
    """What one kind of work takes, beyond the copies of the body that are always counted."""

    time: int  # for each value, in bytes of plain text that take as long
    held: int  # bytes for each value, while the parsed request lasts
    working: int  # more bytes for each value, while a step runs
    copies: int  # more copies of the text, while a step runs
    wide_copies: int  # and while the request lasts, if it is not all ASCII


# One emoji makes Python keep four bytes for each letter of a string.
IN_PYTHON = Rates(time=200, held=100, working=500, copies=3, wide_copies=4)
IN_ENGINE = Rates(time=100, held=24, working=400, copies=2, wide_copies=0) if NATIVE else IN_PYTHON


async def parse(memory: Reservation, rates: Rates, text: bytes, read: Callable[[int], P]) -> P:
    """Calls `read`, which parses `text`, with the most values that it may take."""
    size = len(text)
    if size <= TINY:
        return read(MAX_VALUES)
    if size < MOST_ON_LOOP:
        try:
            parsed = await offload_if_costly(size, read, MOST_ON_LOOP // rates.time)
        except Refusal as refusal:
            if refusal.code != TOO_MANY_VALUES:
                raise
        else:
            memory.add(parsed.values * rates.held)
            return parsed
    return await _parse_on_thread(memory, rates, text, read)


async def _parse_on_thread(
    memory: Reservation,
    rates: Rates,
    text: bytes,
    read: Callable[[int], P],
    rest: Parsed | None = None,
) -> P:
    """`rest` is a request of which `read` takes a part as well."""
    values, wide_bytes = await offload(_measure, text, rates)
    values, size = values + (rest.values if rest else 0), len(text) + (rest.size if rest else 0)
    memory.add(values * rates.held + wide_bytes)
    return await on_thread(memory, _working(rates, size, values), read, MAX_VALUES)


def _measure(text: bytes, rates: Rates) -> tuple[int, int]:
    """Its values, and the bytes that its wide characters may take."""
    if (values := engine.count_values(text, MAX_VALUES)) > MAX_VALUES:
        raise too_many_values(MAX_VALUES)
    pieces = (text[start : start + LARGE + 1] for start in range(0, len(text), LARGE))
    is_wide = rates.wide_copies and any(not p.isascii() or b"\\u" in p for p in pieces)
    return values, rates.wide_copies * len(text) if is_wide else 0


def parse_responses(memory: Reservation, body: bytes) -> Awaitable[Request]:
    """`engine.parse`."""
    return parse(memory, IN_ENGINE, body, functools.partial(engine.parse, body))


def with_items(
    memory: Reservation, request: Request, items: bytes, members: bytes = b""
) -> Awaitable[Request]:
    """`Request.with_items`. The caller counts the copies of `items`."""

    def read(most_values: int) -> Request:
        return request.with_items(items, most_values, members)

    if cost_of(IN_ENGINE, request) > MOST_ON_LOOP:
        return _parse_on_thread(memory, IN_ENGINE, items, read, request)
    return parse(memory, IN_ENGINE, items, read)


def run(
    memory: Reservation, rates: Rates, request: Parsed, work: Callable[[*Args], T], *args: *Args
) -> Awaitable[T]:
    """Calls `work(*args)`, which goes through the whole request."""
    if (cost := cost_of(rates, request)) > MOST_ON_LOOP:
        return on_thread(memory, working(rates, request), work, *args)
    return offload_if_costly(cost, work, *args)


def cost_of(rates: Rates, request: Parsed) -> int:
    """Of a step on this request, as `offload_if_costly` takes it."""
    return max(request.size, request.values * rates.time)


def working(rates: Rates, request: Parsed) -> int:
    """The bytes that a step on this request takes while it runs."""
    return _working(rates, request.size, request.values)


def _working(rates: Rates, size: int, values: int) -> int:
    return size * rates.copies + values * rates.working


async def on_thread(memory: Reservation, size: int, work: Callable[[*Args], T], *args: *Args) -> T:
    """Calls `work(*args)`, with `size` more bytes counted until it returns."""
    memory.add(size)
    try:
        return await offload(work, *args)
    finally:
        memory.add(-size)
