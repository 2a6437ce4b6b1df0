"""Access to the bytes beneath an httpx connection."""

import asyncio
import contextlib
import time
from typing import Any

import httpcore

TAIL_SIZE = 32
_WRITE_SIZE = 256 << 10


class Tap:
    """Sits between httpx and its network stream, for what httpx does not do or tell.

    httpx reads only after it has written the whole request, so it would miss an early response.
    Nor does it say whether a failure came before the first byte of a response.
    """

    def __init__(self, stream: Any) -> None:
        self._stream, self._read, self._write = stream, stream.read, stream.write
        stream.read, stream.write = self.read, self.write
        self.upload: asyncio.Task[None] | None = None
        self.begun = False  # some of the response has arrived
        self.sent_at = 0.0
        self.tail = b""  # the last bytes read

    def begin_request(self) -> None:
        """Forgets the connection's previous request."""
        self.begun, self.upload = False, None

    def cancel_upload(self) -> None:
        """Stops writing a large body, if one is under way."""
        if self.upload:
            self.upload.cancel()

    @property
    def is_readable(self) -> bool:
        """Whether bytes, or a close, are waiting on the socket."""
        return bool(self._stream.get_extra_info("is_readable"))

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:  # noqa: ASYNC109
        """Reads for httpx, and notes that the response has begun and how it ends."""
        data: bytes = await self._read(max_bytes, timeout)
        if data and not self.begun:
            # A line break that trailed the previous body is no part of this response.
            if not (data := data.lstrip(b"\r\n")):
                return await self.read(max_bytes, timeout)
            self.begun = True
        self.tail = self.tail[-TAIL_SIZE:] + data[-TAIL_SIZE:]
        return data

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:  # noqa: ASYNC109
        """Writes for httpx. A large body goes in a task, so that httpx starts reading."""
        if not buffer:
            return
        self.sent_at = 0
        if len(buffer) > _WRITE_SIZE:
            self.upload = asyncio.create_task(self._upload(buffer))
        else:
            await self._write(buffer, timeout)
            self.sent_at = time.monotonic()

    async def _upload(self, body: bytes) -> None:
        with contextlib.suppress(httpcore.WriteError, OSError):  # the reader meets the cause
            for start in range(0, len(body), _WRITE_SIZE):
                if self.is_readable:  # a failed write would discard what is there to read
                    await asyncio.sleep(0.01)
                await self._write(body[start : start + _WRITE_SIZE], None)
            self.sent_at = time.monotonic()
