"""Prometheus metrics. Each worker publishes its totals as a file, and a scrape adds them up."""

import asyncio
import contextlib
import operator
import os
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from respgate.config import Config
from respgate.gateway.trace import Trace

_BOUNDS_MS = (1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1e3, 2.5e3, 5e3, 1e4, 3e4, 6e4, 1.2e5, 3e5, 6e5)
_TOKEN_KINDS = ("input", "cached", "output", "reasoning")
_TIMINGS = {
    "respgate_request_seconds": "From a request's start to its end.",
    "respgate_first_token_seconds": "From a request's start to its first output.",
    "respgate_overhead_seconds": "The part of a request not spent on an upstream.",
}
_GAUGE_LIFE = 5  # seconds; an older file is a dead worker's, whose counters still count

Series = dict[tuple[str, ...], list[float]]


def metrics_folder(config: Config) -> Path:
    return Path(config.server.data_dir) / "metrics" / str(config.server.port)


def _zeros(width: int) -> Series:
    return defaultdict(lambda: [0] * width)


def _tables() -> dict[str, Series]:
    return {
        "requests": _zeros(len(_TOKEN_KINDS) + 2),  # by key, model and outcome: count, tokens, cost
        "attempts": _zeros(1),
        "open": _zeros(1),
        **{name: _zeros(len(_BOUNDS_MS) + 2) for name in _TIMINGS},  # by model: buckets, then sum
    }


class Metrics:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / f"{os.getpid()}-{time.time_ns()}.json"
        self._tables = _tables()
        self._published = b""
        self._publishing = asyncio.Lock()

    def observe(self, traces: list[Trace]) -> None:
        requests, attempts = self._tables["requests"], self._tables["attempts"]
        by_model: dict[str, list[Trace]] = defaultdict(list)
        for trace in traces:
            # Only names that a route answered to become labels; clients choose the others.
            sums = requests[trace.key, trace.model or "", trace.outcome]
            sums[0] += 1
            if usage := trace.usage:
                sums[1] += usage.input_tokens
                sums[2] += usage.cached_tokens
                sums[3] += usage.output_tokens
                sums[4] += usage.reasoning_tokens
                sums[5] += trace.cost
            for attempt in trace.attempts:
                attempts[attempt.upstream, attempt.outcome][0] += 1
            if trace.model:
                by_model[trace.model].append(trace)
        for model, answered in by_model.items():
            totals = [trace.total_ms for trace in answered]
            firsts = [trace.first_token_ms or trace.total_ms for trace in answered]
            overheads = [trace.overhead_ms or 0 for trace in answered]
            for name, values in zip(_TIMINGS, (totals, firsts, overheads), strict=True):
                values.sort()
                cumulative = self._tables[name][model,]
                for position, bound in enumerate(_BOUNDS_MS):
                    cumulative[position] += bisect_right(values, bound)
                cumulative[-2] += len(values)
                cumulative[-1] += sum(values) / 1000

    async def publish(self, open_requests: int) -> None:
        async with self._publishing:
            self._tables["open"][()] = [open_requests]
            snapshot = msgspec.json.encode(
                {name: [*table.items()] for name, table in self._tables.items()}
            )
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

    def _totals(self) -> dict[str, Series]:
        totals = _tables()
        for path in self._folder.glob("*.json"):
            is_live = time.time() - path.stat().st_mtime < _GAUGE_LIFE
            for name, rows in msgspec.json.decode(path.read_bytes()).items():
                for labels, values in rows if is_live or name != "open" else ():
                    totals[name][*labels] = [*map(operator.add, totals[name][*labels], values)]
        return totals

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import (
            CounterMetricFamily,
            GaugeMetricFamily,
            HistogramMetricFamily,
        )

        totals = self._totals()
        requests = CounterMetricFamily(
            "respgate_requests", "Finished requests.", labels=("key", "model", "outcome")
        )
        by_key_and_model = _zeros(len(_TOKEN_KINDS) + 1)
        for labels, (count, *amounts) in totals["requests"].items():
            requests.add_metric(labels, count)
            by_key_and_model[labels[:2]] = [
                *map(operator.add, by_key_and_model[labels[:2]], amounts)
            ]
        tokens = CounterMetricFamily(
            "respgate_tokens", "Tokens used.", labels=("key", "model", "kind")
        )
        cost = CounterMetricFamily(
            "respgate_cost", "Spend at the configured prices.", labels=("key", "model")
        )
        for labels, (*counts, spent) in by_key_and_model.items():
            cost.add_metric(labels, spent)
            for kind, count in zip(_TOKEN_KINDS, counts, strict=True):
                tokens.add_metric((*labels, kind), count)
        attempts = CounterMetricFamily(
            "respgate_attempts", "Requests to upstreams.", labels=("upstream", "outcome")
        )
        for labels, (count,) in totals["attempts"].items():
            attempts.add_metric(labels, count)
        yield from (requests, tokens, cost, attempts)
        yield GaugeMetricFamily(
            "respgate_open_requests", "Model requests under way.", totals["open"][()][0]
        )
        bounds = [*(str(bound / 1000) for bound in _BOUNDS_MS), "+Inf"]
        for name, meaning in _TIMINGS.items():
            histogram = HistogramMetricFamily(name, meaning, labels=("model",))
            for labels, (*cumulative, seconds) in totals[name].items():
                histogram.add_metric(labels, [*zip(bounds, cumulative, strict=True)], seconds)
            yield histogram
