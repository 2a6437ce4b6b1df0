"""A tool's result as an `mcp_call` holds it: one string."""

from typing import Any

from respgate.codec import json
from respgate.codec.json import Object


def as_text(result: Object) -> tuple[str, list[str]]:
    """A `CallToolResult`'s text, and the types of the blocks for which it has only a note."""
    texts, left_out = [], []
    for block in result["content"]:
        inner = block.get("resource", block)
        if block["type"] == "text":
            texts.append(block["text"])
        elif data := inner.get("data") or inner.get("blob"):
            facts = inner.get("uri"), inner.get("mimeType"), f"{len(data) * 3 // 4:,} bytes"
            texts.append(f"[{block['type']} omitted: {', '.join(filter(None, facts))}]")
            left_out.append(block["type"])
        else:  # a link, or a resource with its text
            texts.append(json.encode(inner).decode())
    structured = result.get("structuredContent")
    if structured is not None and not _is_repeated(structured, texts):
        texts.append(json.encode(structured).decode())
    return "\n".join(texts), left_out


def _is_repeated(structured: Any, texts: list[str]) -> bool:
    """Servers should repeat it as text. The SDKs wrap a bare value or a list in `result`."""
    values = [*map(_decoded, texts)]
    if structured in values:
        return True
    is_wrapped = type(structured) is dict and structured.keys() == {"result"}
    return is_wrapped and bool(texts) and structured["result"] in (*texts, *values, texts, values)


def _decoded(text: str) -> Any:
    try:
        return json.decode(text.encode())
    except ValueError:
        return text
