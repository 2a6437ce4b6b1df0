"""The response object and the events that carry it: numbering, the opening and the ending."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Raw

from respgate.codec.dialect import Plan
from respgate.codec.json import GrowingText, Object, decode, encode, object_of, text_of
from respgate.codec.mcp_secrets import public_tool
from respgate.codec.pure.long_texts import LongTexts
from respgate.codec.pure.request import Request
from respgate.codec.pure.shapes import SHAPES, coerce
from respgate.codec.usage import Meter

_GROUP_END = b"]}"
_PIECE = 64 << 10  # characters of a delta that are encoded at a time
_ECHO_DEFAULTS: Object = {
    "instructions": None,
    "tools": [],
    "max_output_tokens": None,
    "max_tool_calls": None,
    "parallel_tool_calls": True,
    "temperature": 1,
    "top_p": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "top_logprobs": 0,
    "truncation": "disabled",
    "service_tier": "default",
    "metadata": {},
    "safety_identifier": None,
    "prompt_cache_key": None,
    "tool_choice": "auto",
    "reasoning": {"effort": None, "summary": None},
    "text": {"format": {"type": "text"}},
}
_GATEWAY_MEMBERS = (
    "id",
    "object",
    "created_at",
    "completed_at",
    "status",
    "model",
    "store",
    "background",
    "previous_response_id",
    "conversation",
    "incomplete_details",
    "error",
    "output",
    "usage",
    "type",
    "sequence_number",
    "output_text",
)


def _with_defaults(value: Any, defaults: Object) -> Any:
    """The object with a default after its own members for each that is absent or null."""
    if type(value) is not dict:
        return value
    kept = {key: v for key, v in value.items() if v is not None or key not in defaults}
    return kept | {key: v for key, v in defaults.items() if key not in kept}


def _echo_of_tool(tool: Any) -> Any:
    kind = text_of(tool, "type")
    if kind == "function":
        return _with_defaults(tool, {"description": None, "parameters": None, "strict": False})
    return public_tool(tool) if kind == "mcp" else tool


def _echo_of(key: str, value: Any) -> Any:
    """A setting with the members that the specification requires of its echo."""
    if key == "tool_choice" and text_of(value, "type") == "allowed_tools":
        return _with_defaults(value, {"mode": "auto"})
    if key == "reasoning":
        return _with_defaults(value, {"effort": None, "summary": None})
    if key == "tools" and type(value) is list:
        return [*map(_echo_of_tool, value)]
    if key == "text":
        wanted = object_of(value, "format") or {"type": "text"}
        if text_of(wanted, "type") == "json_schema":
            wanted = _with_defaults(
                wanted, {"name": "response", "description": None, "strict": False}
            )
        verbosity = text_of(value, "verbosity")
        return {"format": wanted} | ({"verbosity": verbosity} if verbosity else {})
    return value


def _pieces(text: str) -> Iterator[str]:
    return (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))


def _encode_with_long_delta(event: Object) -> tuple[bytes, ...]:
    """Encoding a string whole makes Python keep a copy of it in UTF-8."""
    before, after = encode(event | {"delta": Raw(b'"\0\0"')}).split(b"\0\0")
    return before, *(encode(piece)[1:-1] for piece in _pieces(event["delta"])), after


class Envelope:
    """One response object, and the events that the client has yet to get."""

    def __init__(self, request: Request, model: str, trace_id: str, now: int, plan: Plan) -> None:
        self.trace_id = trace_id
        self.sequence = 0
        self.status = "in_progress"
        self.incomplete_reason = ""
        self.cause: bytes | None = None
        self.failure: Object | None = None
        self.meter = Meter()
        self.output_bytes = 0
        self.other_bytes = 0  # the upstream's bytes that were not output, but may have been kept
        self.upstream_items = 0  # calls or native items, some of which may wait to be announced
        self.is_native = False
        self.hosted: list[int] = []  # the items that are neither text nor the client's calls
        self.long_texts = LongTexts()
        self.output: list[Any] = [decode(plan.leading_item)] if plan.leading_item else []
        # A native reply's open items by index, for when it fails.
        self.unfinished: Callable[[Envelope], dict[int, Object]] | None = None
        self._leading_item_due = bool(plan.leading_item)
        self.groups_deltas = plan.groups_deltas and plan.stream
        self._group: tuple[int, str] | None = None  # the index and name of the one that ends `_out`
        self.stream = plan.stream
        self._out: list[bytes] = []
        self._completed_at: int | None = None
        echo = {
            key: default if (given := request.root.get(key)) is None else _echo_of(key, given)
            for key, default in _ECHO_DEFAULTS.items()
        }
        self._echo = {key: encode(value) for key, value in echo.items()}
        self.requested_tools = self._echo["tools"]  # whatever the upstream has echoed since
        self.request_bytes = sum(map(len, self._echo.values()))  # what is kept of the request
        self._head: Object = {
            "id": f"resp_{trace_id}",
            "object": "response",
            "created_at": now,
            "model": model,
            "store": plan.store,
            "background": request.background,
            "previous_response_id": request.previous_response_id,
        }
        if request.conversation:
            self._head["conversation"] = {"id": request.conversation}

    def adopt(self, response: Object) -> None:
        """Takes over what a native upstream says of its own response, where the type is right."""
        for key, value in response.items():
            if shape := SHAPES.settings.properties.get(key):
                value = coerce(value, shape)
            if key not in _GATEWAY_MEMBERS and value is not None:
                self._echo[key] = encode(_echo_of(key, value))
            elif key not in _GATEWAY_MEMBERS:
                self._echo.setdefault(key, b"null")

    def is_long(self, size: int) -> bool:
        """Whether a text of this size gets a placeholder."""
        return self.long_texts.is_long(size, self.output_bytes + self.other_bytes)

    def shortened(self, text: str | bytearray | GrowingText) -> str | GrowingText | Raw:
        """A text that grows no more, or its placeholder. Bytes are UTF-8."""
        if isinstance(text, bytearray):
            if not self.is_long(len(text)):
                return text.decode()
            return Raw(b'"%b"' % self.long_texts.set_aside_utf8(text))
        if not self.is_long(len(text if isinstance(text, str) else text.escaped)):
            return text
        escaped = (GrowingText(text) if isinstance(text, str) else text).escaped
        return Raw(b'"%b"' % self.long_texts.set_aside(escaped))

    def shortened_list(self, entries: list[Any]) -> list[Any]:
        """A list that grows no more, or one that holds its placeholder."""
        inside = encode(entries)[1:-1] if entries and type(entries[0]) is not Raw else b""
        return [Raw(self.long_texts.set_aside(inside))] if self.is_long(len(inside)) else entries

    def _shorten_echo(self) -> None:
        for key, value in self._echo.items():
            if self.long_texts.is_long(len(value), self.request_bytes) and value[0]:
                self._echo[key] = self.long_texts.set_aside(value)

    def discard(self) -> None:
        """Frees the output and the long texts. A setting that had one is left at its default."""
        self._echo = {
            key: self._echo[key] if self._echo[key][0] else encode(default)
            for key, default in _ECHO_DEFAULTS.items()
        }
        self.output, self.hosted, self.long_texts = [], [], LongTexts()
        self.requested_tools, self._leading_item_due = b"[]", False

    def emit(self, kind: str, fields: Object) -> None:
        """Queues an event of a stream, after the opening ones if it is the first."""
        if not self.stream:
            return
        if not (self.sequence or self.groups_deltas):
            self.heartbeat()
        if self._leading_item_due:
            self._leading_item_due = False
            for step in ("added", "done"):
                self._write(
                    f"response.output_item.{step}", {"output_index": 0, "item": self.output[0]}
                )
        self._write(kind, fields)

    def emit_grouped(self, kind: str, index: int, text: str) -> None:
        """In place of a delta event, under `groups_deltas`."""
        if len(text) > _PIECE:
            for piece in _pieces(text):
                self.emit(kind, {"output_index": index, "deltas": [piece]})
        elif self._group == (index, kind):
            self._out[-2] = self._out[-2].removesuffix(_GROUP_END)
            self._out[-1:] = b"," + encode(text), _GROUP_END, b"\n\n"
        else:
            self.emit(kind, {"output_index": index, "deltas": [text]})
            self._group = index, kind

    def _write(self, kind: str, fields: Object) -> None:
        self._group = None
        event = {"type": kind, "sequence_number": self.sequence, **fields}
        is_long = type(delta := fields.get("delta")) is str and len(delta) > _PIECE
        data = _encode_with_long_delta(event) if is_long else (encode(event),)
        self._out += b"event: %b\ndata: " % kind.encode(), *data, b"\n\n"
        self.sequence += 1

    def take(self) -> bytes:
        """Removes and returns the queued events."""
        taken = b"".join(self._out)
        self._out.clear()
        self._group = None
        return taken

    def heartbeat(self) -> None:
        """Queues `response.in_progress`, after `response.created` if nothing was sent yet."""
        opening = {"response": Raw(encode(self._response(final=False)))}
        if not self.sequence:
            self._write("response.created", opening)
        self._write("response.in_progress", opening)

    def finalize(self, status: str) -> None:
        """Sets the final status. A failed response keeps its unfinished items."""
        self.status = status
        if status == "failed" and self.unfinished:
            for index, item in self.unfinished(self).items():
                self.output[index] = item
        self._completed_at = int(time.time()) if status == "completed" else None

    def end(self) -> bytes:
        """The terminal events of a stream, or the body of an unstreamed reply."""
        response = self._final()
        if not self.stream:
            return encode(response)
        if self.failure:
            # SDKs raise on the nested form, and type the flat one.
            flat = {key: value for key, value in self.failure.items() if key != "type"}
            self.emit("error", flat | {"error": self.failure})
        self.emit(f"response.{self.status}", {"response": response})
        return self.take() + b"data: [DONE]\n\n"

    def body(self) -> bytes:
        """The response object."""
        return encode(self._final())

    def _final(self) -> Object:
        if self.status == "in_progress":  # a warm-up, which asks no upstream
            self.finalize("completed")
        return self._response(final=True)

    def _response(self, final: bool) -> Object:
        self._shorten_echo()
        incomplete = final and self.status == "incomplete"
        return {
            **self._head,
            "status": self.status if final else "in_progress",
            "completed_at": self._completed_at if final else None,
            "incomplete_details": {"reason": self.incomplete_reason} if incomplete else None,
            "error": self.failure if final else None,
            "output": self.output if final else [],
            "usage": self.meter.for_client() if final else None,
            **{key: Raw(value) for key, value in self._echo.items()},
        }
