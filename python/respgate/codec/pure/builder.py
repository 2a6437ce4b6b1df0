"""Output items: their ids, the order of their events, and how a reply ends.

Calls stay open until the reply's outcome is known, because a client runs a call when it is done.
A message's `phase` depends on whether a call follows, so reasoning that comes between them waits.
"""

from msgspec import Raw, Struct

from respgate.codec.json import GrowingText, Object, encode, is_blank
from respgate.codec.pure.calls import OutputCall, id_prefix
from respgate.codec.pure.envelope import Envelope
from respgate.codec.pure.logprobs import Logprobs
from respgate.codec.pure.seal import Sealer
from respgate.codec.pure.text_item import TextItem, TextKind
from respgate.codec.pure.tool_names import ToolNames
from respgate.codec.pure.tools import ClientTool
from respgate.codec.vocabulary import CHECKPOINT, REASONING, SUMMARY

_MAX_CAUSE = 1 << 20  # the client is told only the start of an error


class QueuedReasoning(Struct):
    """A reasoning item that waits for the message before it to close."""

    pieces: list[str] = []
    state: Object = {}


class Builder:
    """Turns what a reader finds into output items and their events."""

    def __init__(
        self,
        envelope: Envelope,
        sealer: Sealer,
        origin: Object,
        client_tools: dict[str, ClientTool],
        compacts: bool,
        checkpoint: bool,
    ) -> None:
        self.envelope = envelope
        self.compacts = compacts
        self.calls: list[OutputCall] = []
        self.has_call = False
        self.tools = ToolNames(client_tools)
        self.logprobs: Logprobs | None = None  # if the client asked for them
        self._sealer = sealer
        self._origin = origin  # sealed with each reasoning item
        self._summary_prefix = CHECKPOINT if checkpoint else SUMMARY
        self._summary: list[str] = []
        self._text_item: TextItem | None = None
        self._queue: list[QueuedReasoning] = []
        self._call_ids: set[str] = set()
        self._has_message = False
        self._has_cut_call = False

    def _item_id(self, prefix: str) -> str:
        """Holds the trace id, so that the store finds an item without an index."""
        return f"{prefix}_{self.envelope.trace_id}{len(self.envelope.output):02x}"

    def _announce(self, item: Object) -> None:
        index = len(self.envelope.output)
        self.envelope.emit("response.output_item.added", {"output_index": index, "item": item})
        self.envelope.output.append(item)

    def _deliver(self, index: int, item: Object) -> None:
        self.envelope.emit("response.output_item.done", {"output_index": index, "item": item})
        self.envelope.output[index] = item

    def _open(self, kind: TextKind) -> TextItem:
        if self._text_item and self._text_item.kind == kind and not self._queue:
            return self._text_item
        self.close_text_item()
        is_reasoning = kind == "reasoning_summary_text"
        self._has_message |= not is_reasoning
        text_item = TextItem(
            kind, len(self.envelope.output), self._item_id("rs" if is_reasoning else "msg")
        )
        self._announce(text_item.item("in_progress"))
        self._text_item = text_item
        return text_item

    def _open_part(self, text_item: TextItem) -> None:
        text_item.has_part = True
        fields = text_item.location | {"part": text_item.part()}
        self.envelope.emit(f"response.{text_item.part_event}.added", fields)

    def write(self, kind: TextKind, text: str) -> None:
        """Appends text to the open item of this kind, or to a new one."""
        if not text:
            return
        self.envelope.output_bytes += len(text.encode())
        if self.compacts:
            if kind == "output_text":
                self._summary.append(text)
            return
        tokens = b""
        if self.logprobs:
            if kind == "output_text":
                tokens = self.logprobs.take(text)
            else:
                self.logprobs.note_other()
        if kind == "reasoning_summary_text" and (queued := self._queued()):
            queued.pieces.append(text)
        else:
            self._append(self._open(kind), text, tokens)

    def write_late_logprobs(self, tokens: bytes) -> None:
        """Sends the tokens of text that has gone out, in a delta of their own."""
        if tokens and self._text_item and self._text_item.kind == "output_text":
            self._append(self._text_item, "", tokens)

    def _append(self, text_item: TextItem, text: str, tokens: bytes = b"") -> None:
        if not text_item.has_part:
            self._open_part(text_item)
        text_item.text.extend(text)
        kind = f"response.{text_item.kind}.delta"
        logprobs = text_item.add_tokens(tokens) if tokens else text_item.logprobs
        if not self.envelope.groups_deltas:
            self.envelope.emit(kind, {**text_item.location, "delta": text, **logprobs})
        elif text:
            self.envelope.emit_grouped(kind, text_item.index, text)

    def has_answer(self) -> bool:
        """Whether there is a message, a summary or a call."""
        return self._has_message or self.has_call or bool(self._summary)

    def _awaits_phase(self) -> bool:
        is_message = self._text_item is not None and not self._text_item.is_reasoning
        return is_message and not self.has_call and bool(self.tools.client_tools)

    def _queued(self) -> QueuedReasoning | None:
        if not self._queue and self._awaits_phase():
            self._queue.append(QueuedReasoning())
        return self._queue[-1] if self._queue else None

    def start_reasoning(self) -> None:
        """Makes the reasoning that follows an item of its own."""
        if self._awaits_phase():
            self._queue.append(QueuedReasoning())
        else:
            self.close_text_item()

    def write_reasoning(self, spelling: str, text: str) -> None:
        """`spelling` is how the upstream wrote the text, and so how it gets it back."""
        if text:
            self.write("reasoning_summary_text", text)
            state = self.reasoning_state()
            if state.get("kind", "details") == "details":  # which says that they hold all the text
                state["kind"] = spelling

    def reasoning_state(self) -> Object:
        """What the upstream will need back with the current reasoning item."""
        if self.compacts:
            return {}
        return (self._queued() or self._open("reasoning_summary_text")).state

    def seal_reasoning(self, state: Object) -> str | GrowingText | Raw:
        """The `encrypted_content` that brings this state back to the same issuer. It is emptied."""
        state |= self._origin
        return self.envelope.shortened(self._sealer.seal(REASONING, state))

    def cite(self, url: str, title: str, start: int, end: int) -> None:
        """Adds a URL citation to the open message, if there is one."""
        text_item = self._text_item
        if url and text_item and text_item.kind == "output_text":
            note = {
                "type": "url_citation",
                "url": url,
                "title": title,
                "start_index": start,
                "end_index": end,
            }
            fields = {"annotation_index": len(text_item.annotations), "annotation": note}
            self.envelope.emit("response.output_text.annotation.added", text_item.location | fields)
            text_item.annotations.append(note)

    def _phase(self) -> str:
        return "commentary" if self.has_call else "final_answer"

    def close_text_item(self, status: str = "completed") -> None:
        """Closes the open message or reasoning item, and delivers the reasoning behind it."""
        queue, self._queue = self._queue, []
        for queued in queue:
            self._close_open_item("completed")
            text_item = self._open("reasoning_summary_text")
            text_item.state = queued.state
            if queued.pieces:
                self._append(text_item, "".join(queued.pieces))
        self._close_open_item(status)

    def _close_open_item(self, status: str) -> None:
        text_item, self._text_item = self._text_item, None
        if not text_item:
            return
        text_item.shorten(self.envelope)
        if text_item.has_part:
            whole = {"refusal" if text_item.kind == "refusal" else "text": text_item.shown}
            self.envelope.emit(
                f"response.{text_item.kind}.done", text_item.location | whole | text_item.logprobs
            )
            self.envelope.emit(
                f"response.{text_item.part_event}.done",
                text_item.location | {"part": text_item.part()},
            )
        item = text_item.item(status, self._phase())
        if text_item.is_reasoning and status == "completed":
            state = text_item.state
            state.setdefault("text", "" if state.get("kind") == "details" else text_item.text)
            item["encrypted_content"] = self.seal_reasoning(state)
        self._deliver(text_item.index, item)

    def claim_call_id(self, given: str) -> str:
        """The upstream's call id, or a new one if that is empty or taken."""
        if not given or given in self._call_ids:
            given = f"call_{self.envelope.trace_id[-20:]}{len(self._call_ids):02x}"
        self._call_ids.add(given)
        return given

    def expect_call(self) -> None:
        """A call is certain, so the message before it is commentary."""
        self.has_call = True
        if self._queue:
            self.close_text_item()

    def leave_out_cut_call(self) -> None:
        """For a built-in call, which has no valid item that a client would not run."""
        self.expect_call()
        self._has_cut_call = True

    def start_call(
        self, call_id: str, name: str, is_raw: bool, fitted: Object
    ) -> OutputCall | None:
        """Announces a call. None while a summary is being written."""
        if self.compacts:
            return None
        self.close_text_item()
        client_tool = self.tools.client_tool(name)
        item_id = self._item_id(id_prefix(client_tool))
        call = OutputCall(len(self.envelope.output), item_id, call_id, client_tool, is_raw)
        if fitted:
            call.set_fitted(fitted, self.envelope)
        self._announce(call.item("in_progress"))
        self.calls.append(call)
        return call

    def extend_call(self, call: OutputCall | None, fragment: str) -> None:
        """Sends more of a call's arguments."""
        if call and fragment:
            call.extend(fragment, self.envelope)

    def close(self, incomplete_reason: str) -> None:
        """Ends every item, and the response. An empty reason means that it is complete."""
        if self.compacts:
            self._close_compaction(incomplete_reason)
            return
        # Some servers report a cut call as a finished one.
        if not incomplete_reason and (
            self._has_cut_call or any(call.is_truncated() for call in self.calls)
        ):
            incomplete_reason = "max_output_tokens"
        status = "incomplete" if incomplete_reason else "completed"
        for call in self.calls:
            is_last = call.index == len(self.envelope.output) - 1 and not self._has_cut_call
            may_be_cut = incomplete_reason and call.client_tool.kind != "built_in"
            if may_be_cut and (is_last or call.is_truncated() or is_blank(call.arguments())):
                call.cut(self.envelope)
                continue
            call.complete(self.envelope)
            self._deliver(call.index, call.item("completed"))
        self.close_text_item(status)
        if not self.calls and not self._has_message:
            self._open_part(self._open("output_text"))
            self.close_text_item(status)
        self.calls = []
        self.envelope.incomplete_reason = incomplete_reason
        self.envelope.finalize(status)

    def _close_compaction(self, incomplete_reason: str) -> None:
        summary = "".join(self._summary)
        if incomplete_reason or is_blank(summary):
            self.abort_with_message("The model's summary was cut short or empty.")
            return
        sealed = self.envelope.shortened(self._sealer.seal(self._summary_prefix, {"text": summary}))
        item = {"type": "compaction", "id": self._item_id("cmp"), "encrypted_content": sealed}
        self._announce(item)
        self._deliver(len(self.envelope.output) - 1, item)
        self.envelope.finalize("completed")

    def mark_failed(self) -> None:
        """Fails the response. Open items get no `done` event."""
        for call in self.calls:
            call.cut(self.envelope)
        if self._text_item:
            self._text_item.shorten(self.envelope)
            self.envelope.output[self._text_item.index] = self._text_item.item(
                "incomplete", self._phase()
            )
        self.calls, self._text_item = [], None
        self.envelope.finalize("failed")

    def discard(self) -> None:
        """Frees the output."""
        self.calls, self._text_item, self._queue, self._summary = [], None, [], []
        self._call_ids.clear()
        self.logprobs = None
        self.envelope.discard()

    def abort(self, cause: bytes) -> None:
        """Fails the response. `cause` is an upstream-style error body."""
        self.mark_failed()
        self.envelope.cause = cause[:_MAX_CAUSE]

    def abort_with_message(self, message: str) -> None:
        """Fails the response for a fault that the gateway found in the reply."""
        self.abort(encode({"error": {"message": message}}))
