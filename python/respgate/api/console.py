"""`/console`: static files that anyone may load, and data that only an admin may."""

import functools
import time
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable

from respgate.api.exchange import Exchange
from respgate.codec import ENGINE_NAME
from respgate.errors import not_found
from respgate.gateway.access.keys import NO_KEY
from respgate.store.usage import NANO, USAGE_GROUPS

_TYPES = {"html": b"text/html", "js": b"text/javascript", "css": b"text/css"}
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
def _assets() -> dict[str, bytes]:
    return dict(_read_folder(files("respgate") / "console", ""))


def _read_folder(folder: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _read_folder(entry, f"{prefix}{entry.name}/")
        elif entry.name.rpartition(".")[2] in _TYPES:
            yield prefix + entry.name, entry.read_bytes()


async def asset(exchange: Exchange) -> None:
    """Serves one of the console's static files."""
    name = exchange.scope["path_params"].get("name", "index.html")
    if not name:  # the page's links are relative to `/console`, without the slash
        await exchange.reply(b"", [(b"location", b"../console")], 307)
        return
    if (body := _assets().get(name)) is None:
        raise not_found("file", name)
    headers = [
        (b"content-type", _TYPES[name.rpartition(".")[2]] + b"; charset=utf-8"),
        (b"content-security-policy", _POLICY),
        (b"x-content-type-options", b"nosniff"),
        (b"cache-control", b"no-cache"),
    ]
    await exchange.reply(body, headers)


async def session(exchange: Exchange) -> None:
    """Tells the console whom its key belongs to."""
    caller = exchange.caller
    await exchange.json(
        {
            "key": caller.name,
            "admin": caller.grant.admin,
            "keyless": caller.name == NO_KEY,
            "engine": ENGINE_NAME,
            "trace_days": exchange.gateway.config.traces.retention_days,
        }
    )


async def overview(exchange: Exchange) -> None:
    """Answers with the recent usage that the console charts."""
    gateway = exchange.gateway
    span, step = _RANGES[exchange.choice("range", tuple(_RANGES))]
    since = (int(time.time()) - span) // 60 * 60  # usage is summed by the minute
    await gateway.recorder.save()
    usage = await gateway.store.usage.series(
        since, step, exchange.choice("by", tuple(USAGE_GROUPS))
    )
    rows = [row | {"cost": row["cost"] / NANO} for row in usage]
    await exchange.json(
        {
            "since": since,
            "step": step,
            "steps": span // step + 1,  # the first and the last are partial
            "usage": rows,
        }
    )
