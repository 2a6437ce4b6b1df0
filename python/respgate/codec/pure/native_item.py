"""One output item of a native upstream, put together from everything that is said of it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec import Raw, Struct

from respgate.codec.json import Object, encode, is_truncated, text_of
from respgate.codec.placeholders import expanded
from respgate.codec.pure.builder import Builder
from respgate.codec.pure.envelope import Envelope
from respgate.codec.pure.native_history import as_text
from respgate.codec.pure.native_part import (
    ARGUMENTS,
    INPUT,
    REASONING,
    REFUSAL,
    SUMMARY,
    TEXT,
    DeltaKind,
    NativePart,
    text_in,
)
from respgate.codec.pure.shapes import SHAPES, coerce

_CALLS = {kind.item: kind for kind in (ARGUMENTS, INPUT)}
_BUILT_IN_CALLS = (
    "apply_patch_call",
    "computer_call",
    "local_shell_call",
    "shell_call",
    "tool_search_call",
)
_LONG = 64 << 10
_REBUILT = ("status", "role", "content", "summary", "encrypted_content", "arguments", "input")


class ItemAddress(Struct, frozen=True):
    """How the upstream refers to an item. Either half may be missing, changed or repeated."""

    id: str
    index: int | None


def type_of(item: Any) -> str:
    """An item's type, told from its members if it names none."""
    if kind := text_of(item, "type"):
        return kind
    marks = {"arguments": "function_call", "summary": "reasoning", "content": "message"}
    return next((kind for name, kind in marks.items() if type(item) is dict and name in item), "")


def _parts_in(item: Object, name: str) -> list[Any]:
    value = item.get(name)
    return value if type(value) is list else [value] if value and type(value) in (str, dict) else []


def identity(text: str) -> str:
    """The text itself, or its digest if it is long."""
    return text if len(text) <= _LONG else hashlib.sha256(text.encode()).hexdigest()


def _begin_with(parts: Iterable[NativePart], text: bytes) -> bool:
    """Whether the parts' texts, joined, begin with this one."""
    at = 0
    for part in parts:
        if at >= len(text):
            break
        if not part.utf8.startswith(memoryview(text)[at : at + len(part.utf8)]):
            return False
        at += len(part.utf8)
    return at >= len(text)


def item_text(item: Object, kind: str) -> str:
    """The `identity` of all the text of an item, by which it is known again under another id."""
    return identity(_text_of_item(item, kind))


def _text_of_item(item: Object, kind: str) -> str:
    if kind in _CALLS:
        return as_text(item.get(_CALLS[kind].member))
    if kind in ("message", "reasoning"):
        return "".join(map(text_in, _parts_in(item, "summary") + _parts_in(item, "content")))
    return as_text({name: value for name, value in item.items() if name != "id"})


class NativeItem:
    """Messages, reasoning and calls are rebuilt. Other items keep the upstream's members."""

    def __init__(self, kind: str, address: ItemAddress) -> None:
        self.kind = kind
        self.address = address
        self.given_call_id = ""
        self.name = ""
        self.namespace = ""
        self.whole_text = ""  # its `item_text`, when the upstream last gave it whole
        self.added = False  # by the upstream; otherwise a delta implied it
        self.ended = False  # the upstream has called it done
        self.conflicts = False  # the upstream gave a call two sets of arguments
        self.index: int | None = None  # ours, once it is announced
        self.id = ""
        self.call_id = ""
        self.is_call = kind in _CALLS or kind in _BUILT_IN_CALLS
        self.is_rebuilt = kind in _CALLS or kind in ("message", "reasoning")
        self.parts = [NativePart(_CALLS[kind], 0)] if kind in _CALLS else []
        self._members: Object = {}
        self._status = ""
        self._signature = ""
        self._signed_id = ""
        self._unknown_parts: list[Any] = []
        self._numbered: dict[tuple[DeltaKind, int | None], NativePart] = {}
        self._by_kind: defaultdict[DeltaKind, list[NativePart]] = defaultdict(list)
        self._current = self.parts[0] if self.parts else None  # it may have got text since
        self._had_text = False

    def text(self) -> str:
        """The text of all its parts."""
        return "".join(part.text() for part in self.parts)

    @property
    def is_empty(self) -> bool:
        """Whether none of its parts has text."""
        return not self._had_text and (not self._current or self._current.is_empty)

    def _turn_to(self, part: NativePart) -> None:
        if part is not self._current:
            self._had_text, self._current = not self.is_empty, part

    @property
    def is_truncated(self) -> bool:
        """Whether the upstream marked it unfinished, or its arguments stop short."""
        if self._status in ("incomplete", "failed", "cancelled"):
            return True
        return self.kind == "function_call" and is_truncated(self.text())

    def part(
        self, kind: DeltaKind, given: int | None, opens: bool, envelope: Envelope
    ) -> NativePart:
        """The part that an event means. `opens` is for the event that starts one."""
        if not kind.part:
            return self.parts[0]
        part = self._numbered.get((kind, given))
        latest = self._numbered.get((kind, None))
        if not part and latest and not latest.ended and (latest.is_empty or not opens):
            part = latest
        if not part or opens and part.ended:
            part = self._new_part(kind, given)
        if not part.location:
            self._announce_part(part, envelope)
        self._turn_to(part)
        return part

    def _new_part(self, kind: DeltaKind, given: int | None) -> NativePart:
        summaries = len(self._by_kind[SUMMARY])
        index = summaries if kind is SUMMARY else len(self.parts) - summaries
        part = self._numbered[kind, given] = self._numbered[kind, None] = NativePart(kind, index)
        self.parts.append(part)
        self._by_kind[kind].append(part)
        return part

    def _announce_part(self, part: NativePart, envelope: Envelope) -> None:
        if not part.location and self.index is not None:
            part.announce(self.id, self.index, envelope)

    def read_members(self, item: Object) -> None:
        """Takes all but the text."""
        self.given_call_id = self.given_call_id or text_of(item, "call_id")
        self.name = text_of(item, "name") or self.name
        self.namespace = text_of(item, "namespace") or self.namespace
        self._status = text_of(item, "status") or self._status
        if not self.is_rebuilt:
            self._members = item
            in_container = text_of(item.get("environment"), "type").startswith("container")
            self.is_call &= text_of(item, "execution") != "server" and not in_container
            return
        signature = text_of(item, "encrypted_content")
        if signature or not self._signed_id:  # a signature holds only under its own id
            self._signed_id = text_of(item, "id")
        self._signature = signature or self._signature
        coerced = coerce(item, SHAPES.call if self.is_call else SHAPES.message)
        self._members |= {k: v for k, v in coerced.items() if v is not None and k not in _REBUILT}

    def read_text(self, item: Object, is_whole: bool, envelope: Envelope) -> None:
        """Takes the text, which is only an opening unless the item is whole."""
        whole_text = _text_of_item(item, self.kind)
        if is_whole:
            self.whole_text = identity(whole_text)
        if self.kind in _CALLS and is_whole:
            self.conflicts |= not self.parts[0].restate(whole_text, envelope)
        elif self.kind in _CALLS:
            self.parts[0].opening = whole_text if whole_text != "{}" and self.is_empty else ""
        elif self.kind == "message":
            parts = _parts_in(item, "content")
            known: dict[DeltaKind, list[Any]] = {TEXT: [], REFUSAL: []}
            unknown = []
            for part in parts:
                if text_of(part, "type") == "refusal" or text_of(part, "refusal"):
                    known[REFUSAL].append(part)
                elif text_in(part) or text_of(part, "type") == "output_text":
                    known[TEXT].append(part)
                elif text_of(part, "type") not in ("", "text"):
                    unknown.append(part)
            self._unknown_parts = unknown or self._unknown_parts
            for kind, stated in known.items():
                self._read_parts(kind, stated, is_whole, True, envelope)
        elif self.kind == "reasoning":
            summary, content = (
                [part for part in _parts_in(item, name) if text_in(part)]
                for name in ("summary", "content")
            )
            # Clients disagree on the events for raw reasoning, so none are made up.
            self._read_parts(SUMMARY, summary, is_whole, not content, envelope)
            self._read_parts(REASONING, content, is_whole, False, envelope)

    def _read_parts(
        self,
        kind: DeltaKind,
        stated: list[Any],
        is_whole: bool,
        announces: bool,
        envelope: Envelope,
    ) -> None:
        parts = self._by_kind[kind]
        is_divided_otherwise = parts and len(parts) != len(stated)
        if is_divided_otherwise and _begin_with(parts, "".join(map(text_in, stated)).encode()):
            return
        for position, given in enumerate(stated):
            is_known = position < len(parts)
            part = parts[position] if is_known else self._new_part(kind, position)
            self._turn_to(part)
            if announces and not part.closed:
                self._announce_part(part, envelope)
            if is_whole:
                part.restate(text_in(given), envelope)
                part.describe(given)
            elif part.is_empty:
                part.opening = text_in(given)

    def announce(self, item_id: str, envelope: Envelope) -> None:
        """Gives it its place in the output."""
        self.id, self.index = item_id, len(envelope.output)
        item = self.value("in_progress")
        if self.kind in _CALLS:
            item[self.parts[0].kind.member] = ""
        envelope.output.append(item)
        envelope.hosted += [] if self.is_rebuilt else [self.index]
        envelope.emit("response.output_item.added", {"output_index": self.index, "item": item})
        for part in self.parts:
            self._announce_part(part, envelope)

    def deliver(self, status: str, builder: Builder) -> None:
        """Sends the events that end it."""
        envelope = builder.envelope
        for part in self.parts:
            part.close(self.name, envelope)
        self.shorten(envelope)
        item = self.value("incomplete" if self.is_truncated else status)
        if self.kind == "reasoning":
            sealed: Object = {"signature": self._signature, "id": self._signed_id}
            for name in ("summary", "content"):
                sealed[name] = Raw(expanded(encode(item.get(name, [])), envelope.long_texts.read))
            item["encrypted_content"] = builder.seal_reasoning(sealed)
        assert self.index is not None
        envelope.output[self.index] = item
        envelope.emit("response.output_item.done", {"output_index": self.index, "item": item})

    def cut(self, envelope: Envelope) -> Object:
        """The item as it is shown if it is never done."""
        self.shorten(envelope)
        return self.value("incomplete")

    def shorten(self, envelope: Envelope) -> None:
        """For an item that grows no more."""
        for part in self.parts:
            part.shorten(envelope)
        self._members = {
            name: envelope.shortened(value) if type(value) is str else value
            for name, value in self._members.items()
        }

    def value(self, status: str) -> Object:
        """The item as it stands, without a seal."""
        item = self._members | {"type": self.kind, "id": self.id}
        if self.call_id:
            item["call_id"] = self.call_id
        content = [
            part.value() for part in self.parts if part.kind.part and part.kind is not SUMMARY
        ]
        if self.kind == "message":
            unknown = [] if status == "in_progress" else self._unknown_parts
            item |= {"status": status, "role": "assistant", "content": content + unknown}
        elif self.kind == "reasoning":
            item["summary"] = [part.value() for part in self.parts if part.kind is SUMMARY]
            if content:
                item["content"] = content
            if self._status:
                item["status"] = status
        elif self.kind in _CALLS:
            arguments = self.parts[0]
            item |= {"status": status, "name": self.name, arguments.kind.member: arguments.shown()}
            if self.namespace:
                item["namespace"] = self.namespace
        elif self.is_call:
            lacks_status = (self.kind, status) == ("apply_patch_call", "incomplete")
            item["status"] = "in_progress" if lacks_status else status
        return item
