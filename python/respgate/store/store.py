"""Opens the backing services that a configuration names. None is contacted until it is needed."""

import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from respgate.config import Config
from respgate.errors import ConfigError
from respgate.store.blobs import Bucket, Folder
from respgate.store.counters import Counters, LocalCounters, ValkeyCounters
from respgate.store.database import Database
from respgate.store.drivers import Postgres, Sqlite
from respgate.store.evictions import Eviction
from respgate.store.files import Files
from respgate.store.keys import Keys
from respgate.store.reasoning import CallReasoning
from respgate.store.responses import Responses
from respgate.store.secret import Secrets
from respgate.store.spool import Spool
from respgate.store.traces import Traces

_DAY = 86400


class Store:
    """Everything that outlasts a worker, as one object for each kind of data."""

    def __init__(self, config: Config) -> None:
        storage = config.storage
        self.folder = folder = Path(config.server.data_dir)
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            self.secrets = Secrets(folder)
            blobs = (
                Bucket(storage.s3_bucket, storage.s3_endpoint)
                if storage.s3_bucket
                else Folder(folder / "files")
            )
            self.counters: Counters = (
                ValkeyCounters(os.environ[storage.limits_url_env].strip())
                if storage.limits_url_env
                else LocalCounters(folder / "limits")
            )
        except OSError as error:
            raise ConfigError(f"server.data_dir: {error.filename}: {error.strerror}") from None
        self.database = Database(
            Postgres(os.environ[storage.database_url_env].strip())
            if storage.database_url_env
            else Sqlite(folder / "respgate.db")
        )
        self.responses = Responses(self.database)
        self.files = Files(self.database, blobs)
        self.reasoning = CallReasoning(self.database)
        self.keys = Keys(self.database)
        self.traces = Traces(self.database)
        self.spool = Spool(folder / "spool")

    def probes(self) -> dict[str, Callable[[], Awaitable[object]]]:
        """A check for each backing service, which raises `Unavailable` if it is down."""
        return {
            "database": lambda: self.database.query("SELECT COUNT(*) FROM migrations"),
            "files": self.files.ping,
            "limits": self.counters.ping,
        }

    async def sweep(self, config: Config) -> AsyncIterator[Eviction]:
        """Enforces retention and the caps, and yields the traces and responses that went."""
        now, storage, traces = time.time(), config.storage, config.traces
        for sweep in (
            self.traces.sweep(now, traces.retention_days * _DAY, traces.max_count),
            self.responses.sweep(
                now, storage.retention_days * _DAY, storage.response_bytes_per_key
            ),
            self.reasoning.sweep(
                now, storage.reasoning_days * _DAY, storage.response_bytes_per_key
            ),
        ):
            async for eviction in sweep:
                if eviction.count:
                    yield eviction
        await self.files.sweep(now)

    async def close(self) -> None:
        """Closes the connections to the counters and the database."""
        await self.counters.close()
        self.database.close()
