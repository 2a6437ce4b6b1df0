"""Reads a native Responses reply, and passes on only what typed clients can take."""

import re
from typing import Any

from respgate.codec.json import Object, array_of, count_of, encode, object_of, text_of
from respgate.codec.pure.builder import Builder
from respgate.codec.pure.native_history import as_text
from respgate.codec.pure.native_item import ItemAddress, NativeItem, type_of
from respgate.codec.pure.native_output import NativeOutput
from respgate.codec.pure.native_part import (
    ARGUMENTS,
    INPUT,
    REASONING,
    REFUSAL,
    SUMMARY,
    TEXT,
    DeltaKind,
    text_in,
)

_STREAMS = {kind.stem: kind for kind in (TEXT, REFUSAL, REASONING, SUMMARY, ARGUMENTS, INPUT)} | {
    "response.reasoning": REASONING  # as Open Responses spells it
}
_PARTS = {
    "response.content_part": TEXT,
    "response.reasoning_part": REASONING,
    "response.reasoning_summary_part": SUMMARY,
}
_GOOD_ENDINGS = ("completed", "done", "incomplete")
_ENDINGS = (*_GOOD_ENDINGS, "failed", "cancelled", "canceled", "error")
_REASONS = ("max_messages", "content_filter", "steered", "reasoning_deadline_exceeded")
_FILTERS = ("filter", "safety", "sensitive", "refusal", "policy", "guardrail", "recitation")
_EVENT_NAME = re.compile(r"[A-Za-z0-9._:-]{1,128}")


def _address(event: Object) -> ItemAddress:
    item_id = "item" in event and text_of(event["item"], "id") or text_of(event, "item_id")
    return ItemAddress(item_id, count_of(event, "output_index"))


def _part_index(kind: DeltaKind, event: Object) -> int | None:
    return count_of(event, "summary_index" if kind is SUMMARY else "content_index")


class ResponsesReader:
    """Sorts events by what they say, and decides how the reply ended."""

    def __init__(self, input_tools: bytes) -> None:
        self._output = NativeOutput(input_tools)
        self._missed_output = False  # something that may have been output was skipped

    def event(self, event: Object, builder: Builder) -> None:
        name, output = text_of(event, "type"), self._output
        builder.envelope.unfinished = output.unfinished
        # Nearly every event is this one, which needs none of the sorting below.
        if name == "response.output_text.delta":
            self._read_text(TEXT, False, event, builder)
            return
        stem, _, step = name.rpartition(".")
        if stem in _STREAMS and step in ("delta", "done"):
            self._read_text(_STREAMS[stem], step == "done", event, builder)
        elif stem in _PARTS and step in ("added", "done"):
            self._read_part(_PARTS[stem], step == "done", event, builder)
        elif stem == "response.output_item" and step in ("added", "done"):
            if type_of(event.get("item")):
                read = output.add if step == "added" else output.end
                read(event["item"], _address(event), builder)
            else:
                self._missed_output = True
        elif name == "response.output_text.annotation.added":
            if (item := output.find("message", _address(event))) and not item.ended:
                part = item.part(TEXT, _part_index(TEXT, event), False, builder.envelope)
                part.annotate(event.get("annotation"), builder.envelope)
        elif stem == "response" and step in _ENDINGS:
            self._close(object_of(event, "response") or event, step, builder)
        elif name == "response.created":
            if not output.items and not builder.compacts:
                builder.envelope.adopt(object_of(event, "response"))
        elif not (_EVENT_NAME.fullmatch(name) and self._forward(name, event, builder)):
            self._missed_output |= "delta" in event or "choices" in event

    def _item(
        self, kind: DeltaKind, event: Object, has_text: bool, builder: Builder
    ) -> NativeItem | None:
        """The item that takes this event's text. Text implies an item that was never added."""
        address = _address(event)
        item = self._output.find(kind.item, address)
        if item:
            return item if not item.ended or item.is_empty and self._output.is_open(item) else None
        return self._output.start(kind.item, address, {}, builder) if has_text else None

    def _read_text(self, kind: DeltaKind, is_done: bool, event: Object, builder: Builder) -> None:
        value = event.get(kind.member if is_done else "delta")
        text = value if type(value) is str else "" if kind.part else as_text(value)
        item = self._item(kind, event, bool(text), builder)
        if not item:
            return
        part = item.part(kind, _part_index(kind, event), False, builder.envelope)
        if not is_done:
            part.extend(text, event, builder.envelope)
            return
        part.ended = True
        item.conflicts |= not part.restate(text, builder.envelope) and item.is_call
        if item.is_call and not item.name:
            item.name = text_of(event, "name")

    def _read_part(self, kind: DeltaKind, is_done: bool, event: Object, builder: Builder) -> None:
        given, envelope, item_id = event.get("part"), builder.envelope, text_of(event, "item_id")
        if kind is TEXT:
            thinks = self._output.has("reasoning", item_id) and not self._output.has(
                "message", item_id
            )
            if thinks or text_of(given, "type") == "reasoning_text":
                kind = REASONING
            elif text_of(given, "type") == "refusal":
                kind = REFUSAL
            elif text_of(given, "type") != "output_text" and not text_in(given):
                return
        text = text_in(given)
        item = self._item(kind, event, bool(text), builder)
        if not item:
            return
        part = item.part(kind, _part_index(kind, event), not is_done, envelope)
        if is_done:
            part.ended = True
            part.restate(text, envelope)
            part.describe(given)
            if text:
                part.close("", envelope)
        elif part.is_empty:
            part.opening = text

    def _forward(self, name: str, event: Object, builder: Builder) -> bool:
        """Passes on an event of a hosted tool, of audio, or of a `vendor:` extension."""
        kind = name.removeprefix("response.").partition(".")[0]
        while kind and not self._output.has_kind(kind):
            kind = kind.rpartition("_")[0]  # `mcp_call_arguments` belongs to `mcp_call`
        item = self._output.find(kind, _address(event))
        fields = {
            k: v for k, v in event.items() if k not in ("type", "sequence_number", "output_index")
        }
        if item:
            if item.is_rebuilt or item.ended or item.index is None:
                return False
            fields |= {"item_id": item.id, "output_index": item.index}
        elif builder.compacts or not (":" in name or name.startswith("response.audio.")):
            return False
        if "response_id" in fields:
            fields["response_id"] = f"resp_{builder.envelope.trace_id}"
        builder.envelope.output_bytes += len(text_of(event, "delta").encode())
        builder.envelope.emit(name, fields)
        return True

    def whole(self, body: Object, builder: Builder) -> None:
        builder.envelope.unfinished = self._output.unfinished
        if object_of(body, "response"):
            self.event(body, builder)
        elif type(body.get("output")) is list or text_of(body, "output_text"):
            self._close(body, "completed", builder)

    def _close(self, response: Object, ending: str, builder: Builder) -> None:
        envelope, output = builder.envelope, self._output
        envelope.meter.read_response(response)
        status, error = text_of(response, "status") or "completed", response.get("error")
        if _is_error(error):
            return builder.abort(encode({"error": error}))
        if ending not in _GOOD_ENDINGS or status not in ("completed", "incomplete"):
            return builder.abort_with_message("The upstream's response failed.")
        details = response.get("incomplete_details")
        reason = details if type(details) is str else text_of(details, "reason")
        is_incomplete = bool(reason) or "incomplete" in (ending, status)
        given = array_of(response, "output")
        items = [item for item in given if type_of(item)]
        if not (items or output.items) and text_of(response, "output_text"):
            items = [{"type": "message", "content": response["output_text"]}]
        is_unread = self._missed_output or given or object_of(response, "output")
        if not (items or output.items) and (is_unread or text_of(response, "output")):
            return builder.abort_with_message(
                "The upstream's output is in a form that is not known."
            )
        output.reconcile(items, builder)
        fault = output.finish_calls(builder)
        if builder.compacts:
            for part in (part for item in output.items for part in item.parts if part.kind is TEXT):
                builder.write("output_text", part.text())
            return builder.close(_known_reason(reason) if is_incomplete else "")
        if fault:
            return builder.abort_with_message(fault)
        envelope.adopt(response)
        is_incomplete = output.close(is_incomplete, builder)
        envelope.incomplete_reason = _known_reason(reason) if is_incomplete else ""
        return envelope.finalize("incomplete" if is_incomplete else "completed")

    def finish(self, builder: Builder, is_terminated: bool) -> None:
        """Only a terminal event completes a native stream."""


def _is_error(error: Any) -> bool:
    """Some servers write an error with empty members when there is none."""
    if type(error) is str:
        return bool(error)
    return bool(text_of(error, "message") or text_of(error, "code") or count_of(error, "code"))


def _known_reason(reason: str) -> str:
    """The nearest reason that SDKs know."""
    if reason in _REASONS:
        return reason
    is_filter = any(word.encode() in reason.encode().lower() for word in _FILTERS)
    return "content_filter" if is_filter else "max_output_tokens"
