"""One worker's gateway: what its turns share, and the chores that run beside them."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from respgate.config import Config
from respgate.errors import Unavailable, as_api_error
from respgate.gateway.access import Access
from respgate.gateway.limits import Limits
from respgate.gateway.recorder import Recorder
from respgate.gateway.routes import Catalog
from respgate.gateway.watch import TICK, Watch
from respgate.store.store import Store

_MAX_RETRY_ALLOWANCE = 20


class Gateway:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.store = Store(config)
        self.access = Access(config, self.store)
        self.catalog = Catalog(config)
        self.limits = Limits(self.store)
        self.recorder = Recorder(config, self.store)
        self.watch = Watch()
        self.retry_allowance: float = _MAX_RETRY_ALLOWANCE  # requests earn it and retries spend it
        self.socket_turns = 0
        self.draining = False
        self._chores: list[asyncio.Task[None]] = []

    def start(self) -> None:
        self._chores = [
            asyncio.create_task(_repeat(chore, pause))
            for chore, pause in (
                (self._tick, TICK),
                (self._tend, 1),
                (self.recorder.save_when_due, 0),
                (self.publish_metrics, 0.5),
                (self.access.refresh, 1),
                (self.limits.renew, 2),
                (self.recorder.replay_spool, 2),
                (self._sweep, self.config.storage.sweep_interval),
            )
        ]

    async def _tick(self) -> None:
        self.watch.tick()

    async def _tend(self) -> None:
        # A quiet gateway may retry too, so time earns a little.
        self.retry_allowance = min(self.retry_allowance + 1, _MAX_RETRY_ALLOWANCE)
        for upstream in self.catalog.upstreams.values():
            upstream.tend()

    async def _sweep(self) -> None:
        async for eviction in self.store.sweep(self.config):
            self.recorder.report(eviction)

    async def publish_metrics(self) -> None:
        self.recorder.digest()
        await self.recorder.metrics.publish(len(self.watch.turns))

    def reconfigure(self, config: Config) -> None:
        """Turns that are under way keep the routes that they have."""
        catalog = Catalog(config)
        self.access.configure(config)
        self.catalog.close()
        self.config, self.catalog = config, catalog

    async def drain_sockets(self) -> None:
        """On its way down a server waits for HTTP requests, but cuts WebSockets off."""
        self.draining = True
        while self.socket_turns:  # noqa: ASYNC110
            await asyncio.sleep(TICK)

    async def close(self) -> None:
        for chore in self._chores:
            chore.cancel()
        await self.recorder.close()
        self.catalog.close()
        await self.store.close()


async def _repeat(chore: Callable[[], Awaitable[None]], pause: float) -> None:
    while True:
        try:
            with contextlib.suppress(Unavailable):
                await chore()
        except Exception as error:
            as_api_error(error, "(none)")
        await asyncio.sleep(pause)
