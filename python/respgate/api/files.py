"""`/v1/files`, and the signed URLs by which upstreams fetch them."""

import asyncio
import contextlib
import functools
import hmac
import tempfile
import time
from typing import IO, Any
from urllib.parse import quote

from respgate.api.endpoint import admitted
from respgate.api.exchange import Exchange
from respgate.api.upload import MAX_OVERHEAD, Upload
from respgate.config import Grant
from respgate.errors import ApiError, invalid, not_found, too_large
from respgate.fair_executor import OWNER
from respgate.gateway.access.keys import Caller
from respgate.gateway.history.media import media_type_of
from respgate.ids import is_plausible
from respgate.store.files import Arrival, File, over_quota

_PURPOSES = ("user_data", "assistants", "vision", "batch", "evals", "fine-tune")
_LIFETIMES = range(3600, 2592000 + 1)
_MAX_NAME = 1024
_DOWNLOAD_BYTES = 768 << 10  # a piece of the file, and what Granian queues of it
_SIGNED_URLS = "(signed URLs)"  # takes turns with the keys, since nobody knows whose they are yet


def _described(file: File) -> dict[str, Any]:
    return {
        "id": file.id,
        "object": "file",
        "bytes": file.size,
        "created_at": file.created_at,
        "expires_at": file.expires_at,
        "filename": file.filename.decode(),
        "purpose": file.purpose,
        "status": "processed",
    }


def _lifetime(fields: dict[str, str]) -> int | None:
    anchor, seconds = fields.get("expires_after[anchor]"), fields.get("expires_after[seconds]")
    if anchor is None and seconds is None and "expires_after" not in fields:
        return None
    with contextlib.suppress(ValueError):
        if anchor == "created_at" and int(seconds or "") in _LIFETIMES:
            return int(seconds or "")
    message = (
        "Send expires_after[anchor]=created_at and expires_after[seconds] from 3600 to 2592000."
    )
    raise invalid("expires_after", message)


async def _receive(exchange: Exchange, spool: IO[bytes], arrival: Arrival) -> Upload:
    config, files = exchange.gateway.config, exchange.gateway.store.files
    limit, quota = config.storage.max_file_bytes, config.storage.file_bytes_per_key
    upload = Upload(exchange.headers.get(b"content-type", b""), spool)
    room = quota - await files.used(exchange.caller.name)
    least, more = int(exchange.headers.get(b"content-length", 0)) - MAX_OVERHEAD, True
    while True:
        if max(least, upload.size) > limit:
            raise too_large("The file", limit)
        if max(least, upload.size) > room:
            raise over_quota(quota)
        if not more:
            return upload
        await arrival.reach(upload.size)
        try:
            async with asyncio.timeout(config.server.body_timeout):
                piece, more = await exchange.read_piece()
        except TimeoutError:
            raise ApiError(408, "request_timeout", "The upload stalled.") from None
        exchange.memory.hold("input", 2 * len(piece))
        await files.blocking(upload.feed, piece)


async def create(exchange: Exchange) -> None:
    """Answers `POST /v1/files`."""
    quota = exchange.gateway.config.storage.file_bytes_per_key
    async with exchange.gateway.store.files.receiving(exchange.caller.name, quota) as arrival:
        file = await _store(exchange, arrival)
    await exchange.json(_described(file))


async def _store(exchange: Exchange, arrival: Arrival) -> File:
    store = exchange.gateway.store
    spool = await store.files.blocking(lambda: tempfile.TemporaryFile(dir=store.folder))  # noqa: SIM115
    try:
        upload = await _receive(exchange, spool, arrival)
        if not upload.is_complete:
            raise invalid(None, "The upload ends before its last boundary.")
        if upload.filename is None or len(upload.filename) > _MAX_NAME:
            raise invalid(
                "file", f"'file' is required, with a name of up to {_MAX_NAME} characters."
            )
        if (purpose := upload.fields.get("purpose")) not in _PURPOSES:
            raise invalid("purpose", f"'purpose' must be one of {', '.join(_PURPOSES)}.")
        now, lifetime = int(time.time()), _lifetime(upload.fields)
        file = File(
            id=arrival.id,
            owner=exchange.caller.name,
            size=upload.size,
            created_at=now,
            expires_at=now + lifetime if lifetime else None,
            purpose=str(purpose),
            media_type=media_type_of(upload.head, upload.filename, upload.declared_type),
            filename=upload.filename.encode(),
        )
        await arrival.finish(file, spool)
    finally:
        await asyncio.to_thread(spool.close)  # freeing a large file takes a while
    return file


async def index(exchange: Exchange) -> None:
    """Answers `GET /v1/files`."""
    limit, ascending = (
        exchange.limit(10_000, 10_000),
        exchange.choice("order", ("desc", "asc")) == "asc",
    )
    purpose, after = exchange.choice("purpose", ("", *_PURPOSES)), exchange.query.get("after", "")
    if after and not is_plausible(after):
        raise not_found("file", after, "after")
    found = await exchange.gateway.store.files.page(
        exchange.caller.name, purpose, after, ascending, limit + 1
    )
    await exchange.page([*map(_described, found)], limit)


async def _find(exchange: Exchange, owner: str | None) -> File:
    file = await exchange.gateway.store.files.get(exchange.path_param("id"), owner)
    if not file:
        raise not_found("file", exchange.path_param("id"))
    return file


async def retrieve(exchange: Exchange) -> None:
    """Answers `GET /v1/files/{id}`."""
    await exchange.json(_described(await _find(exchange, exchange.caller.name)))


async def delete(exchange: Exchange) -> None:
    """Answers `DELETE /v1/files/{id}`."""
    file = await _find(exchange, exchange.caller.name)
    await exchange.gateway.store.files.delete(file.id)
    await exchange.json({"id": file.id, "object": "file", "deleted": True})


async def content(exchange: Exchange) -> None:
    """Answers `GET /v1/files/{id}/content`."""
    await _send(exchange, await _find(exchange, exchange.caller.name))


async def signed_content(exchange: Exchange) -> None:
    """Serves a file to whoever has its signed URL, until that expires."""
    file_id, expiry = exchange.path_param("id"), exchange.path_param("expiry")
    exchange.trace.path = f"/files/{file_id[:100]}"  # the signature is a credential
    given = exchange.path_param("signature").encode()
    signatures = exchange.gateway.store.secrets.signatures(file_id, expiry)
    if (
        not any(hmac.compare_digest(given, s.encode()) for s in signatures)
        or int(expiry) < time.time()
    ):
        raise not_found("file", file_id)
    OWNER.set(_SIGNED_URLS)
    file = await _find(exchange, None)
    # Within its owner's share, but outside its limits: the request that sent the URL has met them.
    exchange.caller = Caller(file.owner, Grant(), exchange.gateway.store)
    OWNER.set(file.owner)
    await admitted(functools.partial(_send, file=file))(exchange)


async def _send(exchange: Exchange, file: File) -> None:
    headers = [
        (b"content-type", file.media_type.encode()),
        (b"content-length", b"%d" % file.size),
        (
            b"content-disposition",
            b"attachment; filename*=UTF-8''" + quote(file.filename, safe="").encode(),
        ),
        (b"x-content-type-options", b"nosniff"),
        (b"content-security-policy", b"sandbox; default-src 'none'"),
        (b"cache-control", b"private, no-store"),
    ]
    exchange.memory.hold("reply", min(file.size, _DOWNLOAD_BYTES))
    left = 0 if exchange.scope["method"] == "HEAD" else file.size
    seconds = exchange.gateway.config.server.body_timeout
    async with contextlib.aclosing(exchange.gateway.store.files.read(file)) as pieces:
        piece = await anext(pieces, b"")  # before the headers, so that a failure can be a 503
        await exchange.open(200, headers)
        while 0 < len(piece) < left:
            left -= len(piece)
            await exchange.write(piece, True, seconds)
            piece = await anext(pieces, b"")
        await exchange.write(piece[:left], False, seconds)
