"""Runs the app under Granian: the checks before it starts, the start-up line, and SIGHUP."""

import asyncio
import contextlib
import functools
import gc
import logging
import os
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import granian._signals
from granian._granian import WorkerSignal
from granian.constants import Interfaces, RuntimeModes, SSLProtocols
from granian.http import HTTP1Settings
from granian.log import LogLevels
from granian.server.mp import MPServer

from respgate.codec import ENGINE_NAME
from respgate.config import Config, is_loopback
from respgate.config_file import Source
from respgate.errors import ConfigError, Unavailable
from respgate.gateway.metrics import metrics_folder
from respgate.store.store import Store

if sys.platform != "win32":
    import resource

_SPARE_FILES = 128
_FIXED = {
    "server": (
        "host",
        "workers",
        "data_dir",
        "tls_cert",
        "tls_key",
        "cors_origins",
        "access_log",
        "drain_timeout",
    ),
    "storage": ("database_url_env", "limits_url_env", "s3_bucket", "s3_endpoint", "sweep_interval"),
    "traces": ("otlp_endpoint",),
}
_LOGGING = {
    "formatters": {"plain": {"format": "%(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "loggers": {
        "_granian": {"handlers": ["stderr"]},
        "respgate": {"handlers": ["stderr"], "level": "INFO"},
    },
}
# For the workers' glibc, which would return each large buffer to the kernel and fault it in again.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(8 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}
_log = logging.getLogger("respgate")


class Loader:
    """Holds the last good configuration. A worker gets a copy when it starts."""

    def __init__(self, source: Source, config: Config) -> None:
        self.source = source
        self.config = _fit_to_file_limit(config)
        self.had_keys = bool(config.keys)  # removing the last key never opens the gateway

    def reload(self) -> None:
        fresh, old = self.source.load(), self.config
        for section, names in _FIXED.items():
            for name in names:
                if getattr(getattr(fresh, section), name) != getattr(getattr(old, section), name):
                    raise ConfigError(f"{section}.{name} changes only on a restart")
        if fresh.server.port not in (0, old.server.port):
            raise ConfigError("server.port changes only on a restart")
        fresh.server.port = old.server.port
        self.had_keys |= bool(fresh.keys)
        self.config = _fit_to_file_limit(fresh)

    def __call__(self) -> Any:
        from respgate.app import App

        _tune_scheduling()
        if sys.platform != "win32":
            vars(granian._signals)["set_loop_signals"] = _stop_on_first_signal
        app = App(self.config)

        def reconfigure() -> None:
            with contextlib.suppress(ConfigError):  # the main process has reported it
                self.reload()
                app.gateway.reconfigure(self.config)

        async def stop() -> None:
            await app.gateway.drain_sockets()
            os.kill(os.getpid(), signal.SIGTERM)

        def started() -> None:
            app.gateway.access.required |= self.had_keys
            if sys.platform != "win32":
                loop = asyncio.get_running_loop()
                loop.add_signal_handler(signal.SIGHUP, reconfigure)
                loop.add_signal_handler(signal.SIGUSR1, lambda: loop.create_task(stop()))
            # Requests make few cycles, and start-up's objects need never be looked at again.
            gc.freeze()
            gc.set_threshold(20_000)

        app.on_start = started
        return app


class _Server(MPServer):
    loader: Loader

    def signal_handler_reload(self, *args: Any, **kwargs: Any) -> None:
        """Workers reload in place; Granian would replace them, and drop queued connections."""
        try:
            self.loader.reload()
        except ConfigError as error:
            _log.error("the configuration was not reloaded: %s", error)
            return
        self._signal_workers(signal.SIGHUP)
        _log.info("the configuration was reloaded")

    def _signal_workers(self, number: int) -> None:
        for worker in self.wrks:
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker.inner.pid, number)

    def shutdown(self, exit_code: int = 0) -> None:
        """Workers stop themselves once their WebSocket turns are over. Granian ends the rest."""
        if sys.platform != "win32":
            deadline = time.monotonic() + self.loader.config.server.drain_timeout
            for worker in self.wrks:
                worker.interrupt_by_parent = True
            self._signal_workers(signal.SIGUSR1)
            for worker in self.wrks:
                worker.inner.join(max(0, deadline - time.monotonic()))
            self.workers_kill_timeout = 1
        super().shutdown(exit_code)  # type: ignore[no-untyped-call]


async def check_exposure(config: Config) -> None:
    """Opens the store, which also reports a bad data_dir before any worker starts."""
    store = Store(config)
    try:
        is_covered = config.keys or is_loopback(config.server.host)
        if is_covered and config.storage.database_url_env:
            return  # starting does not wait on a remote database
        if not (await store.keys.all() or is_covered):
            raise ConfigError(
                f"server.host is {config.server.host}, but there are no keys; "
                "add [keys.NAME] or run `respgate keys create NAME`"
            )
    except Unavailable:
        if not config.storage.database_url_env:
            raise ConfigError(
                f"the database in {config.server.data_dir} cannot be opened"
            ) from None
    finally:
        await store.close()


def _claim_address(host: str, port: int) -> tuple[str, int]:
    """Granian shares a port that is in use, which would split traffic between two gateways."""
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        with socket.create_server(address[:2], family=family) as probe:
            bound: tuple[str, int] = probe.getsockname()[:2]
            return bound
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from None


def _raise_file_limit() -> None:
    if sys.platform != "win32":
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError):  # macOS reports a limit that it then refuses
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _fit_to_file_limit(config: Config) -> Config:
    """A request takes two sockets. Refusing one with a 503 is better than failing to accept it."""
    if sys.platform != "win32" and (files := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) > 0:
        config.server.max_requests = min(config.server.max_requests, (files - _SPARE_FILES) // 2)
    return config


def _tune_scheduling() -> None:
    """The loop and Granian's thread wake each other all the time. On a shared core this lets each
    finish its step, where it would be pre-empted while it holds the GIL that the other needs."""
    if sys.platform == "linux":
        with contextlib.suppress(PermissionError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _stop_on_first_signal(loop: asyncio.AbstractEventLoop) -> WorkerSignal:
    """Granian's own handler deadlocks on a second signal, as when the whole group is sent one."""
    event = WorkerSignal()
    set_once = functools.cache(event.set)
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, set_once)
    return event


def _announce(address: str, port: int, url: str, then: Callable[[str], None] | None) -> None:
    local = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    while True:
        with contextlib.suppress(OSError), socket.create_connection((local, port), timeout=1):
            break
        time.sleep(0.01)
    print(f"respgate listening on {url} engine={ENGINE_NAME}", flush=True)
    if then:
        then(url)


def serve(source: Source, then: Callable[[str], None] | None = None) -> None:
    """`then` gets the gateway's URL, on another thread, once it answers."""
    config = source.load()
    settings = config.server
    asyncio.run(check_exposure(config))
    address, settings.port = _claim_address(settings.host, settings.port)
    shutil.rmtree(metrics_folder(config), ignore_errors=True)
    _raise_file_limit()
    os.environ.update(_ALLOCATOR | os.environ)
    server = _Server(
        "respgate",
        address,
        settings.port,
        interface=Interfaces.ASGI,
        workers=settings.workers,
        runtime_mode=RuntimeModes.st,
        backlog=8192,
        # Each connection keeps its read buffer for as long as its stream lasts.
        http1_settings=HTTP1Settings(max_buffer_size=128 << 10),
        backpressure=2 * settings.max_requests + 1000,
        respawn_failed_workers=True,
        workers_kill_timeout=settings.drain_timeout,
        ssl_cert=Path(settings.tls_cert) if settings.tls_cert else None,
        ssl_key=Path(settings.tls_key) if settings.tls_key else None,
        ssl_protocol_min=SSLProtocols.tls12,
        log_level=LogLevels.warning,
        log_dictconfig=_LOGGING,
    )
    server.loader = Loader(source, config)
    host = f"[{address}]" if ":" in address else address
    url = f"{'https' if settings.tls_cert else 'http'}://{host}:{settings.port}"
    threading.Thread(
        target=_announce, args=(address, settings.port, url, then), daemon=True
    ).start()
    server.serve(target_loader=server.loader, wrap_loader=False)
