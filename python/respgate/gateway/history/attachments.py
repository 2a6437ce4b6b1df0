"""Turns uploads and inline files into the content parts that a route can carry."""

import time
from typing import NamedTuple

from respgate.codec.interface import Request
from respgate.codec.json import text_of
from respgate.errors import ApiError, invalid, not_found
from respgate.gateway.access.ownership import check_ids
from respgate.gateway.context import RequestContext
from respgate.gateway.gateway import Gateway
from respgate.gateway.history import file_parts
from respgate.gateway.history.file_parts import Content, Part, Replacement
from respgate.gateway.history.items import references_of
from respgate.gateway.history.media import kind_of, may_be_text, wav_header
from respgate.gateway.history.steps import Steps, run_steps
from respgate.gateway.memory import BODY_COPIES
from respgate.gateway.offload import MAX_BODY, offload_if_costly
from respgate.gateway.routing.route import Route
from respgate.protocols import ProtocolTraits
from respgate.store.files import File

MAX_INLINE = 20 << 20
_MAX_INLINE_TOTAL = 45 << 20  # 60 MB in base64
MAX_FILES = 10_000
_URL_PERIOD = 12 * 3600  # a URL is the same for this long, and works for at least as long again
_GUESSING = MAX_BODY  # as a size: even a short file's charset is guessed on a thread
_EXPECTED = {
    "input_image": ("image",),
    "input_audio": ("audio", "video"),
    "input_video": ("video",),
    "input_video_reference": ("video",),
}
_SAMPLE_RATES = range(8000, 48001)
_RELABELLED = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


def signed_url(gateway: Gateway, file_id: str) -> str:
    """A URL for an upload that needs no key. It changes seldom, so prompt caches hold."""
    expiry = (int(time.time()) // _URL_PERIOD + 2) * _URL_PERIOD
    signature = gateway.store.secrets.signatures(file_id, str(expiry))[0]
    return f"{gateway.config.server.public_url}/files/{file_id}/{expiry}/{signature}"


def too_many_files() -> ApiError:
    return invalid("input", f"A conversation may hold {MAX_FILES:,} files.")


def too_large_inline() -> ApiError:
    message = "The files are too large to send inline: over 64 MB as JSON in UTF-8."
    return ApiError(400, "file_too_large", message, "input")


class _Upload(NamedTuple):
    file: File
    is_fetched: bool  # by the upstream, from a signed URL


async def resolve_attachments(request: Request, route: Route, ctx: RequestContext) -> list[bytes]:
    """A replacement for each of the request's references. They count until its first output."""
    links, traits = await references_of(request), route.upstream.traits
    if len(links) > MAX_FILES:
        raise too_many_files()
    parts = await run_steps(sum(map(len, links)), file_parts.read_all(links))
    videos = {part.video_id for part in parts} - {""}
    await check_ids(videos, ctx.caller, route.upstream.settings, ctx.gateway.store)
    uploads = await _find_uploads(parts, route, ctx)
    expected = sum(len(part.link) for part in parts if part.file_data)
    expected += sum(each.file.size * 4 // 3 for each in uploads if each and not each.is_fetched)
    ctx.memory.hold("files", expected * BODY_COPIES)
    replacements, total = [], 0
    for part, upload in zip(parts, uploads, strict=True):
        replacement: Replacement | None = None
        if upload:
            replacement = await _from_upload(part, upload, traits, ctx.gateway)
        elif part.file_data:
            replacement = await run_steps(_GUESSING, _from_inline(part, traits))
        if not replacement:
            replacements.append(part.link)
            continue
        if (total := total + replacement.size) > MAX_BODY:
            raise too_large_inline()
        ctx.memory.hold("files", max(total, expected) * BODY_COPIES)
        replacements.append(await run_steps(replacement.size, replacement.write()))
    return replacements


async def _find_uploads(
    parts: list[Part], route: Route, ctx: RequestContext
) -> list[_Upload | None]:
    """For each part, the upload that it names. All are checked before any is read."""
    gateway, traits = ctx.gateway, route.upstream.traits
    files: dict[str, File | None] = {}
    uploads: list[_Upload | None] = []
    room = _MAX_INLINE_TOTAL
    for part in parts:
        if not (file_id := part.file_id):
            uploads.append(None)
            continue
        if file_id not in files:
            files[file_id] = await gateway.store.files.get(file_id, ctx.caller.name)
        if not (file := files[file_id]):
            raise not_found("file", file_id, "input")
        is_raw = _is_raw_audio(part)
        _check(part, "audio/pcm" if is_raw else file.media_type, file_id, traits)
        fits = file.size <= min(MAX_INLINE, room)
        if gateway.config.server.public_url and not is_raw and _is_fetched(file, fits, route):
            uploads.append(_Upload(file, is_fetched=True))
        elif fits:
            uploads.append(_Upload(file, is_fetched=False))
            room -= file.size
        else:
            message = f"File {file_id} is too large to send inline: 20 MB each, 45 MB in all."
            raise ApiError(400, "file_too_large", message, "input")
    return uploads


def _is_raw_audio(part: Part) -> bool:
    """Raw samples have no signature, so the part's word is taken for it."""
    if part.type != "input_audio" or text_of(part.format, "type") != "audio/pcm":
        return False
    rate = part.format.get("sample_rate")
    if type(rate) is not int or rate not in _SAMPLE_RATES:
        raise invalid("input", "Raw audio needs a 'format.sample_rate' from 8000 to 48000.")
    return True


def _is_fetched(file: File, fits: bool, route: Route) -> bool:
    kind = kind_of(file.media_type)
    by_url = kind if kind in ("image", "video") or not route.upstream.traits.is_native else "pdf"
    # A URL serves the original bytes, so text goes by one only if it is large and began as UTF-8.
    needs_decoding = may_be_text(file.media_type) and (fits or file.media_type != "text/plain")
    return kind != "audio" and by_url in route.dialect.quirks.fetches and not needs_decoding


async def _from_upload(
    part: Part, upload: _Upload, traits: ProtocolTraits, gateway: Gateway
) -> Replacement:
    file = upload.file
    if upload.is_fetched:
        return file_parts.by_url(part, file.media_type, signed_url(gateway, file.id))
    pieces = [piece async for piece in gateway.store.files.read(file)]
    media_type = file.media_type
    if _is_raw_audio(part):  # every API that takes audio takes WAV
        pieces.insert(0, wav_header(file.size, part.format["sample_rate"]))
        media_type = "audio/wav"
    data = await offload_if_costly(file.size, b"".join, pieces)
    content = Content(file.filename.decode(), data, media_type)
    return await run_steps(_GUESSING, _inlined(part, content, traits))


def _from_inline(part: Part, traits: ProtocolTraits) -> Steps[Replacement | None]:
    """A native upstream gets text in UTF-8, and anything else as it came."""
    content = yield from file_parts.decode_file_data(part)
    if traits.is_native:
        text = (yield from file_parts.text_of(content)) if content else None
        if not (content and text) or text.is_unchanged:
            return None
        return file_parts.with_text_as_data(part, text, content.declared_type or "text/plain")
    if not content:
        raise invalid("input", "A 'file_data' is neither base64 nor a base64 data URL.")
    _check(part, content.media_type, content.name[:100], traits)
    if content.declared_type and content.media_type in _RELABELLED:
        # The codec corrects these labels, and names the repair in the trace.
        return file_parts.as_data(part, content, content.declared_type)
    return (yield from _inlined(part, content, traits))


def _check(part: Part, media_type: str, label: str, traits: ProtocolTraits) -> None:
    kind, given = kind_of(media_type), part.type
    if given != "input_file" and kind not in _EXPECTED.get(given, ()):
        raise invalid(
            "input", f"File '{label}' is {media_type}, which does not suit '{given[:40]}'."
        )
    if not (kind in traits.attachments or may_be_text(media_type)):
        raise invalid(
            "input", f"File '{label}' is {media_type}, which this model's API cannot carry."
        )


def _inlined(part: Part, content: Content, traits: ProtocolTraits) -> Steps[Replacement]:
    if text := (yield from file_parts.text_of(content)):
        if traits.is_native:
            return file_parts.as_text_file(part, text)
        return file_parts.as_text(part, text)
    if may_be_text(content.media_type) and not traits.is_native:
        raise invalid("input", f"File '{content.name[:100]}' is neither text nor of a known type.")
    return file_parts.as_data(part, content, content.media_type)
