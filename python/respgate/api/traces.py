"""`/v1/traces`: a key's own requests, or everyone's for an admin."""

import asyncio

import msgspec
import orjson
from msgspec import Raw

from respgate.api.endpoint import admitted
from respgate.api.exchange import JSON, Exchange
from respgate.api.trace_filters import search_of
from respgate.errors import not_found
from respgate.gateway.offload import offload_if_costly
from respgate.telemetry.recorder import FLUSH_SECONDS
from respgate.telemetry.trace import NULL

_OF_THE_ACCOUNT = ("upstream_denied", "insufficient_quota")
_READ_ATTEMPTS = 4
_COPIES = 3  # as text, as bytes, and in the reply


def _owner(exchange: Exchange) -> str | None:
    return None if exchange.caller.grant.admin else exchange.caller.name


def _shown(trace: bytes, exchange: Exchange) -> bytes:
    """What an upstream said about the operator's account is only for admins."""
    if exchange.caller.grant.admin or not any(code.encode() in trace for code in _OF_THE_ACCOUNT):
        return trace
    members = msgspec.json.decode(trace, type=dict[str, Raw])
    attempts = msgspec.json.decode(members["attempts"], type=list[dict[str, Raw]])
    for attempt in attempts:
        if msgspec.json.decode(attempt["outcome"]) in _OF_THE_ACCOUNT:
            attempt["message"] = NULL
    return msgspec.json.encode({**members, "attempts": attempts})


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
        await exchange.reply(_shown(trace.encode(), exchange), [JSON])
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
            await exchange.reply(_shown(trace.encode(), exchange), [JSON])
            return
        if attempts_left:  # another worker may not have written it yet
            await asyncio.sleep(FLUSH_SECONDS * 0.6)
    raise not_found("trace", name)


async def index(exchange: Exchange) -> None:
    """Answers `GET /v1/traces`, newest first."""
    limit, search, owner = exchange.limit(50, 500), search_of(exchange.query), _owner(exchange)
    search.key = owner if search.key is None else search.key
    found, has_more = dict[str, bytes](), False
    if owner in (None, search.key) and "\0" not in (search.key or ""):
        await exchange.gateway.recorder.save()
        found, has_more = await exchange.gateway.store.traces.find(
            search, limit, lambda size: exchange.memory.add(size * _COPIES)
        )
    first, last = next(iter(found), None), next(reversed(found), None)
    rest = orjson.dumps({"first_id": first, "last_id": last, "has_more": has_more})
    pieces = [piece for trace in found.values() for piece in (b",", _shown(trace, exchange))][1:]
    pieces = [b'{"object":"list","data":[', *pieces, b"],", rest[1:]]
    await exchange.reply(await offload_if_costly(sum(map(len, pieces)), b"".join, pieces), [JSON])
