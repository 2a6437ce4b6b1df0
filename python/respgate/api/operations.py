"""Health, readiness and metrics."""

import asyncio

from respgate.api.endpoint import require_admin
from respgate.api.exchange import Exchange
from respgate.codec import ENGINE_NAME


async def health(exchange: Exchange) -> None:
    """Answers `GET /healthz`, which says only that the process is up."""
    await exchange.json({"status": "ok", "engine": ENGINE_NAME})


async def readiness(exchange: Exchange) -> None:
    """Upstreams are left out: every node would lose the same one at the same time."""
    gateway = exchange.gateway
    probes = gateway.store.probes()
    results = await asyncio.gather(*(probe() for probe in probes.values()), return_exceptions=True)
    checks = {
        name: not isinstance(result, Exception)
        for name, result in zip(probes, results, strict=True)
    }
    checks["capacity"] = len(gateway.inflight) < gateway.config.server.max_requests
    checks["running"] = not gateway.drain.has_begun
    is_ready = all(checks.values())
    await exchange.json({"ready": is_ready, **checks}, 200 if is_ready else 503)


async def metrics(exchange: Exchange) -> None:
    """Answers `GET /metrics` with the totals of all of this node's workers."""
    gateway = exchange.gateway
    if not gateway.config.server.public_metrics:
        await exchange.authenticate()
        require_admin(exchange)
    await gateway.publish_metrics()
    text = await asyncio.to_thread(gateway.recorder.metrics.render)
    await exchange.reply(text, [(b"content-type", b"text/plain; version=0.0.4; charset=utf-8")])
