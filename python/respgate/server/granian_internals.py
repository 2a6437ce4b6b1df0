"""Every use of Granian's private names. pyproject.toml pins the releases that have them.

Granian's own supervisor exits when a worker dies twice, and replaces its workers on SIGHUP, which
drops queued connections. So only its workers are used.
"""

import asyncio
import functools
import inspect
import pkgutil
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from multiprocessing.process import BaseProcess
from typing import Any

from respgate.errors import ConfigError

_SERVER = "granian.server.mp:MPServer"
_WORKER_MAIN = f"{_SERVER}._spawn_asgi_asyncio_lifespan_worker"
_NAMES = (
    _WORKER_MAIN,
    f"{_SERVER}._serve",
    f"{_SERVER}._spawn_worker",
    f"{_SERVER}._init_shared_socket",
    f"{_SERVER}._drop_shared_socket",
    "granian._granian:WorkerSignal",
    "granian._signals:set_loop_signals",
)


def check() -> None:
    """Refuses a release of Granian that lacks what this module relies on."""
    for name in _NAMES:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            raise _unsupported(f"it has no {name}") from None
    # Replacing the function takes effect only if a worker imports it as it starts.
    used = inspect.unwrap(pkgutil.resolve_name(_WORKER_MAIN)).__code__.co_names
    if not {"granian._signals", "set_loop_signals"} <= set(used):
        raise _unsupported("its workers do not import granian._signals:set_loop_signals")


def _unsupported(reason: str) -> ConfigError:
    return ConfigError(
        f"Granian {version('granian')} is not supported: {reason}; "
        "reinstall respgate to get a release that is"
    )


class WorkerFactory:
    """Makes Granian's worker processes. `options` are those of `granian.Granian`."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._server = server = pkgutil.resolve_name(_SERVER)("respgate", **options)
        server._serve = lambda *_: None  # so that `serve` only checks and completes the options
        server.serve()
        server._init_shared_socket()
        self.count: int = server.workers

    def make(self, index: int, load_app: Callable[[], Any]) -> BaseProcess:
        """A process, not yet started, that serves what `load_app` returns there."""
        worker = self._server._spawn_worker(index, pkgutil.resolve_name(_WORKER_MAIN), load_app)
        process: BaseProcess = worker.inner
        return process

    def close(self) -> None:
        """Closes the listening socket, on systems where workers share the supervisor's."""
        self._server._drop_shared_socket()


def take_over_signals(handler: Callable[[int], None]) -> Callable[[], None]:
    """Gives a worker's SIGINT and SIGTERM to `handler`, and returns what stops Granian."""
    if sys.platform == "win32":
        return functools.partial(signal.raise_signal, signal.SIGTERM)
    event = pkgutil.resolve_name("granian._granian:WorkerSignal")()

    def set_loop_signals(loop: asyncio.AbstractEventLoop) -> Any:
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, handler, number)
        return event

    pkgutil.resolve_name("granian._signals").set_loop_signals = set_loop_signals
    stop: Callable[[], None] = event.set  # it deadlocks if it is called twice
    return stop
