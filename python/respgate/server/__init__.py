"""Runs the app under Granian, as a supervisor and its workers."""

import asyncio
import shutil
import ssl
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from granian.constants import Interfaces, RuntimeModes, SSLProtocols
from granian.http import HTTP1Settings, HTTP2Settings
from granian.log import LogLevels

from respgate.codec import ENGINE_NAME
from respgate.config import Server
from respgate.config_file import Source
from respgate.errors import ConfigError
from respgate.server import granian_internals, tuning
from respgate.server.checks import check_exposure, claim_address
from respgate.server.reloading import Snapshot
from respgate.server.supervisor import Supervisor, block_sighup
from respgate.telemetry.metrics import metrics_folder

__all__ = ["check_exposure", "serve"]

# Granian's wait for a head also ends idle connections. A load balancer must be the first to close
# one, or it may send a request as we do; Google Cloud's keeps them for 600 seconds.
_IDLE_SECONDS = 620

_LOGGING = {
    "formatters": {"plain": {"format": "%(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "loggers": {
        "_granian": {"handlers": ["stderr"]},
        "respgate": {"handlers": ["stderr"], "level": "INFO"},
    },
}


def _granian_options(address: str, settings: Server) -> dict[str, Any]:
    return {
        "address": address,
        "port": settings.port,
        "interface": Interfaces.ASGI,
        "workers": settings.workers,
        "runtime_mode": RuntimeModes.st,
        "backlog": 8192,
        # Each connection keeps its read buffer for as long as its stream lasts.
        "http1_settings": HTTP1Settings(
            max_buffer_size=tuning.READ_BUFFER, header_read_timeout=_IDLE_SECONDS * 1000
        ),
        # For each stream. By default a head, which needs no key, may be 16 MiB.
        "http2_settings": HTTP2Settings(
            max_headers_size=tuning.READ_BUFFER, max_send_buffer_size=64 << 10
        ),
        "backpressure": 2 * settings.max_requests + 1000,
        "ssl_cert": Path(settings.tls_cert) if settings.tls_cert else None,
        "ssl_key": Path(settings.tls_key) if settings.tls_key else None,
        "ssl_protocol_min": SSLProtocols.tls12,
        "log_level": LogLevels.warning,
        "log_dictconfig": _LOGGING,
    }


def serve(source: Source, then: Callable[[str], None] | None = None) -> None:
    """Serves until SIGTERM. `then` gets the gateway's URL, on another thread, once it answers."""
    block_sighup()
    granian_internals.check()
    config = source.load()
    asyncio.run(check_exposure(config))
    address, port = claim_address(config.server.host, config.server.port)
    config = config.with_server(port=port)
    settings = config.server
    shutil.rmtree(metrics_folder(config), ignore_errors=True)
    tuning.raise_file_limit()
    tuning.tune_allocator()
    try:
        workers = granian_internals.WorkerFactory(_granian_options(address, settings))
    except ssl.SSLError:
        raise ConfigError(
            "server.tls_cert and server.tls_key are not a PEM certificate and its key"
        ) from None
    host = f"[{address}]" if ":" in address else address
    url = f"{'https' if settings.tls_cert else 'http'}://{host}:{settings.port}"
    supervisor = Supervisor(source, Snapshot.first(config), workers)
    try:
        if supervisor.start(address):
            print(f"respgate listening on {url} engine={ENGINE_NAME}", flush=True)
            if then:
                threading.Thread(target=then, args=(url,), daemon=True).start()
            supervisor.run()
    finally:
        supervisor.stop()
