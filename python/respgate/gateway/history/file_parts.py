"""Reads and writes the content parts that hold files, in short steps. Sizes come before bytes."""

import base64
import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from msgspec.json import encode

from respgate.gateway.history import charsets, spans
from respgate.gateway.history.media import (
    SNIFFED_BYTES,
    charset_of,
    kind_of,
    may_be_text,
    media_type_of,
)
from respgate.gateway.history.spans import Span, Writer
from respgate.gateway.history.steps import STEP_BYTES, Steps

_SOURCES = ("file_id", "file_data", "file_url", "filename", "type", "execution", "format")
_MAX_FORMAT = 256


class Part(NamedTuple):
    """What a request's part says of its file."""

    link: bytes  # the whole part
    type: str
    file_id: str
    video_id: str
    filename: str
    file_data: memoryview | None  # a JSON string
    format: Any  # of audio


class Content(NamedTuple):
    """A file's bytes."""

    name: str
    data: bytes
    media_type: str
    declared_type: str = ""  # of a data URL, without parameters


class Text(NamedTuple):
    """A file that is valid text."""

    content: Content
    encoding: str
    size: int  # in UTF-8
    escaped_size: int  # inside a JSON string
    is_unchanged: bool  # by being put in UTF-8

    def pieces(self) -> Iterator[str]:
        return charsets.decode(self.content.data, self.encoding)


class Replacement(NamedTuple):
    """A part that is not yet written."""

    part: Part
    size: int  # of the file in it
    members: dict[str, Iterable[Span]]
    dropped: Collection[str] = _SOURCES

    def write(self) -> Steps[bytes]:
        writer = Writer()
        yield from writer.write_object(self.members, self.part.link, self.dropped)
        return writer.join()


def _name_in(value: memoryview | None) -> str:
    """One that is too long is cut, and so names nothing."""
    if not (value and spans.is_set(value)):
        return ""
    return str(spans.short(value) or str(value[:100], "utf-8", "replace"))


def read_all(links: list[bytes]) -> Steps[list[Part]]:
    parts = []
    for link in links:
        found = yield from spans.members(link, (*_SOURCES, "video_id"))
        kind, file_id, video_id, filename = (
            _name_in(found.get(name)) for name in ("type", "file_id", "video_id", "filename")
        )
        data = found.get("file_data")
        has_data = spans.is_string(data) and spans.is_set(data) and not file_id
        form = found.get("format")
        form = spans.short(form) if form and len(form) <= _MAX_FORMAT else None
        parts.append(
            Part(link, kind, file_id, video_id, filename, data if has_data else None, form)
        )
    return parts


def decode_file_data(part: Part) -> Steps[Content | None]:
    """None if it is neither base64 nor a base64 data URL."""
    assert part.file_data
    texts = spans.text_pieces(part.file_data)
    header, first = "", next(texts)
    if first.startswith("data:"):
        header, comma, first = first.partition(",")
        if not comma and len(part.file_data) > STEP_BYTES:
            return None
    pieces, rest = [], ""
    try:
        for text in itertools.chain([first], texts):
            rest += "".join(text.split())
            whole = max(0, len(rest) // 4 - 2) * 4  # only the last few may be padding
            if rest.find("=", 0, whole) >= 0:
                return None
            pieces.append(base64.b64decode(rest[:whole], validate=True))
            rest = rest[whole:]
            yield
        pieces.append(base64.b64decode(rest, validate=True))
    except ValueError:
        return None
    data, name, content_type = b"".join(pieces), part.filename or "file", header[len("data:") :]
    media_type = media_type_of(data[:SNIFFED_BYTES], name, content_type)
    return Content(name, data, media_type, content_type.partition(";")[0])


def text_of(content: Content) -> Steps[Text | None]:
    """None if the file is not text."""
    data = content.data
    if not may_be_text(content.media_type):
        return None
    encoding = yield from charsets.encoding_of(data, charset_of(content.media_type), content.name)
    return (yield from measured(content, encoding)) if encoding else None


def measured(content: Content, encoding: str) -> Steps[Text]:
    """A file that is known to be valid in this encoding."""
    data, size, escaped_size = content.data, 0, 0
    is_unchanged = True
    for text in charsets.decode(data, encoding):
        piece = text.encode()
        is_unchanged = is_unchanged and data.startswith(piece, size)
        size += len(piece)
        escaped_size += len(encode(text)) - 2
        yield
    return Text(content, encoding, size, escaped_size, is_unchanged and size == len(data))


def _data_url(media_type: str, pieces: Iterable[bytes]) -> Iterator[bytes]:
    yield encode(f"data:{media_type};base64,".encode(errors="replace").decode())[:-1]
    rest = b""
    for piece in pieces:
        rest += piece
        whole = len(rest) // 3 * 3
        yield base64.b64encode(rest[:whole])
        rest = rest[whole:]
    yield base64.b64encode(rest) + b'"'


def _kind_for(part: Part, media_type: str) -> str:
    kind = kind_of(media_type)
    # Sound may come in an MP4 or WebM container.
    return "audio" if kind == "video" and part.type == "input_audio" else kind


def _typed(kind: str, url: Iterable[Span], name: str | None) -> dict[str, Iterable[Span]]:
    """`name` is None unless the URL holds the data."""
    if kind in ("image", "audio", "video"):
        return {"type": [encode(f"input_{kind}")], f"{kind}_url": url}
    if name is None:
        return {"type": [b'"input_file"'], "file_url": url}
    return {"type": [b'"input_file"'], "filename": [encode(name)], "file_data": url}


def by_url(part: Part, media_type: str, url: str) -> Replacement:
    """A part whose file the upstream fetches."""
    return Replacement(part, len(url), _typed(_kind_for(part, media_type), [encode(url)], None))


def as_data(part: Part, content: Content, label: str) -> Replacement:
    """A part with the file's bytes in a data URL of the type `label`."""
    kind, data = _kind_for(part, content.media_type), content.data
    if kind == "audio":
        label = label.replace("video/", "audio/", 1)
    pieces = (data[start : start + STEP_BYTES] for start in range(0, len(data), STEP_BYTES))
    size = len(data) * 4 // 3 + len(content.name)
    return Replacement(part, size, _typed(kind, _data_url(label, pieces), content.name))


def as_text_file(part: Part, text: Text) -> Replacement:
    """A file part with the text in UTF-8."""
    url, name = _data_url("text/plain", map(str.encode, text.pieces())), text.content.name
    return Replacement(part, text.size * 4 // 3 + len(name), _typed("text", url, name))


def with_text_as_data(part: Part, text: Text, label: str) -> Replacement:
    """The same part, but for its `file_data` being in UTF-8."""
    url = _data_url(label, map(str.encode, text.pieces()))
    return Replacement(part, text.size * 4 // 3, {"file_data": url}, ())


def as_text(part: Part, text: Text) -> Replacement:
    """A text part, for an API that takes no text files."""
    heading = encode(f"<file name={encode(text.content.name).decode()}>\n")[:-1]
    escaped = (encode(piece)[1:-1] for piece in text.pieces())
    members: dict[str, Iterable[Span]] = {
        "type": [b'"input_text"'],
        "text": itertools.chain([heading], escaped, [b'\\n</file>"']),
    }
    return Replacement(part, len(heading) + text.escaped_size, members)
