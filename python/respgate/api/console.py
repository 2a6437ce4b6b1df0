"""`/console`: static files that anyone may load, and data that only an admin may."""

import functools
import time
from importlib.resources import files

from respgate.api.exchange import Exchange
from respgate.codec import ENGINE_NAME
from respgate.errors import not_found
from respgate.store.usage import NANO, USAGE_GROUPS

_TYPES = {"html": b"text/html", "js": b"text/javascript", "css": b"text/css"}
_ASSETS = ("index.html", "console.css", "console.js", "charts.js", "dom.js", "traces.js", "try.js")
_POLICY = (
    b"default-src 'self'; img-src data:; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_RANGES = {  # a chart's span, and the width of each bar, in seconds
    "1h": (3600, 60),
    "24h": (86400, 1800),
    "7d": (7 * 86400, 10800),
    "30d": (30 * 86400, 43200),
}


@functools.cache  # anyone may ask, so asking must cost no thread and no descriptor
def _read_asset(name: str) -> bytes:
    return files("respgate").joinpath("console", name).read_bytes()


async def asset(exchange: Exchange) -> None:
    """Serves one of the console's static files."""
    name = exchange.scope["path_params"].get("name", "index.html")
    if name not in _ASSETS:
        raise not_found("file", name)
    body = _read_asset(name)
    headers = [
        (b"content-type", _TYPES[name.rpartition(".")[2]] + b"; charset=utf-8"),
        (b"content-security-policy", _POLICY),
        (b"x-content-type-options", b"nosniff"),
        (b"cache-control", b"no-cache"),
    ]
    await exchange.reply(body, headers)


async def overview(exchange: Exchange) -> None:
    """Answers with the usage and route health that the console charts."""
    gateway = exchange.gateway
    span, step = _RANGES[exchange.choice("range", tuple(_RANGES))]
    since = (int(time.time()) - span) // step * step + step
    await gateway.recorder.save()
    usage = await gateway.store.usage.series(
        since, step, exchange.choice("by", tuple(USAGE_GROUPS))
    )
    routes = [
        {
            "model": route.name,
            "upstream": route.upstream.name,
            "upstream_model": route.model,
            "protocol": route.upstream.settings.protocol,
            "weight": route.weight,
            "failures": route.health.failures,
            "cooling_seconds": route.health.cooling_seconds,
            "learned": route.learned.descriptions(),
            "probe": route.upstream.failure and route.upstream.failure.code,
        }
        for route in gateway.catalog.all_routes()
    ]
    rows = [row | {"cost": row["cost"] / NANO} for row in usage]
    await exchange.json(
        {
            "engine": ENGINE_NAME,
            "since": since,
            "step": step,
            "steps": span // step,
            "usage": rows,
            "routes": routes,
        }
    )
