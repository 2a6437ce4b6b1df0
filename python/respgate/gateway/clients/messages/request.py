"""A Messages request, decoded as far as its blocks."""

import functools
from typing import Any

from msgspec import Raw, Struct

from respgate.codec.fields import required
from respgate.codec.json import Object
from respgate.gateway.clients.request import (
    ABSENT,
    OPENING_CHARS,
    ClientRequest,
    is_given,
    is_string,
    start_of,
)
from respgate.gateway.large_json import decode
from respgate.ids import is_upload

THINKING_BLOCKS = ("thinking", "redacted_thinking")


class Source(Struct, gc=False):
    """Where an image or a document comes from."""

    type: str
    media_type: str | None = None
    data: Raw = ABSENT
    url: Raw = ABSENT
    file_id: str | None = None
    content: Raw = ABSENT


class Block(Struct, gc=False):
    """A content block of any type. Each type uses a few of these members."""

    type: str
    text: Raw = ABSENT
    cache_control: Object | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: Raw = ABSENT
    is_error: bool | None = None
    thinking: Raw = ABSENT
    signature: str | None = None
    data: str | None = None
    source: Source | str | None = None
    title: str | None = None
    context: str | None = None
    citations: Any = None
    tool_name: str | None = None
    tool: Object | None = None

    @classmethod
    def of_text(cls, text: Raw) -> "Block":
        """What `large_json` gives in place of a long string, which then stays undecoded."""
        return cls("text", text)

    @property
    def seal(self) -> str:
        """Of a thinking block, redacted or not."""
        return self.signature or self.data or ""


class Message(Struct, gc=False):
    """One entry of `messages`."""

    role: str
    content: str | list[Block]
    output_config: Object | None = None

    @property
    def blocks(self) -> list[Block]:
        """None if the content is a string."""
        return [] if isinstance(self.content, str) else self.content


class Tool(Struct, gc=False):
    """One entry of `tools`. The client's own have no type, or the type `custom`."""

    type: str | None = None
    name: str | None = None
    description: Raw = ABSENT
    input_schema: Raw = ABSENT
    input_examples: Raw = ABSENT
    strict: bool | None = None
    allowed_callers: list[str] | None = None
    defer_loading: bool | None = None
    cache_control: Object | None = None
    # Of a search.
    max_uses: Raw = ABSENT
    allowed_domains: Raw = ABSENT
    blocked_domains: Raw = ABSENT
    user_location: Raw = ABSENT

    @property
    def is_search(self) -> bool:
        return str(self.type).startswith("web_search_")

    @property
    def is_custom(self) -> bool:
        return self.type in (None, "custom")


def inner_blocks(content: Raw, param: str) -> list[Block]:
    """Of a result or a document. A string is one text block."""
    if not is_given(content):
        return []
    blocks: list[Block] = (
        [Block("text", content)] if is_string(content) else decode(content, list[Block], param)
    )
    return blocks


class MessagesRequest(ClientRequest):
    """A body for `/v1/messages` or `/v1/messages/count_tokens`."""

    protocol = "messages"

    @functools.cached_property
    def messages(self) -> list[Message]:
        """The conversation."""
        messages: list[Message] = required(self.field("messages", list[Message]), "messages")
        return messages

    def _read(self) -> None:
        messages = self.messages
        self.system = inner_blocks(self.root.get("system", ABSENT), "system")
        self.tools: list[Tool] = self.field("tools", list[Tool]) or []
        self.max_tokens = self.output_limit("max_tokens")
        self.search_ids: list[str] = []  # of the results in its history
        facts = self.facts
        facts.may_name_objects = not all(tool.is_custom for tool in self.tools)
        for block in self.system:
            self._note(block, "system")
        unanswered: set[str | None] = set()
        role, is_paired = "", True
        for position, message in enumerate(messages):
            if unanswered and message.role == "assistant" != role:
                is_paired = False
            role = message.role
            for block in () if isinstance(message.content, str) else message.content:
                if block.type == "tool_use":
                    facts.call_ids.append(block.id or "")
                    unanswered.add(block.id)
                elif block.type == "tool_result":
                    is_paired &= block.tool_use_id in unanswered
                    unanswered.discard(block.tool_use_id)
                    if not is_string(block.content):
                        self._note_all(block.content, f"messages[{position}].content")
                elif block.type != "text":
                    self._note(block, f"messages[{position}].content")
        facts.is_paired = is_paired and not unanswered

    def _note_all(self, content: Raw, param: str) -> None:
        for block in inner_blocks(content, param):
            self._note(block, param)

    def _note(self, block: Block, param: str) -> None:
        facts, source = self.facts, block.source
        if block.type in THINKING_BLOCKS:
            facts.uncounted_bytes += len(block.seal)
        elif isinstance(source, Source) and source.type in ("base64", "url"):
            facts.add_media(len(source.data))
            if block.type == "document":
                facts.add_document(source.data)
        elif block.type not in ("text", "tool_reference"):
            facts.may_name_objects = True
            if block.type == "web_search_tool_result":
                self.search_ids.append(block.tool_use_id or "")
            if isinstance(source, Source) and is_upload(source.file_id or ""):
                facts.names_uploads = True

    def _read_opening(self) -> str:
        first = next((message for message in self.messages if message.role == "user"), None)
        if not first or isinstance(first.content, str):
            return str(first.content)[:OPENING_CHARS] if first else ""
        return start_of(block.text for block in first.blocks)
