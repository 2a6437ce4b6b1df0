"""Opens the backing services that a configuration names. None is contacted until it is needed."""

import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from respgate.config import Config
from respgate.errors import ConfigError
from respgate.store.approvals import UsedApprovals
from respgate.store.audit import Audit
from respgate.store.blobs import Bucket, Folder
from respgate.store.cap import StorageCap
from respgate.store.conversations import Conversations
from respgate.store.counters import Counters, LocalCounters, ValkeyCounters
from respgate.store.database import Database
from respgate.store.drivers import Postgres
from respgate.store.evictions import Eviction
from respgate.store.files import Files
from respgate.store.foreign_ids import ForeignIds
from respgate.store.jobs import Jobs
from respgate.store.keys import Keys
from respgate.store.reasoning import CallReasoning
from respgate.store.response_sweeps import ResponseSweeps
from respgate.store.responses import Responses
from respgate.store.route_reports import RouteReports
from respgate.store.secret import INHERITED, Secrets
from respgate.store.spool import Spool
from respgate.store.sqlite import Sqlite
from respgate.store.teams import Teams
from respgate.store.traces import Traces
from respgate.store.usage import UsageSums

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
        self._driver = (
            Postgres(os.environ[storage.database_url_env].strip())
            if storage.database_url_env
            else Sqlite(folder / "respgate.db")
        )
        self.database = database = Database(self._driver)
        self.cap = cap = StorageCap(storage.response_bytes_per_key)
        self.responses = Responses(database, cap)
        self.conversations = Conversations(database, cap)
        self.foreign_ids = ForeignIds(database, cap)
        self.files = Files(database, blobs)
        self.reasoning = CallReasoning(database, cap)
        self.approvals = UsedApprovals(database, cap)
        self.jobs = Jobs(database, cap)
        self.keys = Keys(database)
        self.teams = Teams(database)
        self.audit = Audit(database)
        self.traces = Traces(database, cap)
        self.usage = UsageSums(database)
        self.route_reports = RouteReports(database)
        self.spool = Spool(folder / "spool")
        self._sweeps = ResponseSweeps(database, self.responses.columns)
        cap.kinds = [
            self._sweeps,
            self.conversations,
            self.reasoning,
            self.foreign_ids,
            self.approvals,
            self.traces,
            self.jobs,
        ]

    def prepare(self) -> None:
        """Slow work on an older release's data, for before any request is served."""
        if isinstance(self._driver, Sqlite):
            self._driver.make_shrinkable()

    async def inherit_secrets(self) -> bool:
        """Takes on those that `respgate migrate` has brought. True if any was new."""
        return self.secrets.inherit([sealed for (sealed,) in await self.database.query(INHERITED)])

    def probes(self) -> dict[str, Callable[[], Awaitable[object]]]:
        """A check for each backing service, which raises `Unavailable` if it is down."""
        return {
            "database": lambda: self.database.query("SELECT COUNT(*) FROM migrations"),
            "files": self.files.ping,
            "limits": self.counters.ping,
        }

    async def sweep(self, config: Config) -> None:
        """Enforces retention and the caps. What went is told to `cap.report`."""
        now, storage, traces = time.time(), config.storage, config.traces
        async for eviction in self.traces.sweep(
            now, traces.retention_days * _DAY, traces.max_count
        ):
            self._report(eviction)
        await self._sweeps.delete_abandoned(now)
        await self.conversations.delete_abandoned()
        self._report(await self._sweeps.expire(now - storage.retention_days * _DAY))
        await self.foreign_ids.expire(now - storage.retention_days * _DAY)
        self._report(await self.reasoning.expire(now - storage.reasoning_days * _DAY))
        await self.approvals.expire(now)
        await self.route_reports.expire(now)
        await self.audit.expire(now)
        self._report(await self.jobs.expire(now, now - storage.retention_days * _DAY))
        await self.cap.sweep()
        await self.files.sweep(now)
        await self.usage.expire(now)

    def _report(self, eviction: Eviction) -> None:
        if eviction.count:
            self.cap.report(eviction)

    async def close(self) -> None:
        """Closes the connections to the counters and the database."""
        self.cap.close()
        await self.responses.drafts.close()
        await self.counters.close()
        self.database.close()
