"""Reads an Anthropic Messages reply."""

from typing import Any

from respgate.codec.json import GrowingText, Object, array_of, count_of, object_of, text_of
from respgate.codec.pure.builder import Builder
from respgate.codec.pure.call_tracker import CallTracker, Fragment, arguments_of
from respgate.codec.pure.ending import Ending, fail_unreadable
from respgate.codec.vocabulary import Vocabulary

_DELTAS = (
    "",
    "text_delta",
    "thinking_delta",
    "signature_delta",
    "input_json_delta",
    "citations_delta",
)
_NOTICES = ("fallback", "compaction", "mcp_tool_listing")  # blocks that are not the answer


class MessagesReader:
    """Reads content blocks. Those of tools that the provider runs itself are passed over."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._calls = CallTracker(names_are_whole=True)
        self._ending = Ending(vocabulary, "stop_reason")
        self._skipped: set[int | None] = set()

    def event(self, event: Object, builder: Builder) -> None:
        index, delta = count_of(event, "index"), event.get("delta")
        match text_of(event, "type"):
            case "content_block_delta":
                self._delta(index, delta, builder)
            case "content_block_start":
                self._start(index, event.get("content_block"), builder)
            case "message_start":
                self._read_message(object_of(event, "message"), builder)
            case "message_delta":
                self._ending.record(object_of(event, "delta").get("stop_reason"))
                builder.envelope.meter.read_messages(object_of(event, "usage"))
            case "message_stop":
                self._close(builder)

    def whole(self, body: Object, builder: Builder) -> None:
        self._ending.record(body.get("stop_reason"))
        self._read_message(body, builder)
        if type(body.get("content")) not in (list, str):
            self._ending.unread = "content"

    def _read_message(self, message: Object, builder: Builder) -> None:
        builder.write("output_text", text_of(message, "content"))
        for index, block in enumerate(array_of(message, "content")):
            if builder.envelope.status == "in_progress":
                self._start(index, block, builder)
        builder.envelope.meter.read_messages(object_of(message, "usage"))

    def _delta(self, index: int | None, delta: Any, builder: Builder) -> None:
        if type(delta) is not dict:
            delta = {}
        builder.write("output_text", text_of(delta, "text"))
        if "thinking" in delta:
            builder.write_reasoning("thinking", text_of(delta, "thinking"))
        if "signature" in delta:
            _sign(text_of(delta, "signature"), builder)
        if "partial_json" in delta and index not in self._skipped:
            self._calls.add(Fragment(index, arguments=arguments_of(delta["partial_json"])), builder)
        if (kind := text_of(delta, "type")) not in _DELTAS:
            self._ending.unread = kind

    def _start(self, index: int | None, block: Any, builder: Builder) -> None:
        self._skipped.discard(index)
        match kind := text_of(block, "type"):
            case "text":
                builder.write("output_text", text_of(block, "text"))
            case "thinking" | "redacted_thinking":
                builder.start_reasoning()  # each block has its own signature, so its own item
                builder.reasoning_state()["kind"] = kind
                builder.write_reasoning(kind, text_of(block, "thinking"))
                _sign(text_of(block, "signature") or text_of(block, "data"), builder)
            case "tool_use":
                name, given = text_of(block, "name"), arguments_of(block.get("input"))
                self._calls.add(Fragment(index, text_of(block, "id"), name, default=given), builder)
            case _ if kind in _NOTICES or kind.endswith(("_tool_use", "_tool_result")):
                self._skipped.add(index)
                self._ending.unread = kind
            case _:
                fail_unreadable(kind or "content", builder)

    def _close(self, builder: Builder) -> None:
        if self._ending.reason:
            self._ending.close(self._calls, builder)
        else:
            builder.abort_with_message("The upstream's reply ended without a stop_reason.")

    def finish(self, builder: Builder, is_terminated: bool) -> None:
        if self._ending.reason or is_terminated:
            self._close(builder)


def _sign(signature: str, builder: Builder) -> None:
    if signature:
        builder.reasoning_state().setdefault("signature", GrowingText()).extend(signature)
