"""Errors that say how to fix a client's settings: its base URL, or its model's name."""

import contextlib
from collections.abc import Sequence

from starlette.routing import BaseRoute, Route

from respgate.api.exchange import Exchange
from respgate.errors import ApiError

# The text-completion APIs, which are not served, and what replaced them.
_SUCCESSORS = {"/v1/complete": "/v1/messages", "/v1/completions": "/v1/chat/completions"}
_BASE_URL = (
    "Check the base URL: Claude Code and Anthropic's SDKs take the gateway's address alone, and "
    "most other clients take it with /v1."
)


async def refuse_path(status: int, exchange: Exchange) -> None:
    """Answers a request that no endpoint takes. Only a caller with access gets a hint."""
    method, path = exchange.trace.method, exchange.trace.path
    if path.endswith("/v1/responses") and method == "GET":
        # A proxy has stripped the upgrade; on 426 Codex goes straight to HTTP.
        raise ApiError(426, "upgrade_required", "Use POST here, or a WebSocket upgrade.")
    message = f"There is no {method} {path}."
    if meant := _meant_path(method, path, exchange.scope["app"].routes):
        hint = f"Did you mean {meant}? {_BASE_URL}"
        if successor := _SUCCESSORS.get(meant):
            meant, hint = successor, f"Text completions are not served; use {successor}."
        if meant.startswith("/v1/messages"):
            exchange.protocol = "messages"
        with contextlib.suppress(ApiError):
            await exchange.authenticate()
            message = f"{message} {hint}"
    raise ApiError(status, "unknown_path" if status == 404 else "method_not_allowed", message)


def _meant_path(method: str, path: str, routes: Sequence[BaseRoute]) -> str | None:
    """A wrong base URL changes only a path's start, so this is its longest end that is served."""
    segments = [segment for segment in path.split("/") if segment]
    patterns = [
        r.path_regex for r in routes if isinstance(r, Route) and method in (r.methods or ())
    ]
    for start in range(len(segments)):
        candidate = "/".join(("/v1", *segments[start:]))
        if candidate in _SUCCESSORS or any(pattern.match(candidate) for pattern in patterns):
            return candidate
    return None
