"""What a node's workers tell each other about one upstream's places, in a mapped file."""

import contextlib
import mmap
import os
import struct
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

if sys.platform != "win32":  # where Granian runs a single worker
    from fcntl import LOCK_EX, LOCK_NB, LOCK_UN, flock

_KEY_SLOTS = 16_384  # keys whose names have the same hash share their turns
_MAX_ROWS = 4096
_NUMBER = struct.Struct("<q")
_ROW = struct.Struct("<qqqdd")
# Offsets of the number of rows in use, the latest turn, each key's latest turn, and the rows.
_ROW_COUNT, _LATEST_TURN, _TURNS = 0, 8, 16
_ROWS = _TURNS + _KEY_SLOTS * _NUMBER.size
_SIZE = _ROWS + _MAX_ROWS * _ROW.size
_STALL_SECONDS = 1  # after which a silent worker's waiting requests hold up no others


class Row(NamedTuple):
    """One worker's places and waiting requests, with the key and start of its next."""

    held: int = 0
    waiting: int = 0
    key_slot: int = 0
    started: float = 0
    written_at: float = 0


def key_slot(key: str) -> int:
    """Where a key's latest turn is kept."""
    return zlib.crc32(key.encode()) % _KEY_SLOTS


class PlaceTable:
    """Each worker owns a row for as long as it locks that row's file, which ends if it dies.

    Call the other methods inside `locked`.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self._folder = folder
        self._file = os.open(folder / "table", os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        with self.locked():
            # Real blocks: a hole would fault on a full disk.
            os.write(self._file, bytes(max(0, _SIZE - os.fstat(self._file).st_size)))
            self._memory = mmap.mmap(self._file, _SIZE)
            self._row = 0
            while (lock := self._lock_row(self._row)) is None:
                self._row += 1
            self._row_lock = lock
            _NUMBER.pack_into(
                self._memory, _ROW_COUNT, max(self._number(_ROW_COUNT), self._row + 1)
            )
            self.write(Row())

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps the other workers out."""
        if sys.platform != "win32":
            flock(self._file, LOCK_EX)
        try:
            yield
        finally:
            if sys.platform != "win32":
                flock(self._file, LOCK_UN)

    def _lock_row(self, row: int) -> int | None:
        """The descriptor that holds the lock, or None if a living worker has it."""
        descriptor = os.open(self._folder / str(row), os.O_RDWR | os.O_CREAT, 0o600)
        if sys.platform != "win32":
            try:
                flock(descriptor, LOCK_EX | LOCK_NB)
            except BlockingIOError:
                os.close(descriptor)
                return None
        return descriptor

    def _is_dead(self, row: int) -> bool:
        with contextlib.suppress(OSError):  # out of descriptors: it is asked again soon
            if (lock := self._lock_row(row)) is not None:
                os.close(lock)
                return True
        return False

    def _number(self, offset: int) -> int:
        return int(_NUMBER.unpack_from(self._memory, offset)[0])

    def write(self, row: Row) -> None:
        """Replaces this worker's row."""
        _ROW.pack_into(self._memory, _ROWS + self._row * _ROW.size, *row)

    def others(self) -> list[Row]:
        """The rows of the other living workers that hold a place or wait for one."""
        rows, stalled = [], time.monotonic() - _STALL_SECONDS
        for number in range(self._number(_ROW_COUNT)):
            offset = _ROWS + number * _ROW.size
            row = Row(*_ROW.unpack_from(self._memory, offset))
            if number == self._row or not (row.held or row.waiting):
                continue
            if self._is_dead(number):
                _ROW.pack_into(self._memory, offset, *Row())
            else:
                rows.append(row if row.written_at > stalled else Row(row.held))
        return rows

    def latest_turn(self, slot: int) -> int:
        """Lower for a key that was given a place longer ago."""
        return self._number(_TURNS + slot * _NUMBER.size)

    def record_turn(self, slot: int) -> None:
        """Puts a key behind all the others."""
        turn = self._number(_LATEST_TURN) + 1
        for offset in (_LATEST_TURN, _TURNS + slot * _NUMBER.size):
            _NUMBER.pack_into(self._memory, offset, turn)

    def close(self) -> None:
        """Gives up the row."""
        self._memory.close()
        os.close(self._row_lock)
        os.close(self._file)
