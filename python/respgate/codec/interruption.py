"""Lets long work on a thread stop once nobody waits for its result."""

import threading
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Interrupted(Exception):
    """The work's result is no longer wanted."""


class _Current(threading.local):
    stop: threading.Event | None = None


_current = _Current()


def run_until(stop: threading.Event, work: Callable[[*Args], T], *args: *Args) -> T:
    """Calls `work`, in which `check` raises once `stop` is set."""
    _current.stop = stop
    try:
        return work(*args)
    finally:
        _current.stop = None


def is_possible() -> bool:
    """Whether this work is on a thread, and so under `run_until`."""
    return _current.stop is not None


def check() -> None:
    """For loops whose length a client decides."""
    if _current.stop and _current.stop.is_set():
        raise Interrupted
