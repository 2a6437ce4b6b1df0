"""Health, readiness and metrics."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from respgate.api.endpoint import require_admin
from respgate.api.exchange import Exchange
from respgate.codec import ENGINE_NAME
from respgate.gateway.gateway import Gateway

T = TypeVar("T")


class _Shared(Generic[T]):
    """Work that needs no key. It runs once at a time, for all who asked before it began."""

    def __init__(self, work: Callable[[Gateway], Coroutine[Any, Any, T]]) -> None:
        self._work = work
        self._running: dict[Gateway, asyncio.Task[T]] = {}

    async def __call__(self, gateway: Gateway) -> T:
        if earlier := self._running.get(gateway):
            await asyncio.wait([earlier])
        if not (task := self._running.get(gateway)):
            task = self._running[gateway] = asyncio.create_task(self._run(gateway))
        return await asyncio.shield(task)

    async def _run(self, gateway: Gateway) -> T:
        try:
            return await self._work(gateway)
        finally:
            del self._running[gateway]


@_Shared
async def _render_metrics(gateway: Gateway) -> bytes:
    await gateway.publish_metrics()
    return await asyncio.to_thread(gateway.recorder.metrics.render)


async def health(exchange: Exchange) -> None:
    """Answers `GET /healthz`, which says only that the process is up."""
    await exchange.json({"status": "ok", "engine": ENGINE_NAME})


async def readiness(exchange: Exchange) -> None:
    """Fails only for what another node could do better.

    Every node would lose a shared service or an upstream at the same time, and a balancer would
    then stop the requests that do not need it.
    """
    gateway = exchange.gateway
    gateway.readiness.note_probe()
    services = await gateway.readiness.services()
    own = {
        "keys": gateway.authenticator.has_loaded or not gateway.config.storage.database_url_env,
        "capacity": len(gateway.slots) < gateway.config.server.max_requests,
        "running": not gateway.drain.announced_at,
    }
    is_ready = all(own.values())
    await exchange.json({"ready": is_ready, **services, **own}, 200 if is_ready else 503)


async def metrics(exchange: Exchange) -> None:
    """Answers `GET /metrics` with the totals of all of this node's workers."""
    gateway = exchange.gateway
    if not gateway.config.server.public_metrics:
        await exchange.authenticate()
        require_admin(exchange)
    text = await _render_metrics(gateway)
    await exchange.reply(text, [(b"content-type", b"text/plain; version=0.0.4; charset=utf-8")])
