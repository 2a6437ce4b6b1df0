"""One response out of several rounds: one lifecycle, one sequence and one list of output.

Each round is an ordinary reply of the codec. Its events pass through, renumbered where they must
be, but for its calls of hosted functions, whose place the tools' own items take.
"""

import bisect
import re
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

from msgspec import Raw, Struct

from respgate.codec import json
from respgate.codec.interface import Outcome, ReplySize, ResponsesReply, Usage
from respgate.codec.json import Object, array_of, text_of
from respgate.codec.placeholders import expanded
from respgate.codec.usage import Meter
from respgate.gateway import large_json
from respgate.gateway.clients.responses import split_at_calls
from respgate.gateway.tools.citations import annotate, citations
from respgate.gateway.tools.request import Echo
from respgate.gateway.tools.tool import Event

_OPENING_EVENTS = 2
_NUMBER = re.compile(rb'"sequence_number": ?\d+')
_INDEX = re.compile(rb'"output_index": ?(\d+)')
_NAME = re.compile(rb'"name": ?"([\w-]{1,64})"')
_ADDED = b"event: response.output_item.added\n"
_CLOSES_TEXT = tuple(
    b"event: response.%b.done\n" % name
    for name in (b"output_text", b"content_part", b"output_item")
)


class _Head(Struct, gc=False):
    type: Any = None
    name: Any = None
    namespace: Any = None
    call_id: Any = None
    arguments: Any = None
    content: Any = None


class Call(NamedTuple):
    """The model's call of a hosted function."""

    name: str
    arguments: str
    call_id: str
    position: int  # among all of its round's calls


class Round(NamedTuple):
    """What the model did in one round."""

    calls: list[Call]
    has_client_calls: bool
    has_text: bool


def _event(kind: str, members: Object) -> bytes:
    """Without its number, or the blank line after it."""
    data = json.encode({"type": kind, "sequence_number": 0, **members})
    return b"event: %b\ndata: %b" % (kind.encode(), data)


class LoopReply:
    """A `ResponsesReply`. Until `finish`, its `ended`, `error` and `outcome` are the round's."""

    def __init__(
        self,
        inner: ResponsesReply,
        stream: bool,
        opens: bool,
        leading_item: bytes,
        echo: Echo,
    ) -> None:
        self.echo = echo
        self.sources: dict[str, Object] = {}  # pages that may be cited, by `citations.key_of`
        self.items: list[bytes] = [leading_item] if leading_item else []  # ahead of the round's
        self._inner = inner
        self._stream = stream
        self._is_opening_due = opens
        self._is_leading_due = bool(leading_item)
        self._threshold: int | None = None
        self._names: Container[str] = ()
        self._hidden: list[int] = []  # the round's indexes of its hosted calls
        self._held = b""
        self._has_round = False  # whose output is not yet in `items`
        self._usage: Usage | None = None  # of the rounds that are closed
        self._output_bytes = 0
        self._is_finished = False
        self._incomplete_reason = ""
        self._has_failed = False
        inner.sequence = _OPENING_EVENTS

    def start_round(self, inner: ResponsesReply, names: Container[str]) -> None:
        """For each attempt. `names` are those of the hosted functions."""
        inner.sequence = self._inner.sequence
        if self._threshold is not None:
            inner.use_placeholders(self._threshold)
        self._inner, self._names, self._hidden, self._held = inner, names, [], b""
        self._has_round = True

    # The round's reply keeps the count, so that its events need no new numbers until one is added
    # or hidden. It counts from after the opening events, which it therefore never writes.
    @property
    def sequence(self) -> int:
        return 0 if self._is_opening_due else self._inner.sequence

    @sequence.setter
    def sequence(self, sequence: int) -> None:
        self._is_opening_due &= not sequence
        self._inner.sequence = sequence or _OPENING_EVENTS

    def feed(self, data: bytes, last: bool) -> bytes:
        first = self._inner.sequence
        events = self._inner.feed(data, last)
        if not events:
            return events
        if not (self.items or self._hidden or self.sources or self._names_hosted(events)):
            return self._opening() + events if self._is_opening_due else events
        self._inner.sequence = first
        shown = [*self._shown(events.split(b"\n\n")[:-1])]
        if self._hidden and self._inner.ended and not self._inner.error:
            # A client runs its call once that is done, which must wait for the hosted ones.
            due, self._held = split_at_calls(b"".join(event + b"\n\n" for event in shown))
            shown = due.split(b"\n\n")[:-1]
        return self._numbered(shown)

    def _names_hosted(self, text: bytes) -> bool:
        return b'"name"' in text and any(n.decode() in self._names for n in _NAME.findall(text))

    def _is_hosted(self, item: _Head) -> bool:
        return item.type == "function_call" and not item.namespace and str(item.name) in self._names

    def _members(self, event: bytes) -> Object:
        members: Object = json.decode(expanded(event.partition(b"\ndata: ")[2], self.long_text))
        return members

    def _shown(self, events: list[bytes]) -> Iterator[bytes]:
        """Those that the client gets, each with its index in the whole output."""
        hidden, before = self._hidden, len(self.items)
        for event in events:
            if found := _INDEX.search(event):
                index = int(found[1])
                if event.startswith(_ADDED) and self._names_hosted(event):
                    item = self._members(event)["item"]
                    if self._is_hosted(_Head(*map(item.get, _Head.__struct_fields__))):
                        hidden.append(index)
                if index in hidden:
                    continue
                index += before - bisect.bisect(hidden, index)
                event = b"%b%d%b" % (event[: found.start(1)], index, event[found.end() :])
            if self.sources and event.startswith(_CLOSES_TEXT):
                yield from self._cited(self._members(event))
            else:
                yield event

    def _cited(self, event: Object) -> Iterator[bytes]:
        """An event that closes a text, with that text's citations in it or ahead of it."""
        if event["type"] == "response.output_text.done":
            place = {name: event.get(name) for name in ("item_id", "output_index", "content_index")}
            for number, note in enumerate(citations(text_of(event, "text"), self.sources)):
                added = {**place, "annotation_index": number, "annotation": note}
                yield _event("response.output_text.annotation.added", added)
        for part in (event.get("part", {}), *array_of(event.get("item"), "content")):
            annotate(part, self.sources)
        yield _event(event["type"], event)

    def _numbered(self, events: list[bytes]) -> bytes:
        """As they are sent: after whatever must come first, and with the next numbers."""
        if not (events and self._stream):
            return b""
        if self._is_leading_due:
            self._is_leading_due, leading = False, {"output_index": 0, "item": Raw(self.items[0])}
            steps = (_event(f"response.output_item.{step}", leading) for step in ("added", "done"))
            events = [*steps, *events]
        opening, first = self._opening(), self._inner.sequence
        self._inner.sequence += len(events)
        return opening + b"".join(
            _NUMBER.sub(b'"sequence_number":%d' % number, event, 1) + b"\n\n"
            for number, event in enumerate(events, first)
        )

    def _opening(self) -> bytes:
        if not self._is_opening_due:
            return b""
        self._is_opening_due, response = False, self._in_progress()
        return b"".join(
            _event(f"response.{step}", {"sequence_number": number, "response": response}) + b"\n\n"
            for number, step in enumerate(("created", "in_progress"))
        )

    def _in_progress(self) -> Raw:
        sequence = self._inner.sequence
        event = expanded(self._inner.heartbeat().partition(b"\ndata: ")[2], self.long_text)
        self._inner.sequence = sequence
        members = large_json.decode(event.rstrip(), dict[str, Raw], "")
        return Raw(large_json.encode(self.echo.applied(members["response"]), len(event)))

    def heartbeat(self) -> bytes:
        if self._is_opening_due:
            return self._opening()
        beat = {"sequence_number": self._inner.sequence, "response": self._in_progress()}
        self._inner.sequence += 1
        return _event("response.in_progress", beat) + b"\n\n"

    def announce(self, item: Object, events: Iterable[Event]) -> bytes:
        """Adds a tool's item, between rounds. Returns its first events."""
        self.items.append(json.encode(item))
        return self._numbered([self._item_event("added"), *self._tool_events(item, events)])

    def deliver(self, item: Object, events: Iterable[Event]) -> bytes:
        """Completes the item that was last announced."""
        self.items[-1] = json.encode(item)
        return self._numbered([*self._tool_events(item, events), self._item_event("done")])

    def _item_event(self, step: str) -> bytes:
        members = {"output_index": len(self.items) - 1, "item": Raw(self.items[-1])}
        return _event(f"response.output_item.{step}", members)

    def _tool_events(self, item: Object, events: Iterable[Event]) -> Iterator[bytes]:
        place = {"output_index": len(self.items) - 1, "item_id": item["id"]}
        return (_event(f"response.{kind}", place | members) for kind, members in events)

    @property
    def has_hosted_calls(self) -> bool:
        """Of a round that has ended. A name in a client's call can make this true in vain."""
        return bool(self._hidden) if self._stream else self._names_hosted(self._inner.output())

    def _round(self) -> tuple[list[bytes], Round]:
        """The items that the client is shown, and what they and the hidden ones come to."""
        shown, calls, count, has_text = [], [], 0, False
        output = b"[%b]" % self._inner.output()
        for index, raw in enumerate(large_json.decode(output, list[Raw], "")):
            item = large_json.decode(raw, _Head, "")
            if index in self._hidden if self._stream else self._is_hosted(item):
                calls.append(Call(str(item.name), str(item.arguments), str(item.call_id), count))
            elif item.type == "message" and self.sources:
                message = large_json.decode(raw, Object, "")
                for part in array_of(message, "content"):
                    annotate(part, self.sources)
                shown.append(large_json.encode(message, len(raw)))
            else:
                shown.append(bytes(raw))
            count += item.call_id is not None
            if item.type == "message":
                has_text |= any(text_of(p, "text") or text_of(p, "refusal") for p in item.content)
        return shown, Round(calls, count > len(calls), has_text)

    def close_round(self) -> Round:
        """Adds its items to the output."""
        shown, ended = self._round()
        self.items += shown
        self._has_round = False
        return ended

    def count_round(self, usage: Usage) -> None:
        """Adds a round that has ended to the response's usage."""
        self._usage = self._usage.plus(usage) if self._usage else usage
        self._output_bytes += self._inner.outcome().output_bytes

    @property
    def output_tokens(self) -> int:
        """Of the rounds so far."""
        return self._usage.output_tokens if self._usage else 0

    def finish(self, incomplete_reason: str) -> bytes:
        """No round follows. Returns the events that were held back."""
        self._is_finished, self._incomplete_reason = True, incomplete_reason
        return self._numbered(self._held.split(b"\n\n")[:-1])

    def output(self) -> bytes:
        if not self._has_round:
            return b",".join(self.items)
        if self.sources or self.has_hosted_calls:
            return b",".join((*self.items, *self._round()[0]))
        return b",".join(filter(None, (*self.items, self._inner.output())))

    def _response(self) -> tuple[Object, bytes]:
        response = self.echo.applied(self._inner.snapshot()[0])
        output, meter = self.output(), Meter()
        response["output"] = Raw(b"[%b]" % output)
        if usage := self._usage:
            meter.usage = usage
            response["usage"] = meter.for_client()
        if self._incomplete_reason and not self._has_failed:
            details = {"reason": self._incomplete_reason}
            response |= {"status": "incomplete", "incomplete_details": details}
            response["completed_at"] = None
        return response, output

    def snapshot(self) -> tuple[bytes, bytes]:
        response, output = self._response()
        return large_json.encode(response, len(output)), output

    def end(self) -> bytes:
        response, output = self._response()
        body = large_json.encode(response, len(output))
        if not self._stream:
            return body
        events = []
        if failure := json.decode(bytes(response["error"])):
            flat = {name: value for name, value in failure.items() if name != "type"}
            events.append(_event("error", flat | {"error": failure}))
        status = json.decode(json.encode(response["status"]))
        events.append(_event(f"response.{status}", {"response": Raw(body)}))
        return self._numbered(events) + b"data: [DONE]\n\n"

    def fail(self, kind: str, code: str, message: str) -> None:
        self._has_failed = True
        self._inner.fail(kind, code, message)

    def outcome(self) -> Outcome:
        outcome = self._inner.outcome()
        if not self._is_finished:
            return outcome
        status = "incomplete" if self._incomplete_reason else outcome.status
        return Outcome(status, self._usage, self._output_bytes, outcome.report)

    @property
    def incomplete_reason(self) -> str:
        return self._incomplete_reason or self._inner.incomplete_reason

    def use_placeholders(self, threshold: int) -> None:
        self._threshold = threshold
        self._inner.use_placeholders(threshold)

    def discard(self) -> None:
        self.items, self._held, self._is_leading_due = [], b"", False
        self._inner.discard()

    def size(self) -> ReplySize:
        return self._inner.size()

    def long_text(self, number: int, start: int, size: int) -> bytes:
        return self._inner.long_text(number, start, size)

    def hosted_items(self) -> bytes:
        return self._inner.hosted_items()

    @property
    def ended(self) -> bool:
        return self._inner.ended

    @property
    def error(self) -> bytes | None:
        return self._inner.error

    def __getattr__(self, name: str) -> Any:
        """The rest of `ResponsesReply`, such as `dropped`, is about the round's request."""
        return getattr(self._inner, name)
