"""Request bodies: their size limit and their encodings."""

import gzip
import io
import sys
import zlib

from respgate.errors import ApiError, too_large
from respgate.gateway.offload import MAX_BODY

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def decompress(body: bytes, encoding: bytes) -> bytes:
    """Undoes a Content-Encoding, and refuses a body that expands past the limit."""
    name = encoding.strip().lower()
    if name == b"identity":
        return body
    if name not in (b"gzip", b"x-gzip", b"zstd"):
        raise ApiError(415, "unsupported_encoding", "Content-Encoding must be gzip or zstd.")
    try:
        with (zstd.ZstdFile if name == b"zstd" else _gzip_file)(io.BytesIO(body)) as reader:
            plain = reader.read(MAX_BODY + 1)
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        raise ApiError(
            400, "invalid_encoding", f"The request body is not valid {name.decode()}."
        ) from None
    if len(plain) > MAX_BODY:
        raise too_large("The decompressed request body", MAX_BODY)
    return plain


def _gzip_file(source: io.BytesIO) -> gzip.GzipFile:
    return gzip.GzipFile(fileobj=source)
