"""Content parts, in a form that belongs to no protocol."""

from typing import Any, Literal, NamedTuple, assert_never

from msgspec import Struct

from respgate.codec.dialect import Dialect
from respgate.codec.fields import Notes, check_shape, for_each_item, required, unknown, unsupported
from respgate.codec.json import Object, text_of

CHAT_CACHE_TTL = "30m"  # the only lifetime that OpenAI offers on Chat
_PDF = "application/pdf"
_MESSAGES_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")
# Magic numbers as base64 spells them, so that nothing is decoded: offset, text, media type.
_SIGNATURES = (
    (0, b"iVBORw0KGg", "image/png"),
    (0, b"/9j/", "image/jpeg"),
    (0, b"R0lGOD", "image/gif"),
    (0, b"JVBERi0", _PDF),
    (12, b"RUJQ", "image/webp"),
    (0, (b"Qk0", b"Qk1", b"Qk2", b"Qk3"), "image/bmp"),
    (0, (b"SUkqA", b"TU0AK"), "image/tiff"),
    (8, b"eXBoZWlj", "image/heic"),
    (8, b"eXBhdmlm", "image/avif"),
    (0, b"PHN2Z", "image/svg+xml"),
)


class Part(Struct):
    """One content part of a message or a tool result."""

    kind: Literal["text", "image", "file", "audio", "video"]
    body: str  # the text, or a URL (often a data URL)
    label: str = ""  # an image's detail or a file's name
    cache: Object | None = None


class DataUrl(NamedTuple):
    """The two halves of a data URL."""

    media_type: str
    data: str  # base64


class Audio(Struct):
    """The `input_audio` of a part."""

    data: str | None = None
    format: str | None = None


class WirePart(Struct):
    """A content part as the client sends it."""

    type: str | None = None
    text: str | None = None
    refusal: str | None = None
    encrypted_content: str | None = None
    image_url: str | None = None
    detail: str | None = None
    file_data: str | None = None
    file_url: str | None = None
    filename: str | None = None
    audio_url: str | None = None
    video_url: str | None = None
    input_audio: Audio | None = None
    cache_control: Object | None = None
    prompt_cache_breakpoint: Any = None


def read_content(
    content: str | list[Any], param: str, dialect: Dialect, notes: Notes
) -> list[Part]:
    """Reads a string or a list of parts, and refuses media that the route cannot take."""
    if isinstance(content, str):
        return [Part("text", content)]
    parts: list[Part] = []
    for_each_item(content, param, lambda value: parts.append(_read_part(value, dialect, notes)))
    return parts


def _read_part(value: Any, dialect: Dialect, notes: Notes) -> Part:
    wire = check_shape(value, WirePart)
    part = _read_body(wire)
    if part.kind != "text":
        if dialect.quirks.text_only:
            notes.drop(f"input.{part.kind}")
            part = Part("text", dialect.prompts.media_omitted)
        else:
            _repair_media(part, dialect, notes)
            _check_media(part, dialect)
            if wire.detail == "low" and not dialect.traits.has_image_detail:
                notes.drop("input.detail")
            elif part.kind == "image" and part.label == "original":
                _fit_original_detail(part, dialect, notes)
    if wire.prompt_cache_breakpoint is not None:
        if dialect.protocol == "chat" and dialect.quirks.cache_breakpoints:
            part.cache = {}
            if text_of(wire.prompt_cache_breakpoint, "ttl") not in ("", CHAT_CACHE_TTL):
                notes.drop("prompt_cache_breakpoint.ttl")
        else:
            notes.drop("prompt_cache_breakpoint")
    if wire.cache_control is not None:
        if (text_of(wire.cache_control, "ttl") or "default") not in dialect.cache_ttls:
            raise unsupported("cache_control", "has a TTL that this model does not offer")
        part.cache = wire.cache_control
    return part


def _fit_original_detail(part: Part, dialect: Dialect, notes: Notes) -> None:
    if dialect.traits.has_image_detail and not dialect.quirks.original_detail:
        notes.drop("input.detail")
        part.label = "high"


def _read_body(wire: WirePart) -> Part:
    match required(wire.type, "type"):
        case "input_text" | "output_text" | "text":
            return Part("text", required(wire.text, "text"))
        case "refusal":
            return Part("text", required(wire.refusal, "refusal"))
        case "encrypted_content":  # a sub-agent's task: plain text, whatever its name says
            return Part("text", required(wire.encrypted_content, "encrypted_content"))
        case "input_image":
            return Part("image", required(wire.image_url, "image_url"), wire.detail or "")
        case "input_file":
            source = wire.file_url if wire.file_data is None else wire.file_data
            return Part("file", required(source, "file_data"), wire.filename or "")
        case "input_audio" if wire.input_audio:
            data = required(wire.input_audio.data, "input_audio.data")
            encoding = required(wire.input_audio.format, "input_audio.format")
            return Part("audio", f"data:audio/{encoding};base64,{data}")
        case "input_audio":
            return Part("audio", required(wire.audio_url, "audio_url"))
        case "input_video":
            return Part("video", required(wire.video_url, "video_url"))
        case other:
            raise unknown("type", other)


def _repair_media(part: Part, dialect: Dialect, notes: Notes) -> None:
    """Makes an inline image or PDF say what its bytes are, since providers compare the two."""
    limit = dialect.traits.max_filename
    if part.kind == "file" and limit and len(part.label) > limit:
        notes.repair("filename_shortened")
        part.label = part.label[:limit]
    inline = split_data_url(part.body) if part.kind in ("image", "file") else None
    if not inline:
        return
    declared, data = inline
    if is_wrapped := "\n" in data:
        notes.repair("base64_unwrapped")
        data = data.replace("\r", "").replace("\n", "")
    media_type = _media_type(declared, data)
    if media_type == _PDF and part.kind == "image":
        notes.repair("media_relabelled")
        part.kind, part.label = "file", ""
    elif media_type.startswith("image/") and part.kind == "file":
        notes.repair("media_relabelled")
        part.kind, part.label = "image", ""
    if media_type != declared:
        notes.repair("media_relabelled")
    if media_type != declared or is_wrapped:
        part.body = f"data:{media_type};base64,{data}"


def _media_type(declared: str, data: str) -> str:
    head = data[:16].encode()
    for offset, signature, media_type in _SIGNATURES:
        if head.startswith(signature, offset):
            return media_type
    lowered = declared.lower()
    return "image/jpeg" if lowered == "image/jpg" else lowered


def _messages_accepts(part: Part) -> bool:
    """Raises a refusal where it can name a more exact cause."""
    inline = split_data_url(part.body)
    if not inline:
        return part.kind in ("image", "file") and not part.body.startswith("data:")
    media_type, data = inline
    if not data:
        raise unsupported("", "has a data URL with no data")
    if part.kind == "image" and media_type not in _MESSAGES_IMAGES:
        problem = f"is '{media_type[:64]}'; this model's API takes JPEG, PNG, GIF and WebP images"
        raise unsupported("", problem)
    return part.kind == "image" or part.kind == "file" and media_type == _PDF


def _check_media(part: Part, dialect: Dialect) -> None:
    match dialect.protocol:
        case "chat":
            is_file_url = part.kind == "file" and not split_data_url(part.body)
            is_accepted = not is_file_url or "pdf" in dialect.quirks.fetches
        case "messages":
            is_accepted = _messages_accepts(part)
        case "responses":
            is_accepted = True
        case _:
            assert_never(dialect.protocol)
    if not is_accepted:
        raise unsupported("", f"is {part.kind} input in a form that this model's API lacks")


def split_data_url(url: str) -> DataUrl | None:
    """None unless it is a base64 data URL."""
    end = url.find(";base64,") if url.startswith("data:") else -1
    return DataUrl(url[5:end].partition(";")[0], url[end + 8 :]) if end >= 0 else None
