"""Writes a request for a native Responses upstream: the client's own, less the gateway's state.

The upstream account is shared, so nothing is stored there and no stored id is sent.
"""

from typing import Any

from respgate.codec.dialect import Dialect
from respgate.codec.fields import Notes, Typed, check_shape, for_each_item, unsupported
from respgate.codec.json import Object, array_of, encode, text_of
from respgate.codec.pure.history import open_reasoning, open_summary
from respgate.codec.pure.native_history import NativeHistory, user_message
from respgate.codec.pure.request import Request, is_reference
from respgate.codec.pure.seal import Sealer

_GATEWAY_FIELDS = (
    "model",
    "input",
    "store",
    "stream",
    "include",
    "previous_response_id",
    "conversation",
    "context_management",
    "background",
    "generate",
    "stream_id",
    "type",
)
_ENCRYPTED = "reasoning.encrypted_content"
_NEEDS_CHAT = (
    'is a tool that this server lacks on the Responses API: set protocol = "chat" on its upstream'
)
_MAY_NAME_OBJECTS = ("prompt_cache_options", "image")


def write(
    request: Request, dialect: Dialect, sealer: Sealer, stream: bool, checkpoint: bool, notes: Notes
) -> bytes:
    """Writes the upstream request body. `checkpoint` lifts the client's output limit."""
    body: Object = {"model": dialect.model, "store": False, "stream": stream}
    if "include" not in dialect.quirks.rejects:
        body["include"] = [
            *(v for v in request.fields.include or [] if v != _ENCRYPTED),
            _ENCRYPTED,
        ]
    asked = text_of(request.root.get("reasoning"), "effort")
    effort = dialect.efforts.get(asked)  # the upstream may know one that the gateway does not
    for name, value in request.root.items():
        is_for_answer = (
            request.compacts and name == "text" or checkpoint and name == "max_output_tokens"
        )
        if name in _GATEWAY_FIELDS or is_for_answer:
            continue
        is_rejected = name in dialect.quirks.rejects or effort and name in effort.rejects
        if is_rejected or name == "background_options":  # the upstream is called in the foreground
            if value is not None:
                notes.drop(name)
            continue
        if name == "reasoning" and effort and effort.level != asked:
            if effort.level:
                notes.repair("effort_clamped")
                body[name] = value | {"effort": effort.level}
            elif effort.note:
                notes.drop("reasoning.effort")
            continue
        body[name] = value
        if name in _MAY_NAME_OBJECTS and value is not None:
            notes.opaque.append(encode(value))
    for index, tool in enumerate(request.fields.tools or []):
        if (kind := text_of(tool, "type")) not in ("function", "custom", "namespace"):
            if f"tools.{kind}" in dialect.quirks.rejects:
                raise unsupported(f"tools[{index}].type", _NEEDS_CHAT)
            notes.opaque.append(encode(tool))
    declares_late = (text_of(item, "type") == "additional_tools" for item in request.input)
    if request.compacts and (request.fields.tools or any(declares_late)):
        body["tool_choice"] = "none"
    return encode(body | dialect.body | {"input": _input(request, dialect, sealer, notes)})


def _without(item: Object, key: str) -> Object:
    return {name: value for name, value in item.items() if name != key}


def _restored(item: Object, sealed: Object) -> Object:
    """Reasoning as the upstream wrote it, however little of it the client kept."""
    item, signature = _without(item, "encrypted_content"), text_of(sealed, "signature")
    # Beside a signature, an id that the client left out would make OpenAI ask for the next item's.
    if text_of(sealed, "id") and (text_of(item, "id") or not signature):
        item["id"] = sealed["id"]
    item["summary"] = array_of(sealed, "summary") or array_of(item, "summary")
    if content := array_of(sealed, "content"):
        item["content"] = content
    return item | {"encrypted_content": signature} if signature else item


def _input(request: Request, dialect: Dialect, sealer: Sealer, notes: Notes) -> list[Object]:
    history = NativeHistory(dialect, notes)
    summaries: list[Object] = []
    orphaned = False  # OpenAI refuses an item's id without the reasoning that came with it

    def read(item: Any) -> None:
        nonlocal orphaned
        kind, role = check_shape(item, Typed).type or "", text_of(item, "role")
        if is_reference(item):
            raise unsupported("id", "refers to an item that is not stored")
        match kind:
            case "compaction":
                summaries.append(user_message(open_summary(item, dialect, sealer)))
            case "compaction_trigger":
                pass
            case "reasoning":
                sealed = open_reasoning(item, dialect, sealer)
                orphaned = sealed is None
                if sealed is None:
                    notes.drop("input.reasoning")
                else:
                    history.add(_restored(item, sealed), from_model=True)
            case "function_call_output" | "custom_tool_call_output":
                orphaned = False
                history.add_result(item)
            case "function_call" | "custom_tool_call":
                history.add_call(_without(item, "id") if orphaned else item)
            case "message" | "":
                orphaned &= role != "user"
                history.add(_without(item, "id") if orphaned else item, role == "assistant")
            case _:
                history.add_built_in(item)
                notes.opaque.append(encode(item))

    for_each_item(request.input, "input", read)
    items, head = history.finish(), 0
    while head < len(items) and text_of(items[head], "role") in ("system", "developer"):
        head += 1
    items[head:head] = summaries
    return [*items, user_message(dialect.prompts.summarise)] if request.compacts else items
