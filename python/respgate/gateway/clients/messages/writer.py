"""Writes a reply as Messages events, or as one message."""

from msgspec import Raw

from respgate.codec import json
from respgate.codec.interface import Usage
from respgate.codec.json import Object, encode, text_of
from respgate.gateway import large_json
from respgate.gateway.clients.adapter import Ending, Reason, ToolCall, events_of
from respgate.gateway.clients.messages.search import blocks_of

PING = b'event: ping\ndata: {"type":"ping"}\n\n'
_STOP_REASONS: dict[Reason, str] = {
    "end": "end_turn",
    "calls": "tool_use",
    "stop_sequence": "stop_sequence",
    "length": "max_tokens",
    "refusal": "refusal",
}
_DELTA = (
    b"event: content_block_delta\n"
    b'data: {"type":"content_block_delta","index":%d,"delta":{"type":"%b_delta","%b":%b}}\n\n'
)


def event(kind: str, **members: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), encode({"type": kind, **members}))


def _usage(usage: Usage) -> Object:
    """Messages counts cache reads and writes beside the input, not within it."""
    fresh = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
    return {
        "input_tokens": max(fresh, 0),
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }


def _message(trace_id: str, model: str, usage: Usage) -> Object:
    return {
        "id": f"msg_{trace_id}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": _usage(usage),
    }


def _final_usage(ending: Ending, searches: int | None) -> Object:
    counts = {"web_search_requests": searches, "web_fetch_requests": 0}
    return _usage(ending.usage) | ({} if searches is None else {"server_tool_use": counts})


def _stop(ending: Ending) -> Object:
    return {"stop_reason": _STOP_REASONS[ending.reason], "stop_sequence": ending.stop_sequence}


def _citation(annotation: Object) -> Object:
    return {
        "type": "web_search_result_location",
        "url": text_of(annotation, "url"),
        "title": text_of(annotation, "title"),
        "cited_text": "",
        "encrypted_index": "",
    }


def _tool_use(call: ToolCall, given: Object) -> Object:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": given}


def _input(arguments: str) -> Object:
    """A tool's input must be an object, so anything else is wrapped for the model to hear about."""
    found = json.decode_object(arguments)
    return {"INVALID_JSON": arguments} if found is None else found


class StreamWriter:
    """Only one block may be open, and a call's stays open to the end. So blocks after the first
    call are queued behind it, and later calls are written whole."""

    def __init__(self, trace_id: str, model: str, input_tokens: int, shows_thinking: bool) -> None:
        self._opening: Object | None = _message(trace_id, model, Usage(input_tokens))
        self._shows_thinking = shows_thinking
        self._due: list[bytes] = []
        self._out = self._due
        self._index = -1
        self._open = ""  # the type of the open block, unless that is the streamed call's
        self._call: ToolCall | None = None
        self._call_index = 0
        self._searches: int | None = None  # that succeeded, once any was tried
        self._queued_count = self._queued_bytes = 0  # as of the last `held`

    def _start(self, block: Object) -> None:
        self._close()
        self._index += 1
        self._open = block["type"]
        self._out.append(event("content_block_start", index=self._index, content_block=block))

    def _close(self) -> None:
        if self._open:
            self._open = ""
            self._out.append(event("content_block_stop", index=self._index))

    def text(self, *texts: str) -> None:
        if self._open != "text":
            self._start({"type": "text", "text": ""})
        self._out.append(events_of(_DELTA % (self._index, b"text", b"text", b"%b"), texts))

    refusal = text

    def citation(self, annotation: Object) -> None:
        if self._open == "text":
            delta = {"type": "citations_delta", "citation": _citation(annotation)}
            self._out.append(event("content_block_delta", index=self._index, delta=delta))

    def search(self, item: Object) -> None:
        use, result = blocks_of(item)
        self._searches = (self._searches or 0) + ("results" in item)
        self._start(use | {"input": {}})
        self._out.append(self._json_delta(self._index, encode(use["input"]).decode()))
        self._start(result)
        self._close()

    def thinking(self, *texts: str) -> None:
        if self._open != "thinking":
            self._start({"type": "thinking", "thinking": "", "signature": ""})
        if texts and self._shows_thinking:
            self._out.append(
                events_of(_DELTA % (self._index, b"thinking", b"thinking", b"%b"), texts)
            )

    def end_thinking(self, sealed: str | Raw) -> None:
        if sealed:
            self.thinking()
            self._out.append(_DELTA % (self._index, b"signature", b"signature", encode(sealed)))
        if self._open == "thinking":
            self._close()

    def arguments(self, call: ToolCall, text: str) -> bool:
        if not self._call:
            self._start(_tool_use(call, {}))
            self._call, self._call_index, self._open, self._out = call, self._index, "", []
        if call is self._call:
            self._due.append(self._json_delta(self._call_index, text))
        return call is self._call

    @staticmethod
    def _json_delta(index: int, text: str) -> bytes:
        return _DELTA % (index, b"input_json", b"partial_json", encode(text))

    def take(self) -> bytes:
        if self._opening and self._due:
            self._due.insert(0, event("message_start", message=self._opening))
            self._opening = None
        due = b"".join(self._due)
        self._due.clear()
        return due

    def held(self) -> int:
        if self._out is not self._due:
            self._queued_bytes += sum(map(len, self._out[self._queued_count :]))
            self._queued_count = len(self._out)
        return self._queued_bytes

    def heartbeat(self) -> bytes:
        return PING

    def end(self, ending: Ending) -> bytes:
        self._close()
        streamed, queued, self._out = self._call, self._out, self._due
        if streamed and streamed.arguments is not None:
            if rest := streamed.arguments:
                self._due.append(self._json_delta(self._call_index, rest))
            self._due += event("content_block_stop", index=self._call_index), *queued
        # A cut call's block is left open, which is what keeps a client from running it.
        if not streamed or streamed.arguments is not None:
            for call in ending.calls:
                if call is not streamed and call.arguments is not None:
                    self._start(_tool_use(call, {}))
                    given = encode(_input(call.arguments)).decode()
                    self._due.append(self._json_delta(self._index, given))
            self._close()
        usage = _final_usage(ending, self._searches)
        self._due.append(event("message_delta", delta=_stop(ending), usage=usage))
        self._due.append(event("message_stop"))
        return self.take()


class WholeWriter:
    """Collects the blocks of an unstreamed message."""

    def __init__(self, trace_id: str, model: str, shows_thinking: bool) -> None:
        self._trace_id = trace_id
        self._model = model
        self._shows_thinking = shows_thinking
        self._blocks: list[Object] = []
        self._thinking = ""
        self._searches: int | None = None

    def text(self, *texts: str) -> None:
        text = "".join(texts)
        if self._blocks and self._blocks[-1]["type"] == "text":
            self._blocks[-1]["text"].append(text)
        else:
            self._blocks.append({"type": "text", "text": [text]})  # joined at the end

    refusal = text

    def citation(self, annotation: Object) -> None:
        if self._blocks and self._blocks[-1]["type"] == "text":
            self._blocks[-1].setdefault("citations", []).append(_citation(annotation))

    def search(self, item: Object) -> None:
        self._searches = (self._searches or 0) + ("results" in item)
        self._blocks += blocks_of(item)

    def thinking(self, *texts: str) -> None:
        self._thinking = "".join(texts) if self._shows_thinking else ""

    def end_thinking(self, sealed: str | Raw) -> None:
        if sealed or self._thinking:
            block = {"type": "thinking", "thinking": self._thinking, "signature": sealed}
            self._blocks.append(block)
        self._thinking = ""

    def arguments(self, call: ToolCall, text: str) -> bool:
        return False

    def take(self) -> bytes:
        return b""

    def held(self) -> int:
        return 0

    def heartbeat(self) -> bytes:
        return b""

    def end(self, ending: Ending) -> bytes:
        for block in self._blocks:
            if block["type"] == "text":
                block["text"] = "".join(block["text"])
        calls = [_tool_use(c, _input(c.arguments)) for c in ending.calls if c.arguments is not None]
        message = _message(self._trace_id, self._model, ending.usage)
        message |= {"content": self._blocks + calls, "usage": _final_usage(ending, self._searches)}
        message |= _stop(ending)
        return large_json.encode(message, ending.size)
