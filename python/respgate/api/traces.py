"""`/v1/traces`: a key's own requests, or everyone's for an admin."""

import asyncio
from typing import Any

import orjson

from respgate.api.endpoint import admitted
from respgate.api.exchange import JSON, Exchange
from respgate.errors import invalid, not_found
from respgate.gateway.offload import offload_if_costly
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
    "parent_trace_id",
    "path",
)
_READ_ATTEMPTS = 4
_COPIES = 3  # as text, as bytes, and in the reply


def _owner(exchange: Exchange) -> str | None:
    return None if exchange.caller.grant.admin else exchange.caller.name


async def retrieve(exchange: Exchange) -> None:
    """Answers `GET /v1/traces/{id}`, which also takes a response's id.

    A key at its limits may still learn why, so one short look is outside them.
    """
    gateway, name = exchange.gateway, _trace_id(exchange)
    trace = await gateway.store.traces.get(name, _owner(exchange), only_small=True)
    if not trace and gateway.recorder.is_unsaved(name, exchange.caller.name):
        await gateway.recorder.save()
        trace = await gateway.store.traces.get(name, _owner(exchange), only_small=True)
    if trace:
        await exchange.reply(trace.encode(), [JSON])
    else:
        await admitted(_wait_for_trace)(exchange)


def _trace_id(exchange: Exchange) -> str:
    return exchange.path_param("id").removeprefix("resp_")


async def _wait_for_trace(exchange: Exchange) -> None:
    gateway, name = exchange.gateway, _trace_id(exchange)
    await gateway.recorder.save()
    for attempts_left in reversed(range(_READ_ATTEMPTS)):
        if trace := await gateway.store.traces.get(name, _owner(exchange)):
            exchange.memory.add(len(trace) * _COPIES)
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
    found, has_more = await exchange.gateway.store.traces.find(
        _owner(exchange), fields, metadata, after, limit, lambda n: exchange.memory.add(n * _COPIES)
    )
    first, last = next(iter(found), None), next(reversed(found), None)
    rest = orjson.dumps({"first_id": first, "last_id": last, "has_more": has_more})
    pieces = [piece for trace in found.values() for piece in (b",", trace)][1:]
    pieces = [b'{"object":"list","data":[', *pieces, b"],", rest[1:]]
    await exchange.reply(await offload_if_costly(sum(map(len, pieces)), b"".join, pieces), [JSON])
