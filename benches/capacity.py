"""Latency, memory and endurance of one worker: `python -m benches.capacity [PART ...]`."""

import dataclasses
import functools
import itertools
import resource
import subprocess
import sys
import threading
import time

import httpx

from benches import neighbour
from benches.rig import Rig
from benches.workloads import Workload, agent, chat_stream, image_request, tokens, workloads
from tests.support import wire
from tests.support.processes import memory_mb, open_files, worker_pids

WORKLOADS = workloads()
_AUTHORISED = {"authorization": "Bearer sk-bench"}


def _warmed(rig, name="respgate"):
    gateway = rig.start(name)
    gateway.load(WORKLOADS["small"], gateway.prepare(WORKLOADS["small"]), 0.2)
    return gateway, worker_pids(gateway.process.pid)[0]


def start(rig):
    """How soon each engine answers after its start, and its memory when idle."""
    for name in ("respgate", "fallback"):
        began = time.monotonic()
        gateway = rig.start(name)
        rig.http.get(f"http://127.0.0.1:{gateway.port}/healthz").raise_for_status()
        took = time.monotonic() - began
        time.sleep(2)
        worker = memory_mb(worker_pids(gateway.process.pid)[0])
        print(f"{name}: answers after {took:.2f} s; idle worker {worker:.0f} MB,", end=" ")
        print(f"supervisor {memory_mb(gateway.process.pid):.0f} MB")


def latency(rig):
    """What the gateway adds to the upstream's own times, at half of the rate that it can reach."""
    gateway = rig.start("respgate")
    for name in ("small", "agent"):
        workload = WORKLOADS[name]
        body = gateway.prepare(workload)
        rate = gateway.load(workload, body, 3).good // 6
        through, direct = (c.load(workload, body, 10, rate) for c in (gateway, rig.upstream))
        p50, p99 = through.p50 - direct.p50, through.p99 - direct.p99
        first50 = through.first_p50 - direct.first_p50
        first99 = through.first_p99 - direct.first_p99
        print(f"{name} at {rate}/s adds: p50 {p50} µs, p99 {p99} µs;", end=" ")
        print(f"to the first token: p50 {first50} µs, p99 {first99} µs")


def _hold_open(rig, request, count):
    slow = chat_stream({"content": token} for token in tokens(12)).partition(b"\n\n")[2]
    (gateway, worker), workload = _warmed(rig), Workload(request, slow, count, pause_ms=2000)
    load = gateway.start_load(workload, gateway.prepare(workload), 14)
    time.sleep(16)
    sockets, held = open_files(worker), memory_mb(worker)
    good, bad, *_ = load.communicate()[0].decode().split()
    print(f"{count} open streams: {held:.0f} MB, {sockets} open files; {good} good, {bad} bad")


def streams(rig):
    """Memory with as many open streams as the limit on open files allows, up to 10,000."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2 - 100
    _hold_open(rig, {"input": "hi", "stream": True}, min(10_000, most))


def large_streams(rig):
    """Each request is 190 KB of history, to be stored, with nothing to echo."""
    _hold_open(rig, agent() | {"instructions": "", "tools": [], "store": True}, 2000)


def _longest_gap(gateway, work):
    """The longest wait between tokens that are sent 5 ms apart, while `work` runs."""
    gateway.rig.script(chat_stream({"content": token} for token in tokens(1200)), 5)
    url, request = (
        f"http://127.0.0.1:{gateway.port}/v1/responses",
        {"model": "chat", "input": "hi", "stream": True},
    )
    with httpx.stream("POST", url, json=request, headers=_AUTHORISED, trust_env=False) as reply:
        worker = threading.Thread(target=work)
        worker.start()
        times = [time.monotonic() for _ in reply.iter_raw()]
    worker.join()
    return max(after - before for before, after in itertools.pairwise(times)) * 1000


def stalls(rig):
    """How long an upload or a large request holds up another stream's tokens."""
    gateway, worker = _warmed(rig)
    print(f"undisturbed: longest gap {_longest_gap(gateway, lambda: None):.0f} ms")
    with (rig.folder / "upload").open("wb") as large:
        large.truncate(500 << 20)
    before = memory_mb(worker, "VmHWM")
    command = [
        "curl",
        "-sf",
        "-o",
        "/dev/null",
        "--noproxy",
        "*",
        "-H",
        "authorization: Bearer sk-bench",
    ]
    command += [
        "-F",
        "purpose=user_data",
        "-F",
        "file=@upload",
        f"http://127.0.0.1:{gateway.port}/v1/files",
    ]
    gap = _longest_gap(gateway, lambda: subprocess.run(command, cwd=rig.folder, check=True))
    growth = memory_mb(worker, "VmHWM") - before
    print(f"a 500 MB upload: longest gap {gap:.0f} ms, {growth:.0f} MB more memory")
    for label, request in (("an image", image_request(22 << 20)), ("history", agent(10_000))):
        workload = Workload(request, WORKLOADS["agent"].reply, 1)
        body = gateway.prepare(workload)
        gap = _longest_gap(gateway, functools.partial(gateway.load, workload, body, 2))
        size = body.stat().st_size / 1e6
        print(f"{size:.0f} MB of {label}, again and again: longest gap {gap:.0f} ms")


def noisy_neighbour(rig):
    """What a quiet key sees while another sends every costly input."""
    neighbour.run(rig, "rust")


def noisy_neighbour_fallback(rig):
    """The same on the pure-Python engine."""
    neighbour.run(rig, "python")


def endurance(rig):
    """A million requests; a tenth of them fail, in the request or in the upstream's reply."""
    gateway, worker = _warmed(rig)
    small, streamed = (
        WORKLOADS["small"],
        Workload({"input": "hi", "stream": True, "store": False}, WORKLOADS["paced"].reply),
    )
    broken = dataclasses.replace(
        streamed, reply=wire.sse(wire.chunk("a"), "garbage"), mark="response.failed", fails=True
    )
    refused = dataclasses.replace(small, request={"input": 5}, mark="invalid_type", fails=True)
    mix = [
        (small, 0.45),
        (WORKLOADS["small-stored"], 0.2),
        (streamed, 0.23),
        (WORKLOADS["agent"], 0.02),
        (broken, 0.05),
        (refused, 0.05),
    ]
    counts, bodies = [0] * len(mix), [gateway.prepare(workload) for workload, _ in mix]
    for goal in range(100_000, 1_000_001, 100_000):
        for position, (workload, share) in enumerate(mix):
            while counts[position] < goal * share:
                good, bad, *_ = gateway.load(workload, bodies[position], 0.2)
                assert not bad
                counts[position] += good
        print(f"{sum(counts):,} requests, {sum(counts[-2:]):,} failed:", end=" ")
        print(f"{memory_mb(worker):.0f} MB, {open_files(worker)} open files")


if __name__ == "__main__":
    every = (start, latency, streams, large_streams, stalls, endurance)
    parts = {part.__name__: part for part in (*every, noisy_neighbour, noisy_neighbour_fallback)}
    for chosen in sys.argv[1:] or parts:
        with Rig() as running:
            parts[chosen](running)
