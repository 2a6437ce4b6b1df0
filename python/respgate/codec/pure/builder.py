"""Output items: their ids, the order of their events, and how a reply ends.

Calls stay open until the reply's outcome is known, because a client runs a call when it is done.
"""

from respgate.codec.pure.calls import ID_PREFIXES, Call
from respgate.codec.pure.envelope import Envelope
from respgate.codec.pure.json import Object, encode, is_blank
from respgate.codec.pure.passage import Passage, Prose
from respgate.codec.pure.seal import Sealer
from respgate.codec.pure.tools import Origin
from respgate.codec.words import COVERING, REASONING, SUMMARY


class Builder:
    def __init__(
        self,
        envelope: Envelope,
        sealer: Sealer,
        issuer: str,
        origins: dict[str, Origin],
        compacts: bool,
        covering: bool,
    ) -> None:
        self.envelope = envelope
        self.compacts = compacts
        self.calls: list[Call] = []
        self._sealer = sealer
        self._issuer = issuer
        self._origins = origins
        self._summary_prefix = COVERING if covering else SUMMARY
        self._summary: list[str] = []
        self._passage: Passage | None = None
        self._call_ids: set[str] = set()
        self._has_message = False

    def _item_id(self, prefix: str) -> str:
        """Holds the turn's id, so that the store finds an item without an index."""
        return f"{prefix}_{self.envelope.turn_id}{len(self.envelope.output):02x}"

    def _announce(self, item: Object) -> None:
        index = len(self.envelope.output)
        self.envelope.emit("response.output_item.added", {"output_index": index, "item": item})
        self.envelope.output.append(item)

    def _deliver(self, index: int, item: Object) -> None:
        self.envelope.emit("response.output_item.done", {"output_index": index, "item": item})
        self.envelope.output[index] = item

    def _open(self, kind: Prose) -> Passage:
        if self._passage and self._passage.kind == kind:
            return self._passage
        self.end_passage()
        thinks = kind == "reasoning_summary_text"
        self._has_message |= not thinks
        passage = Passage(kind, len(self.envelope.output), self._item_id("rs" if thinks else "msg"))
        self._announce(passage.item("in_progress"))
        self._passage = passage
        return passage

    def _open_part(self, passage: Passage) -> None:
        if not passage.has_part:
            passage.has_part = True
            self.envelope.emit(
                f"response.{passage.part_event}.added", passage.place | {"part": passage.part()}
            )

    def write(self, kind: Prose, text: str) -> None:
        if not text:
            return
        self.envelope.written += len(text.encode())
        if self.compacts:
            if kind == "output_text":
                self._summary.append(text)
            return
        passage = self._open(kind)
        self._open_part(passage)
        passage.pieces.append(text)
        self.envelope.emit(
            f"response.{kind}.delta", {**passage.place, "delta": text, **passage.logprobs}
        )

    def think(self, spelling: str, text: str) -> None:
        """`spelling` is how the upstream wrote the text, and so how it gets it back."""
        if text:
            self.write("reasoning_summary_text", text)
            self.reasoning_state().setdefault("kind", spelling)

    def reasoning_state(self) -> Object:
        return {} if self.compacts else self._open("reasoning_summary_text").state

    def seal_reasoning(self, state: Object) -> str:
        return self._sealer.seal(REASONING, {"issuer": self._issuer, **state})

    def cite(self, url: str, title: str, start: int, end: int) -> None:
        passage = self._passage
        if url and passage and passage.kind == "output_text":
            note = {
                "type": "url_citation",
                "url": url,
                "title": title,
                "start_index": start,
                "end_index": end,
            }
            fields = {"annotation_index": len(passage.annotations), "annotation": note}
            self.envelope.emit("response.output_text.annotation.added", passage.place | fields)
            passage.annotations.append(note)

    def end_passage(self, status: str = "completed") -> None:
        passage, self._passage = self._passage, None
        if not passage:
            return
        text = "".join(passage.pieces)
        if passage.has_part:
            whole = {"refusal" if passage.kind == "refusal" else "text": text}
            self.envelope.emit(
                f"response.{passage.kind}.done", passage.place | whole | passage.logprobs
            )
            self.envelope.emit(
                f"response.{passage.part_event}.done", passage.place | {"part": passage.part()}
            )
        item = passage.item(status)
        if passage.thinks and status == "completed":
            item["encrypted_content"] = self.seal_reasoning({"text": text, **passage.state})
        self._deliver(passage.index, item)

    def claim_call_id(self, given: str) -> str:
        if not given or given in self._call_ids:
            given = f"call_{self.envelope.turn_id[-20:]}{len(self._call_ids):02x}"
        self._call_ids.add(given)
        return given

    def start_call(self, call_id: str, name: str) -> Call | None:
        if self.compacts:
            return None
        self.end_passage()
        origin = self._origins.get(name) or Origin("function", "", name)
        call = Call(
            len(self.envelope.output), self._item_id(ID_PREFIXES[origin.kind]), call_id, origin
        )
        self._announce(call.item("in_progress"))
        self.calls.append(call)
        return call

    def extend_call(self, call: Call | None, fragment: str) -> None:
        if call and fragment:
            self.envelope.written += len(fragment.encode())
            for event in call.extend(fragment):
                self.envelope.emit(*event)

    def close(self, incomplete_reason: str) -> None:
        if self.compacts:
            self._close_compaction(incomplete_reason)
            return
        # Some servers report a cut call as a finished one.
        if not incomplete_reason and any(call.is_cut() for call in self.calls):
            incomplete_reason = "max_output_tokens"
        status = "incomplete" if incomplete_reason else "completed"
        for call in self.calls:
            is_last = call.index == len(self.envelope.output) - 1
            if incomplete_reason and (is_last or call.is_cut() or is_blank(call.arguments())):
                self.envelope.output[call.index] = call.item("incomplete")
                continue
            for event in call.complete():
                self.envelope.emit(*event)
            self._deliver(call.index, call.item("completed"))
        self.end_passage(status)
        if not self.calls and not self._has_message:
            self._open_part(self._open("output_text"))
            self.end_passage(status)
        self.calls = []
        self.envelope.incomplete_reason = incomplete_reason
        self.envelope.settle(status)

    def _close_compaction(self, incomplete_reason: str) -> None:
        summary = "".join(self._summary)
        if incomplete_reason or is_blank(summary):
            self.break_off("The model's summary was cut short or empty.")
            return
        sealed = self._sealer.seal(self._summary_prefix, {"text": summary})
        item = {"type": "compaction", "id": self._item_id("cmp"), "encrypted_content": sealed}
        self._announce(item)
        self._deliver(len(self.envelope.output) - 1, item)
        self.envelope.settle("completed")

    def abandon(self) -> None:
        """Fails the response. Open items get no `done` event."""
        for call in self.calls:
            self.envelope.output[call.index] = call.item("incomplete")
        if self._passage:
            self.envelope.output[self._passage.index] = self._passage.item("incomplete")
        self.calls, self._passage = [], None
        self.envelope.settle("failed")

    def abort(self, cause: bytes) -> None:
        self.abandon()
        self.envelope.cause = cause

    def break_off(self, message: str) -> None:
        self.abort(encode({"error": {"message": message}}))
