"""Reads the codec's Responses events, or its response, for a client of another protocol.

A client runs a call as soon as its arguments parse. So arguments stream as they come, but for their
closing braces, which wait until the reply's outcome is known.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Literal, Protocol

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from respgate.codec import json
from respgate.codec.interface import Outcome, ReplySize, ResponsesReply, Usage
from respgate.codec.json import Object, array_of, text_of
from respgate.codec.placeholders import MARK, expanded
from respgate.gateway import large_json
from respgate.gateway.access.billing import usage_of
from respgate.gateway.clients.stop_sequences import StopMatcher, StopReport
from respgate.gateway.offload import LARGE

Reason = Literal["end", "calls", "stop_sequence", "length", "refusal"]

_SAFE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}").fullmatch
_encode_lines = msgspec.json.Encoder().encode_lines
_MAX_HELD = 4096
_LONG_TEXT = re.compile(rb'"(text|refusal|arguments)":"\0\d+\0"')
_LONG_SEAL = re.compile(rb',"encrypted_content":("\0\d+\0")')
_CALLS = ("function_call", "custom_tool_call")


class ToolCall(Struct):
    """A call on its way to the client."""

    id: str
    name: str
    is_custom: bool
    streamed: int = 0  # characters of its arguments that the client has
    held: str = ""
    is_waiting: bool = False  # the rest goes out at the end
    arguments: str | None = None  # those that the client lacks, once they are known to be whole

    @property
    def is_streaming(self) -> bool:
        """Whether the client has all of its arguments so far, but for `held`."""
        return self.streamed > 0 and not self.is_waiting


class Ending(Struct):
    """How a reply ended."""

    reason: Reason
    stop_sequence: str | None
    calls: list[ToolCall]  # those with no `arguments` were cut
    usage: Usage
    size: int  # of the output
    logprobs: list[Raw]  # each holds those of one text, joined by commas


class Writer(Protocol):
    """Writes a reply in a client's protocol, streamed or whole. Each of `texts` is one delta."""

    def text(self, *texts: str) -> None: ...

    def refusal(self, *texts: str) -> None: ...

    def citation(self, annotation: Object) -> None: ...

    def search(self, item: Object) -> None:
        """A `web_search_call` that the gateway ran, with its results."""

    def thinking(self, *texts: str) -> None: ...

    def end_thinking(self, sealed: str | Raw) -> None:
        """`sealed` is empty if the reasoning was cut, and a placeholder if it is long."""

    def arguments(self, call: ToolCall, text: str) -> bool:
        """False if the call cannot be streamed now, and is to be written whole at the end."""

    def take(self) -> bytes:
        """The events that are due."""

    def held(self) -> int:
        """The bytes of events that wait for the end."""

    def heartbeat(self) -> bytes: ...

    def end(self, ending: Ending) -> bytes:
        """The last events, or the whole body."""


def events_of(template: bytes, texts: tuple[str, ...]) -> bytes:
    """`template` once for each text, which takes the place of its `%b`."""
    before, _, after = template.rpartition(b"%b")
    return b"".join((before, _encode_lines(texts)[:-1].replace(b"\n", after + before), after))


class _Deltas(Struct, gc=False):
    deltas: list[str]
    output_index: int


class _ItemEvent(Struct, gc=False):
    item: Object
    output_index: int


_decode_deltas = msgspec.json.Decoder(_Deltas).decode
_decode_item = msgspec.json.Decoder(_ItemEvent).decode


def _decode_items(items: bytes) -> Any:
    return large_json.decode(items, Any, "") if len(items) > LARGE else json.decode(items)


def _split(events: bytes) -> Iterable[bytes]:
    return events.split(b"\n\n") if len(events) <= LARGE else _one_by_one(events)


def _one_by_one(events: bytes) -> Iterator[bytes]:
    """With no copy of them all, and no long step that holds the GIL."""
    start = 0
    while (end := events.find(b"\n\n", start)) >= 0:
        yield events[start:end]
        start = end + 2


class Adapter:
    """A `Reply` for a Messages or Chat client. `used_ids` are the call ids in its history.

    `stop_report` is for an upstream that was sent the stop sequences.
    """

    sequence = 0  # only Responses events are numbered

    def __init__(
        self,
        inner: ResponsesReply,
        writer: Writer,
        stream: bool,
        stops: list[str],
        used_ids: list[str],
        trace_id: str,
        input_tokens: int,
        stop_report: StopReport | None = None,
    ) -> None:
        self._seals: list[str | Raw] = []
        self._calls: dict[int, ToolCall] = {}  # by output index
        self._logprobs: list[Raw] = []
        self._inner = inner
        inner.use_placeholders(LARGE)
        self._writer = writer
        self._stream = stream
        self._stops = StopMatcher(stops) if stops else None
        self._stop_report = stop_report
        self._used_ids: Collection[str] = used_ids
        self._trace_id = trace_id
        self._input_tokens = input_tokens
        self._streamed_items: set[int] = set()
        self._finished = 0  # of an unstreamed reply's items
        self._has_refusal = False
        self.was_stopped = False  # by a stop sequence
        self._error: bytes | None = None

    @property
    def ended(self) -> bool:
        return self.was_stopped or self._error is not None or self._inner.ended

    @property
    def error(self) -> bytes | None:
        return None if self.was_stopped else self._error or self._inner.error

    def feed(self, data: bytes, last: bool) -> bytes:
        if self.ended:
            return b""
        if self._stop_report:
            self._stop_report.feed(data)
        return self.write(self._inner.feed(data, last))

    def write(self, events: bytes) -> bytes:
        """The client's events for these. A tool loop also has some between its rounds."""
        try:
            if self._stream:
                for event in _split(events):
                    name, _, payload = event.partition(b"\ndata: ")
                    if handle := _HANDLERS.get(name):
                        handle(self, payload)
                        if self.was_stopped:
                            break
            elif self._inner.ended and not self._inner.error:
                items = b"".join((b"[", self._inner.output(), b"]"))
                for item in _decode_items(items)[self._finished :]:
                    if not self.was_stopped:
                        self._finish_item(self._finished, item)
                    self._finished += 1
        except ValueError:  # a native route's events are the upstream's own
            self._fail("The upstream sent an event that the gateway cannot read.")
        del events  # joining the client's needs the room
        return self._writer.take()

    def _fail(self, message: str) -> None:
        self._error = json.encode({"error": {"message": message}})

    def _on_text(self, payload: bytes) -> None:
        event = _decode_deltas(payload)
        self._streamed_items.add(event.output_index)
        if not self._stops:
            self._writer.text(*event.deltas)
            return
        for text in event.deltas:
            if not self.was_stopped:
                self._write_text(text)

    def _write_text(self, text: str) -> None:
        if self._stops and not self._calls:
            text = self._stops.feed(text)
            self.was_stopped = self._stops.matched is not None
        if text:
            self._writer.text(text)

    def _flush_text(self) -> None:
        if self._stops and (held := self._stops.flush()):
            self._writer.text(held)

    def _on_refusal(self, payload: bytes) -> None:
        event = _decode_deltas(payload)
        self._streamed_items.add(event.output_index)
        self._has_refusal = True
        self._writer.refusal(*event.deltas)

    def _on_thinking(self, payload: bytes) -> None:
        event = _decode_deltas(payload)
        self._streamed_items.add(event.output_index)
        self._writer.thinking(*event.deltas)

    def _on_summary_part(self, payload: bytes) -> None:
        if json.decode(self._expanded(payload)).get("summary_index"):
            self._writer.thinking("\n\n")

    def _on_item_added(self, payload: bytes) -> None:
        event = _decode_item(self._expanded(payload))
        if text_of(event.item, "type") in _CALLS:
            self._call(event.output_index, event.item)

    def _call(self, index: int, item: Object) -> ToolCall:
        if call := self._calls.get(index):
            return call
        self._flush_text()
        if not self._calls:  # most replies have no call, and are spared this
            self._used_ids = set(self._used_ids)
        call_id = text_of(item, "call_id")
        # Claude Code discards a call whose id it has seen, and not all providers take all ids.
        if not _SAFE_ID(call_id) or call_id in self._used_ids:
            call_id = f"call_{self._trace_id[-24:]}{index:02x}"
        is_custom = item["type"] == "custom_tool_call"
        call = self._calls[index] = ToolCall(call_id, text_of(item, "name"), is_custom)
        return call

    def _on_arguments(self, payload: bytes) -> None:
        event = _decode_deltas(payload)
        if call := self._calls.get(event.output_index):
            for fragment in event.deltas:
                self._write_arguments(call, fragment)

    def _write_arguments(self, call: ToolCall, fragment: str) -> None:
        if call.is_waiting:
            return
        text = call.held + fragment
        ready = text.rstrip("} \t\r\n")
        # Anything but an object could parse before it is whole.
        may_stream = call.streamed or ready.lstrip().startswith("{")
        if not ready and len(text) > _MAX_HELD:
            call.is_waiting = True
        elif not ready:
            call.held = text
        elif may_stream and self._writer.arguments(call, ready):
            call.streamed += len(ready)
            call.held = text[len(ready) :]
        else:
            call.is_waiting = True

    def _on_item_done(self, payload: bytes) -> None:
        if MARK not in payload:
            event = _decode_item(payload)
        elif seal := _LONG_SEAL.search(payload):  # it is passed on without being read
            event = _decode_item(self._without_streamed(payload.replace(seal[0], b"")))
            event.item["encrypted_content"] = Raw(seal[1])
        else:
            event = _decode_item(self._without_streamed(payload))
        self._finish_item(event.output_index, event.item)

    def _without_streamed(self, payload: bytes) -> bytes:
        """A finished item's event, without the long texts that the client has had as deltas."""
        index = int(payload.partition(b'"output_index":')[2].partition(b",")[0])
        call = self._calls.get(index)
        if index in self._streamed_items or call and call.is_streaming:
            payload = _LONG_TEXT.sub(rb'"\1":""', payload)
        return self._expanded(payload)

    def _expanded(self, payload: bytes) -> bytes:
        return expanded(payload, self._inner.long_text)

    def _finish_item(self, index: int, item: Object) -> None:
        was_streamed = index in self._streamed_items
        match text_of(item, "type"):
            case "message":
                self._finish_message(item, was_streamed)
            case "reasoning":
                if not was_streamed:
                    parts = array_of(item, "summary") or array_of(item, "content")
                    if text := "\n\n".join(text_of(part, "text") for part in parts):
                        self._writer.thinking(text)
                self._writer.end_thinking(sealed := item.get("encrypted_content", ""))
                self._seals += [sealed] if sealed else []
            case "web_search_call" if "results" in item or "error_code" in item:
                self._writer.search(item)
            case "function_call" | "custom_tool_call":
                self._finish_call(self._call(index, item), item)

    def _finish_call(self, call: ToolCall, item: Object) -> None:
        if item.get("status") == "incomplete":
            return
        if call.streamed and call.name != text_of(item, "name"):
            self._fail("The upstream changed a tool call's name after its arguments began.")
        call.name = text_of(item, "name")
        whole = text_of(item, "input" if call.is_custom else "arguments")
        call.arguments = call.held if call.is_streaming else whole[call.streamed :]

    def _finish_message(self, item: Object, was_streamed: bool) -> None:
        for part in array_of(item, "content"):
            if not was_streamed and (refusal := text_of(part, "refusal")):
                self._has_refusal = True
                self._writer.refusal(refusal)
            elif not (was_streamed or self.was_stopped):
                self._write_text(text_of(part, "text"))
            self._flush_text()
            if logprobs := array_of(part, "logprobs"):
                self._logprobs.append(Raw(b",".join(large_json.encode_batches(logprobs))))
            for annotation in array_of(part, "annotations"):
                if text_of(annotation, "type") == "url_citation":
                    self._writer.citation(annotation)

    @property
    def first_call_id(self) -> str:
        """Of the calls that the client sees. It may send back a cut one, with an error result."""
        seen = (c for c in self._calls.values() if c.streamed or c.arguments is not None)
        return next((call.id for call in seen), "")

    def sealed_reasoning(self) -> list[str]:
        return [
            seal if isinstance(seal, str) else self._expanded(bytes(seal)[1:-1]).decode()
            for seal in self._seals
        ]

    def heartbeat(self) -> bytes:
        return self._writer.heartbeat()

    def end(self) -> bytes:
        self._flush_text()
        outcome = self.outcome()
        usage = usage_of(outcome, self._input_tokens, was_cut=False)
        reason, stop = self._reason(outcome), self._stops.matched if self._stops else None
        if reason == "end" and self._stop_report and (stop := self._stop_report.matched()):
            reason = "stop_sequence"
        return self._writer.end(
            Ending(
                reason, stop, [*self._calls.values()], usage, outcome.output_bytes, self._logprobs
            )
        )

    def _reason(self, outcome: Outcome) -> Reason:
        if self.was_stopped:
            return "stop_sequence"
        if outcome.status == "incomplete":
            is_filtered = self._inner.incomplete_reason == "content_filter"
            return "refusal" if is_filtered else "length"
        if any(call.arguments is None for call in self._calls.values()):
            return "length"
        return "calls" if self._calls else "refusal" if self._has_refusal else "end"

    def outcome(self) -> Outcome:
        outcome = self._inner.outcome()
        if not self.was_stopped:
            return outcome
        # If the upstream was still writing, its count of the output is an early one.
        is_early = outcome.usage and outcome.status == "in_progress"
        usage = (
            replace(outcome.usage, output_tokens=0) if outcome.usage and is_early else outcome.usage
        )
        return replace(outcome, status="completed", usage=usage)

    def hosted_items(self) -> bytes:
        return self._inner.hosted_items()

    def long_text(self, number: int, start: int, size: int) -> bytes:
        return self._inner.long_text(number, start, size)

    def size(self) -> ReplySize:
        size = self._inner.size()
        size.other += self._writer.held()
        return size

    def discard(self) -> None:
        self._inner.discard()
        self._calls, self._seals, self._logprobs = {}, [], []


_HANDLERS: dict[bytes, Callable[[Adapter, bytes], None]] = {
    b"event: response.output_text.delta": Adapter._on_text,
    b"event: response.refusal.delta": Adapter._on_refusal,
    b"event: response.reasoning_summary_text.delta": Adapter._on_thinking,
    b"event: response.reasoning_text.delta": Adapter._on_thinking,
    b"event: response.reasoning_summary_part.added": Adapter._on_summary_part,
    b"event: response.function_call_arguments.delta": Adapter._on_arguments,
    b"event: response.output_item.added": Adapter._on_item_added,
    b"event: response.output_item.done": Adapter._on_item_done,
}
