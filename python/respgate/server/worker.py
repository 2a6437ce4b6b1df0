"""A worker's side of its pipe to the supervisor.

Snapshots of the configuration come down the pipe. Its end means "drain and exit", whether the
supervisor closed it or died.
"""

import asyncio
import contextlib
import logging
import os
import sys
import threading
import time
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from respgate.errors import ConfigError
from respgate.server import tuning
from respgate.server.reloading import Snapshot

if TYPE_CHECKING:
    from respgate.app import App
    from respgate.server.shutdown import Shutdown

EXIT_SECONDS = 1  # after the drain, for a worker to save its traces
_log = logging.getLogger("respgate")


def load_app(pipe: Connection) -> "App":
    """The first of our code that a worker runs."""
    from respgate.app import App  # the supervisor has no use for these
    from respgate.server.reaper import Reaper
    from respgate.server.shutdown import Shutdown

    tuning.tune_scheduling()
    tuning.grow_descriptor_table()
    shutdown = Shutdown()
    snapshot = _receive(pipe) or sys.exit()

    def started(app: App) -> None:
        if snapshot.had_keys:
            app.gateway.authenticator.require_key()
        loop = asyncio.get_running_loop()
        threading.Thread(target=_follow, args=(pipe, app, shutdown, loop), daemon=True).start()
        reaper = None if sys.platform == "win32" else Reaper(app.gateway)
        if reaper:
            app.gateway.run_beside(reaper.run())
        app.gateway.run_beside(shutdown.run(app.gateway, reaper))
        tuning.tune_collector()
        with contextlib.suppress(OSError):  # `_follow` deals with a closed pipe
            pipe.send("ready")

    return App(snapshot.config, started)


def _receive(pipe: Connection) -> Snapshot | None:
    try:
        snapshot: Snapshot = pipe.recv()
    except (EOFError, OSError):
        return None
    return snapshot


def _follow(
    pipe: Connection, app: "App", shutdown: "Shutdown", loop: asyncio.AbstractEventLoop
) -> None:
    """On a thread of its own, so that even a worker whose loop is stuck exits in the end."""
    timeout = app.config.server.drain_timeout
    with contextlib.suppress(RuntimeError):  # a signal has already closed the loop
        while snapshot := _receive(pipe):
            loop.call_soon_threadsafe(_reconfigure, app, snapshot)
        loop.call_soon_threadsafe(shutdown.ask)
    time.sleep(timeout + EXIT_SECONDS + 1)  # a living supervisor acts first, and logs it
    os._exit(1)


def _reconfigure(app: "App", snapshot: Snapshot) -> None:
    try:
        app.gateway.reconfigure(snapshot.config)
    except ConfigError as error:
        _log.error("a worker kept its configuration: %s", error)
