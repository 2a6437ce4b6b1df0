"""What may be shown or kept of an MCP server that a client names: none of its credentials."""

import re
from typing import Any

from respgate.codec.json import Object

_URL = re.compile(r"(.*?://)([^/?#]*)(.*)", re.DOTALL)
_USUAL_PATHS = ("", "/", "/mcp", "/mcp/", "/sse")


def public_url(url: Any) -> str:
    """Many servers take their key in the path or the query."""
    if not (parts := type(url) is str and _URL.fullmatch(url)):
        return "<redacted>"
    scheme, authority, rest = parts.groups()
    return scheme + authority.rpartition("@")[2] + (rest if rest in _USUAL_PATHS else "/<redacted>")


def public_tool(tool: Object) -> Object:
    """An `mcp` tool as OpenAI echoes it."""
    shown = {k: v for k, v in tool.items() if k not in ("authorization", "headers", "server_url")}
    if (url := tool.get("server_url")) is not None:
        shown["server_url"] = public_url(url)
    return shown | {"headers": None}
