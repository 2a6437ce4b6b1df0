"""Bytes that a request keeps until it ends, and seldom needs."""

import asyncio
import tempfile
import weakref
from pathlib import Path
from typing import IO

from respgate.errors import Unavailable
from respgate.gateway.offload import LARGE


class Retained:
    """Keeps little in memory, and more in a file that has no name and goes with this object."""

    _data = b""
    _file: IO[bytes] | None = None

    async def write(self, data: bytes, folder: Path) -> None:
        """Keeps `data`, in `folder` if it is large."""
        if len(data) <= LARGE:
            self._data = data
            return
        try:
            await asyncio.to_thread(self._spill, data, folder)
        except OSError:
            raise Unavailable("data folder") from None

    def _spill(self, data: bytes, folder: Path) -> None:
        self._file = file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, file.close)
        file.write(data)
        file.seek(0)

    async def read(self) -> bytes:
        """What was written."""
        if self._file:
            self._data, self._file = await asyncio.to_thread(self._file.read), None
        return self._data
