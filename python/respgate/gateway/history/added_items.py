"""The body of a request that creates a conversation or adds to it.

No model sees these items until a later turn, so one that would fail every turn is refused now.
"""

from typing import NamedTuple

from respgate.codec import engine
from respgate.codec.fields import unsupported
from respgate.codec.refusal import Refusal
from respgate.gateway import request_work
from respgate.gateway.clients.pivot import dropped_name
from respgate.gateway.history import spans
from respgate.gateway.history.items import dereference
from respgate.gateway.history.steps import Steps, run_steps
from respgate.gateway.memory import Reservation
from respgate.gateway.offload import offload_if_costly
from respgate.gateway.redaction import storable
from respgate.store.store import Store

_MOST_ITEMS = 20
_ROLES = ("user", "assistant", "system", "developer")
_STRING, _CONTENT = (b'"', "a string"), (b'"[', "a string or an array")
# For each type of item, the members that it needs: how their JSON may start, and that in words.
_REQUIRED = {
    "message": {"role": _STRING, "content": _CONTENT},
    "function_call": {"call_id": _STRING, "name": _STRING, "arguments": _STRING},
    "custom_tool_call": {"call_id": _STRING, "name": _STRING, "input": _STRING},
    "function_call_output": {"output": _CONTENT},
    "custom_tool_call_output": {"call_id": _STRING, "output": _CONTENT},
    "compaction": {"encrypted_content": _STRING},
}
_MEMBERS = {"type", "id"}.union(*_REQUIRED.values())
# For each type of content part, the members of which one must be a string.
_PART_SOURCES = {
    **dict.fromkeys(("input_text", "output_text", "text"), ("text",)),
    "refusal": ("refusal",),
    "input_image": ("image_url", "file_id"),
    "input_file": ("file_data", "file_url", "file_id"),
}
_OTHER_PARTS = ("input_audio", "input_video", "encrypted_content")
_PART_MEMBERS = {"type"}.union(*_PART_SOURCES.values())


class Body(NamedTuple):
    """A valid body."""

    items: bytes  # joined by commas, with no references
    metadata: bytes
    dropped: list[str]


class _Split(NamedTuple):
    members: dict[str, memoryview]
    size: int
    values: int


def _is_null(value: memoryview | None) -> bool:
    return not value or value[0] == ord("n")


def _check_item(item: memoryview, param: str) -> Steps[None]:
    if not spans.is_object(item):
        raise Refusal("invalid_type", param, "must be an object")
    given = yield from spans.members(item, _MEMBERS)
    if not (_is_null(given.get("type")) or spans.is_string(given["type"])):
        raise Refusal("invalid_type", f"{param}.type", "must be a string")
    is_reference = "id" in given and "role" not in given
    kind = spans.short(given.get("type")) or ("item_reference" if is_reference else "message")
    if kind == "compaction_trigger":
        raise unsupported(f"{param}.type", "asks for a summary, which only /v1/responses can make")
    required = {"id": _STRING} if kind == "item_reference" else _REQUIRED.get(kind, {})
    for name, (starts, expected) in required.items():
        if _is_null(given.get(name)):
            raise Refusal("missing_required_parameter", f"{param}.{name}", "is required")
        if given[name][0] not in starts:
            raise Refusal("invalid_type", f"{param}.{name}", f"must be {expected}")
    if kind == "message" and spans.short(given["role"]) not in _ROLES:
        raise unsupported(f"{param}.role", f"must be one of {', '.join(_ROLES)}")
    for name in required.keys() & {"content", "output"}:
        parts = spans.entries(given[name]) or b""
        offsets = yield from spans.commas(parts)
        for position in range(len(offsets) - 1):
            part = spans.value_at(parts, offsets, position)
            yield from _check_part(part, f"{param}.{name}[{position}]")


def _check_part(part: memoryview, param: str) -> Steps[None]:
    if not spans.is_object(part):
        raise Refusal("invalid_type", param, "must be an object")
    given = yield from spans.members(part, _PART_MEMBERS)
    if (kind := spans.short(given.get("type")) or "") in _OTHER_PARTS:
        return
    if not (sources := _PART_SOURCES.get(kind)):
        raise unsupported(f"{param}.type", f"must be one of {', '.join(_PART_SOURCES)}")
    if not any(spans.is_string(given[name]) for name in sources if name in given):
        raise Refusal("missing_required_parameter", f"{param}.{sources[0]}", "must be a string")


def _check_items(items: memoryview | None) -> Steps[None]:
    if items and not _is_null(items) and items[0] != ord("["):
        raise Refusal("invalid_type", "items", "must be an array")
    run = spans.entries(items) or b""
    offsets = yield from spans.commas(run)
    if len(offsets) - 1 > _MOST_ITEMS:
        raise Refusal("array_above_max_length", "items", f"takes at most {_MOST_ITEMS} items")
    for position in range(len(offsets) - 1):
        yield from _check_item(spans.value_at(run, offsets, position), f"items[{position}]")


def _as_request(items: memoryview | None, metadata: memoryview | None) -> Steps[bytes]:
    writer = spans.Writer()
    yield from writer.write(b'{"model":"","input":[', spans.entries(items) or b"")
    yield from writer.write(b'],"metadata":', metadata or b"null", b"}")
    return writer.join()


async def parse_body(
    text: bytes, takes: tuple[str, ...], needs: str, owner: str, store: Store, memory: Reservation
) -> Body:
    """Reads the members in `takes`, by the rules of a request's `input` and `metadata`."""

    def split(most_values: int) -> _Split:
        return _Split(*engine.split_object(text or b"{}", most_values))

    members = (await request_work.parse(memory, request_work.IN_ENGINE, text, split)).members
    if needs and (needs not in members or needs == "items" and _is_null(members[needs])):
        raise Refusal("missing_required_parameter", needs, "is required")
    others = (name for name in members if name not in takes and not _is_null(members[name]))
    dropped = [*dict.fromkeys(dropped_name(name, count) for count, name in enumerate(others))]
    items, metadata = (
        members.get(name) if name in takes else None for name in ("items", "metadata")
    )
    await run_steps(len(text), _check_items(items))
    memory.add(len(text))
    body = await run_steps(len(text), _as_request(items, metadata))
    request = await request_work.parse_responses(memory, body)
    replacements = await dereference(request, owner, store, memory)
    size = request.size + sum(map(len, replacements or ()))
    run = await offload_if_costly(size, request.items, replacements)
    return Body(await storable(memory, request, run), request.metadata or b"{}", dropped)
