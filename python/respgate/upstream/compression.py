"""Responses that come compressed, though every request asks for `identity`."""

import asyncio
import sys
import zlib

from respgate.upstream.connection import Connection, RequestHead

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_READ_SIZE = 256 << 10
# A body may grow to the allowance plus the ratio times its size. Events compress far less well.
_ALLOWANCE = 16 << 20
_MAX_RATIO = 200
_ZSTD_WINDOW_LOG = 23  # 8 MiB, the most that RFC 9659 allows in HTTP


class _Zlib:
    """zlib, with the interface of the newer decompressors."""

    def __init__(self, wbits: int) -> None:
        self._inner = zlib.decompressobj(wbits)
        self.needs_input = True
        self.eof = False
        self.unused_data = b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        """Returns at most `max_length` bytes, and keeps the input that is left."""
        inner = self._inner
        plain = inner.decompress(inner.unconsumed_tail + data, max_length)
        self.needs_input = len(plain) < max_length
        self.eof, self.unused_data = inner.eof, inner.unused_data
        return plain


def _decompressor(coding: str, first_byte: int) -> _Zlib | zstd.ZstdDecompressor:
    if coding in ("gzip", "x-gzip"):
        return _Zlib(zlib.MAX_WBITS | 16)
    if coding == "deflate":  # servers send it both with and without zlib's wrapper
        return _Zlib(zlib.MAX_WBITS if first_byte & 0x0F == zlib.DEFLATED else -zlib.MAX_WBITS)
    if coding == "zstd":
        window = {zstd.DecompressionParameter.window_log_max.value: _ZSTD_WINDOW_LOG}
        return zstd.ZstdDecompressor(options=window)
    raise ConnectionError(
        f"the response has the Content-Encoding {coding[:40]!r}, which was not asked for "
        "and is not supported"
    )


class Decompressed(Connection):
    """One compressed response on the connection `inner`, decompressed as it is read."""

    def __init__(self, inner: Connection, coding: str) -> None:
        self.inner = inner
        self.status, self.done = inner.status, False
        self.sent_at = inner.sent_at
        self.connect_seconds = inner.connect_seconds
        self._coding = coding
        self._decompressor: _Zlib | zstd.ZstdDecompressor | None = None  # None between frames
        self._input = b""
        self._allowance = _ALLOWANCE
        self.held = 0  # at most, in zstd's window

    @property
    def reusable(self) -> bool:
        """Never."""
        return False  # the pool keeps `inner`

    async def request(self, head: RequestHead, body: bytes) -> None:
        """Always fails."""
        raise ConnectionError("a decompressed response takes no further request")

    def header(self, name: str) -> str:
        """The header as the server sent it."""
        return self.inner.header(name)

    def close(self) -> None:
        """Closes the connection beneath."""
        self.inner.close()

    async def read(self) -> bytes:
        """The next part of the plain body; empty only at its end."""
        while True:
            if self._input or self._decompressor and not self._decompressor.needs_input:
                await asyncio.sleep(0)  # other streams go on while a large body expands
                if plain := self._decompress():
                    return plain
            elif not self.inner.done:
                self._input = await self.inner.read()
                self._allowance += _MAX_RATIO * len(self._input)
            elif self._decompressor:
                raise ConnectionError(f"the response's {self._coding} data is cut short")
            else:
                self.done = True
                return b""

    def _decompress(self) -> bytes:
        decompressor = self._decompressor or _decompressor(self._coding, self._input[0])
        try:
            plain = decompressor.decompress(self._input, _READ_SIZE)
        except (zlib.error, zstd.ZstdError):
            raise ConnectionError(f"the response is not valid {self._coding}") from None
        self._input = decompressor.unused_data
        self._decompressor = None if decompressor.eof else decompressor
        self._allowance -= len(plain)
        if self._coding == "zstd":
            self.held = min(self.held + len(plain), 1 << _ZSTD_WINDOW_LOG)
        if self._allowance < 0:
            raise ConnectionError(
                f"the response's {self._coding} data expands more than {_MAX_RATIO} times"
            )
        return plain
