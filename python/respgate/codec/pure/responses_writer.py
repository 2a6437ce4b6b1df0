"""Writes a request for a native Responses upstream: the client's own, less the gateway's state.

The upstream account is shared, so nothing is stored there and no stored id is sent.
"""

from typing import Any

from respgate.codec.dialect import Dialect
from respgate.codec.pure.fields import Notes, Typed, each, shaped, unsupported
from respgate.codec.pure.history import open_reasoning, open_summary
from respgate.codec.pure.json import Object, encode, text_of
from respgate.codec.pure.request import Request, is_reference
from respgate.codec.pure.seal import Sealer

_OURS = (
    "model",
    "input",
    "store",
    "stream",
    "include",
    "previous_response_id",
    "context_management",
    "generate",
    "type",
)
_ENCRYPTED = "reasoning.encrypted_content"
_OWN_CONTENT = ("message", "function_call", "custom_tool_call", "")
_RESULTS = ("function_call_output", "custom_tool_call_output")
_MAY_NAME_OBJECTS = ("prompt_cache_options", "image")


def write(
    request: Request, dialect: Dialect, sealer: Sealer, stream: bool, covering: bool, notes: Notes
) -> bytes:
    body: Object = {"model": dialect.model, "store": False, "stream": stream}
    if "include" not in dialect.quirks.rejects:
        body["include"] = [
            *(v for v in request.fields.include or [] if v != _ENCRYPTED),
            _ENCRYPTED,
        ]
    for name, value in request.root.items():
        is_for_answer = (
            request.compacts and name == "text" or covering and name == "max_output_tokens"
        )
        if name in _OURS or is_for_answer:
            continue
        if name in dialect.quirks.rejects:
            if value is not None:
                notes.drop(name)
            continue
        body[name] = value
        if name in _MAY_NAME_OBJECTS and value is not None:
            notes.opaque.append(encode(value))
    for tool in request.fields.tools or []:
        if text_of(tool, "type") not in ("function", "custom", "namespace"):
            notes.opaque.append(encode(tool))
    declares_late = (text_of(item, "type") == "additional_tools" for item in request.input)
    if request.compacts and (request.fields.tools or any(declares_late)):
        body["tool_choice"] = "none"
    return encode(body | dialect.body | {"input": _input(request, dialect, sealer, notes)})


def _user(text: str) -> Object:
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def _without(item: Object, key: str) -> Object:
    return {name: value for name, value in item.items() if name != key}


def _input(request: Request, dialect: Dialect, sealer: Sealer, notes: Notes) -> list[Object]:
    items: list[Object] = []
    summaries: list[Object] = []
    orphaned = False  # OpenAI refuses an item's id without the reasoning that came with it

    def read(item: Any) -> None:
        nonlocal orphaned
        kind = shaped(item, Typed).type or ""
        if is_reference(item):
            raise unsupported("id", "refers to an item that is not stored")
        if kind == "compaction":
            summaries.append(_user(open_summary(item, dialect, sealer)))
        elif kind == "reasoning":
            payload = open_reasoning(item, dialect, sealer)
            orphaned = payload is None
            if payload is None:
                notes.drop("input.reasoning")
            elif native := text_of(payload, "signature"):
                items.append(_without(item, "encrypted_content") | {"encrypted_content": native})
            else:
                items.append(_without(item, "encrypted_content"))
        elif kind in _RESULTS or kind in _OWN_CONTENT and text_of(item, "role") == "user":
            orphaned = False
            items.append(item)
        elif kind in _OWN_CONTENT:
            items.append(_without(item, "id") if orphaned else item)
        elif kind != "compaction_trigger":
            items.append(item)
            notes.opaque.append(encode(item))

    each(request.input, "input", read)
    head = 0
    while head < len(items) and text_of(items[head], "role") in ("system", "developer"):
        head += 1
    items[head:head] = summaries
    return [*items, _user(dialect.words.summarise)] if request.compacts else items
