"""Reads a Chat Completions reply, with every provider's departures from it."""

from typing import Any

from respgate.codec.pure.builder import Builder
from respgate.codec.pure.calls import Call
from respgate.codec.pure.json import Object, array_of, count_of, encode, object_of, text_of
from respgate.codec.pure.think_tags import ThinkTags

_INCOMPLETE = {
    "length": "max_output_tokens",
    "model_length": "max_output_tokens",
    "content_filter": "content_filter",
}
_FAILED = ("error", "abort", "insufficient_system_resource")


class Slot:
    """A call as the upstream numbers it. It is announced once it has a name."""

    def __init__(self) -> None:
        self.upstream_id = ""
        self.call_id = ""
        self.call: Call | None = None
        self.early: list[str] = []
        self.extra: Object = {}


class ChatReader:
    def __init__(self, think_tags: bool) -> None:
        self._tags = ThinkTags(think_tags)
        self._slots: list[Slot] = []
        self._by_index: dict[int | None, Slot] = {}
        self._by_id: dict[tuple[int | None, str], Slot] = {}
        self._citations: list[Any] = []
        self._saw_choice = False
        self._finish = ""

    def event(self, event: Object, builder: Builder) -> None:
        self._read(event, "delta", builder)

    def whole(self, body: Object, builder: Builder) -> None:
        self._read(body, "message", builder)

    def _read(self, event: Object, field: str, builder: Builder) -> None:
        choice = next(iter(array_of(event, "choices")), None)
        usage = object_of(event, "usage") or object_of(choice, "usage")
        meter = builder.envelope.meter
        meter.read_openai(usage or object_of(event.get("x_groq"), "usage"))
        meter.read_tier(event)
        self._citations = array_of(event, "citations") or self._citations
        if type(choice) is not dict:
            return
        self._saw_choice = True
        self._finish = text_of(choice, "finish_reason") or self._finish
        if error := object_of(choice, "error"):
            builder.abort(encode({"error": error}))
        elif delta := object_of(choice, field):
            self._delta(delta, builder, whole=field == "message")

    def _delta(self, delta: Object, builder: Builder, whole: bool) -> None:
        spelling = "reasoning_content" if text_of(delta, "reasoning_content") else "reasoning"
        reasoning = text_of(delta, spelling)
        builder.think(spelling, reasoning)
        for detail in array_of(delta, "reasoning_details"):
            if type(detail) is dict:
                if not reasoning:
                    builder.think("details", text_of(detail, "text") or text_of(detail, "summary"))
                _merge_detail(builder.reasoning_state().setdefault("details", []), detail)
        self._tags.feed(text_of(delta, "content"), builder)
        for part in array_of(delta, "content"):
            for thought in array_of(part, "thinking"):
                builder.think("parts", text_of(thought, "text"))
            builder.write("output_text", text_of(part, "text"))
        builder.write("refusal", text_of(delta, "refusal"))
        for annotation in array_of(delta, "annotations"):
            cited = object_of(annotation, "url_citation")
            start, end = count_of(cited, "start_index") or 0, count_of(cited, "end_index") or 0
            builder.cite(text_of(cited, "url"), text_of(cited, "title"), start, end)
        for fragment in array_of(delta, "tool_calls"):
            self._tags.flush(builder)
            self._fragment(fragment, builder, whole)

    def _fragment(self, fragment: Any, builder: Builder, whole: bool) -> None:
        function = object_of(fragment, "function")
        name, arguments = text_of(function, "name"), text_of(function, "arguments")
        if given := object_of(function, "arguments"):
            arguments = encode(given).decode()
        index, upstream_id = count_of(fragment, "index"), text_of(fragment, "id")
        slot = None if whole else self._find(index, upstream_id, name, arguments)
        if not slot:
            slot = Slot()
            self._slots.append(slot)
        self._by_index[index] = self._by_index[None] = slot
        if upstream_id:
            slot.upstream_id = upstream_id
            self._by_id[index, upstream_id] = self._by_id[None, upstream_id] = slot
        slot.extra = object_of(fragment, "extra_content") or slot.extra
        is_new = bool(name) and not slot.call_id
        if is_new:
            slot.call_id = builder.claim_call_id(slot.upstream_id)
        if not slot.call_id:
            slot.early.append(arguments)
            return
        if slot.extra:  # Gemini's signature, which a reasoning item carries back
            builder.reasoning_state().setdefault("extras", {})[slot.call_id] = slot.extra
            slot.extra = {}
        if is_new:
            slot.call = builder.start_call(slot.call_id, name)
            arguments = "".join(slot.early) + arguments
        builder.extend_call(slot.call, arguments)

    def _find(self, index: int | None, upstream_id: str, name: str, arguments: str) -> Slot | None:
        slot = self._by_index.get(index)
        if upstream_id and slot and slot.upstream_id and slot.upstream_id != upstream_id:
            known = self._by_id.get((index, upstream_id))
            # Some servers mint an id for every fragment; only a name starts a call.
            return known or (None if name or not slot.call_id else slot)
        if slot and slot.call and name and arguments.startswith("{"):
            before = slot.call.arguments()
            if before.endswith("}") and not slot.call.is_cut():
                return None  # a second whole call under the same index
        return slot

    def finish(self, builder: Builder, said_done: bool) -> None:
        if self._finish in _FAILED:
            builder.break_off(f"The upstream stopped with finish_reason '{self._finish}'.")
        elif self._finish or said_done and self._saw_choice:
            reason = _INCOMPLETE.get(self._finish, "")
            if not reason and any(not slot.call_id and any(slot.early) for slot in self._slots):
                builder.break_off("The upstream sent a tool call without a name.")
                return
            self._tags.flush(builder)
            for url in self._citations:
                if type(url) is str:
                    builder.cite(url, url, 0, 0)
            builder.close(reason)


def _merge_detail(details: list[Object], fragment: Object) -> None:
    """OpenRouter wants whole blocks back, and streams the readable ones in fragments."""
    last, kind = details[-1] if details else {}, text_of(fragment, "type")
    if not (
        kind in ("reasoning.text", "reasoning.summary")
        and kind == text_of(last, "type")
        and encode(fragment.get("index")) == encode(last.get("index"))
    ):
        details.append(fragment)
        return
    for key, value in fragment.items():
        if key in ("text", "summary") and type(value) is str:
            last[key] = text_of(last, key) + value
        elif value is not None and value != "":
            last[key] = value
