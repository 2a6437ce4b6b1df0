"""A Chat Completions request, decoded as far as its parts."""

import functools
from typing import Any

from msgspec import Raw, Struct

from respgate.codec.fields import required
from respgate.codec.json import Object, array_of, text_of
from respgate.codec.vocabulary import REASONING
from respgate.gateway.clients.request import ABSENT, ClientRequest, is_given, is_string, start_of
from respgate.gateway.large_json import decode
from respgate.ids import is_upload

SYSTEM_ROLES = ("system", "developer")
MEDIA_PARTS = ("image_url", "video_url", "audio_url", "input_audio")


class Part(Struct, gc=False):
    """A content part. Its `type` names the member that holds its value."""

    type: str
    text: Raw = ABSENT
    refusal: Raw = ABSENT
    image_url: Raw = ABSENT
    video_url: Raw = ABSENT
    audio_url: Raw = ABSENT
    input_audio: Raw = ABSENT
    file: Raw = ABSENT
    file_id: Raw = ABSENT  # where Mistral has it
    cache_control: Object | None = None
    prompt_cache_breakpoint: Object | None = None


class Function(Struct, gc=False):
    """What a call runs: `arguments` for a function, `input` for a custom tool."""

    name: str
    arguments: Raw = ABSENT
    input: Raw = ABSENT


class ToolCall(Struct, gc=False):
    """One entry of an assistant message's `tool_calls`."""

    id: str
    function: Function | None = None
    custom: Function | None = None
    extra_content: Raw = ABSENT
    cache_control: Object | None = None


class Message(Struct, gc=False):
    """One entry of `messages`."""

    role: str
    content: Raw = ABSENT
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    refusal: Raw = ABSENT
    reasoning_content: Raw = ABSENT
    reasoning: Raw = ABSENT
    reasoning_details: Any = None
    function_call: Raw = ABSENT
    audio: Raw = ABSENT
    cache_control: Object | None = None

    @property
    def seals(self) -> list[str]:
        """The reasoning that this gateway sealed and that the client has sent back."""
        if not self.reasoning_details:
            return []
        details = array_of({"details": self.reasoning_details}, "details")
        found = (text_of(detail, "data") for detail in details)
        return [sealed for sealed in found if sealed.startswith(REASONING)]


class Tool(Struct, gc=False):
    """One entry of `tools`. Cursor declares them flat, as in Responses, with `name` out here."""

    type: str = "function"
    function: Raw = ABSENT
    custom: Raw = ABSENT
    name: str | None = None
    cache_control: Object | None = None


class _NamedFile(Struct):
    file_id: str | None = None
    file_data: Raw = ABSENT


def parts_of(message: Message, param: str) -> list[Part]:
    """A string is one text part. `param` is the place of the content."""
    if not is_given(message.content):
        return []
    if is_string(message.content):
        return [Part("text", message.content)]
    parts: list[Part] = decode(message.content, list[Part], param)
    return parts


class ChatRequest(ClientRequest):
    """A body for `/v1/chat/completions`."""

    protocol = "chat"

    @functools.cached_property
    def messages(self) -> list[Message]:
        """The conversation."""
        given = [] if self.is_responses_body else self.field("messages", list[Message])
        messages: list[Message] = required(given, "messages")
        return messages

    def forget_messages(self) -> None:
        self._opening = self.opening()  # reasoning is kept under it
        super().forget_messages()

    def _read(self) -> None:
        # Cursor posts Responses bodies here, and expects Chat chunks back.
        self.is_responses_body = "messages" not in self.root and "input" in self.root
        self.tools: list[Tool] = self.field("tools", list[Tool]) or []
        self.max_tokens = self.output_limit("max_completion_tokens") or self.output_limit(
            "max_tokens"
        )
        self.choices = self.count("n") or 1
        options = self.field("stream_options", Object) or {}
        self.wants_usage = options.get("include_usage") is True
        facts = self.facts
        facts.may_name_objects = any(tool.type not in ("function", "custom") for tool in self.tools)
        facts.has_cache_markers = any(tool.cache_control is not None for tool in self.tools)
        items = self.field("input", str | list[Object]) if self.is_responses_body else None
        self.input_items: list[Object] = (
            [{"role": "user", "content": items}] if isinstance(items, str) else items or []
        )
        self._call_items = [n for n, item in enumerate(self.input_items) if "name" in item]
        facts.call_ids += (text_of(self.input_items[n], "call_id") for n in self._call_items)
        self.has_signatures = self.has_files = False
        self._read_messages()

    def _read_messages(self) -> None:
        facts = self.facts
        unanswered: set[str | None] = set()
        for position, message in enumerate(self.messages):
            if message.role == "tool" and message.tool_call_id in unanswered:
                unanswered.remove(message.tool_call_id)
            elif message.role == "tool" or unanswered:
                facts.is_paired = False
            if message.tool_calls:
                for call in message.tool_calls:
                    facts.call_ids.append(call.id)
                    unanswered.add(call.id)
                    if call.extra_content is not ABSENT and is_given(call.extra_content):
                        self.has_signatures = True
            elif message.role in SYSTEM_ROLES and position:
                facts.has_late_system |= self.messages[position - 1].role not in SYSTEM_ROLES
            if message.cache_control is not None:
                facts.has_cache_markers = True
            if message.reasoning_details:
                self.has_signatures = True
                facts.uncounted_bytes += sum(map(len, message.seals))
            if not is_string(message.content):
                param = f"messages[{position}].content"
                for part in parts_of(message, param):
                    self._note(part, param)
        facts.is_paired &= not unanswered

    def positions_of_calls(self) -> list[int]:
        """For each of `facts.call_ids`, the position of its message or item."""
        in_messages = (n for n, m in enumerate(self.messages) for _ in m.tool_calls or ())
        return [*self._call_items, *in_messages]

    def _note(self, part: Part, param: str) -> None:
        facts = self.facts
        facts.has_cache_markers |= part.cache_control is not None
        facts.may_name_objects |= part.file_id is not ABSENT
        if part.type in MEDIA_PARTS:
            facts.add_media(len(getattr(part, part.type)))
        elif part.type == "file":
            self.has_files = True
            facts.add_media(len(part.file))
            named = decode(part.file, _NamedFile | None, f"{param}.file")
            if named and is_string(named.file_data):
                facts.add_document(named.file_data)
            if named and (file_id := named.file_id):
                facts.may_name_objects = True
                facts.names_uploads |= bool(is_upload(file_id))
        elif part.type not in ("text", "refusal"):
            facts.may_name_objects = True

    def _read_opening(self) -> str:
        first = next((message for message in self.messages if message.role == "user"), None)
        parts = parts_of(first, "messages") if first else []
        return start_of(part.text for part in parts)
