"""What Messages and Chat requests share: a top level of raw JSON, and facts about their history.

Text stays as raw JSON spans, which are copied to the upstream request without being decoded.
"""

import abc
import functools
from typing import Any, ClassVar

import msgspec
from msgspec import Raw, Struct

from respgate.codec import engine, json
from respgate.codec.fields import refusal_for, required, unsupported
from respgate.protocols import Protocol

ABSENT = Raw(b"null")
_QUOTE = ord('"')
OPENING_CHARS = 4096
_MEDIA_BYTES = 4000  # an attachment costs about 1,000 tokens, whatever its size
_MAX_METADATA = 16 << 10
_MAX_STOPS, _MAX_STOP_CHARS = 64, 1000


@functools.cache
def _decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape)


def decode(raw: Raw | bytes, shape: Any, param: str) -> Any:
    """`raw` as a `shape`, or a refusal that names the place under `param`."""
    try:
        return _decoder(shape).decode(raw)
    except msgspec.ValidationError as error:
        raise refusal_for(error, param) from None


def is_string(raw: Raw) -> bool:
    return memoryview(raw)[0] == _QUOTE


def is_given(raw: Raw) -> bool:
    """Present and not null."""
    return raw is not ABSENT and raw != ABSENT


class HistoryFacts(Struct):
    """What routing needs to know of a conversation without converting it."""

    call_ids: list[str] = []
    is_paired: bool = True  # every call has one result, straight after it
    has_media: bool = False
    has_late_system: bool = False
    has_cache_markers: bool = False  # set for Chat, where they are rare
    may_name_objects: bool = False  # such as files in the upstream's account
    names_uploads: bool = False  # files that were uploaded to this gateway
    uncounted_bytes: int = 0  # how far the body's size is above the prompt's

    def add_media(self, size: int) -> None:
        self.has_media = True
        self.uncounted_bytes += size - _MEDIA_BYTES


class ClientRequest(abc.ABC):
    """A parsed request of a client protocol other than Responses."""

    protocol: ClassVar[Protocol]

    def __init__(self, body: bytes, headers: dict[str, str]) -> None:
        members, text_size = engine.split_object(body)
        self.size = len(body)
        self.headers = headers
        self.root = {name: Raw(value) for name, value in members.items()}
        self.model: str = required(self.field("model", str), "model")
        self.stream = self.field("stream", bool) is True
        self.facts = HistoryFacts()
        self._read()
        self.estimate = (text_size - self.facts.uncounted_bytes) // 4 + 1

    def field(self, name: str, shape: Any) -> Any:
        """A top-level field, or None if it is absent or null."""
        raw = self.root.get(name)
        return None if raw is None or not is_given(raw) else decode(raw, shape, name)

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

    @abc.abstractmethod
    def opening(self) -> str:
        """The start of the first user message."""
