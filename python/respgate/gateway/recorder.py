"""Collects finished traces and writes them in batches: to the store, the log, metrics and OTLP."""

import asyncio
import contextlib
import operator
import os
import queue
import select
import threading
from collections import defaultdict

import msgspec
from msgspec.structs import replace

from respgate.config import Config
from respgate.errors import Unavailable
from respgate.gateway.limits import NANO
from respgate.gateway.metrics import Metrics, metrics_folder
from respgate.gateway.trace import NULL, Trace
from respgate.store.database import Row
from respgate.store.store import Store
from respgate.store.traces import USAGE_SUMS

FLUSH_SECONDS = 0.25
_BATCH = 64  # small enough that writing one delays no request much
_MAX_UNSAVED = 20_000  # traces kept while the database is down; usage is summed, so none is lost
_STRANGERS_A_SECOND = 5
_MAX_UNLOGGED = 500  # batches

_encode = msgspec.json.Encoder().encode


class AccessLog:
    """On a thread of its own, so that a stalled reader of stdout costs lines and not requests."""

    def __init__(self, shared: bool) -> None:
        self._queue: queue.Queue[list[bytes] | None] = queue.Queue(_MAX_UNLOGGED)
        # Only a small write to a pipe is safe from other workers' writes.
        self._write_size = getattr(select, "PIPE_BUF", 512) if shared else 1 << 20
        self._thread = threading.Thread(target=self._run, name="respgate-log", daemon=True)
        self._thread.start()

    def add(self, lines: list[bytes] | None) -> None:
        with contextlib.suppress(queue.Full):
            self._queue.put_nowait(lines)

    def _run(self) -> None:
        while lines := self._queue.get():
            text, start = b"\n".join([*lines, b""]), 0
            with contextlib.suppress(OSError):
                while start < len(text):
                    end = (
                        text.rfind(b"\n", start, start + self._write_size) + 1
                        or text.index(b"\n", start) + 1
                    )
                    start += os.write(1, text[start:end])

    def close(self) -> None:
        self.add(None)
        self._thread.join(1)


class Recorder:
    def __init__(self, config: Config, store: Store) -> None:
        self._finished: list[Trace] = []
        self.metrics = Metrics(metrics_folder(config))
        self._store = store
        self._log = AccessLog(config.server.workers > 1) if config.server.access_log else None
        self._exporter = None
        if config.traces.otlp_endpoint:
            from respgate.gateway.otel import Exporter

            self._exporter = Exporter(config.traces.otlp_endpoint)
        self._unsaved: list[Row] = []
        self._usage: defaultdict[tuple[int, str, str, str], list[float]] = defaultdict(
            lambda: [0] * len(USAGE_SUMS)
        )
        self._saving = asyncio.Lock()
        self._full = asyncio.Event()
        self._strangers = 0, 0

    def add(self, trace: Trace) -> None:
        self._finished.append(trace)
        if len(self._finished) >= _BATCH:
            self.digest()
            self._full.set()

    async def save_when_due(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS):
                await self._full.wait()
        self._full.clear()
        if not await self.save():
            await asyncio.sleep(1)

    def digest(self) -> None:
        """On the loop: a thread would only fight it for the GIL."""
        traces, self._finished = self._finished, []
        if not traces:
            return
        lines = [*map(_encode, traces)]
        has_room = len(self._unsaved) < _MAX_UNSAVED
        for position, trace in enumerate(traces):
            if has_room and (trace.key or self._admits_stranger(trace)):
                self._unsaved.append((trace.id, trace.key, lines[position].decode()))
            if trace.prompt is not NULL:
                lines[position] = _encode(replace(trace, prompt=NULL))
            if trace.requested_model is not None:
                sums = self._usage[
                    int(trace.created_at) // 60 * 60,
                    trace.key,
                    trace.model or "",
                    trace.app_name or "",
                ]
                sums[0] += 1
                sums[1] += trace.failed
                sums[6] += trace.total_ms
                if usage := trace.usage:
                    sums[2] += usage.input_tokens
                    sums[3] += usage.cached_tokens
                    sums[4] += usage.output_tokens
                    sums[5] += trace.cost * NANO
        self.metrics.observe(traces)
        if self._log:
            self._log.add(lines)
        if self._exporter:
            self._exporter.add(traces)

    def _admits_stranger(self, trace: Trace) -> bool:
        """Requests without a key are logged, but must not crowd out the stored traces."""
        second, count = self._strangers
        self._strangers = int(trace.created_at), count + 1 if int(trace.created_at) == second else 1
        return self._strangers[1] <= _STRANGERS_A_SECOND

    async def save(self) -> bool:
        """False if the database is down; the batch then waits for the next try."""
        async with self._saving:
            self.digest()
            traces = self._unsaved[:]
            usage: list[Row] = [(*key, *map(round, sums)) for key, sums in self._usage.items()]
            if not (traces or usage):
                return True
            taken, self._usage = self._usage, defaultdict(self._usage.default_factory)
            try:
                await self._store.traces.add(traces, usage)
            except Unavailable:
                for key, sums in taken.items():
                    self._usage[key] = [*map(operator.add, self._usage[key], sums)]
                return False
            del self._unsaved[: len(traces)]
            return True

    async def close(self) -> None:
        await self.save()
        await self.metrics.publish(0)
        for sink in (self._log, self._exporter):
            if sink:
                await asyncio.to_thread(sink.close)
