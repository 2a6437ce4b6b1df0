"""Reads a native Responses reply. Events pass through, with what lax servers omit filled in."""

import re

from respgate.codec.pure.builder import Builder
from respgate.codec.pure.envelope import filled
from respgate.codec.pure.json import Object, array_of, count_of, encode, is_cut, object_of, text_of

_OPENING = ("response.created", "response.queued", "response.in_progress")
_TERMINAL = ("response.completed", "response.incomplete", "response.failed")
_IN_CONTENT = (
    "response.output_text.",
    "response.content_part.",
    "response.refusal.",
    "response.reasoning_text.",
)
_EVENT_NAME = re.compile(r"[A-Za-z0-9._:-]+")
_TEXT_PART: Object = {"annotations": [], "logprobs": []}


def _is_cut_call(item: Object) -> bool:
    kind = text_of(item, "type")
    return kind in ("function_call", "custom_tool_call") and (
        text_of(item, "status") == "incomplete" or is_cut(text_of(item, "arguments"))
    )


class ResponsesReader:
    def __init__(self) -> None:
        self._positions: dict[str, int] = {}
        self._done_reasoning: dict[str, Object] = {}
        self._streamed: list[Object] = []

    def event(self, event: Object, builder: Builder) -> None:
        kind, envelope = text_of(event, "type"), builder.envelope
        if kind in _TERMINAL:
            self._close(object_of(event, "response"), kind.removeprefix("response."), builder)
        elif builder.compacts:
            if kind == "response.output_item.done":
                self._streamed.append(object_of(event, "item"))
        elif kind in _OPENING:
            if not self._positions and kind == _OPENING[0]:
                envelope.adopt(object_of(event, "response"))
        elif kind != "keepalive" and _EVENT_NAME.fullmatch(kind):
            self._forward(kind, event, builder)

    def _forward(self, kind: str, event: Object, builder: Builder) -> None:
        output = builder.envelope.output
        fields = {
            k: v for k, v in event.items() if k not in ("type", "sequence_number", "output_index")
        }
        item = object_of(event, "item") if kind.startswith("response.output_item.") else {}
        item_id = text_of(item, "id") or text_of(event, "item_id")
        given = count_of(event, "output_index")
        position = self._positions.get(item_id) if given is None else builder.envelope.first + given
        if item:
            is_done = kind == "response.output_item.done"
            item = fields["item"] = _finished(item, builder) if is_done else _announced(item)
            if position is None or position >= len(output):
                position = len(output)
                output.append(item)
            self._positions[item_id] = position
            output[position] = item
            if is_done and text_of(item, "type") == "reasoning":
                self._done_reasoning[item_id] = item
            if is_done and _is_cut_call(item):
                return
        if position is not None:
            fields["output_index"] = position
        if kind.startswith(_IN_CONTENT):
            fields.setdefault("content_index", 0)
        if kind in ("response.output_text.delta", "response.output_text.done"):
            fields.setdefault("logprobs", [])
        if text_of(event.get("part"), "type") == "output_text":
            fields["part"] = filled(fields["part"], _TEXT_PART)
        if "response_id" in fields:
            fields["response_id"] = f"resp_{builder.envelope.turn_id}"
        builder.envelope.written += len(text_of(event, "delta").encode())
        builder.envelope.emit(kind, fields)

    def whole(self, body: Object, builder: Builder) -> None:
        if type(body.get("output")) is list:
            self._close(body, "completed", builder)

    def _close(self, response: Object, status: str, builder: Builder) -> None:
        envelope = builder.envelope
        envelope.meter.read_response(response)
        status = text_of(response, "status") or status
        if status not in ("completed", "incomplete"):
            error = object_of(response, "error") or {"message": "The upstream's response failed."}
            builder.abort(encode({"error": error}))
            return
        reason = ""
        if status == "incomplete":
            reason = text_of(response.get("incomplete_details"), "reason") or "max_output_tokens"
        items = [item for item in array_of(response, "output") if type(item) is dict]
        if builder.compacts:
            for item in items or self._streamed:
                for part in array_of(item, "content") if text_of(item, "type") == "message" else []:
                    builder.write("output_text", text_of(part, "text"))
            builder.close(reason)
            return
        envelope.adopt(response)
        if items:
            envelope.output[envelope.first :] = [self._final(item, builder) for item in items]
        for position, item in enumerate(envelope.output[envelope.first :], envelope.first):
            # If nothing was streamed, announce the items now: Codex reads only these events.
            fields, is_unsent = {"output_index": position, "item": item}, not self._positions
            if is_unsent:
                envelope.emit("response.output_item.added", fields)
            if _is_cut_call(item):
                reason = reason or "max_output_tokens"
            elif is_unsent:
                envelope.emit("response.output_item.done", fields)
        envelope.incomplete_reason = reason
        envelope.settle("incomplete" if reason else "completed")

    def _final(self, item: Object, builder: Builder) -> Object:
        """Reasoning keeps the seal that it was streamed with."""
        item_id = text_of(item, "id")
        if item_id and text_of(item, "type") == "reasoning" and item_id in self._done_reasoning:
            return self._done_reasoning[item_id]
        return _finished(item, builder)

    def finish(self, builder: Builder, said_done: bool) -> None:
        """Only a terminal event completes a native stream."""


def _announced(item: Object) -> Object:
    return {key: value for key, value in item.items() if key != "encrypted_content"}


def _finished(item: Object, builder: Builder) -> Object:
    if text_of(item, "type") == "reasoning":
        sealed = builder.seal_reasoning({"signature": text_of(item, "encrypted_content")})
        return _announced(item) | {"encrypted_content": sealed}
    if _is_cut_call(item):
        return {key: value for key, value in item.items() if key != "status"} | {
            "status": "incomplete"
        }
    return item
