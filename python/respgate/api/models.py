"""`/v1/models`, with Codex's catalog for those who ask for it."""

from typing import Any

from respgate.api.exchange import Exchange

_CODEX_INSTRUCTIONS = (
    "You are a coding agent working in the user's repository through the tools you are given. "
    "Read the relevant code before you change it, make the smallest change that does the job, and "
    "check it by running it. Edit files with apply_patch. Keep going until the task is done, ask "
    "before anything destructive, and finish with a short account of what changed."
)


def _described(exchange: Exchange, name: str) -> dict[str, Any]:
    routes = exchange.gateway.catalog.routes_of(name, exchange.caller)
    # A conversation may land on any route, so it must fit the smallest.
    window = min(filter(None, (route.context_window for route in routes)), default=None)
    return {
        "id": name,
        "object": "model",
        "created": 0,
        "owned_by": "respgate",
        "context_window": window,
    }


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
    catalog = exchange.gateway.catalog
    models = [_described(exchange, name) for name in await catalog.names(exchange.caller)]
    listing: dict[str, Any] = {"object": "list", "data": models}
    if exchange.query.get("catalog") == "codex":
        listing["models"] = [
            _for_codex(model, position + 1) for position, model in enumerate(models)
        ]
    await exchange.json(listing)


async def retrieve(exchange: Exchange) -> None:
    await exchange.gateway.catalog.names(exchange.caller)
    await exchange.json(_described(exchange, exchange.path_param("id")))
