"""Settings of the operating system that help a gateway. It runs where they are refused, too."""

import contextlib
import gc
import os
import sys

from respgate.config import Config

if sys.platform != "win32":
    import fcntl
    import resource

READ_BUFFER = 128 << 10  # the most that Granian keeps of a connection's input
_SPARE_FILES = 128
_ALLOCATOR = {
    "MALLOC_ARENA_MAX": "2",
    "MALLOC_MMAP_THRESHOLD_": str(8 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
}


def raise_file_limit() -> None:
    """Takes as many open files as the hard limit allows."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError, ValueError):  # macOS reports a limit that it refuses
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def file_limit() -> int:
    """How many descriptors the process may open."""
    if sys.platform != "win32" and (files := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) > 0:
        return files
    return sys.maxsize


def fit_to_file_limit(config: Config) -> Config:
    """A request takes two sockets. Refusing one with a 503 is better than failing to accept it."""
    most = min(config.server.max_requests, (file_limit() - _SPARE_FILES) // 2)
    return config.with_server(max_requests=most)


def grow_descriptor_table() -> None:
    """Once there are threads, Linux stops all that open a socket while it doubles the table."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.close(fcntl.fcntl(2, fcntl.F_DUPFD, min(file_limit(), 1 << 16) - 1))


def tune_allocator() -> None:
    """The workers' glibc would return each large buffer to the kernel and fault it in again.

    With an arena each, every thread would keep spare memory of its own.
    """
    os.environ.update(_ALLOCATOR | os.environ)


def tune_scheduling() -> None:
    """The loop and Granian's thread wake each other all the time. On a shared core this lets each
    finish its step, where it would be pre-empted while it holds the GIL that the other needs."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def tune_collector() -> None:
    """Requests make few cycles, and start-up's objects need never be looked at again."""
    gc.freeze()
    gc.set_threshold(7000, 1, 300)  # larger young generations pause streams for 40 ms
