"""What each shape of reply costs at one size and at ten times that, and whom it holds up.

python -m benches.scaling_replies [--megabytes 2] [--engine respgate] [SHAPE ...]

Exits with 1 if a shape costs over twelve times as much, or is held over five times.
"""

import argparse
import http.client
import json
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

from benches.rig import Rig
from tests.support.long_replies import LINE, SHAPES
from tests.support.processes import memory_mb, worker_pids

_MOST_GROWTH, _MOST_COPIES = 12, 5
_RUNS = 3
_NOISE_MB = 2  # that the allocator keeps
_HEADERS = {"authorization": "Bearer sk-bench"}


class Cost(NamedTuple):
    cpu_ms: float
    megabytes: float  # the rise of the worker's peak
    pause_ms: float  # the longest wait for /healthz meanwhile


def _fetch(server, shape):
    path, body = shape.request()
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=600)
    connection.request("POST", path, json.dumps(body), _HEADERS)
    reply, tail = connection.getresponse(), b""
    while piece := reply.read(1 << 20):
        tail = tail[-4096:] + piece
    assert reply.status == 200 and b"gateway_overloaded" not in tail, tail[-500:]
    assert b'"status":"failed"' not in tail and b"event: error" not in tail, tail[-500:]


def _probe(server, waits, done):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=600)
    while not done.wait(0.005):
        started = time.monotonic()
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        waits.append(time.monotonic() - started)


def measure(rig, server, shape, size):
    """One reply's cost. The pause comes from a second reply, so that probing is not counted."""
    [worker] = worker_pids(server.process.pid)
    rig.script(b"".join(shape.pieces(size)))
    Path(f"/proc/{worker}/clear_refs").write_text("5")  # resets the peak
    cpu, memory = server.cpu_seconds(), memory_mb(worker)
    _fetch(server, shape)
    cpu, memory = server.cpu_seconds() - cpu, memory_mb(worker, "VmHWM") - memory
    waits, done = [0], threading.Event()
    probe = threading.Thread(target=_probe, args=(server, waits, done))
    probe.start()
    try:
        _fetch(server, shape)
    finally:
        done.set()
        probe.join()
    return Cost(cpu * 1000, memory * 1.048576, max(waits) * 1000)


def _costs(rig, engine, shape, size):
    server = rig.start(engine)  # anew, so that it has no freed memory to reuse
    try:
        measure(rig, server, shape, 8000)
        return [measure(rig, server, shape, size * factor) for factor in (1, 10)]
    finally:
        server.process.terminate()


def _marked(value, most):
    return f"{value:.1f}{' (over)' * (value > most)}"


def _row(rig, engine, name, size):
    """Noise only adds time. So a row that grows too fast is run again, and the least times kept."""
    shape, runs = SHAPES[name], []
    for _ in range(_RUNS):
        runs.append(_costs(rig, engine, shape, size))
        cpu, cpu10 = (min(cost.cpu_ms for cost in costs) for costs in zip(*runs, strict=True))
        if cpu10 / cpu <= _MOST_GROWTH:
            break
    small, large = runs[0]
    memory_growth = large.megabytes / (small.megabytes + _NOISE_MB)
    as_sent = 10 * size * (len(json.dumps(LINE)) - 2) / len(LINE)  # with the upstream's escapes
    copies = _marked(large.megabytes * 1e6 / as_sent, _MOST_COPIES) if shape.is_text else ""
    return (
        f"| {name} | {cpu:.0f} | {cpu10:.0f} | {_marked(cpu10 / cpu, _MOST_GROWTH)} "
        f"| {small.megabytes:.0f} | {large.megabytes:.0f} | {_marked(memory_growth, _MOST_GROWTH)} "
        f"| {copies} | {large.pause_ms:.0f} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=[*SHAPES])
    parser.add_argument("--megabytes", type=float, default=2, help="the smaller size")
    parser.add_argument("--engine", choices=("respgate", "fallback"))
    options, is_over = parser.parse_args(), False
    with Rig() as rig:
        for engine in [options.engine] if options.engine else ["respgate", "fallback"]:
            growth = "at 10x | growth"
            print(f"\n| {engine} | CPU ms | {growth} | MB | {growth} | copies | pause ms |")
            print("|---" * 9 + "|")
            for name in options.shapes:
                print(row := _row(rig, engine, name, int(options.megabytes * 1e6)), flush=True)
                is_over |= "(over)" in row
    sys.exit(is_over)


if __name__ == "__main__":
    main()
