"""Asks an upstream how many tokens a request has, where its protocol can say."""

import asyncio
import contextlib

import msgspec
from msgspec import Raw, Struct

from respgate.gateway.routing.failures import (
    UNKNOWN_OPERATION,
    compared,
    from_reply,
    from_transport,
)
from respgate.gateway.routing.route import Route
from respgate.upstream.connection import RequestHead

_COUNTED_FIELDS = (
    *("model", "system", "messages", "tools", "tool_choice", "thinking", "output_config"),
    *("input", "instructions", "reasoning", "text", "truncation", "parallel_tool_calls"),
    *("cache_control", "context_management", "mcp_servers", "output_format", "speed"),
    "anthropic_version",
)
_NO_SUCH_ENDPOINT = (404, 405, 501)
_SECONDS = 60
_REPLY_BYTES = 1 << 20


class _Count(Struct):
    """The reply of a counting endpoint."""

    input_tokens: int


async def count_upstream(route: Route, head: RequestHead, body: bytes) -> int | None:
    """`head` and `body` are the request as it would be sent. None if there is no count."""
    upstream = route.upstream
    if not upstream.traits.count_path:
        return None
    fields = msgspec.json.decode(body, type=dict[str, Raw])
    counted = {name: fields[name] for name in _COUNTED_FIELDS if name in fields}
    body = msgspec.json.encode({"model": route.model, **counted})  # Vertex's request has no model
    head = upstream.pool.head("POST", upstream.traits.count_path, dict(head.headers))
    try:
        async with asyncio.timeout(_SECONDS):
            status, reply = await upstream.pool.fetch(head, body, _REPLY_BYTES)
    except OSError as error:
        raise from_transport(error, upstream.name) from None
    if status != 200 and status not in _NO_SUCH_ENDPOINT and UNKNOWN_OPERATION not in reply:
        raise await compared(from_reply(status, reply, upstream.secrets), body, route.model)
    with contextlib.suppress(ValueError):
        return msgspec.json.decode(reply, type=_Count).input_tokens
    return None
