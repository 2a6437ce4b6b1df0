"""`/v1/models`, in a shape that suits OpenAI's and Anthropic's SDKs, and Codex's catalog."""

import asyncio
from typing import Any

from respgate.api.exchange import Exchange
from respgate.errors import invalid
from respgate.gateway.routing.catalog import Catalog

_MAX_PAGE = 1000
_STEP = 50  # models described in one turn of the loop
_CODEX_INSTRUCTIONS = (
    "You are a coding agent working in the user's repository through the tools you are given. "
    "Read the relevant code before you change it, make the smallest change that does the job, and "
    "check it by running it. Edit files with apply_patch. Keep going until the task is done, ask "
    "before anything destructive, and finish with a short account of what changed."
)


def _described(catalog: Catalog, name: str) -> dict[str, Any]:
    window, max_tokens = catalog.limits(name)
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
        "max_tokens": max_tokens,
    }


def _position(names: list[str], exchange: Exchange, cursor: str) -> int:
    if (name := exchange.query[cursor]) not in names:
        raise invalid(cursor, f"'{cursor}' must be the id of a listed model.")
    return names.index(name)


def _for_codex(catalog: Catalog, model: dict[str, Any], priority: int) -> dict[str, Any]:
    efforts = [{"effort": effort, "description": effort} for effort in catalog.efforts(model["id"])]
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
    catalog = exchange.gateway.catalog
    names = await catalog.names(exchange.caller)
    query = exchange.query
    limit = exchange.limit(_MAX_PAGE, _MAX_PAGE) if "limit" in query else len(names)
    start = _position(names, exchange, "after_id") + 1 if "after_id" in query else 0
    end = _position(names, exchange, "before_id") if "before_id" in query else len(names)
    between = names[start:end]
    page = between[-limit:] if "before_id" in query else between[:limit]
    models = []
    for first in range(0, len(page), _STEP):
        models += [_described(catalog, name) for name in page[first : first + _STEP]]
        await asyncio.sleep(0)
    listing: dict[str, Any] = {
        "object": "list",
        "data": models,
        "first_id": page[0] if page else None,
        "last_id": page[-1] if page else None,
        "has_more": len(between) > limit,
    }
    if query.get("catalog") == "codex":
        listing["models"] = []
        for priority, model in enumerate(models, 1):
            listing["models"].append(_for_codex(catalog, model, priority))
            if priority % _STEP == 0:
                await asyncio.sleep(0)
    await exchange.json(listing)


async def retrieve(exchange: Exchange) -> None:
    """Answers `GET /v1/models/{id}`."""
    catalog, name = exchange.gateway.catalog, exchange.path_param("id")
    await catalog.names(exchange.caller)
    catalog.routes_of(name, exchange.caller)
    await exchange.json(_described(catalog, name))
