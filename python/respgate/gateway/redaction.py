"""Takes MCP servers' credentials out of JSON that is to be kept."""

import re
from typing import Any

from respgate.codec import json
from respgate.codec.interface import Request
from respgate.codec.mcp_secrets import public_tool, public_url
from respgate.gateway import large_json
from respgate.gateway.history.runs import rewritten
from respgate.gateway.memory import Reservation

_FIELD = re.compile(rb'"(?:authorization|authorization_token|headers|server_url|mcp_servers)"')


def _redact(root: Any) -> bool:
    """In place. False if there was nothing to take out."""
    stack, has_changed = [root], False
    while stack:
        value = stack.pop()
        if type(value) is list:
            stack += value
        elif type(value) is dict:
            shown = value
            if value.get("type") == "mcp" and ("server_url" in value or "authorization" in value):
                shown = public_tool(value)
            elif value.get("type") == "url" and "name" in value:  # in Messages' `mcp_servers`
                shown = {k: v for k, v in value.items() if k != "authorization_token"}
                shown["url"] = public_url(value.get("url"))
            if shown is not value:
                value.clear()
                value |= shown
                has_changed = True
            stack += value.values()
    return has_changed


def _redacted_items(items: bytes) -> bytes:
    decoded = large_json.decode(b"[%b]" % items, list[Any], "input")
    _redact(decoded)
    return b",".join(large_json.encode_batches(decoded))


async def storable(memory: Reservation, request: Request, items: bytes) -> bytes:
    """Items of this request, joined by commas, as they may be kept."""
    if "declared.mcp" not in request.hosted:
        return items
    return await rewritten(memory, _redacted_items, items)


def redacted_prompt(start: bytes, body: bytes) -> bytes:
    """The start of a body. If that is not whole JSON, it ends where a credential may begin."""
    if not (field := _FIELD.search(start)):
        return start
    try:
        root = json.decode(start)
    except ValueError:
        return start[: field.start()] if b'"mcp' in body else start
    return json.encode(root) if _redact(root) else start
