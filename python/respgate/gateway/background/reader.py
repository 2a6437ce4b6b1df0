"""A job as its owner sees it, from any worker: its response object, and its stream."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from respgate.errors import ApiError, Unavailable, client_gone, not_found
from respgate.gateway.background import events
from respgate.gateway.background.running import INTERVAL
from respgate.gateway.downstream import Client
from respgate.gateway.gateway import Gateway
from respgate.gateway.memory import Reservation
from respgate.store.jobs import PIECE, Position, Progress

if TYPE_CHECKING:
    from respgate.gateway.background.job import Job

T = TypeVar("T")

_OUTAGE_SECONDS = 30  # for which a job and its streams wait for the database
_HEARTBEAT = b": keepalive\n\n"  # a comment, since an event would need a number
_SMALL = 16 << 10  # fits in a slot's allowance


async def patiently(work: Callable[[], Awaitable[T]]) -> T:
    """Repeats work on the database through a short outage."""
    deadline = time.monotonic() + _OUTAGE_SECONDS
    while True:
        try:
            return await work()
        except Unavailable:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(INTERVAL)


class JobReader:
    """Reads one job for one client. A job on this worker is followed without the database."""

    def __init__(self, gateway: Gateway, client: Client, job_id: str, progress: Progress) -> None:
        self._gateway = gateway
        self._jobs = gateway.store.jobs
        self._client = client
        self._id = job_id
        self._progress = progress
        self._job: Job | None = None  # while following one of this worker's
        self._sent_at = gateway.inflight.now
        self._is_mid_event = False

    async def response(self, memory: Reservation) -> bytes:
        """The response object as it now stands."""
        state, shown, end = self._progress
        memory.hold("response", 3 * len(shown))  # in pieces, joined, and changed
        if self._job:
            response = self._job.opening
        else:
            pieces, offset = [], shown.start
            while offset < shown.stop:
                pieces.append(await self._read(offset, shown.stop, memory))
                offset += len(pieces[-1])
            response = b"".join(pieces)
        if state == "lost":
            return events.with_status(response, "failed", events.lost_error(self._id))
        if state == "running" and end.events > events.WHILE_QUEUED:
            return events.with_status(response, "in_progress")
        return response

    async def cancel(self) -> None:
        """Returns once the job has ended: at the latest, when its lease runs out."""
        if job := self._gateway.jobs.by_id.get(self._id):
            job.cancel()
        elif self._progress.state == "running":
            await self._jobs.ask_to_cancel(self._id)
        while self._progress.state == "running":
            await asyncio.sleep(INTERVAL / 5)
            await self._refresh()

    async def stream(self, first: int, memory: Reservation) -> None:
        """Sends the events from this number on, as they come."""
        self._job = self._gateway.jobs.by_id.get(self._id)
        position = await self._jobs.seek(self._id, first) if first else Position(0, 0)
        try:
            await self._send_from(position.offset, (first - position.events) * events.LINES, memory)
            if self._progress.state == "lost":
                # The client may have had events that its worker never got to store.
                await self._send_loss(max(first, self._progress.end.events), memory)
        except ApiError as error:
            if error.status == 499 or self._is_mid_event or not self._client.has_sent:
                raise
            self._client.trace.fail(error)
            payload = error.payload(self._client.trace.id)
            await self._send(events.error_event(payload, max(first, self._progress.end.events)))
        # The server reports the reply's end as a disconnect, which must not cut this write short.
        await asyncio.shield(self._send(events.DONE, more=False))

    async def _send_from(self, offset: int, lines_to_skip: int, memory: Reservation) -> None:
        while True:
            if self._job:
                self._progress = self._job.progress
            if offset < self._progress.end.offset:
                data = await self._read(offset, self._progress.end.offset, memory)
                offset += len(data)
                if lines_to_skip:
                    *skipped, data = data.split(b"\n", lines_to_skip)
                    lines_to_skip -= len(skipped)
                if not lines_to_skip:
                    await self._send(data)
                    self._is_mid_event = offset < self._progress.end.offset
            elif self._progress.state != "running":
                return
            else:
                await self._wait()

    async def _wait(self) -> None:
        gateway = self._gateway
        if not self._client.has_sent:
            await self._send(b"")  # the status
        elif gateway.inflight.now - self._sent_at >= gateway.config.server.heartbeat:
            await self._send(_HEARTBEAT)
        elif self._job:
            await self._job.changed()
        else:
            await asyncio.sleep(INTERVAL)
            await patiently(self._refresh)

    async def _send_loss(self, number: int, memory: Reservation) -> None:
        failed = events.response_event(b"failed", number + 1, await self.response(memory))
        await self._send(events.error_event(events.lost_error(self._id), number) + failed)

    async def _refresh(self) -> None:
        if not (progress := await self._jobs.find(self._id, self._client.caller.name)):
            raise not_found("response", self._id)
        self._progress = progress

    async def _read(self, start: int, stop: int, memory: Reservation) -> bytes:
        if stop - start > _SMALL:
            memory.hold("log", 4 * min(stop - start, PIECE))
        data = self._job.unsaved(start, min(stop, start + PIECE)) if self._job else b""
        if not (data := data or await patiently(lambda: self._jobs.read(self._id, start, stop))):
            raise not_found("response", self._id)
        return data

    async def _send(self, data: bytes, more: bool = True) -> None:
        gateway = self._gateway
        try:
            async with gateway.drain.client_timeout(gateway.config.server.body_timeout):
                await self._client.send(data, more)
        except TimeoutError:
            raise client_gone() from None
        self._sent_at = gateway.inflight.now
