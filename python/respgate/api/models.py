"""`/v1/models`, in a shape that suits OpenAI's and Anthropic's SDKs, and Codex's catalog."""

from collections.abc import Iterable
from typing import Any

from respgate.api.exchange import Exchange
from respgate.errors import invalid

_MAX_PAGE = 1000
_CODEX_INSTRUCTIONS = (
    "You are a coding agent working in the user's repository through the tools you are given. "
    "Read the relevant code before you change it, make the smallest change that does the job, and "
    "check it by running it. Edit files with apply_patch. Keep going until the task is done, ask "
    "before anything destructive, and finish with a short account of what changed."
)


async def _described(exchange: Exchange, name: str) -> dict[str, Any]:
    routes = exchange.gateway.catalog.routes_of(name, exchange.caller)
    for route in routes:
        if route.is_stale and route.upstream.was_reached:
            await route.prepare()
    window = _smallest(route.context_window for route in routes)
    return {
        "id": name,
        "context_window": window,
        # OpenAI's members.
        "object": "model",
        "created": 0,
        "owned_by": "respgate",
        # Anthropic's.
        "type": "model",
        "display_name": name,
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
        "max_input_tokens": window,
        "max_tokens": _smallest(route.max_output_tokens for route in routes),
    }


def _smallest(limits: Iterable[int | None]) -> int | None:
    """Of those that are known. A conversation may land on any route, so it must fit them all."""
    return min(filter(None, limits), default=None)


def _position(names: list[str], exchange: Exchange, cursor: str) -> int:
    if (name := exchange.query[cursor]) not in names:
        raise invalid(cursor, f"'{cursor}' must be the id of a listed model.")
    return names.index(name)


def _for_codex(model: dict[str, Any], priority: int) -> dict[str, Any]:
    efforts = [{"effort": effort, "description": effort} for effort in ("low", "medium", "high")]
    return {
        "slug": model["id"],
        "display_name": model["id"],
        "supported_reasoning_levels": efforts,
        "shell_type": "unified_exec",
        "visibility": "list",
        "supported_in_api": True,
        "priority": priority,
        "support_verbosity": False,
        "truncation_policy": {"mode": "tokens", "limit": 10000},
        "experimental_supported_tools": [],
        "base_instructions": _CODEX_INSTRUCTIONS,
        "context_window": model["context_window"],
        "apply_patch_tool_type": "freeform",
    }


async def index(exchange: Exchange) -> None:
    """Answers `GET /v1/models`. Without `limit` it lists all, since OpenAI's SDKs do not page."""
    names = await exchange.gateway.catalog.names(exchange.caller)
    query = exchange.query
    limit = exchange.limit(_MAX_PAGE, _MAX_PAGE) if "limit" in query else len(names)
    start = _position(names, exchange, "after_id") + 1 if "after_id" in query else 0
    end = _position(names, exchange, "before_id") if "before_id" in query else len(names)
    between = names[start:end]
    page = between[-limit:] if "before_id" in query else between[:limit]
    models = [await _described(exchange, name) for name in page]
    listing: dict[str, Any] = {
        "object": "list",
        "data": models,
        "first_id": page[0] if page else None,
        "last_id": page[-1] if page else None,
        "has_more": len(between) > limit,
    }
    if query.get("catalog") == "codex":
        listing["models"] = [
            _for_codex(model, position + 1) for position, model in enumerate(models)
        ]
    await exchange.json(listing)


async def retrieve(exchange: Exchange) -> None:
    """Answers `GET /v1/models/{id}`."""
    await exchange.gateway.catalog.names(exchange.caller)
    await exchange.json(await _described(exchange, exchange.path_param("id")))
