"""A Chat client on a Chat route. Reasoning that the route needs back is kept by call id."""

import operator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from respgate.codec import json
from respgate.codec.dialect import Quirks
from respgate.codec.documents import file_value
from respgate.codec.fields import unsupported
from respgate.codec.json import GrowingText, Object, array_of, object_of, text_of
from respgate.codec.reasoning_details import merge_detail
from respgate.codec.vocabulary import NEEDS_RESPONSES
from respgate.gateway import large_json
from respgate.gateway.clients.chat.request import ChatRequest, Message, parts_of
from respgate.gateway.clients.chat.writer import DONE, KEEP_ALIVE
from respgate.gateway.clients.direct import (
    DirectReply,
    Seals,
    Splice,
    decode_event,
)
from respgate.gateway.clients.direct_effort import fit_chat
from respgate.gateway.clients.request import ABSENT, is_given

_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
_MAX_CHOICES = 128  # OpenAI's limit
_TEXT_FIELDS = ("reasoning_content", "reasoning")


def splice(
    request: ChatRequest,
    edit: Splice,
    quirks: Quirks,
    seals: Seals,
    kept: dict[int, list[str]],
    keeps_reasoning: bool,
) -> None:
    """Asks for the usage that billing needs, restores reasoning, and fits the cache markers."""
    if request.stream and "stream_options" not in quirks.rejects:
        options = request.field("stream_options", Object) or {}
        edit.members["stream_options"] = options | {"include_usage": True}
    if request.max_tokens:
        given = [name for name in _LIMIT_FIELDS if is_given(edit.members.pop(name, ABSENT))]
        # `max_tokens` is only the default spelling, so the client's own then stands.
        name = given[-1] if given and quirks.max_tokens_field == "max_tokens" else None
        edit.clamp_output(name or quirks.max_tokens_field, request.max_tokens)
    has_tools = request.tools or is_given(request.root.get("functions", ABSENT))
    if has_tools and quirks.takes_tools != "yes":
        _admit_tools(request, edit)
    else:
        fit_chat(request, edit)
    edit.fit_top_level_marker()
    if request.facts.has_cache_markers:
        _fit_markers(request, edit)
    elif quirks.cache_control:
        _add_marker(request, edit)
    if request.has_files and quirks.file_part != "file":
        _rewrite_files(request, edit)
    for position, message in enumerate(request.messages):
        if message.role != "assistant":
            continue
        calls, found = message.tool_calls, kept.get(position, [])
        needs_filler = quirks.reasoning_required or calls and quirks.missing_signature
        if found or message.reasoning_details or needs_filler or not keeps_reasoning:
            decoded = edit.entry("messages", position)
            _restore(decoded, message, found, seals, edit, keeps_reasoning)
            _fill_in(decoded, quirks)


def _admit_tools(request: ChatRequest, edit: Splice) -> None:
    dialect, asked = edit.dialect, request.setting("reasoning_effort")
    if dialect.quirks.takes_tools == "no":
        raise unsupported("tools", NEEDS_RESPONSES)
    if asked != "none" and (asked or dialect.quirks.thinks_by_default):
        edit.drop("reasoning_effort")
    edit.members |= dialect.efforts["none"].fields


def _rewrite_files(request: ChatRequest, edit: Splice) -> None:
    kind = edit.dialect.quirks.file_part
    for position, message in enumerate(request.messages):
        if any(part.type == "file" for part in parts_of(message, "messages")):
            for part in edit.entry("messages", position)["content"]:
                file = object_of(part, "file")
                if part["type"] == "file" and (url := file.get("file_data")):
                    del part["file"]
                    part |= {"type": kind, kind: file_value(kind, file.get("filename"), url)}


def _add_marker(request: ChatRequest, edit: Splice) -> None:
    """As the codec does, for a prompt that is likely to be sent again."""
    has_answer = any(message.role == "assistant" for message in request.messages)
    is_reused = has_answer or request.field("prompt_cache_key", str)
    if is_reused and "default" in edit.dialect.cache_ttls:
        edit.members.setdefault("cache_control", {"type": "ephemeral"})


def _fit_markers(request: ChatRequest, edit: Splice) -> None:
    for position, tool in enumerate(request.tools):
        if not edit.takes_marker(tool.cache_control):
            edit.fit_markers(edit.entry("tools", position))
    for position, message in enumerate(request.messages):
        markers = (message.cache_control, *(p.cache_control for p in parts_of(message, "messages")))
        if not all(map(edit.takes_marker, markers)):
            edit.fit_markers(edit.entry("messages", position))


def _restore(
    decoded: Object, message: Message, found: list[str], seals: Seals, edit: Splice, keeps: bool
) -> None:
    """Puts back what this route wrote, and takes out the signatures that another one did."""
    sealed = message.seals or found
    if keeps and not sealed:
        return
    removed = [decoded.pop("reasoning_details", None)]
    removed += (call.pop("extra_content", None) for call in array_of(decoded, "tool_calls"))
    states = [state for state in map(seals.open, sealed if keeps else ()) if state]
    if not states and (sealed or any(removed)):
        edit.drop("messages.reasoning_details")
    extras: Object = {}
    for state in states:
        if details := array_of(state, "details"):
            decoded.setdefault("reasoning_details", []).extend(details)
        extras |= object_of(state, "extras")
        if state.get("kind") in _TEXT_FIELDS and not any(map(decoded.get, _TEXT_FIELDS)):
            decoded[state["kind"]] = text_of(state, "text")
    for call in array_of(decoded, "tool_calls"):
        if extra := object_of(extras, call["id"]):
            call["extra_content"] = extra


def _fill_in(decoded: Object, quirks: Quirks) -> None:
    """The stand-ins that a provider takes for reasoning that is lost."""
    if quirks.reasoning_required and not decoded.get("reasoning_content"):
        decoded["reasoning_content"] = decoded.pop("reasoning", None) or ""
    calls = array_of(decoded, "tool_calls")
    if calls and quirks.missing_signature and not any(call.get("extra_content") for call in calls):
        calls[0]["extra_content"] = {"google": {"thought_signature": quirks.missing_signature}}


class _Delta(Struct, gc=False):
    content: Raw = ABSENT
    refusal: Raw = ABSENT
    reasoning_content: str | None = None
    reasoning: Any = None
    reasoning_details: Any = None
    tool_calls: list[Object] | None = None
    function_call: Raw = ABSENT
    audio: Raw = ABSENT


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    usage: Object | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    type: Any = None
    model: Raw = ABSENT
    choices: list[_Choice] | None = None
    usage: Object | None = None
    x_groq: Object | None = None
    service_tier: str | None = None
    error: Any = None


class _TextDelta(Struct, forbid_unknown_fields=True, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    role: str | None = None
    refusal: None = None
    tool_calls: None = None
    function_call: None = None


class _TextChoice(Struct, gc=False):
    delta: _TextDelta
    finish_reason: None = None
    usage: None = None
    error: None = None


class _TextChunk(Struct, gc=False):
    """A chunk that holds text or reasoning, and nothing else that is read."""

    model: Raw
    choices: tuple[_TextChoice]
    usage: None = None
    x_groq: None = None
    error: None = None


_TEXT_CHUNKS = msgspec.json.Decoder(_TextChunk)
_CHUNK = msgspec.json.Decoder(_Chunk)
_MEMBERS = msgspec.json.Decoder(dict[str, Raw])


class ChatDirectReply(DirectReply):
    """Forwards Chat chunks. `hides_usage` leaves out the one that only billing asked for."""

    def __init__(
        self,
        public_name: str,
        stream: bool,
        seals: Seals,
        hides_usage: bool,
        needs_text: bool,
        choices: int,
    ) -> None:
        super().__init__(public_name, stream, seals)
        self.first_call_id = ""
        self._hides_usage = hides_usage
        self._needs_text = needs_text  # the provider wants its reasoning back, signed or not
        self._our_model = b'"model":' + json.encode(public_name)
        self._choices = self._unfinished = choices
        self._last_choice = b""  # the latest chunk that had one
        self._has_sent_seal = False
        self._tier: str | None = None
        self._reasoning = GrowingText()
        self._spelling = ""
        self._details: list[Object] = []
        self._extras: Object = {}
        self._arguments = bytearray()  # of all the calls
        self._call_ids: dict[str, str] = {}  # by index

    def _read_text_run(self, payloads: list[bytes]) -> bytes | None:
        """None unless every chunk holds only text, and names the same model once."""
        try:
            chunks = [*map(_TEXT_CHUNKS.decode, payloads)]
        except (ValueError, RecursionError):
            return None
        events = b"data: %b\n\n" % b"\n\ndata: ".join(payloads)
        pieces = events.split(b'"model":%b' % chunks[0].model)
        if len(pieces) != len(chunks) + 1:
            return None
        deltas = [chunk.choices[0].delta for chunk in chunks]
        joined = (
            "".join(filter(None, map(operator.attrgetter(name), deltas)))
            for name in ("content", *_TEXT_FIELDS)
        )
        content, reasoning_content, reasoning = joined
        self._read_delta(_Delta(Raw(json.encode(content)), ABSENT, reasoning_content, reasoning))
        return self._our_model.join(pieces)

    def _read_each(self, payloads: list[bytes]) -> bytes:
        kept = []
        for payload in payloads:
            if payload == b"[DONE]":
                self._finish_stream(has_marker=True)
            elif (chunk := decode_event(_CHUNK, payload)) is None:
                self._fail("The upstream sent something that is not a Chat chunk.")
            elif self._read(chunk, payload):
                if self._status and (self._details or self._extras) and not self._has_sent_seal:
                    payload = self._with_seal(payload)
                kept.append(
                    payload if chunk.model is ABSENT else self._renamed(payload, chunk.model)
                )
            if self.ended:
                break
        return b"data: %b\n\n" % b"\n\ndata: ".join(kept) if kept else b""

    def _with_seal(self, payload: bytes) -> bytes:
        chunk = json.decode_object(payload.decode(errors="replace"))
        return json.encode(chunk) if chunk and self._add_seal(chunk, "delta") else payload

    def _add_seal(self, body: Object, member: str) -> bool:
        """Beside signatures, so that when they come back, it is known which route made them."""
        self._has_sent_seal = True
        choices = array_of(body, "choices")
        is_signed = any(detail.get("signature") or detail.get("data") for detail in self._details)
        if not ((is_signed or self._extras) and self._choices == len(choices) == 1):
            return False
        message = choices[0][member] = object_of(choices[0], member)
        ours = (
            {"type": "reasoning.encrypted", "data": sealed, "index": len(self._details)}
            for sealed in self.sealed_reasoning()
        )
        message["reasoning_details"] = [*array_of(message, "reasoning_details"), *ours]
        return True

    def _renamed(self, payload: bytes, model: Raw) -> bytes:
        # A lone match is the top level's. Replacing it takes a third of the time of re-encoding.
        theirs = b'"model":%b' % model
        if payload.count(b'"model"') == 1 and theirs in payload:
            return payload.replace(theirs, self._our_model)
        members = decode_event(_MEMBERS, payload)
        return json.encode(members | {"model": self._public_name})

    def _read(self, chunk: _Chunk, payload: bytes) -> bool:
        """Whether the chunk goes to the client."""
        if chunk.error:
            self._fail_with(payload)
            return False
        if usage := chunk.usage or chunk.x_groq and object_of(chunk.x_groq, "usage"):
            self._meter.read_openai(usage)
        if chunk.service_tier != self._tier:
            self._tier = chunk.service_tier
            self._meter.read_tier({"service_tier": self._tier})
        for choice in chunk.choices or ():
            self._last_choice = payload
            if choice.error:
                self._fail_with(json.encode({"error": choice.error}))
                return False
            if delta := choice.delta or choice.message:
                self._read_delta(delta)
            if choice.finish_reason and choice.finish_reason != "null":
                self._unfinished -= 1
                self._record_reason(choice.finish_reason)
            if choice.usage:
                self._meter.read_openai(choice.usage)
        if self._status == "failed":
            self._fail(f"The upstream stopped with finish_reason '{_reason_in(chunk)[:100]}'.")
            return False
        return bool(chunk.choices) or not (
            chunk.usage and self._hides_usage or chunk.type == "ping"
        )

    def _read_delta(self, delta: _Delta) -> None:
        for text in (delta.content, delta.refusal, delta.function_call, delta.audio):
            if text is not ABSENT:
                self._count_output(text)
        if (reasoning := delta.reasoning_content or delta.reasoning) and type(reasoning) is str:
            self._has_output = True
            self._output_bytes += len(reasoning.encode())
            if self._needs_text:
                self._reasoning.extend(reasoning)
                self._kept_bytes += len(reasoning)
                self._spelling = "reasoning_content" if delta.reasoning_content else "reasoning"
        if type(delta.reasoning_details) is list:
            self._has_output = True
            for detail in delta.reasoning_details:
                if type(detail) is dict:
                    merge_detail(self._details, detail)
                    self._kept_bytes += len(json.encode(detail))
        for call in delta.tool_calls or ():
            self._has_output = True
            arguments, index = text_of(call.get("function"), "arguments"), str(call.get("index"))
            self._output_bytes += len(encoded := arguments.encode())
            self._arguments += encoded
            self._kept_bytes += len(encoded if len(call) <= 2 else json.encode(call))
            call_id = self._call_ids[index] = text_of(call, "id") or self._call_ids.get(index, "")
            self.first_call_id = self.first_call_id or call_id
            if extra := object_of(call, "extra_content"):
                self._extras[call_id] = extra

    def _finish_stream(self, has_marker: bool) -> None:
        if self._unfinished <= 0 or has_marker and self._status:
            self.ended, self._last = True, DONE
        elif has_marker and self._last_choice:
            self.ended, self._last = True, self._finishing_chunk() + DONE
        else:
            self._fail("The upstream's reply ended before it was complete.")

    def _finishing_chunk(self) -> bytes:
        """Snowflake gives no `finish_reason`, without which clients take a stream for cut."""
        reason = "tool_calls" if self._call_ids else "stop"
        reason = "length" if json.is_truncated(self._arguments.decode()) else reason
        self._record_reason(reason)
        last = decode_event(_MEMBERS, self._last_choice)
        chunk = {name: last[name] for name in ("id", "object", "created") if name in last}
        choices = [
            {"index": n, "delta": {}, "finish_reason": reason}
            for n in range(min(self._choices, _MAX_CHOICES))
        ]
        chunk |= {"model": self._public_name, "choices": choices}
        self._add_seal(chunk, "delta")
        return b"data: %b\n\n" % json.encode(chunk)

    def _read_whole(self, body: Object) -> bool:
        payload = large_json.encode(body, self._received)
        if chunk := decode_event(_CHUNK, payload):
            self._read(chunk, payload)
        self._status = self._status or "completed"
        if self._last_choice:
            self._add_seal(body, "message")
        return bool(self._last_choice)

    def heartbeat(self) -> bytes:
        return KEEP_ALIVE

    def sealed_reasoning(self) -> list[str]:
        """In the form in which the codec seals it, so that either can restore it."""
        if not (self._details or self._extras or self._reasoning.escaped):
            return []
        text = {"text": self._reasoning, "kind": self._spelling}
        try:
            return [self._seals.seal(text | {"details": self._details, "extras": self._extras})]
        except (ValueError, RecursionError):  # it nests too deeply
            return []


def _reason_in(chunk: _Chunk) -> str:
    return next((c.finish_reason for c in chunk.choices or () if c.finish_reason), "")
