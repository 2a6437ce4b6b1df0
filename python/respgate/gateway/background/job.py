"""A request that goes on without its client. The job takes the client's place, and logs the events.

It stays the same request in the same task, so it keeps its slot, memory, limits, bill and trace.
"""

import asyncio
import contextlib
import contextvars
from collections.abc import Callable

from respgate.codec.interface import Reply
from respgate.errors import ApiError, Unavailable, detached
from respgate.gateway.background import events
from respgate.gateway.background.reader import JobReader, patiently
from respgate.gateway.context import RequestContext
from respgate.gateway.downstream import Downstream
from respgate.store.jobs import PIECE, Position, Progress, State

_CANCELLED = "cancelled"
_UNCOUNTED = 16 << 10  # of the unsaved events, as part of the slot's allowance
_MOST_UNSAVED = 4 * PIECE  # beyond which the upstream waits for the database
_COPIES = 3  # as they came, in the buffer, and on their way to the database


def run_in_background(ctx: RequestContext, is_stored: bool, over_socket: bool) -> "Job":
    """Detaches the request. Until its first route is chosen, an error is still an HTTP one."""
    if over_socket:
        raise _unsupported("A WebSocket runs its requests in the foreground. Send this by HTTP.")
    if not ctx.gateway.config.storage.responses:
        raise _unsupported("'background' needs storage.responses, which this gateway has off.")
    if ctx.gateway.drain.has_begun:
        raise ApiError(503, "gateway_shutdown", "The gateway is shutting down.", retry_after=1)
    job = Job(ctx, is_stored)
    ctx.downstream = _JobDownstream(job, ctx)
    return job


def _unsupported(message: str) -> ApiError:
    return ApiError(400, "unsupported_parameter", message, "background")


class Job:
    """A `Client` that owns one response's log and lease, and answers the request that made it."""

    takes_whole_events = True

    def __init__(self, ctx: RequestContext, is_stored: bool) -> None:
        self._creator = client = ctx.client
        self.trace, self.caller, self.peer = client.trace, client.caller, client.peer
        self.started, self.protocol = client.started, client.protocol
        self.id = f"resp_{ctx.trace.id}"
        self.has_sent = False  # it is being stored, so an error is now the response's
        self.is_accepted = False  # it has been stored, and its id given out
        self.is_queued = True  # `response.in_progress` is still to come
        self.opening = b""  # the response object, queued
        self.end = Position(0, 0)
        self._ctx = ctx
        self._jobs = ctx.gateway.store.jobs
        self._is_stored = is_stored
        self._state: State = "running"
        self._shown = range(0)
        self._unsaved = bytearray()  # the end of the log
        self._last_events = b""
        self._is_ending = False  # so nothing stops it any more
        self._context = contextvars.copy_context()  # for the key's turn at the database
        self._saving: asyncio.Task[None] | None = None
        self._answering: asyncio.Task[None] | None = None
        self._store_error: ApiError | None = None
        self._readers: list[asyncio.Future[None]] = []
        ctx.gateway.jobs.by_id[self.id] = self

    @property
    def progress(self) -> Progress:
        return Progress(self._state, self._shown, self.end)

    @property
    def has_place(self) -> bool:
        """Whether an upstream has room for it."""
        return self._ctx.place is not None

    def unsaved(self, start: int, stop: int) -> bytes:
        """These bytes of the log, or none if they are only in the database by now."""
        saved = self.end.offset - len(self._unsaved)
        return bytes(self._unsaved[start - saved : stop - saved]) if start >= saved else b""

    def changed(self) -> asyncio.Future[None]:
        """Resolves at the next event or tick."""
        self._readers.append(reader := asyncio.get_running_loop().create_future())
        return reader

    def _wake_readers(self) -> None:
        for reader in self._readers:
            if not reader.done():
                reader.set_result(None)
        self._readers.clear()

    def open(self, response: bytes) -> None:
        """Queues the response, and starts to store it."""
        self._ctx.memory.hold("opening", len(response))
        self.opening = events.with_status(response, "queued")
        created = events.response_event(b"created", 0, self.opening)
        self._shown = events.response_span(created)
        self._log(created + events.response_event(b"queued", 1, self.opening))
        self._save_soon()

    def start(self) -> None:
        """Takes it out of the queue, if it is still there."""
        if self.is_queued:
            self.is_queued = False
            response = events.with_status(self.opening, "in_progress")
            self._log(events.response_event(b"in_progress", self.end.events, response))

    def _log(self, data: bytes) -> None:
        self._count(len(self._unsaved) + len(data))
        self._unsaved += data
        self.end = self._after(data)
        self._wake_readers()

    def _after(self, data: bytes) -> Position:
        logged = data.count(b"\n") // events.LINES
        return Position(self.end.offset + len(data), self.end.events + logged)

    def _count(self, size: int) -> None:
        self._ctx.memory.hold("events", max(0, size - _UNCOUNTED) * _COPIES)

    def tick(self) -> None:
        """Saves the latest events, and lets its streams send their heartbeats."""
        self._save_soon()
        self._wake_readers()

    def _save_soon(self) -> None:
        if self._unsaved and self._state == "running" and not (self._saving or self._store_error):
            self._saving = asyncio.create_task(self._save(), context=self._context)

    async def _save(self) -> None:
        try:
            if not self.is_accepted:
                await self._accept()
            else:
                data, end = bytes(self._unsaved), self.end
                await patiently(lambda: self._jobs.append(self.id, self.caller.name, data, end))
                del self._unsaved[: len(data)]
                self._count(len(self._unsaved))
        except Unavailable as error:
            self._store_error = detached(error)
            self.stop(error)
        finally:
            self._saving = None

    async def _accept(self) -> None:
        self.has_sent = True
        await self._jobs.add(self.id, self.caller.name, self._is_stored, self._shown)
        data = bytes(self._unsaved)
        await self._jobs.append(self.id, self.caller.name, data, self.end)
        self.is_accepted = True
        self._answering = asyncio.create_task(self._answer())
        await asyncio.sleep(0)  # a stream takes the opening events while they are in memory
        del self._unsaved[: len(data)]

    async def _answer(self) -> None:
        ctx = self._ctx
        with contextlib.suppress(ApiError):  # the job does not need its creator
            if self.trace.stream:
                reader = JobReader(ctx.gateway, self._creator, self.id, self.progress)
                await reader.stream(0, ctx.memory)
            else:
                await self._creator.send(self.opening, False)

    async def _save_all(self) -> None:
        self._save_soon()
        while self._saving:
            await asyncio.shield(self._saving)
            self._save_soon()
        if self._store_error:
            raise self._store_error

    def cancel(self) -> None:
        """Ends it as `cancelled`."""
        self.stop(ApiError(409, _CANCELLED, "The response was cancelled."))

    def stop(self, error: ApiError) -> None:
        """Fails it, unless it is already ending."""
        if not self._is_ending:
            self._is_ending = True
            self._ctx.stop(error)

    async def confirm_lease(self) -> None:
        """Before the response is stored. A job that readers have seen fail must leave nothing."""
        self.start()  # a warm-up has needed no upstream
        await self._save_all()
        if not await patiently(lambda: self._jobs.renew([self.id])):
            raise ApiError(503, "response_lost", "The response's lease ran out.")
        self._is_ending = True

    async def send(self, data: bytes, more: bool) -> None:
        """Logs whole events. The last ones appear only together with the job's new state."""
        data = data.removesuffix(events.DONE)
        if events.ends_stream(data):
            self._last_events = data
        elif data:
            self.start()
            self._log(data)
            if len(self._unsaved) > _MOST_UNSAVED and not self._store_error:
                await self._save_all()
        if not more:
            await self._finish()

    async def _finish(self) -> None:
        try:
            await self._save_all()
            await self._save_ending()
        except ApiError:
            if not self.is_accepted:
                raise
        if self._state != "ended":
            self._state = "lost"
            cause = self._store_error.message if self._store_error else "Its ending was not stored."
            self.trace.fail(ApiError(503, "response_lost", f"The response was lost. {cause}"))
        self._wake_readers()
        if self._answering:  # which has no slot of its own
            await asyncio.wait([self._answering])

    async def _save_ending(self) -> None:
        data, self._last_events = self._last_events, b""
        self._count(len(data))
        end, span, start = self._after(data), events.response_span(data), self.end.offset
        shown = range(start + span.start, start + span.stop)
        owner = self.caller.name
        if await patiently(lambda: self._jobs.end(self.id, owner, data, end, shown)):
            self._unsaved += data
            self._state, self._shown, self.end = "ended", shown, end

    def forget_creator(self) -> None:
        """Its client has gone."""
        if self._answering and self.trace.stream:
            self._answering.cancel()

    def close(self) -> None:
        """If it has not ended by now, its lease will run out."""
        del self._ctx.gateway.jobs.by_id[self.id]
        for task in filter(None, (self._saving, self._answering)):
            task.cancel()
        self._is_ending, self._answering = True, None
        if self._state == "running":
            self._state = "lost"
        self._wake_readers()
        del self._ctx  # it refers back to this job

    def set_headers(self, headers: dict[str, str]) -> None:
        self._creator.set_headers(headers)

    async def read_body(self, reserve: Callable[[int], None]) -> bytes:
        return await self._creator.read_body(reserve)

    async def disconnected(self) -> None:
        await self._creator.disconnected()


class _JobDownstream(Downstream):
    """Opens the job with the first reply, and numbers every reply's events after the log's."""

    def __init__(self, job: Job, ctx: RequestContext) -> None:
        super().__init__(job, ctx.gateway.inflight)
        self._job = job

    def attach(self, reply: Reply) -> None:
        job = self._job
        if not job.opening:
            job.open(events.response_of(reply.heartbeat()))
            reply.sequence = events.WHILE_QUEUED + 1
        super().attach(reply)
        if job.has_place:
            job.start()

    def send_heartbeat(self) -> None:
        """Each of the job's streams has its own."""

    def outlives_client(self) -> bool:
        self._job.forget_creator()
        return self._job.has_sent

    def is_stalled(self, now: float, is_draining: bool) -> bool:
        """Its waits have time-outs of their own, which only an eviction shortens."""
        return bool(self._evicted_at) and super().is_stalled(now, is_draining)

    async def error_events(self, error: ApiError) -> bytes:
        assert self._reply
        self.withhold(b"")
        self._job.is_queued = False
        self._reply.sequence = self._job.end.events  # some may never have reached the log
        failure = await super().error_events(error)
        return events.as_cancelled(failure) if error.code == _CANCELLED else failure

    def close(self) -> None:
        super().close()
        self._job.close()
