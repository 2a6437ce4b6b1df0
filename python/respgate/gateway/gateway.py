"""One worker's gateway: what its requests share, and the periodic tasks that run beside them."""

import asyncio
import contextlib
import contextvars
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from respgate.config import Config
from respgate.errors import ApiError, Unavailable, as_api_error
from respgate.gateway.access.keys import Authenticator
from respgate.gateway.access.limits import Limits
from respgate.gateway.background import running
from respgate.gateway.connections import Connections
from respgate.gateway.drain import Drain
from respgate.gateway.history.conversation_cache import ConversationCache
from respgate.gateway.history.extraction import Extractor
from respgate.gateway.inflight import TICK, Connected, InFlight, Slots
from respgate.gateway.memory import MemoryBudget, Reservation
from respgate.gateway.readiness import Readiness
from respgate.gateway.routing import reporter
from respgate.gateway.routing.catalog import Catalog
from respgate.gateway.routing.concurrency import Concurrency
from respgate.gateway.routing.health import RetryBudget
from respgate.gateway.tools.search_engines import SearchEngine
from respgate.store import conversations
from respgate.store.drafts import RENEW_SECONDS
from respgate.store.store import Store
from respgate.telemetry.metrics import metrics_folder
from respgate.telemetry.recorder import Recorder

# Half of what an open stream takes at most: 35 KB, and Granian's read buffer of 128 KiB.
_SLOT_BYTES = 80 << 10
_LEAST_SLOTS = 128  # that fit in any `max_buffered_bytes`
_KEYS_SECONDS = 2


class Gateway:
    """Owns the worker's services. A reload replaces only `config`, `catalog` and `search`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.store = Store(config)
        self.authenticator = Authenticator(config, self.store)
        self.catalog = Catalog(config)
        self.search = SearchEngine(config.tools.search) if config.tools.search else None
        self.concurrency = Concurrency(config)
        self.limits = Limits(self.store)
        self.recorder = Recorder(config, self.store)
        self.store.cap.report = self.recorder.report
        self.inflight = InFlight()
        self.slots = Slots()
        self.connections = Connections()
        self.memory = MemoryBudget(config.server.max_buffered_bytes)
        self.conversation_cache = ConversationCache(self.memory)
        self.retry_budget = RetryBudget()
        self.reporter = reporter.Reporter(self.store.route_reports)
        self.drain = Drain()
        self.readiness = Readiness(self.store.probes(), metrics_folder(config) / "probed")
        self.extractor = Extractor()
        self.jobs = running.RunningJobs(self.store)
        self._periodic_tasks: list[asyncio.Task[None]] = []

    def start(self) -> None:
        """Starts the periodic tasks, on the running loop."""
        self._periodic_tasks = [
            # With no context: an embedded gateway starts inside some key's request.
            asyncio.create_task(_repeat(work, pause), context=contextvars.Context())
            for work, pause in (
                (self.inflight.tick, TICK),
                (self._each_second, 1),
                (self.recorder.save_when_due, 0),
                (self.publish_metrics, 0.5),
                (self.reporter.save, reporter.SAVE_SECONDS),
                (self.authenticator.refresh, 1),
                (self.limits.renew, 2),
                (self.limits.reconcile_due, 0.5),
                (self.jobs.tick, running.INTERVAL),
                (self.jobs.watch, running.INTERVAL),
                (self.recorder.replay_spool, 2),
                (self.store.traces.label_old, 10),
                (self.store.responses.drafts.renew, RENEW_SECONDS),
                (self.store.conversations.renew, conversations.RENEW_SECONDS),
                (self.store.database.free_space, 2),
                (self._sweep, self.config.storage.sweep_interval),
            )
        ]

    async def load_keys(self) -> None:
        """Before the first request. A database that hangs holds up the start only briefly."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_KEYS_SECONDS):
                await self.authenticator.refresh()

    def run_beside(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs one more task until the gateway closes."""
        self._periodic_tasks.append(asyncio.create_task(work))

    def admit(self, client: Connected, owner: str, evict: Callable[[], None]) -> Reservation:
        """Takes a slot and the memory that goes with it, or raises a 503. The caller frees both."""
        limit = self.config.server.max_requests
        self.slots.take(client, owner, limit, self.authenticator.has_several_keys)
        memory = self.memory.open(owner, evict)
        try:
            memory.hold("slot", min(_SLOT_BYTES, self.memory.limit // _LEAST_SLOTS))
        except ApiError:
            memory.close()
            self.slots.free(client)
            raise
        return memory

    async def _each_second(self) -> None:
        self.retry_budget.tick()
        self.conversation_cache.expire()
        for upstream in self.catalog.upstreams.values():
            upstream.tick()
        if self.search:
            self.search.pool.trim()

    async def _sweep(self) -> None:
        await self.store.sweep(self.config)

    async def publish_metrics(self) -> None:
        """Makes this worker's latest totals visible to a scrape."""
        self.recorder.process_finished()
        await self.recorder.metrics.publish(len(self.inflight), self.concurrency.waiting())

    def reconfigure(self, config: Config) -> None:
        """Requests that are under way keep the routes that they have."""
        catalog = Catalog(config)
        search = SearchEngine(config.tools.search) if config.tools.search else None
        self.authenticator.configure(config)
        self.concurrency.configure(config)
        self.memory.limit = config.server.max_buffered_bytes
        self.store.cap.limit = config.storage.response_bytes_per_key
        self._close_pools()
        self.config, self.catalog, self.search = config, catalog, search

    def _close_pools(self) -> None:
        self.catalog.close()
        if self.search:
            self.search.pool.close()

    async def close(self) -> None:
        """Saves what is unsaved, and closes the connections."""
        await self.jobs.drain(self.config.server.drain_timeout)  # a signal may have come first
        for task in self._periodic_tasks:
            task.cancel()
        await self.recorder.close()
        self._close_pools()
        self.concurrency.close()
        await self.store.close()


async def _repeat(work: Callable[[], Awaitable[None]], pause: float) -> None:
    while True:
        try:
            with contextlib.suppress(Unavailable):
                await work()
        except Exception as error:
            as_api_error(error, "(none)")
        await asyncio.sleep(pause)
