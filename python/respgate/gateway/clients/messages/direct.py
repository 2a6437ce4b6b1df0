"""A Messages client on a Messages route. Signatures travel sealed, so that none reaches another
model after a change of route."""

from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from respgate.codec import json
from respgate.codec.json import Object, array_of, object_of, text_of
from respgate.codec.vocabulary import REASONING
from respgate.gateway.clients.direct import DirectReply, Seals, Splice, decode_event
from respgate.gateway.clients.direct_effort import fit_messages
from respgate.gateway.clients.messages.request import (
    THINKING_BLOCKS,
    Block,
    MessagesRequest,
    inner_blocks,
)
from respgate.gateway.clients.messages.writer import PING, event
from respgate.gateway.clients.request import ABSENT, is_string
from respgate.gateway.routing import block_binding

_MIN_BUDGET = 1024
_SIGNATURE_MEMBERS = {"thinking": "signature", "redacted_thinking": "data"}


def splice(request: MessagesRequest, edit: Splice, seals: Seals, keeps_reasoning: bool) -> None:
    """Opens the route's own signatures, drops the others, and fits the cache markers."""
    if request.max_tokens:
        limit = edit.clamp_output("max_tokens", request.max_tokens)
        thinking = request.field("thinking", Object)
        if limit < request.max_tokens and limit <= (json.count_of(thinking, "budget_tokens") or 0):
            edit.members["thinking"] = thinking | {
                "budget_tokens": max(limit * 3 // 4, _MIN_BUDGET)
            }
    edit.fit_top_level_marker()
    for name, markers in (
        ("system", [block.cache_control for block in request.system]),
        ("tools", [tool.cache_control for tool in request.tools]),
    ):
        for position, marker in enumerate(markers):
            if not edit.takes_marker(marker):
                edit.fit_markers(edit.entry(name, position))
    emptied: set[int] = set()
    opens_loop, loop_lost_thinking, sends_thinking = True, False, False
    for position, message in enumerate(request.messages):
        blocks = message.blocks
        if not all(_takes_markers(block, edit) for block in blocks):
            edit.fit_markers(edit.entry("messages", position))
        if message.role == "user" and not any(block.type == "tool_result" for block in blocks):
            opens_loop, loop_lost_thinking = True, False
        if message.role != "assistant":
            continue
        if any(block.type in THINKING_BLOCKS for block in blocks):
            decoded = edit.entry("messages", position)
            opened: list[Object] = []
            kept = [b for b in decoded["content"] if _unseal(b, seals, keeps_reasoning, opened)]
            if opened and position and (instruction := text_of(opened[0], "instruction")):
                _append_text(edit.entry("messages", position - 1), instruction)
            if len(kept) < len(blocks):
                edit.drop("messages.thinking")
            decoded["content"] = kept
            emptied |= set() if kept else {position}
            has_thinking = any(block["type"] in THINKING_BLOCKS for block in kept)
            sends_thinking |= has_thinking
            loop_lost_thinking |= opens_loop and bool(kept) and not has_thinking
        opens_loop &= position in emptied
    edit.remove_entries("messages", emptied)
    if loop_lost_thinking and text_of(request.field("thinking", Object), "type") == "enabled":
        _stop_thinking(request, edit)
    fit_messages(request, edit)
    if sends_thinking and block_binding.applies(edit.dialect.quirks):
        _add_block_binding(request, edit)


def _add_block_binding(request: MessagesRequest, edit: Splice) -> None:
    """These models think adaptively unless told otherwise, so saying so changes nothing."""
    thinking = edit.members.get("thinking")
    if not isinstance(thinking, dict):
        thinking = request.field("thinking", Object) or {"type": "adaptive"}
    if "thinking" not in edit.dialect.quirks.rejects and (
        bound := block_binding.added_to(thinking)
    ):
        edit.members["thinking"], edit.adds_block_binding = bound, True


def _takes_markers(block: Block, edit: Splice) -> bool:
    if block.type == "tool_result" and not is_string(block.content):
        inner = inner_blocks(block.content, "messages")
        return all(edit.takes_marker(each.cache_control) for each in (block, *inner))
    return edit.takes_marker(block.cache_control)


def _append_text(message: Object, text: str) -> None:
    """Restores what the codec added to the request that a signature covers."""
    content = message["content"]
    blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
    message["content"] = [*blocks, {"type": "text", "text": text}]


def _unseal(block: Object, seals: Seals, keeps_reasoning: bool, opened: list[Object]) -> bool:
    """Whether the block stays. Adds what its seal holds to `opened`.

    A signature that was never sealed may be the provider's own.
    """
    if not (member := _SIGNATURE_MEMBERS.get(block["type"])):
        return True
    given = text_of(block, member)
    if keeps_reasoning and given.startswith(REASONING) and (state := seals.open(given)):
        opened.append(state)
        # The codec's seals hold the whole block, which the client may have been shown otherwise.
        if state.get("kind") == "redacted_thinking":
            block.clear()
            block["type"], member = "redacted_thinking", "data"
        elif "text" in state:
            block["thinking"] = state["text"]
        block[member] = text_of(state, "signature")
        return True
    return keeps_reasoning and bool(given) and not given.startswith(REASONING)


def _stop_thinking(request: MessagesRequest, edit: Splice) -> None:
    """A tool loop that began without a thinking block cannot go on with a thinking budget."""
    edit.members.pop("thinking", None)
    edit.members |= edit.dialect.efforts["none"].fields
    edit.drop("thinking")
    management = request.field("context_management", Object)
    if edits := array_of(management, "edits"):
        others = [e for e in edits if not text_of(e, "type").startswith("clear_thinking")]
        edit.members["context_management"] = management | {"edits": others}


class _Delta(Struct, gc=False):
    text: Raw = ABSENT
    thinking: Raw = ABSENT
    partial_json: Raw = ABSENT
    signature: str | None = None
    stop_reason: str | None = None
    container: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    message: Object | None = None
    content_block: Object | None = None
    usage: Object | None = None
    error: Any = None


class _TextDelta(Struct, forbid_unknown_fields=True, gc=False):
    type: str
    text: str = ""
    thinking: str = ""
    partial_json: str = ""


class _TextEvent(Struct, forbid_unknown_fields=True, gc=False):
    type: Literal["content_block_delta"]
    index: int
    delta: _TextDelta


_EVENT = msgspec.json.Decoder(_Event)
_TEXT_EVENT = msgspec.json.Decoder(_TextEvent)


class MessagesDirectReply(DirectReply):
    """Forwards Messages events. A block's signature goes out sealed, just before the block ends."""

    def __init__(self, public_name: str, stream: bool, seals: Seals) -> None:
        super().__init__(public_name, stream, seals)
        self._hosted: list[Any] = []
        self._signatures: dict[int, list[str]] = {}  # of the open thinking blocks, by index

    def _read_text_run(self, payloads: list[bytes]) -> bytes | None:
        try:
            deltas = [found.delta for found in map(_TEXT_EVENT.decode, payloads)]
        except (ValueError, RecursionError):
            return None
        text = "".join([delta.text + delta.thinking + delta.partial_json for delta in deltas])
        self._count_output(Raw(json.encode(text)))
        head = b"event: content_block_delta\ndata: "
        return b"".join((head, (b"\n\n" + head).join(payloads), b"\n\n"))

    def _read_each(self, payloads: list[bytes]) -> bytes:
        events = []
        for payload in payloads:
            if self.ended:
                break
            found: _Event | None = decode_event(_EVENT, payload)
            if found is None or not found.type.replace("_", "").isalnum():
                if payload != b"[DONE]":
                    self._fail("The upstream sent something that is not a Messages event.")
            elif found.type == "error" or found.error:
                self._fail_with(payload)
            elif (changed := self._read(found, payload)) is None:
                events.append(b"event: %b\ndata: %b\n\n" % (found.type.encode(), payload))
            else:
                events.append(changed)
        return b"".join(events)

    def _read(self, found: _Event, payload: bytes) -> bytes | None:
        """What goes out in the event's place, or None if it goes as it came."""
        match found.type:
            case "content_block_delta" if delta := found.delta:
                for text in (delta.text, delta.thinking, delta.partial_json):
                    if text is not ABSENT:
                        self._count_output(text)
                if delta.signature is not None:
                    self._signatures.setdefault(found.index, []).append(delta.signature)
                    self._kept_bytes += len(payload)
                    if not is_string(delta.thinking):
                        return b""
                    thinking = {"type": "thinking_delta", "thinking": delta.thinking}
                    return event(found.type, index=found.index, delta=thinking)
            case "content_block_start" if block := found.content_block:
                self._has_output = True
                if block.get("type") == "thinking":
                    self._signatures[found.index] = [text_of(block, "signature")]
                    self._kept_bytes += len(payload)
                    block["signature"] = ""
                elif not self._read_block(block):
                    return None
                return event(found.type, index=found.index, content_block=block)
            case "content_block_stop" if found.index in self._signatures:
                sealed = self._seals.seal({"signature": "".join(self._signatures.pop(found.index))})
                signature = {"type": "signature_delta", "signature": sealed}
                closing = event("content_block_delta", index=found.index, delta=signature)
                return closing + event(found.type, index=found.index)
            case "message_start" if message := found.message:
                self._read_message(message)
                return event(found.type, message=message | {"model": self._public_name})
            case "message_delta":
                self._meter.read_messages(found.usage or {})
                self._note_container(found.delta and found.delta.container)
                if found.delta and (reason := found.delta.stop_reason) and reason != "null":
                    self._record_reason(reason)
            case "message_stop":
                self._finish_stream(has_marker=True)
                self._last = b"event: message_stop\ndata: %b\n\n" % payload
                return b""
        return None

    def _read_message(self, message: Object) -> None:
        for block in array_of(message, "content"):
            self._output_bytes += len(json.encode(block))
            self._read_block(block)
        self._note_container(message.get("container"))
        self._meter.read_messages(object_of(message, "usage"))

    def _note_container(self, container: Any) -> None:
        if container:
            self._keep_hosted({"container": container})

    def _keep_hosted(self, value: Any) -> None:
        self._hosted.append(value)
        self._kept_bytes += len(json.encode(value))

    def hosted_output(self) -> bytes:
        """What may name the containers and files that the provider's tools made."""
        return json.encode(self._hosted)[1:-1]

    def _read_block(self, block: Any) -> bool:
        """Seals its signature. False if it has none."""
        kind = text_of(block, "type")
        if kind.endswith("code_execution_tool_result") or kind == "container_upload":
            self._keep_hosted(block)
        if member := _SIGNATURE_MEMBERS.get(kind):
            block[member] = self._seals.seal({"signature": text_of(block, member)})
        return bool(member)

    def _finish_stream(self, has_marker: bool) -> None:
        if self._status:
            self.ended, self._last = True, event("message_stop")
        else:
            self._fail("The upstream's reply ended before it was complete.")

    def _read_whole(self, body: Object) -> bool:
        self._read_message(body)
        self._record_reason(text_of(body, "stop_reason"))
        return isinstance(body.get("content"), list)

    def heartbeat(self) -> bytes:
        return PING
