"""An item in the form that the API returns: with the members that typed clients require."""

from collections.abc import Iterable

from msgspec.json import encode

from respgate.gateway.history import spans
from respgate.gateway.history.spans import Span, Writer
from respgate.gateway.history.steps import Steps

_MEMBERS = ("type", "status", "role", "summary", "content", "output")
_PARTS = {
    "message": "content",
    "function_call_output": "output",
    "custom_tool_call_output": "output",
}
_PART_DEFAULTS = {"output_text": ("annotations", b"[]"), "input_image": ("detail", b'"auto"')}


def _has_status(kind: str) -> bool:
    """Other kinds get none, since an upstream may refuse it when they come back as input."""
    return kind == "message" or kind.endswith(("_call", "_output")) and kind != "mcp_call"


def write_listed(writer: Writer, item: Span, item_id: object) -> Steps[None]:
    """Writes the item under this id."""
    given = yield from spans.members(item, _MEMBERS)
    kind = spans.short(given.get("type")) or "message"
    new: dict[str, Iterable[Span]] = {"type": [encode(kind)], "id": [encode(item_id)]}
    if _has_status(str(kind)):
        new["status"] = [given["status"] if spans.is_set(given.get("status")) else b'"completed"']
    if kind == "reasoning" and not spans.is_set(given.get("summary")):
        new["summary"] = [b"[]"]
    if kind == "message" and spans.is_string(given.get("content")):
        is_answer = spans.short(given.get("role")) == "assistant"
        part = b'"output_text","annotations":[]' if is_answer else b'"input_text"'
        new["content"] = b'[{"type":%b,"text":' % part, given["content"], b"}]"
    elif (name := _PARTS.get(str(kind))) and (parts := spans.entries(given.get(name))):
        new[name] = yield from _listed_parts(parts)
    yield from writer.write_object(new, item)


def _listed_parts(parts: memoryview) -> Steps[Iterable[Span]]:
    """The array, with what a part lacks put before its closing brace. Nothing is copied."""
    offsets, start = (yield from spans.commas(parts)), 0
    pieces: list[Span] = [b"["]
    for position in range(len(offsets) - 1):
        part = spans.value_at(parts, offsets, position)
        given = yield from spans.members(part, ("type", "annotations", "detail"))
        name, default = _PART_DEFAULTS.get(str(spans.short(given.get("type"))), ("", b""))
        if name and name not in given:
            brace = offsets[position] + 1 + spans.last_byte(part)
            pieces += parts[start:brace], b',"%b":%b' % (name.encode(), default)
            start = brace
    return [*pieces, parts[start:], b"]"]


def listed_items(items: Iterable[tuple[str, Span]]) -> Steps[list[tuple[str, bytes]]]:
    """Each id, and its item as `write_listed` gives it."""
    listed, writer = [], Writer()
    for item_id, item in items:
        yield from write_listed(writer, item, item_id)
        listed.append((item_id, writer.join()))
    return listed


def list_object(items: list[tuple[str, bytes]], has_more: bool) -> Steps[bytes]:
    """A page of ids and their listed items. It empties `items`, so that they are not held twice."""
    first, last = (items[0][0], items[-1][0]) if items else (None, None)
    writer = Writer()
    yield from writer.write(b'{"object":"list","data":[')
    while items:
        yield from writer.write(items.pop(0)[1], b"," if items else b"")
    rest = encode({"first_id": first, "last_id": last, "has_more": has_more})
    yield from writer.write(b"],", rest[1:])
    return writer.join()
