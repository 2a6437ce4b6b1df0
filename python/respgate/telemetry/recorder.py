"""Collects finished traces and writes them in batches: to the store, the log, metrics and OTLP."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections import Counter, defaultdict, deque

import msgspec

from respgate.config import Config
from respgate.errors import Unavailable
from respgate.fair_executor import OWNER
from respgate.ids import new_id
from respgate.store.columns import PIECE_BYTES, in_batches
from respgate.store.evictions import Eviction
from respgate.store.store import Store
from respgate.store.trace_search import labels_of
from respgate.store.traces import Batch, TraceRow
from respgate.store.usage import DAY, NANO, OTHER, UNKNOWN_MODEL, UsageRow
from respgate.telemetry.access_log import AccessLog
from respgate.telemetry.metrics import Metrics, metrics_folder
from respgate.telemetry.trace import NULL, Trace

FLUSH_SECONDS = 0.25
_BATCH = 64  # small enough that encoding one delays no request much
_COMMIT_BYTES = 256 << 10  # each commit rewrites a page of every table and index that it touches
_MAX_UNSAVED = 20_000  # traces kept while the database is down; usage is summed, so none is lost
_MAX_UNSAVED_BYTES = 32 << 20
_KEYLESS_A_SECOND = 5
_APPS_A_DAY = 100

_encode = msgspec.json.Encoder().encode
_log = logging.getLogger("respgate")


def _describe(batches: list[Batch]) -> str:
    requests = sum(row.requests for batch in batches for row in batch.usage)
    traces = sum(len(batch.traces) for batch in batches)
    return f"the usage of {requests} request(s) and {traces} trace(s)"


class Recorder:
    """One worker's traces and usage, from a request's end until they are saved."""

    def __init__(self, config: Config, store: Store) -> None:
        self._finished: list[Trace] = []
        self.metrics = Metrics(metrics_folder(config))
        self._store = store
        self._log = AccessLog(config.server.workers > 1) if config.server.access_log else None
        self.exporter = None
        if config.traces.otlp_endpoint:
            from respgate.telemetry.otel import Exporter

            self.exporter = Exporter(config.traces.otlp_endpoint)
        self._unsaved: defaultdict[str, deque[TraceRow]] = defaultdict(deque)  # by key
        self._unsaved_bytes: Counter[str] = Counter()
        self._dropped: Counter[str] = Counter()
        self._usage: dict[tuple[int, str, str, str, str], UsageRow] = {}
        self._apps: defaultdict[str, set[str]] = defaultdict(set)  # by key
        self._apps_day = 0.0
        self._writer, self._batch_number = new_id(), 0
        self._batches: list[Batch] = []  # closed, and not yet known to be saved
        self._saving = asyncio.Lock()
        self._full = asyncio.Event()
        self._keyless_second = self._keyless_count = 0

    def add(self, trace: Trace) -> None:
        """Takes a finished trace. The work is done later, for a batch at once."""
        self._finished.append(trace)
        is_large = trace.prompt is not NULL and trace.content_bytes() > PIECE_BYTES // _BATCH
        if is_large or len(self._finished) >= _BATCH:
            self.process_finished()
            if self._unsaved_bytes.total() >= _COMMIT_BYTES:
                self._full.set()

    def is_unsaved(self, trace_id: str, key: str) -> bool:
        """Whether one of the key's latest traces has this id, and may not be in the store yet."""
        self.process_finished()
        latest = itertools.islice(reversed(self._unsaved.get(key, ())), 8 * _BATCH)
        closed = (row for batch in self._batches[-1:] for row in batch.traces)
        return any(row.id == trace_id for row in itertools.chain(latest, closed))

    async def save_when_due(self) -> None:
        """Saves once enough is waiting, or after `FLUSH_SECONDS`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS):
                await self._full.wait()
        self._full.clear()
        if not await self.save():
            await asyncio.sleep(1)
        self._report_dropped()

    def process_finished(self) -> None:
        """Encodes, logs and counts the finished traces. A thread would only contend for the GIL."""
        traces, self._finished = self._finished, []
        if not traces:
            return
        for trace in traces:
            if trace.requested_model is not None:
                self._add_usage(trace)
        lines = [*map(_encode, traces)]
        for position, trace in enumerate(traces):
            if trace.key or self._admits_keyless(trace):
                row = TraceRow(trace.id, trace.key, lines[position].decode(), labels_of(trace))
                self._unsaved[trace.key].append(row)
                self._unsaved_bytes[trace.key] += len(row.trace)
            if trace.prompt is not NULL:
                lines[position] = _encode(trace.without_content())
        self._bound_backlog()
        self.metrics.observe(traces)
        if self._log:
            self._log.add(lines)
        if self.exporter:
            self.exporter.add(traces)

    def _add_usage(self, trace: Trace) -> None:
        """It first rounds the trace's cost to what can be stored, so that the sums are exact."""
        cost = round(trace.cost * NANO)
        trace.cost = cost / NANO
        minute, model = int(trace.created_at) // 60 * 60, trace.counted_as or UNKNOWN_MODEL
        app = self._counted_app(trace.key, trace.app_name) if trace.app_name else ""
        key = minute, trace.key, trace.team or "", model, app
        sums = self._usage.get(key) or self._usage.setdefault(key, UsageRow(*key))
        sums.requests += 1
        sums.errors += trace.failed
        sums.total_ms += trace.total_ms
        sums.cost += cost
        if usage := trace.usage:
            sums.input_tokens += usage.input_tokens
            sums.cached_tokens += usage.cached_tokens
            sums.cache_write_tokens += usage.cache_write_tokens
            sums.output_tokens += usage.output_tokens
            sums.reasoning_tokens += usage.reasoning_tokens

    def _counted_app(self, key: str, app: str) -> str:
        """Callers can invent names, so only a key's first few of the day get rows of their own."""
        if (today := time.time() // DAY) != self._apps_day:
            self._apps_day = today
            self._apps.clear()
        if len(known := self._apps[key]) < _APPS_A_DAY:
            known.add(app)
        return app if app in known else OTHER

    def _bound_backlog(self) -> None:
        """The key with the most waiting loses its oldest traces."""
        sizes, count = self._unsaved_bytes, sum(map(len, self._unsaved.values()))
        while count > _MAX_UNSAVED or sizes.total() > _MAX_UNSAVED_BYTES:
            row = self._unsaved[max(sizes, key=sizes.__getitem__)].popleft()
            sizes[row.owner] -= len(row.trace)
            self._dropped[row.owner] += 1
            count -= 1

    def _report_dropped(self) -> None:
        while self._dropped:
            key, count = self._dropped.popitem()
            self.report(Eviction("trace", "backlog", count, key))

    def report(self, eviction: Eviction) -> None:
        """Logs and counts what was evicted."""
        self.metrics.count_eviction(eviction)
        level = logging.INFO if eviction.reason == "retention" else logging.WARNING
        whose = f" of the key {eviction.key}" if eviction.key else ""
        _log.log(
            level, "evicted %d %s(s)%s: %s", eviction.count, eviction.kind, whose, eviction.reason
        )

    def _admits_keyless(self, trace: Trace) -> bool:
        """Requests without a key are logged, but must not keep the database busy."""
        if trace.path.endswith("/console/session"):  # a sign-in, not a client's failure
            return False
        if int(trace.created_at) != self._keyless_second:
            self._keyless_second, self._keyless_count = int(trace.created_at), 0
        self._keyless_count += 1
        return self._keyless_count <= _KEYLESS_A_SECOND

    def _close_batch(self) -> None:
        """A closed batch never changes, so that the database can tell a repeat by its number."""
        self.process_finished()
        if self._unsaved or self._usage:
            traces = [row for rows in self._unsaved.values() for row in rows]
            usage = [*self._usage.values()]
            for some in [*in_batches([len(row.trace) for row in traces])] or [slice(0)]:
                self._batch_number += 1
                self._batches.append(Batch(self._writer, self._batch_number, traces[some], usage))
                usage = []
            self._unsaved.clear()
            self._unsaved_bytes.clear()
            self._usage.clear()

    async def _save_batches(self) -> None:
        while self._batches:
            await self._store.traces.add(self._batches[0])
            del self._batches[0]

    async def save(self) -> bool:
        """False if the database is down; everything then waits for the next try."""
        async with self._saving:
            owner = OWNER.set("")  # every key's traces wait for this, whoever asked
            try:
                await self._save_batches()
                self._close_batch()
                await self._save_batches()
            except Unavailable:
                return False
            finally:
                OWNER.reset(owner)
            return True

    async def replay_spool(self) -> None:
        """Saves what a shutdown left on disk. Workers may race to it; it is added once."""
        spool = self._store.spool
        for path in await asyncio.to_thread(spool.paths):
            batches = await asyncio.to_thread(spool.read, path)
            if added := [batch for batch in batches if await self._store.traces.add(batch)]:
                _log.info("saved %s from %s", _describe(added), path)
            await asyncio.to_thread(path.unlink, missing_ok=True)

    async def _save_or_spool(self) -> None:
        """The disk comes first, since the worker may be killed while it waits for the database."""
        self._close_batch()
        if not (batches := self._batches[:]):
            return
        try:
            path = await asyncio.to_thread(self._store.spool.write, batches)
        except OSError as error:
            if not await self.save():
                message = "lost %s: the database is unavailable, and so is the spool: %s"
                _log.error(message, _describe(batches), error)
            return
        if await self.save():
            await asyncio.to_thread(path.unlink, missing_ok=True)
        else:
            message = "the database is unavailable; kept %s for the next start in %s"
            _log.warning(message, _describe(batches), path)

    async def close(self) -> None:
        """Saves what is left, to disk if the database is down."""
        await self._save_or_spool()
        self._report_dropped()
        await self.metrics.publish(0, {})
        for sink in (self._log, self.exporter):
            if sink:
                await asyncio.to_thread(sink.close)
