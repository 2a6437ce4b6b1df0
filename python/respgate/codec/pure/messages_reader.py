"""Reads an Anthropic Messages reply."""

from typing import Any

from respgate.codec.pure.builder import Builder
from respgate.codec.pure.calls import Call
from respgate.codec.pure.json import Object, array_of, count_of, encode, object_of, text_of

_INCOMPLETE = {
    "max_tokens": "max_output_tokens",
    "model_context_window_exceeded": "max_output_tokens",
    "pause_turn": "max_output_tokens",
    "refusal": "content_filter",
}


class MessagesReader:
    def __init__(self) -> None:
        self._calls: dict[int | None, Call | None] = {}
        self._stop = ""

    def event(self, event: Object, builder: Builder) -> None:
        index, delta = count_of(event, "index"), event.get("delta")
        match text_of(event, "type"):
            case "content_block_delta":
                builder.write("output_text", text_of(delta, "text"))
                builder.think("thinking", text_of(delta, "thinking"))
                builder.extend_call(self._calls.get(index), text_of(delta, "partial_json"))
                _sign(text_of(delta, "signature"), builder)
            case "content_block_start":
                self._start(index, event.get("content_block"), builder)
            case "message_start":
                builder.envelope.meter.read_messages(object_of(event.get("message"), "usage"))
            case "message_delta":
                self._stop = text_of(delta, "stop_reason") or self._stop
                builder.envelope.meter.read_messages(object_of(event, "usage"))
            case "message_stop":
                self._close(builder)

    def whole(self, body: Object, builder: Builder) -> None:
        for block in array_of(body, "content"):
            self._start(None, block, builder)
        builder.envelope.meter.read_messages(object_of(body, "usage"))
        self._stop = text_of(body, "stop_reason")
        if type(body.get("content")) is list:
            self._close(builder)

    def _start(self, index: int | None, block: Any, builder: Builder) -> None:
        match text_of(block, "type"):
            case "text":
                builder.write("output_text", text_of(block, "text"))
            case "thinking" | "redacted_thinking" as kind:
                builder.end_passage()  # each block has its own signature, so its own item
                builder.reasoning_state()["kind"] = kind
                builder.think(kind, text_of(block, "thinking"))
                _sign(text_of(block, "signature") or text_of(block, "data"), builder)
            case "tool_use":
                call_id = builder.claim_call_id(text_of(block, "id"))
                call = self._calls[index] = builder.start_call(call_id, text_of(block, "name"))
                if given := object_of(block, "input"):
                    builder.extend_call(call, encode(given).decode())

    def _close(self, builder: Builder) -> None:
        if self._stop == "schema_enforcement_failed":
            builder.break_off("The model's output did not follow the schema.")
        else:
            builder.close(_INCOMPLETE.get(self._stop, ""))

    def finish(self, builder: Builder, said_done: bool) -> None:
        if self._stop:
            self._close(builder)


def _sign(signature: str, builder: Builder) -> None:
    if signature:
        state = builder.reasoning_state()
        state["signature"] = state.get("signature", "") + signature
