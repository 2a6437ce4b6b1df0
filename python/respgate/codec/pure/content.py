"""Content parts, in a form that belongs to no protocol."""

from typing import Any, Literal

from msgspec import Struct

from respgate.codec.dialect import Dialect
from respgate.codec.pure.fields import Notes, each, required, shaped, unknown, unsupported
from respgate.codec.pure.json import Object, text_of


class Part(Struct):
    kind: Literal["text", "image", "file", "audio", "video"]
    body: str  # the text, or a URL (often a data URL)
    label: str = ""  # an image's detail or a file's name
    cache: Object | None = None


class Audio(Struct):
    data: str | None = None
    format: str | None = None


class WirePart(Struct):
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
    if isinstance(content, str):
        return [Part("text", content)]
    parts: list[Part] = []
    each(content, param, lambda value: parts.append(_read_part(value, dialect, notes)))
    return parts


def _read_part(value: Any, dialect: Dialect, notes: Notes) -> Part:
    wire = shaped(value, WirePart)
    part = _read_body(wire)
    if part.kind != "text":
        if dialect.quirks.text_only:
            notes.drop(f"input.{part.kind}")
            part = Part("text", dialect.words.media_omitted)
        elif not _carries(dialect, part):
            raise unsupported("", f"is {part.kind} input in a form that this model's API lacks")
    if wire.prompt_cache_breakpoint is not None:
        notes.drop("prompt_cache_breakpoint")
    if wire.cache_control is not None:
        if (text_of(wire.cache_control, "ttl") or "default") not in dialect.cache_ttls:
            raise unsupported("cache_control", "has a TTL that this model does not offer")
        part.cache = wire.cache_control
    return part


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


def _carries(dialect: Dialect, part: Part) -> bool:
    inline = split_data_url(part.body)
    if dialect.protocol == "chat":
        return part.kind != "file" or bool(inline) or "pdf" in dialect.quirks.fetches
    if not inline:
        return part.kind in ("image", "file") and not part.body.startswith("data:")
    return part.kind == "image" or part.kind == "file" and inline[0] == "application/pdf"


def split_data_url(url: str) -> tuple[str, str] | None:
    """The media type and the base64 text."""
    end = url.find(";base64,") if url.startswith("data:") else -1
    return (url[5:end].partition(";")[0], url[end + 8 :]) if end >= 0 else None
