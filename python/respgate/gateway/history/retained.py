"""Bytes that a request keeps until it ends, and seldom needs."""

import tempfile
from typing import IO

from respgate.gateway.memory import Reservation
from respgate.gateway.offload import LARGE, offload
from respgate.store.causes import unavailable
from respgate.store.store import Store


class Retained:
    """Keeps much in a file that has no name, as far as the key's cap allows; the rest in memory."""

    _data = b""
    _file: IO[bytes] | None = None
    _file_size = 0

    def __init__(self, store: Store, owner: str, memory: Reservation, part: str) -> None:
        self._store = store
        self._owner = owner
        self._memory = memory
        self._part = part  # of the reservation

    async def write(self, data: bytes) -> None:
        """Keeps `data` until `close`."""
        if len(data) <= LARGE or not self._store.cap.borrow(self._owner, len(data)):
            self._memory.hold(self._part, len(data))
            self._data = data
            return
        self._file_size = len(data)
        try:
            await offload(self._spill, data)
        except OSError as error:
            raise unavailable("data folder", error) from None

    def _spill(self, data: bytes) -> None:
        self._file = file = tempfile.TemporaryFile(dir=self._store.folder)  # noqa: SIM115
        file.write(data)
        file.seek(0)

    async def read(self) -> bytes:
        """What was written."""
        if self._file and not self._data:
            self._memory.hold(self._part, self._file_size)
            self._data = await offload(self._file.read, self._file_size)
        return self._data

    def close(self) -> None:
        """Frees the file."""
        if self._file:
            self._file.close()
        self._store.cap.give_back(self._owner, self._file_size)
