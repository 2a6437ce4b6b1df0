"""One text that a native upstream streams: a part of an item, or a call's arguments."""

from typing import Any

from msgspec import Raw, Struct

from respgate.codec.json import GrowingText, Object, array_of, decode_object, is_blank, text_of
from respgate.codec.pure.arguments import Arguments, fingerprint, is_far_shorter, remainder
from respgate.codec.pure.envelope import Envelope
from respgate.codec.pure.shapes import SHAPES, coerce


class DeltaKind(Struct, frozen=True, eq=False):
    """How the API spells one kind of text."""

    item: str  # the type of the item that holds it
    stem: str  # of its `delta` and `done` events
    member: str  # that holds the whole text
    part: str = ""  # the type of its part; a call has none


TEXT = DeltaKind("message", "response.output_text", "text", "output_text")
REFUSAL = DeltaKind("message", "response.refusal", "refusal", "refusal")
REASONING = DeltaKind("reasoning", "response.reasoning_text", "text", "reasoning_text")
SUMMARY = DeltaKind("reasoning", "response.reasoning_summary_text", "text", "summary_text")
ARGUMENTS = DeltaKind("function_call", "response.function_call_arguments", "arguments")
INPUT = DeltaKind("custom_tool_call", "response.custom_tool_call_input", "input")


def text_in(part: Any) -> str:
    """The text of a part, which may be a bare string."""
    return part if type(part) is str else text_of(part, "text") or text_of(part, "refusal")


class NativePart:
    """Keeps the text that the client has seen, so that no later event contradicts it."""

    def __init__(self, kind: DeltaKind, index: int) -> None:
        self.kind = kind
        self.index = index
        self.location: Object = {}  # the members that locate its events, once it is announced
        self.opening = ""  # text that came before any delta, which deltas may repeat
        self.ended = False  # the upstream has given the whole text
        self.closed = False  # so have we
        self.utf8 = bytearray()  # the text so far
        self._ended_text: str | GrowingText | Raw | None = None
        self._arguments = Arguments() if kind is ARGUMENTS else None  # until they are whole
        self._annotations: list[Object] = []
        self._logprobs: list[Object] = []

    @property
    def is_empty(self) -> bool:
        """Whether it has no text yet."""
        return not self.utf8

    def text(self) -> str:
        """The text so far."""
        return self.utf8.decode()

    def shown(self) -> str | GrowingText | Raw:
        """The text, or its placeholder."""
        return self._ended_text or self.text()

    def shorten(self, envelope: Envelope) -> None:
        """For a part that grows no more."""
        self._ended_text = self._ended_text or envelope.shortened(self.utf8)
        self._logprobs = envelope.shortened_list(self._logprobs)

    def announce(self, item_id: str, output_index: int, envelope: Envelope) -> None:
        """Starts its events, with any text that has been waiting."""
        self.location = {"item_id": item_id, "output_index": output_index}
        waiting, self.utf8, self._ended_text = self.text(), bytearray(), None
        if self.kind.part:
            self.location["summary_index" if self.kind is SUMMARY else "content_index"] = self.index
            self._emit_part("added", envelope)
        self._append(waiting, {}, envelope)

    def extend(self, delta: str, event: Object, envelope: Envelope) -> None:
        """Takes a delta from the upstream."""
        if self.closed or not delta:
            return
        if opening := self.opening:
            self.opening = ""
            if not (opening.startswith(delta) or delta.startswith(opening)):
                self._feed(opening, {}, envelope)
        self._feed(delta, event, envelope)

    def _feed(self, delta: str, event: Object, envelope: Envelope) -> None:
        if arguments := self._arguments:
            known = len(arguments.text)
            arguments.feed(delta.encode())
            self._append(arguments.text[known:].decode(), event, envelope)
        elif self.kind is not ARGUMENTS:
            self._append(delta, event, envelope)

    def _append(self, text: str, event: Object, envelope: Envelope) -> None:
        if not text:
            return
        self.utf8 += (encoded := text.encode())
        if not self.location:
            return
        envelope.output_bytes += len(encoded)
        if envelope.groups_deltas:
            envelope.emit_grouped(f"{self.kind.stem}.delta", self.location["output_index"], text)
            return
        fields = {**self.location, "delta": text}
        if self.kind is TEXT:
            given = array_of(event, "logprobs") if event.get("logprobs") else []
            fields["logprobs"] = given and coerce(given, SHAPES.logprobs)
            self._logprobs += fields["logprobs"]
        if "obfuscation" in event and (padding := text_of(event, "obfuscation")):
            fields["obfuscation"] = padding
        envelope.emit(f"{self.kind.stem}.delta", fields)

    def restate(self, text: str, envelope: Envelope) -> bool:
        """Takes the upstream's word for the whole text. False if the deltas said otherwise."""
        sent, whole, is_json = self.utf8, text.encode(), self.kind is ARGUMENTS
        if is_json and whole != sent:
            whole = _stated_once(whole)
        if self.closed or sent.startswith(whole) and (not whole or whole != sent):
            return True
        self.opening, self._arguments = "", None
        is_comparable = is_json and not is_far_shorter(whole, sent)
        if whole.startswith(sent):
            self._append(whole[len(sent) :].decode(), {}, envelope)
        elif is_comparable and (rest := remainder(bytes(sent), whole)) is not None:
            self._append(rest.decode(), {}, envelope)
        elif is_json and _is_respelled(sent, whole):
            pass
        elif self.location and envelope.stream:
            return False
        else:
            self.utf8 = bytearray(whole)
        return True

    def describe(self, part: Any) -> None:
        """Takes the annotations and log probabilities of a whole part."""
        if self.kind is TEXT:
            annotations = (
                coerce(coerced, SHAPES.annotation) for coerced in array_of(part, "annotations")
            )
            self._annotations = [coerced for coerced in annotations if coerced] or self._annotations
            self._logprobs = coerce(array_of(part, "logprobs"), SHAPES.logprobs) or self._logprobs

    def annotate(self, annotation: Any, envelope: Envelope) -> None:
        """Passes on an annotation, if it is well formed."""
        if (
            self.kind is TEXT
            and self.location
            and (coerced := coerce(annotation, SHAPES.annotation))
        ):
            fields = {"annotation_index": len(self._annotations), "annotation": coerced}
            envelope.emit("response.output_text.annotation.added", self.location | fields)
            self._annotations.append(coerced)

    def flush(self, envelope: Envelope) -> None:
        """No more deltas will come."""
        if arguments := self._arguments:
            known, self._arguments = len(arguments.text), None
            arguments.finish()
            self._append(arguments.text[known:].decode(), {}, envelope)
        if self.is_empty:
            self.restate(self.opening, envelope)

    def close(self, name: str, envelope: Envelope) -> None:
        """Sends its last events. `name` is a call's."""
        self.flush(envelope)
        if self.kind is ARGUMENTS and is_blank(self.text()):
            self._append("{}", {}, envelope)
        self.shorten(envelope)
        if self.location and not self.closed:
            fields = self.location | ({"name": name} if self.kind is ARGUMENTS else {})
            fields[self.kind.member] = self.shown()
            if self.kind is TEXT:
                fields["logprobs"] = self._logprobs
            envelope.emit(f"{self.kind.stem}.done", fields)
            if self.kind.part:
                self._emit_part("done", envelope)
        self.closed = True

    def _emit_part(self, step: str, envelope: Envelope) -> None:
        stem = "reasoning_summary_part" if self.kind is SUMMARY else "content_part"
        envelope.emit(f"response.{stem}.{step}", self.location | {"part": self.value()})

    def value(self) -> Object:
        """The part as it stands in its item."""
        part: Object = {"type": self.kind.part, self.kind.member: self.shown()}
        if self.kind is TEXT:
            part |= {"annotations": self._annotations, "logprobs": self._logprobs}
        return part


def _is_respelled(sent: bytearray, whole: bytes) -> bool:
    """Whether restated arguments only reorder or garble an object that was sent whole."""
    is_broken = decode_object(whole.decode()) is None
    if is_far_shorter(whole, sent):
        return is_broken
    is_garbled = is_broken and decode_object(sent.decode()) is not None
    return is_garbled or fingerprint(bytes(sent)) == fingerprint(whole)


def _stated_once(arguments: bytes) -> bytes:
    """Whole arguments without the placeholders and repeats that an upstream has added up."""
    joined = Arguments()
    joined.feed(arguments)
    joined.finish()
    return bytes(joined.text)
