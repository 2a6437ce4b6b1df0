"""Changes to a request's items that are too rare to be worth a twin in the codec."""

from typing import Any

import msgspec

from respgate.codec.interface import Request
from respgate.codec.json import text_of
from respgate.codec.vocabulary import CHECKPOINT, TOOL_RESULT
from respgate.errors import invalid
from respgate.gateway import large_json

Item = dict[str, Any]

TRIGGER = b'{"type":"compaction_trigger"}'
_RESULTS = (
    "function_call_output",
    "custom_tool_call_output",
    "local_shell_call_output",
    "apply_patch_call_output",
    "shell_call_output",
)
_KEPT_CHARS = 200
_SHORTENED = "\n[the rest of this result was left out to fit the context window]"


def joined(items: list[Item]) -> bytes:
    """Items as JSON with commas between, and no brackets: the form that the codec takes."""
    return b",".join(large_json.encode_batches(items))


def items_of(request: Request) -> list[Item]:
    """Its input, decoded."""
    return _decoded(request.items())


def _decoded(whole: bytes) -> list[Item]:
    items: list[Item] = large_json.decode(b"".join((b"[", whole, b"]")), list[Any], "input")
    for position, item in enumerate(items):
        if not isinstance(item, dict):
            raise invalid(f"input[{position}]", f"'input[{position}]' must be an object.")
    return items


def appended(request: Request, item: bytes) -> Request:
    """The request with one more item at its end."""
    return request.with_items(b",".join(filter(None, (request.items(), item))))


def preamble(items: list[Item]) -> list[Item]:
    """What a summary does not replace: system messages, tools and settings."""
    kept = []
    for item in items:
        kind = item.get("type") or "message"
        if kind == "tool_search_output" and item.get("tools"):
            kept.append({"type": "additional_tools", "role": "developer", "tools": item["tools"]})
        elif is_lasting(kind, item.get("role")):
            kept.append(item)
    return kept


def is_lasting(kind: object, role: object) -> bool:
    """Whether an item of this type and role outlasts a summary as it is."""
    if kind == "message":
        return role in ("system", "developer")
    return kind in ("additional_tools", "configuration_update")


def preamble_in(whole: bytes) -> bytes:
    """Those of these items that outlast a summary."""
    return joined(preamble(_decoded(whole)))


def preamble_of(request: Request) -> list[Item]:
    """The request's items that outlast a summary."""
    return preamble(items_of(request))


def _is_covering(item: Item) -> bool:
    token = text_of(item, "encrypted_content")
    return text_of(item, "type") == "compaction" and token.startswith(CHECKPOINT)


def live_items(whole: bytes) -> bytes | None:
    """The items without what the last checkpoint replaces; None if it replaces nothing.

    The user's latest words stay.
    """
    items = _decoded(whole)
    last = max((position for position, item in enumerate(items) if _is_covering(item)), default=0)
    covered = items[:last]
    kept = preamble(covered) + [item for item in covered if item.get("role") == "user"][-1:]
    return None if kept == covered else joined(kept + items[last:])


def from_checkpoint(request: Request) -> Request:
    """Leaves out what the last checkpoint replaces."""
    live = live_items(request.items())
    return request.with_items(live) if live else request


def _is_reasoning(item: Item) -> bool:
    is_result = text_of(item, "encrypted_content").startswith(TOOL_RESULT)
    return item.get("type") == "reasoning" and not is_result


def without_reasoning(request: Request) -> Request | None:
    """None if it holds no sealed reasoning."""
    items = items_of(request)
    if not any(_is_reasoning(item) and item.get("encrypted_content") for item in items):
        return None
    # An empty item is dropped by the writer together with the ids that depend on it.
    emptied = [{"type": "reasoning"} if _is_reasoning(item) else item for item in items]
    return request.with_items(joined(emptied))


def _as_text(output: Any) -> str:
    if isinstance(output, list):
        return "\n".join(text_of(part, "text") or "[attachment]" for part in output)
    return str(output)


def _shortened(item: Item) -> Any:
    output = item.get("output")
    if item["type"] != "shell_call_output" or not isinstance(output, list):
        return _as_text(output)[:_KEPT_CHARS] + _SHORTENED
    return [
        entry
        | {
            name: text[:_KEPT_CHARS] + _SHORTENED
            for name in ("stdout", "stderr")
            if len(text := text_of(entry, name)) > _KEPT_CHARS
        }
        for entry in output
        if isinstance(entry, dict)
    ]


def with_shorter_results(request: Request) -> Request | None:
    """Cuts the oldest tool results until a third of the input is gone."""
    items = items_of(request)
    goal, saved = len(joined(items)) // 3, 0
    for item in items:
        if saved < goal and item.get("type") in _RESULTS:
            short = _shortened(item)
            gain = len(msgspec.json.encode(item.get("output"))) - len(msgspec.json.encode(short))
            if gain > 0:
                item["output"], saved = short, saved + gain
    return request.with_items(joined(items)) if saved else None
