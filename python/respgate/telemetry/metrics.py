"""Prometheus metrics. Each worker publishes its totals as a file, and a scrape adds them up.

prometheus_client only formats the scrape. Its multiprocess mode takes a lock and writes a mapped
file for each sample, which costs 12 µs of CPU a request even with the label look-ups cached;
summing a batch of 64 traces here costs 1 µs a request.
"""

import asyncio
import contextlib
import operator
import os
import time
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from respgate.config import Config
from respgate.store.evictions import Eviction
from respgate.telemetry.trace import Trace

_BOUNDS_MS = (1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1e3, 2.5e3, 5e3, 1e4, 3e4, 6e4, 1.2e5, 3e5, 6e5)
_GAUGE_LIFE = 5  # seconds; an older file is a dead worker's, whose counters still count

Labels = tuple[str, ...]


class _Family(Struct):
    """How a metric is described to Prometheus."""

    meaning: str
    labels: Labels


_COUNTERS = {
    "requests": _Family("Finished requests.", ("key", "model", "outcome")),
    "tokens": _Family("Tokens used.", ("key", "model", "kind")),
    "cost": _Family("Spend at the configured prices.", ("key", "model")),
    "attempts": _Family("Requests to upstreams.", ("upstream", "outcome")),
    "evictions": _Family("Traces and responses evicted.", ("kind", "reason", "key")),
}
_HISTOGRAMS = {
    "request": "From a request's start to its end.",
    "first_token": "From a request's start to its first output.",
    "overhead": "The part of a request not spent on an upstream.",
    "queue": "The wait for a place, of the requests that had to wait.",
}


class _Histogram(Struct):
    """Durations. A bucket counts all that are at or under its bound."""

    buckets: list[int] = field(default_factory=lambda: [0] * len(_BOUNDS_MS))
    count: int = 0
    seconds: float = 0

    def observe(self, values_ms: list[float]) -> None:
        """Counts these durations. It sorts the list in place."""
        values_ms.sort()
        buckets = [bisect_right(values_ms, bound) for bound in _BOUNDS_MS]
        self.add(_Histogram(buckets, len(values_ms), sum(values_ms) / 1000))

    def add(self, other: "_Histogram") -> None:
        """Adds another's counts to its own."""
        self.buckets = [*map(operator.add, self.buckets, other.buckets)]
        self.count += other.count
        self.seconds += other.seconds


class _Snapshot(Struct):
    """A worker's file. Series are pairs, since JSON cannot key an object by labels."""

    open_requests: int
    counters: dict[str, list[tuple[Labels, float]]]
    histograms: dict[str, dict[str, _Histogram]]
    queued: dict[str, int] = {}  # by upstream


class _Totals:
    """Every metric by name: counters then by their labels, and histograms by model."""

    def __init__(self) -> None:
        self.open_requests = 0
        self.queued = Counter[str]()
        self.counters = {name: defaultdict[Labels, float](float) for name in _COUNTERS}
        self.histograms: dict[str, dict[str, _Histogram]] = {
            name: defaultdict(_Histogram) for name in _HISTOGRAMS
        }

    def snapshot(self, open_requests: int, queued: dict[str, int]) -> _Snapshot:
        """The totals in the form that a worker publishes."""
        counters = {name: [*series.items()] for name, series in self.counters.items()}
        return _Snapshot(open_requests, counters, self.histograms, queued)

    def add(self, snapshot: _Snapshot, is_live: bool) -> None:
        """Adds one worker's file. A dead worker's open requests do not count."""
        self.open_requests += snapshot.open_requests if is_live else 0
        for upstream, count in snapshot.queued.items():
            self.queued[upstream] += count if is_live else 0
        for name, series in snapshot.counters.items():
            for labels, value in series:
                self.counters[name][labels] += value
        for name, by_model in snapshot.histograms.items():
            for model, histogram in by_model.items():
                self.histograms[name][model].add(histogram)


def metrics_folder(config: Config) -> Path:
    """Where one gateway's workers publish."""
    return Path(config.server.data_dir) / "metrics" / str(config.server.port)


class Metrics:
    """Counts for one worker, and collects for all of them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / f"{os.getpid()}-{time.time_ns()}.totals"
        self._totals = _Totals()
        self._published = b""
        self._publishing = asyncio.Lock()

    def observe(self, traces: list[Trace]) -> None:
        """Counts finished requests."""
        requests, attempts = self._totals.counters["requests"], self._totals.counters["attempts"]
        groups: dict[tuple[str, str], list[Trace]] = defaultdict(list)
        for trace in traces:
            # Only configured or listed names become labels; clients choose the others.
            key, model = trace.key, trace.counted_as or ""
            groups[key, model].append(trace)
            requests[key, model, trace.outcome] += 1
            for attempt in trace.attempts:
                attempts[attempt.upstream, attempt.outcome] += 1
        by_model: dict[str, list[Trace]] = defaultdict(list)
        for (key, model), group in groups.items():
            self._count_usage(key, model, group)
            # A refusal or a count of tokens says nothing of how quick the model is.
            if timed := [trace for trace in group if trace.attempts or trace.queued_ms]:
                by_model[model] += timed
        histograms = self._totals.histograms
        for model, group in by_model.items():
            histograms["request"][model].observe([trace.total_ms for trace in group])
            histograms["first_token"][model].observe(
                [trace.first_token_ms or trace.total_ms for trace in group if trace.model]
            )
            histograms["overhead"][model].observe([trace.overhead_ms or 0 for trace in group])
            if waits := [trace.queued_ms for trace in group if trace.queued_ms]:
                histograms["queue"][model].observe(waits)

    def _count_usage(self, key: str, model: str, traces: list[Trace]) -> None:
        tokens = self._totals.counters["tokens"]
        usages = [trace.usage for trace in traces if trace.usage]
        tokens[key, model, "input"] += sum([usage.input_tokens for usage in usages])
        tokens[key, model, "cached"] += sum([usage.cached_tokens for usage in usages])
        tokens[key, model, "output"] += sum([usage.output_tokens for usage in usages])
        tokens[key, model, "reasoning"] += sum([usage.reasoning_tokens for usage in usages])
        self._totals.counters["cost"][key, model] += sum([trace.cost for trace in traces])

    def count_eviction(self, eviction: Eviction) -> None:
        """Counts evicted traces or responses."""
        labels = eviction.kind, eviction.reason, eviction.key
        self._totals.counters["evictions"][labels] += eviction.count

    async def publish(self, open_requests: int, queued: dict[str, int]) -> None:
        """Writes this worker's file, if it has changed or its gauge must be kept fresh."""
        async with self._publishing:
            snapshot = msgspec.json.encode(self._totals.snapshot(open_requests, queued))
            if snapshot != self._published or open_requests:
                with contextlib.suppress(OSError):  # on a full disk the last totals stand
                    await asyncio.to_thread(self._write, snapshot)
                    self._published = snapshot

    def _write(self, snapshot: bytes) -> None:
        for folder in (self._folder.parent, self._folder):
            folder.mkdir(0o700, exist_ok=True)
        draft = self._path.with_suffix(".draft")
        draft.write_bytes(snapshot)
        draft.replace(self._path)

    def render(self) -> bytes:
        """Reads files, so it belongs on a thread."""
        from prometheus_client import generate_latest

        return generate_latest(self)

    def collect(self) -> Iterator[Any]:
        """Every worker's totals, as prometheus_client asks of a collector."""
        from prometheus_client.core import (
            CounterMetricFamily,
            GaugeMetricFamily,
            HistogramMetricFamily,
        )

        totals = _Totals()
        for path in self._folder.glob("*.totals"):
            is_live = time.time() - path.stat().st_mtime < _GAUGE_LIFE
            totals.add(msgspec.json.decode(path.read_bytes(), type=_Snapshot), is_live)
        for name, family in _COUNTERS.items():
            counter = CounterMetricFamily(f"respgate_{name}", family.meaning, labels=family.labels)
            for labels, value in totals.counters[name].items():
                counter.add_metric(labels, value)
            yield counter
        yield GaugeMetricFamily(
            "respgate_open_requests", "Model requests under way.", totals.open_requests
        )
        queued = GaugeMetricFamily(
            "respgate_queued_requests", "Requests waiting for a place.", labels=("upstream",)
        )
        for upstream, count in totals.queued.items():
            queued.add_metric((upstream,), count)
        yield queued
        bounds = [*(str(bound / 1000) for bound in _BOUNDS_MS), "+Inf"]
        for name, meaning in _HISTOGRAMS.items():
            timings = HistogramMetricFamily(f"respgate_{name}_seconds", meaning, labels=("model",))
            for model, histogram in totals.histograms[name].items():
                buckets = zip(bounds, [*histogram.buckets, histogram.count], strict=True)
                timings.add_metric((model,), [*buckets], histogram.seconds)
            yield timings
