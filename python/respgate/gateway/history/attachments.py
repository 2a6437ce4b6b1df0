"""Turns uploads and inline files into the content parts that a route can carry."""

import asyncio
import base64
import time
from typing import Any

import msgspec

from respgate.codec.interface import Request
from respgate.codec.json import text_of
from respgate.errors import ApiError, invalid, not_found
from respgate.gateway.access.keys import Caller
from respgate.gateway.access.ownership import check_ids, ids_in
from respgate.gateway.gateway import Gateway
from respgate.gateway.history import charsets
from respgate.gateway.history.media import (
    SNIFFED_BYTES,
    charset_of,
    kind_of,
    may_be_text,
    media_type_of,
)
from respgate.gateway.routing.route import Route
from respgate.protocols import ProtocolTraits

MAX_INLINE = 20 << 20
_MAX_INLINE_TOTAL = 45 << 20  # 60 MB in base64
_URL_PERIOD = 12 * 3600  # a URL is the same for this long, and works for at least as long again
_EXPECTED = {
    "input_image": ("image",),
    "input_audio": ("audio", "video"),
    "input_video": ("video",),
}
_SOURCES = ("file_id", "file_data", "file_url", "filename", "type")
_RELABELLED = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")

Part = dict[str, Any]


def signed_url(gateway: Gateway, file_id: str) -> str:
    """A URL for an upload that needs no key. It changes seldom, so prompt caches hold."""
    expiry = (int(time.time()) // _URL_PERIOD + 2) * _URL_PERIOD
    signature = gateway.store.secrets.signatures(file_id, str(expiry))[0]
    return f"{gateway.config.server.public_url}/files/{file_id}/{expiry}/{signature}"


async def resolve_attachments(
    request: Request, route: Route, caller: Caller, gateway: Gateway
) -> list[bytes]:
    """A replacement for each of the request's references."""
    traits, owner = route.upstream.traits, caller.name
    replacements, room = [], _MAX_INLINE_TOTAL
    for link in request.references:
        part = msgspec.json.decode(link)
        await check_ids(
            ids_in([{"video_id": part.get("video_id")}]),
            caller,
            route.upstream.settings,
            gateway.store,
        )
        if file_id := part.get("file_id"):
            replacement, size = await _from_upload(part, str(file_id), route, gateway, owner, room)
            room -= size
        elif not text_of(part, "file_data"):
            replacement = link
        elif traits.is_native:
            replacement = await asyncio.to_thread(_in_utf8, part, link)
        else:
            replacement = await asyncio.to_thread(_from_inline, part, traits)
        replacements.append(replacement)
    return replacements


async def _from_upload(
    part: Part, file_id: str, route: Route, gateway: Gateway, owner: str, room: int
) -> tuple[bytes, int]:
    traits = route.upstream.traits
    file = await gateway.store.files.get(file_id, owner)
    if not file:
        raise not_found("file", file_id, "input")
    name, kind = file.filename.decode(), kind_of(file.media_type)
    _check(part, file.media_type, file_id, traits)
    by_url = kind if kind in ("image", "video") or not traits.is_native else "pdf"
    fits = file.size <= min(MAX_INLINE, room)
    # A URL serves the original bytes, so text goes by one only if it is large and began as UTF-8.
    needs_decoding = may_be_text(file.media_type) and (fits or file.media_type != "text/plain")
    is_fetched = kind != "audio" and by_url in route.dialect.quirks.fetches and not needs_decoding
    if gateway.config.server.public_url and is_fetched:
        return _written(part, file.media_type, name, signed_url(gateway, file_id)), 0
    if not fits:
        message = f"File {file_id} is too large to send inline: 20 MB each, 45 MB in all."
        raise ApiError(400, "file_too_large", message, "input")
    data = b"".join([piece async for piece in gateway.store.files.read(file)])
    return await asyncio.to_thread(_inlined, part, file.media_type, name, data, traits), file.size


class _InlineFile(msgspec.Struct):
    """A part's `file_data`, decoded."""

    name: str
    data: bytes
    declared_type: str  # without parameters
    media_type: str


def _parse_inline(part: Part) -> _InlineFile | None:
    given, name = part["file_data"], str(part.get("filename") or "file")
    header, _, encoded = given.partition(",") if given.startswith("data:") else ("", "", given)
    try:
        data = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        return None
    content_type = header.removeprefix("data:")
    media_type = media_type_of(data[:SNIFFED_BYTES], name, content_type)
    return _InlineFile(name, data, content_type.partition(";")[0], media_type)


def _from_inline(part: Part, traits: ProtocolTraits) -> bytes:
    file = _parse_inline(part)
    if not file:
        raise invalid("input", "A 'file_data' is neither base64 nor a base64 data URL.")
    _check(part, file.media_type, file.name[:100], traits)
    if file.declared_type and file.media_type in _RELABELLED:
        # The codec corrects these labels, and names the repair in the trace.
        return _written(part, file.media_type, file.name, _data_url(file.declared_type, file.data))
    return _inlined(part, file.media_type, file.name, file.data, traits)


def _in_utf8(part: Part, original: bytes) -> bytes:
    """For a native upstream: the part with its text in UTF-8. Anything else goes as it came."""
    file = _parse_inline(part)
    text = _text(file.media_type, file.name, file.data) if file else None
    if not file or text is None or (data := text.encode()) == file.data:
        return original
    url = _data_url(file.declared_type or "text/plain", data)
    return msgspec.json.encode(part | {"file_data": url})


def _check(part: Part, media_type: str, label: str, traits: ProtocolTraits) -> None:
    kind, given = kind_of(media_type), str(part.get("type"))
    if given != "input_file" and kind not in _EXPECTED.get(given, ()):
        raise invalid("input", f"File {label} is {media_type}, which does not suit '{given[:40]}'.")
    if not (kind in traits.attachments or may_be_text(media_type)):
        raise invalid(
            "input", f"File {label} is {media_type}, which this model's API cannot carry."
        )


def _text(media_type: str, name: str, data: bytes) -> str | None:
    return charsets.decode(data, charset_of(media_type), name) if may_be_text(media_type) else None


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _inlined(part: Part, media_type: str, name: str, data: bytes, traits: ProtocolTraits) -> bytes:
    text, is_native = _text(media_type, name, data), traits.is_native
    if text is None:
        if may_be_text(media_type) and not is_native:
            raise invalid("input", f"File {name[:100]} is neither text nor of a known type.")
        return _written(part, media_type, name, _data_url(media_type, data))
    if is_native:
        return _written(part, "text/plain", name, _data_url("text/plain", text.encode()))
    heading = f"<file name={msgspec.json.encode(name).decode()}>"
    return _merged(part, {"type": "input_text", "text": f"{heading}\n{text}\n</file>"})


def _written(part: Part, media_type: str, name: str, url: str) -> bytes:
    kind = kind_of(media_type)
    if kind == "video" and part.get("type") == "input_audio":  # sound in an MP4 or WebM container
        kind, url = "audio", url.replace("data:video/", "data:audio/", 1)
    if kind in ("image", "audio", "video"):
        return _merged(part, {"type": f"input_{kind}", f"{kind}_url": url})
    if url.startswith("data:"):
        return _merged(part, {"type": "input_file", "filename": name, "file_data": url})
    return _merged(part, {"type": "input_file", "file_url": url})


def _merged(part: Part, source: Part) -> bytes:
    others = {
        key: value for key, value in part.items() if key not in _SOURCES and key not in source
    }
    return msgspec.json.encode(source | others)
