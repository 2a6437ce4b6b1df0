"""One request to one upstream: send it, await its first output, relay the rest, charge for it."""

import asyncio

from msgspec import Struct

from respgate.codec.interface import Reply
from respgate.gateway.access.pricing import Terms
from respgate.gateway.context import RequestContext
from respgate.gateway.memory import BODY_COPIES
from respgate.gateway.offload import LARGE
from respgate.gateway.reply_memory import STEP, ReplyMemory
from respgate.gateway.routing import block_binding
from respgate.gateway.routing.failures import Failure, compared, from_reply, from_transport
from respgate.gateway.routing.request_ids import request_id
from respgate.gateway.routing.route import Route
from respgate.gateway.traced_content import trace_request
from respgate.telemetry.trace import NULL, AttemptRecord
from respgate.telemetry.trace_context import parent_headers, with_context
from respgate.upstream.compression import Decompressed
from respgate.upstream.connection import Connection, RequestHead
from respgate.upstream.pool import read_up_to

_ERROR_BYTES = 64 << 10
_KEPT_BYTES = 8 << 10  # a body this small fits in its slot's allowance


class UpstreamRequest(Struct, gc=False):
    """A client's request in the form that one route takes, with the reader of its reply."""

    route: Route
    head: RequestHead
    body: bytes
    reply: Reply
    terms: Terms
    returned_headers: tuple[str, ...] = ()  # of the response, which the client gets too
    passed_headers: tuple[str, ...] = ()  # the values of the client's own that are in `head`
    is_direct: bool = False  # the client gets the upstream's own reply

    def take_body(self) -> bytes:
        """So that this copy is not kept while the model thinks."""
        body, self.body = self.body, b""
        return body


class Attempt:
    """Owns the upstream connection and the attempt's entry in the trace.

    Call `start`, then `relay`. If either raises, the attempt has been closed and charged for.
    """

    def __init__(self, ctx: RequestContext, request: UpstreamRequest) -> None:
        self.route = route = request.route
        self.reply = request.reply
        self._ctx = ctx
        self._request = request
        self._upstream = route.upstream
        self._connection: Connection | None = None
        self._first_events = b""
        self._small_body: bytes | None = None  # to find its text in an error inside the reply
        self._record = AttemptRecord(route.name, route.upstream.name, route.model, ctx.elapsed_ms())
        if queued_ms := ctx.trace.queued_ms:
            earlier = sum(attempt.queued_ms for attempt in ctx.trace.attempts)
            self._record.queued_ms = round(queued_ms - earlier, 3)
        self._record.round = ctx.round
        ctx.trace.attempts.append(self._record)
        self._span = None
        if exporter := ctx.gateway.recorder.exporter:
            self._span = exporter.start_attempt(
                ctx.trace, self._record, route.upstream.settings, route.upstream.profile
            )
            self._span.is_direct = request.is_direct
        ctx.downstream.patience = route.upstream.settings.idle_timeout
        self._until_count = STEP  # bytes that may be read before the reply's memory is counted
        self._may_echo_much = ctx.memory.size > BODY_COPIES * STEP
        self._is_relaying = False
        self._memory: ReplyMemory | None = None

    async def start(self) -> None:
        """Returns at the first output. Until then a `Failure` leaves other routes free to try."""
        ctx, reply = self._ctx, self.reply
        if ctx.trace.prompt is not NULL:
            await trace_request(ctx.trace, ctx.memory, self._request.body, self._upstream.secrets)
        try:
            connection = await self._send()
            while not (events := await self._read(connection)) and not reply.ended:
                pass
            if reply.error and not events:
                raise self._in_band_failure()
        except Failure as failure:
            self._close(failure, is_billable=False)
            raise
        except BaseException as error:
            self._close(error, is_billable=True)
            raise
        self._first_events = events

    async def _send(self) -> Connection:
        upstream, head, trace = self._upstream, self._request.head, self._ctx.trace
        if self._span or trace.traceparent:
            head = with_context(head, self._span.headers() if self._span else parent_headers(trace))
        body = self._request.take_body()
        self._ctx.timeout.start(upstream.settings.first_byte_timeout)
        try:
            connection = await upstream.pool.send(head, body)
            self._connection, self._record.status = connection, connection.status
            self._record.request_id = request_id(connection.header)
            if (names := self._request.returned_headers) or len(self._ctx.trace.attempts) > 1:
                self._ctx.downstream.set_headers({name: connection.header(name) for name in names})
            if connection.status < 300:
                self._small_body = body if len(body) <= _KEPT_BYTES else None
                return connection
            details = await read_up_to(connection, _ERROR_BYTES)
        except (OSError, asyncio.CancelledError) as error:
            raise self._transport_failure(error) from None
        self._ctx.timeout.clear()
        raise await compared(
            from_reply(connection.status, details, upstream.secrets, connection.header),
            body,
            self.route.model,
        )

    async def _read(self, connection: Connection) -> bytes:
        """One network read, as the events that it gives the client."""
        try:
            data = await connection.read()
        except (OSError, asyncio.CancelledError) as error:
            failure = self._transport_failure(error)
            # A reply that lacks only its last marker is whole.
            events = await self._feed_counted(b"", True)
            if self.reply.error and not events:
                raise failure from None
            return events
        self._ctx.timeout.start(self._upstream.settings.idle_timeout)
        if not self._is_relaying and self.route.dialect.quirks.bound_signatures:
            self._note_dropped_reasoning(data)
        if self._span:
            self._span.facts.read(data, connection.done)
        self._until_count -= len(data)
        if self._until_count > 0:
            return self.reply.feed(data, connection.done)
        return await self._feed_counted(data, connection.done)

    def _note_dropped_reasoning(self, data: bytes) -> None:
        dropped = self._ctx.trace.dropped
        if block_binding.reports_drop(data) and "earlier_reasoning" not in dropped:
            dropped.append("earlier_reasoning")

    async def _feed_counted(self, data: bytes, last: bool) -> bytes:
        ctx, reply, sequence = self._ctx, self.reply, None
        self._count(data, last)
        if ctx.downstream.reply_cost <= LARGE:
            return reply.feed(data, last)

        def feed() -> bytes:
            nonlocal sequence
            sequence = reply.sequence
            return reply.feed(data, last)

        ctx.timeout.clear()
        try:
            events = await ctx.downstream.call(feed)
            self._count()
        except BaseException:
            if sequence is not None:  # those events are lost, and an error takes their place
                reply.sequence = sequence
            raise
        ctx.timeout.start(self._upstream.settings.idle_timeout)
        return events

    def _count(self, data: bytes = b"", last: bool = False) -> None:
        ctx = self._ctx
        memory = ctx.reply_memory = self._memory = self._memory or ReplyMemory(
            self.reply, ctx.memory
        )
        memory.counts_echo = self._is_relaying
        if type(self._connection) is Decompressed:
            memory.transport = self._connection.held
        ctx.downstream.reply_cost = memory.count(data, last)
        self._until_count = 0 if ctx.downstream.reply_cost > LARGE else STEP

    async def relay(self) -> bytes:
        """Sends events as they come. Returns the last ones, to go out with the terminal event."""
        events, self._first_events = self._first_events, b""
        self._is_relaying = True
        try:
            if self._may_echo_much:
                self._count()
            if not self.reply.ended:
                # In a task of its own, a token resumes three frames and not the whole ASGI stack.
                events = await asyncio.create_task(self._relay_until_end(events))
            if self.reply.error:
                await self._ctx.downstream.send(events)
                raise self._in_band_failure()
        except BaseException as error:
            self._close(error, is_billable=True)
            raise
        self._close(None, is_billable=True)
        self._ctx.trace.outcome, self._ctx.trace.error = self._record.outcome, None
        return events

    async def _relay_until_end(self, events: bytes) -> bytes:
        reply, connection = self.reply, self._connection
        downstream, timeout = self._ctx.downstream, self._ctx.timeout
        assert connection
        while not reply.ended:
            if events:
                await downstream.send(events)
                timeout.restart()
            events = await self._read(connection)
        return events

    def _transport_failure(self, error: BaseException) -> Failure:
        """Lets through any cancellation that is not a time-out."""
        if not isinstance(error, OSError):
            if not self._ctx.cancellation.recover_from_timeout():
                del error  # or its traceback would hold it, and the request, in a cycle
                raise
            error = TimeoutError()
        return from_transport(error, self._upstream.name)

    def _in_band_failure(self) -> Failure:
        failure = from_reply(None, self.reply.error or b"", self._upstream.secrets)
        failure.compare_with(self._small_body, self.route.model)
        return failure

    def _close(self, error: BaseException | None, is_billable: bool) -> None:
        """Even an attempt that is not billable is charged for any usage or output that it gave."""
        ctx, record, outcome = self._ctx, self._record, self.reply.outcome()
        ctx.timeout.clear()
        if failure := error if isinstance(error, Failure) else None:
            record.outcome, record.message = failure.code, failure.reason()
        else:
            record.outcome = "cancelled" if error else outcome.status
        ctx.gateway.reporter.add(self.route, record, failure, ctx.trace.id)
        record.duration_ms = round(ctx.elapsed_ms() - record.start_ms, 3)
        if self._span:
            self._span.usage = outcome.usage
        if self._connection:
            free, ctx.place = ctx.place.free if ctx.place else None, None
            self._upstream.pool.release(self._connection, finished=not error, then=free)
            self._connection = None
        else:
            ctx.free_place(was_cut=record.outcome != "upstream_unreachable")
        if is_billable or outcome.output_bytes or outcome.usage:
            items = self.reply.hosted_items() if self._upstream.traits.is_native else b""
            ctx.bill.charge(self.route.tariff, self._request.terms, outcome, items, bool(error))
