"""Request bodies: their size limit and their encodings."""

import gzip
import io
import sys
import zlib
from collections.abc import Awaitable, Callable

from respgate.errors import ApiError, too_large
from respgate.gateway.offload import MAX_BODY, offload, offload_if_costly

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


_STEP = 1 << 20


def joined(pieces: list[bytes]) -> Awaitable[bytes]:
    """Copying is some eight times quicker than converting, so it stays on the loop for longer."""
    return offload_if_costly(sum(map(len, pieces)) // 8, b"".join, pieces)


async def decompress(body: bytes, encoding: bytes, reserve: Callable[[int], None]) -> bytes:
    """Undoes a Content-Encoding in steps, and reserves the size so far after each."""
    name = encoding.strip().lower()
    if name == b"identity":
        return body
    if name not in (b"gzip", b"x-gzip", b"zstd"):
        raise ApiError(415, "unsupported_encoding", "Content-Encoding must be gzip or zstd.")
    pieces, size = [], 0
    try:
        with (zstd.ZstdFile if name == b"zstd" else _gzip_file)(io.BytesIO(body)) as reader:
            while True:
                pieces.append(await offload(reader.read, _STEP))
                size += len(pieces[-1])
                if size > MAX_BODY:
                    raise too_large("The decompressed request body", MAX_BODY)
                reserve(max(size, len(body)))
                if len(pieces[-1]) < _STEP:
                    return await joined(pieces)
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        raise ApiError(
            400, "invalid_encoding", f"The request body is not valid {name.decode()}."
        ) from None


def _gzip_file(source: io.BytesIO) -> gzip.GzipFile:
    return gzip.GzipFile(fileobj=source)
