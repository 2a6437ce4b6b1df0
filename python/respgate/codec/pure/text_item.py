"""The message or reasoning item that is being written."""

from typing import Literal

from msgspec import Raw

from respgate.codec.json import GrowingText, Object
from respgate.codec.pure.envelope import Envelope

TextKind = Literal["output_text", "refusal", "reasoning_summary_text"]


class TextItem:
    """An item with one part, whose text arrives in deltas."""

    def __init__(self, kind: TextKind, index: int, item_id: str) -> None:
        self.kind = kind
        self.index = index
        self.item_id = item_id
        self.is_reasoning = kind == "reasoning_summary_text"
        self.part_event = "reasoning_summary_part" if self.is_reasoning else "content_part"
        position = "summary_index" if self.is_reasoning else "content_index"
        self.location: Object = {"item_id": item_id, "output_index": index, position: 0}
        self.logprobs: Object = {"logprobs": []} if kind == "output_text" else {}
        self._tokens = bytearray()  # in `logprobs` once the text has ended
        self.has_part = False
        self.text = GrowingText()
        self.shown: str | GrowingText | Raw = ""  # the text, once it has ended
        self.annotations: list[Object] = []
        self.state: Object = {}  # what the upstream needs back; sealed with the text

    def add_tokens(self, tokens: bytes) -> Object:
        """Takes log probabilities, joined by commas. Returns them as a delta has them."""
        self._tokens += b"," + tokens if self._tokens else tokens
        return {"logprobs": [Raw(tokens)]}

    def shorten(self, envelope: Envelope) -> None:
        """For an item that grows no more."""
        self.shown = envelope.shortened(self.text)
        self.annotations = envelope.shortened_list(self.annotations)
        if tokens := self._tokens:
            is_long = envelope.is_long(len(tokens))
            inside = envelope.long_texts.set_aside(tokens) if is_long else tokens
            self.logprobs = {"logprobs": [Raw(inside)]}

    def part(self) -> Object:
        """The content or summary part as it stands."""
        text = self.shown
        if self.kind == "output_text":
            return {
                "type": self.kind,
                "text": text,
                "annotations": self.annotations,
                **self.logprobs,
            }
        return (
            {"type": "summary_text", "text": text}
            if self.is_reasoning
            else {"type": "refusal", "refusal": text}
        )

    def item(self, status: str, phase: str = "") -> Object:
        """The output item as it stands."""
        parts = [self.part()] if self.has_part else []
        if self.is_reasoning:
            return {"type": "reasoning", "id": self.item_id, "summary": parts}
        return {
            "type": "message",
            "id": self.item_id,
            "status": status,
            "role": "assistant",
            **({"phase": phase} if phase else {}),
            "content": parts,
        }
