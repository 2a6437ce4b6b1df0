"""Uploads. A row comes before its bytes and goes after them, so a crash strands nothing."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import IO, Any, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from respgate.errors import ApiError, Unavailable
from respgate.fair_executor import FairExecutor
from respgate.ids import is_plausible, new_id
from respgate.store.blobs import Blobs
from respgate.store.causes import unavailable
from respgate.store.database import Database

T = TypeVar("T")

_COLUMNS = "id, owner, size, created_at, expires_at, purpose, media_type, filename"
_LIVE = "ready = 1 AND (expires_at IS NULL OR expires_at > ?)"
_UNFINISHED_SECONDS = 3600
_READ_SIZE = 256 << 10
_RESERVE_STEP = 64 << 10
_PUT = f"""INSERT INTO files ({_COLUMNS}, ready) VALUES (?,?,?,?,?,?,?,?,0) ON CONFLICT (id)
    DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _COLUMNS.split(", ")[2:])}"""


class File(Struct):
    """What is known of an upload. The fields are the table's columns."""

    id: str
    owner: str
    size: int
    created_at: int
    expires_at: int | None
    purpose: str
    media_type: str
    filename: bytes  # UTF-8; as text it could hold a NUL, which PostgreSQL refuses


def over_quota(quota: int) -> ApiError:
    """The 413 for a key whose files would take more than `quota` bytes."""
    message = f"This key's files would pass its quota of {quota:,} bytes. Delete some first."
    return ApiError(413, "file_quota_exceeded", message, "file")


class Arrival:
    """An upload that is still coming in. Its row counts against the quota in every worker."""

    def __init__(self, files: "Files", owner: str, quota: int) -> None:
        self.id = f"file-{new_id()}"
        self.has_row = False
        self._files = files
        self._owner = owner
        self._quota = quota
        self._size = 0
        self._noted_at = time.time()

    async def reach(self, size: int) -> None:
        """Notes that the file has at least `size` bytes. Raises a 413 past the quota."""
        now = time.time()
        has_grown = size - self._size > max(_RESERVE_STEP, self._size // 16)
        if has_grown or now - self._noted_at > _UNFINISHED_SECONDS / 4:
            self.has_row, self._size, self._noted_at = True, size, now
            file = File(self.id, self._owner, size, int(now), None, "", "", b"")
            await self._files.reserve(file, self._quota)

    async def finish(self, file: File, source: IO[bytes]) -> None:
        """Stores the file, which has this `id`."""
        self.has_row = True
        await self._files.add(file, source, self._quota)
        self.has_row = False


class Files:
    """Each key's uploads: their rows in the database, and their bytes in the blob store."""

    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database = database
        self._blobs = blobs
        self._threads = FairExecutor(16, "respgate-file")

    async def blocking(self, work: Callable[..., T], *args: Any) -> T:
        """Runs file work on a thread, in its key's turn. A failure becomes `Unavailable`."""
        job = self._threads.submit(work, *args)
        try:
            return await asyncio.wrap_future(job)
        except asyncio.CancelledError:
            if not job.cancel():  # the caller is about to close or delete what it works on
                await asyncio.gather(asyncio.wrap_future(job), return_exceptions=True)
            raise
        except self._blobs.errors as error:
            raise unavailable("file store", error) from None

    async def ping(self) -> None:
        """Raises `Unavailable` if the blob store is down."""
        await self.blocking(self._blobs.ping)

    async def used(self, owner: str) -> int:
        """The bytes that count against the owner's quota, unfinished uploads included."""
        sql = (
            "SELECT SUM(size) FROM files WHERE owner = ? AND (expires_at IS NULL OR expires_at > ?)"
        )
        return int((await self._database.query(sql, owner, time.time()))[0][0] or 0)

    @contextlib.asynccontextmanager
    async def receiving(self, owner: str, quota: int) -> AsyncIterator[Arrival]:
        """An upload of which nothing is left unless it is finished."""
        arrival = Arrival(self, owner, quota)
        try:
            yield arrival
        finally:
            if arrival.has_row:
                with contextlib.suppress(Unavailable):
                    await self.delete(arrival.id)

    async def reserve(self, file: File, quota: int) -> None:
        """Writes an unfinished row, and raises a 413 if it takes its owner past `quota`."""
        await self._database.change(_PUT, *astuple(file))
        if await self.used(file.owner) > quota:  # with this row in, parallel uploads count
            raise over_quota(quota)

    async def add(self, file: File, source: IO[bytes], quota: int) -> None:
        """For `Arrival.finish`."""
        await self.reserve(file, quota)
        await self.blocking(self._blobs.put, file.id, source)
        await self._database.change("UPDATE files SET ready = 1 WHERE id = ?", file.id)

    async def get(self, file_id: str, owner: str | None) -> File | None:
        """`owner` is None only where a signature has stood in for the key."""
        sql = f"SELECT {_COLUMNS} FROM files WHERE id = ? AND {_LIVE}"
        rows = (
            await self._database.query(sql, file_id, time.time()) if is_plausible(file_id) else []
        )
        file = File(*rows[0]) if rows else None
        return file if file and owner in (None, file.owner) else None

    async def page(
        self, owner: str, purpose: str, after: str, ascending: bool, limit: int
    ) -> list[File]:
        """The owner's files that follow the id `after`. An empty filter matches all."""
        sql, params = (
            f"SELECT {_COLUMNS} FROM files WHERE owner = ? AND {_LIVE}",
            [owner, time.time()],
        )
        for condition, value in (
            ("purpose = ?", purpose),
            ("id > ?" if ascending else "id < ?", after),
        ):
            if value:
                sql, params = f"{sql} AND {condition}", [*params, value]
        sql += f" ORDER BY id {'ASC' if ascending else 'DESC'} LIMIT ?"
        return [File(*row) for row in await self._database.query(sql, *params, limit)]

    async def read(self, file: File) -> AsyncGenerator[bytes, None]:
        """The file's bytes, in pieces."""
        source = await self.blocking(self._blobs.open, file.id)
        with contextlib.closing(source):
            while piece := await self.blocking(source.read, _READ_SIZE):
                yield piece

    async def delete(self, file_id: str) -> None:
        """Once the row is marked, the file is gone for clients; the sweep retries the rest."""
        await self._database.change(
            "UPDATE files SET ready = 0, expires_at = 0 WHERE id = ?", file_id
        )
        with contextlib.suppress(Unavailable):
            await self.blocking(self._blobs.delete, file_id)
            await self._database.change("DELETE FROM files WHERE id = ?", file_id)

    async def sweep(self, now: float) -> None:
        """Deletes expired files, and uploads that never finished."""
        sql = "SELECT id FROM files WHERE expires_at < ? OR ready = 0 AND created_at < ?"
        for (file_id,) in await self._database.scan(sql, now, now - _UNFINISHED_SECONDS):
            await self.delete(file_id)
