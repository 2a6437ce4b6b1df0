"""Writes a reply as Chat Completions chunks, or as one completion."""

from msgspec import Raw

from respgate.codec.interface import Usage
from respgate.codec.json import Object, count_of, encode, text_of
from respgate.gateway import large_json
from respgate.gateway.clients.adapter import Ending, Reason, ToolCall, events_of

KEEP_ALIVE = b": keep-alive\n\n"
DONE = b"data: [DONE]\n\n"
_FINISH_REASONS: dict[Reason, str] = {
    "end": "stop",
    "calls": "tool_calls",
    "stop_sequence": "stop",
    "length": "length",
    "refusal": "content_filter",
}


def _usage(usage: Usage) -> Object:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _logprobs(ending: Ending) -> Object | None:
    return {"content": ending.logprobs, "refusal": None} if ending.logprobs else None


class _Writer:
    """What both forms share. Calls of the custom tools in `as_functions` go out as functions'."""

    def __init__(self, trace_id: str, model: str, created: int, as_functions: set[str]) -> None:
        self._head: Object = {"id": f"chatcmpl-{trace_id}", "created": created, "model": model}
        self._as_functions = as_functions
        self._annotations: list[Object] = []
        self._details: list[Object] = []
        self._has_refusal = False

    def citation(self, annotation: Object) -> None:
        cited: Object = {name: text_of(annotation, name) for name in ("url", "title")}
        cited |= {name: count_of(annotation, name) or 0 for name in ("start_index", "end_index")}
        self._annotations.append({"type": "url_citation", "url_citation": cited})

    def search(self, item: Object) -> None:
        """Chat has no place for a search, only for its citations."""

    def end_thinking(self, sealed: str | Raw) -> None:
        """Each seal is one whole entry, since clients merge fragments in different ways."""
        if sealed:
            entry = {"type": "reasoning.encrypted", "data": sealed, "index": len(self._details)}
            self._details.append(entry)

    def held(self) -> int:
        return 0

    def heartbeat(self) -> bytes:
        return KEEP_ALIVE

    def _call(self, call: ToolCall, text: str) -> Object:
        if call.is_custom and call.name not in self._as_functions:
            return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": text}}
        function = {"name": call.name, "arguments": text}
        return {"id": call.id, "type": "function", "function": function}

    def _closing_members(self) -> Object:
        members = {"reasoning_details": self._details, "annotations": self._annotations}
        return {name: value for name, value in members.items() if value}

    def _finish_reason(self, ending: Ending) -> str:
        # A refusal that the model wrote is an answer, not a filter's doing.
        is_answer = ending.reason == "refusal" and self._has_refusal
        return "stop" if is_answer else _FINISH_REASONS[ending.reason]


class StreamWriter(_Writer):
    """Only the first call streams, since clients take one call's start for the last one's end."""

    def __init__(
        self, trace_id: str, model: str, created: int, as_functions: set[str], wants_usage: bool
    ) -> None:
        super().__init__(trace_id, model, created, as_functions)
        self._head["object"] = "chat.completion.chunk"
        self._wants_usage = wants_usage
        self._opening = b'data: %b,"choices":[{"index":0,"delta":' % encode(self._head)[:-1]
        self._due: list[bytes] = []
        self._has_begun = False
        self._indexes: dict[str, int] = {}

    def _template(self, delta: bytes, finish_reason: bytes = b"null") -> bytes:
        """A chunk's text. The first call also sends the chunk that opens the message."""
        if not self._has_begun:
            self._has_begun = True
            self._chunk({"role": "assistant", "content": ""})
        return b'%b%b,"finish_reason":%b}]}\n\n' % (self._opening, delta, finish_reason)

    def _chunk(self, delta: Object, finish_reason: bytes = b"null") -> None:
        self._due.append(self._template(encode(delta), finish_reason))

    def _text_chunks(self, member: bytes, texts: tuple[str, ...]) -> None:
        self._due.append(events_of(self._template(b'{"%b":%%b}' % member), texts))

    def text(self, *texts: str) -> None:
        self._text_chunks(b"content", texts)

    def refusal(self, *texts: str) -> None:
        self._has_refusal = True
        self._text_chunks(b"refusal", texts)

    def thinking(self, *texts: str) -> None:
        self._text_chunks(b"reasoning_content", texts)

    def arguments(self, call: ToolCall, text: str) -> bool:
        may_stream = call.id in self._indexes or not self._indexes
        if may_stream:
            self._fragment(call, text)
        return may_stream

    def _fragment(self, call: ToolCall, text: str) -> None:
        is_new = call.id not in self._indexes
        index = self._indexes.setdefault(call.id, len(self._indexes))
        fragment = self._call(call, text) if is_new else {"function": {"arguments": text}}
        self._chunk({"tool_calls": [{"index": index, **fragment}]})

    def take(self) -> bytes:
        due = b"".join(self._due)
        self._due.clear()
        return due

    def end(self, ending: Ending) -> bytes:
        if logprobs := _logprobs(ending):
            self._due.append(self._template(b'{},"logprobs":%b' % encode(logprobs)))
        if members := self._closing_members():
            self._chunk(members)
        for call in sorted(ending.calls, key=lambda call: not call.streamed):
            if call.arguments is not None:
                self._fragment(call, call.arguments)
        self._chunk({}, encode(self._finish_reason(ending)))
        if self._wants_usage:
            last = self._head | {"choices": [], "usage": _usage(ending.usage)}
            self._due.append(b"data: %b\n\n" % encode(last))
        return self.take() + DONE


class WholeWriter(_Writer):
    """Collects the message of an unstreamed completion."""

    def __init__(self, trace_id: str, model: str, created: int, as_functions: set[str]) -> None:
        super().__init__(trace_id, model, created, as_functions)
        self._texts: dict[str, list[str]] = {}

    def _append(self, member: str, text: str) -> None:
        self._texts.setdefault(member, []).append(text)

    def text(self, *texts: str) -> None:
        self._append("content", "".join(texts))

    def refusal(self, *texts: str) -> None:
        self._has_refusal = True
        self._append("refusal", "".join(texts))

    def thinking(self, *texts: str) -> None:
        self._append("reasoning_content", "".join(texts))

    def arguments(self, call: ToolCall, text: str) -> bool:
        return False

    def take(self) -> bytes:
        return b""

    def end(self, ending: Ending) -> bytes:
        calls = [self._call(c, c.arguments) for c in ending.calls if c.arguments is not None]
        content = None if calls or self._has_refusal else ""
        message: Object = {"role": "assistant", "content": content, "refusal": None}
        message |= {member: "".join(pieces) for member, pieces in self._texts.items()}
        message |= self._closing_members() | ({"tool_calls": calls} if calls else {})
        finish_reason = self._finish_reason(ending)
        choice = {
            "index": 0,
            "message": message,
            "logprobs": _logprobs(ending),
            "finish_reason": finish_reason,
        }
        completion = {
            "object": "chat.completion",
            "choices": [choice],
            "usage": _usage(ending.usage),
        }
        return large_json.encode(self._head | completion, ending.size)
