"""What Messages and Chat requests share: a top level of raw JSON, and facts about their history.

Text stays as raw JSON spans, which are copied to the upstream request without being decoded.
"""

import abc
import re
from collections.abc import Iterable
from typing import Any, ClassVar

from msgspec import Raw, Struct

from respgate.codec import engine, json
from respgate.codec.fields import required, unsupported
from respgate.codec.limits import MAX_VALUES, check_name
from respgate.gateway.history.media import document_hint
from respgate.gateway.large_json import STEP, decode
from respgate.protocols import Protocol

ABSENT = Raw(b"null")
_QUOTE = ord('"')
OPENING_CHARS = 4096
_CHARACTERS = re.compile(
    rb'"(?:\\u[dD][89abAB].{8}|\\u.{4}|\\.|[^"][\x80-\xbf]*){0,%d}' % OPENING_CHARS
)
_MEDIA_BYTES = 4000  # an attachment costs about 1,000 tokens, whatever its size
_MAX_METADATA = 16 << 10
_MAX_STOPS, _MAX_STOP_CHARS = 64, 1000
# These are read on the event loop.
_SETTINGS = ("model", "thinking", "speed", "service_tier", "logprobs", "prompt_cache_key")
_MAX_SETTING = 64 << 10


def is_string(raw: Raw) -> bool:
    return memoryview(raw)[0] == _QUOTE


def is_given(raw: Raw) -> bool:
    """Present and not null."""
    return raw is not ABSENT and raw != ABSENT


def start_of(texts: Iterable[Raw]) -> str:
    """The first characters of these strings, joined. Other values are skipped."""
    start = ""
    for text in filter(is_string, texts):
        start += decode(text if len(text) <= STEP else _shortened(text), str, "")
        if len(start) >= OPENING_CHARS:
            break
    return start[:OPENING_CHARS]


def _shortened(text: Raw) -> bytes:
    """A string of its first characters, however they are escaped."""
    head = _CHARACTERS.match(memoryview(text))
    assert head
    return head[0] + b'"'


class HistoryFacts(Struct):
    """What routing needs to know of a conversation without converting it."""

    call_ids: list[str] = []
    is_paired: bool = True  # every call has one result, straight after it
    has_media: bool = False
    document_hints: set[str] = set()  # see `document_hint`
    has_late_system: bool = False
    has_cache_markers: bool = False  # set for Chat, where they are rare
    may_name_objects: bool = False  # such as files in the upstream's account
    names_uploads: bool = False  # files that were uploaded to this gateway
    uncounted_bytes: int = 0  # how far the body's size is above the prompt's

    def add_media(self, size: int) -> None:
        self.has_media = True
        self.uncounted_bytes += size - _MEDIA_BYTES

    def add_document(self, data: Raw) -> None:
        """A file of no known kind goes as it is only where a PDF would."""
        self.document_hints.add(document_hint(memoryview(data)) or "pdf")


class ClientRequest(abc.ABC):
    """A parsed request of a client protocol other than Responses."""

    protocol: ClassVar[Protocol]

    def __init__(self, body: bytes, headers: dict[str, str], most_values: int = MAX_VALUES) -> None:
        members, text_size, self.values = engine.split_object(body, most_values)
        self.size = len(body)
        self.headers = headers
        self.root = {name: Raw(value) for name, value in members.items()}
        if self.size > _MAX_SETTING:
            self._check_settings()
        self.model: str = check_name(required(self.field("model", str), "model"), "model")
        self.stream = self.field("stream", bool) is True
        self.facts = HistoryFacts()
        self._read()
        self.estimate = (text_size - self.facts.uncounted_bytes) // 4 + 1
        self._opening = self._read_opening() if self.size > STEP else None  # off the loop

    def _check_settings(self) -> None:
        for name in _SETTINGS:
            if len(self.root.get(name, ABSENT)) > _MAX_SETTING:
                raise unsupported(name, f"is longer than {_MAX_SETTING} bytes")

    def field(self, name: str, shape: Any) -> Any:
        """A top-level field, or None if it is absent or null."""
        raw = self.root.get(name)
        return None if raw is None or not is_given(raw) else decode(raw, shape, name)

    def setting(self, name: str) -> Any:
        """A top-level field of any type, or None if it is too long to be read on the loop."""
        return self.field(name, Any) if len(self.root.get(name, ABSENT)) <= _MAX_SETTING else None

    def count(self, name: str) -> int | None:
        """A field that must be a whole number of at least one."""
        value = self.field(name, float)
        if value is not None and not (0 < value < 2**32 and value.is_integer()):
            raise unsupported(name, "must be a whole number from 1 to 4294967295")
        return None if value is None else int(value)

    def output_limit(self, name: str) -> int | None:
        """None below one, which some servers take: 0 only fills a cache, and -1 is no limit."""
        return self.count(name) if (self.field(name, float) or 0) > 0 else None

    def stop_sequences(self, name: str) -> list[str]:
        given = self.field(name, str | list[str]) or []
        stops = [given] if isinstance(given, str) else [stop for stop in given if stop]
        if len(stops) > _MAX_STOPS or any(len(stop) > _MAX_STOP_CHARS for stop in stops):
            raise unsupported(name, f"takes {_MAX_STOPS} strings of {_MAX_STOP_CHARS} characters")
        return stops

    @property
    def metadata(self) -> bytes | None:
        """For the trace."""
        raw = self.root.get("metadata", ABSENT)
        members = self.field("metadata", json.Object) if len(raw) <= _MAX_METADATA else None
        return json.encode(members) if members else None

    @property
    def session(self) -> str:
        """The client's own name for the conversation, if it gives one."""
        return self.headers.get("x-claude-code-session-id") or self.headers.get("x-session-id", "")

    def affinity(self) -> str:
        """What stays the same over a conversation, and so picks its route."""
        return self.field("prompt_cache_key", str) or self.session or self.opening()

    @abc.abstractmethod
    def _read(self) -> None:
        """Decodes the conversation, and fills in `facts`."""

    def forget_messages(self) -> None:
        """Frees the decoded `messages`. They are decoded anew if another attempt needs them."""
        vars(self).pop("messages", None)

    def opening(self) -> str:
        """The start of the first user message."""
        return self._read_opening() if self._opening is None else self._opening

    @abc.abstractmethod
    def _read_opening(self) -> str: ...
