"""`/v1/traces`: a key's own requests, or everyone's for an admin."""

import asyncio
from typing import Any

from respgate.api.exchange import JSON, Exchange
from respgate.errors import invalid, not_found
from respgate.ids import is_plausible
from respgate.telemetry.recorder import FLUSH_SECONDS

_FILTERS = (
    "key",
    "model",
    "requested_model",
    "outcome",
    "app_name",
    "app_url",
    "request_id",
    "path",
)
_READ_ATTEMPTS = 4


def _owner(exchange: Exchange) -> str | None:
    return None if exchange.caller.grant.admin else exchange.caller.name


async def retrieve(exchange: Exchange) -> None:
    """Answers `GET /v1/traces/{id}`, which also takes a response's id."""
    gateway, name = exchange.gateway, exchange.path_param("id").removeprefix("resp_")
    await gateway.recorder.save()
    for attempts_left in reversed(range(_READ_ATTEMPTS)):
        if trace := await gateway.store.traces.get(name, _owner(exchange)):
            await exchange.reply(trace.encode(), [JSON])
            return
        if attempts_left:  # another worker may not have written it yet
            await asyncio.sleep(FLUSH_SECONDS * 0.6)
    raise not_found("trace", name)


async def index(exchange: Exchange) -> None:
    """Answers `GET /v1/traces`, newest first."""
    limit, after = exchange.limit(50, 500), exchange.query.get("after", "")
    fields: dict[str, Any] = {}
    metadata: dict[str, str] = {}
    for name, value in exchange.query.items():
        if name in _FILTERS:
            fields[name] = value
        elif name == "status" and value.isascii() and value.isdigit() and len(value) == 3:
            fields[name] = int(value)
        elif name.startswith("metadata[") and name.endswith("]") and len(metadata) < 16:
            metadata[name.removeprefix("metadata[").removesuffix("]")] = value
        elif name not in ("limit", "after"):
            raise invalid(
                name[:64], f"Filter by status, metadata[name] or one of {', '.join(_FILTERS)}."
            )
    if after and not is_plausible(after):
        raise not_found("trace", after, "after")
    await exchange.gateway.recorder.save()
    found = await exchange.gateway.store.traces.find(
        _owner(exchange), fields, metadata, after, limit + 1
    )
    await exchange.page(found, limit)
