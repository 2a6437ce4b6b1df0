"""Anthropic's `web_search` tool and its blocks, to and from those of Responses."""

import base64
import contextlib
from typing import Any

from respgate.codec.json import Object, array_of, object_of, text_of
from respgate.gateway.clients.messages.request import Block, Tool
from respgate.gateway.large_json import decode

_USE, _EXCERPT = "srvtoolu_", "rg1w."


def declared(tool: Tool, param: str) -> Object:
    """The Responses tool."""
    allowed = decode(tool.allowed_domains, list[str] | None, f"{param}.allowed_domains")
    blocked = decode(tool.blocked_domains, list[str] | None, f"{param}.blocked_domains")
    return {
        "type": "web_search",
        "filters": {"allowed_domains": allowed, "blocked_domains": blocked},
        "user_location": tool.user_location,
    }


def blocks_of(item: Object) -> tuple[Object, Object]:
    """The `server_tool_use` and the result for a `web_search_call` that the gateway ran."""
    use_id = _USE + text_of(item, "id").removeprefix("ws_")
    given = {"query": text_of(object_of(item, "action"), "query")}
    content: Object | list[Object] = [*map(_result, array_of(item, "results"))]
    if code := text_of(item, "error_code"):
        content = {"type": "web_search_tool_result_error", "error_code": code}
    return (
        {"type": "server_tool_use", "id": use_id, "name": "web_search", "input": given},
        {"type": "web_search_tool_result", "tool_use_id": use_id, "content": content},
    )


def _result(page: Object) -> Object:
    """Clients send `encrypted_content` back unread. An excerpt of a public page needs no key."""
    return {
        "type": "web_search_result",
        **{name: page[name] for name in ("url", "title", "page_age")},
        "encrypted_content": _EXCERPT + base64.b64encode(page["snippet"].encode()).decode(),
    }


def item_of(use: Block, result: Block) -> Object:
    """The reverse of `blocks_of`. Of Anthropic's own results, the titles and URLs are left."""
    content = decode(result.content, Any, "content")
    item = {
        "type": "web_search_call",
        "id": "ws_" + (use.id or "").removeprefix(_USE),
        "action": {"type": "search", "query": text_of(use.input, "query")},
    }
    if type(content) is not list:
        return item | {"error_code": text_of(content, "error_code") or "unavailable"}
    return item | {"results": [*map(_page, content)]}


def _page(result: Any) -> Object:
    page = {name: text_of(result, name) for name in ("url", "title", "page_age")}
    if (excerpt := text_of(result, "encrypted_content")).startswith(_EXCERPT):
        with contextlib.suppress(ValueError):
            page["snippet"] = base64.b64decode(excerpt.removeprefix(_EXCERPT)).decode()
    return page
