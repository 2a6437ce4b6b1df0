"""CPU time and peak memory at 1, 10 and 100 times the usual size, for each shape of request.

Run it as `python -m benches.scaling [PART OF A NAME]`. It fails if ten times the usual size costs
over twelve times as much. The last step leaves the processor's caches and takes new memory from the
kernel, so it has a wider bound, which still catches quadratic work.
"""

import functools
import itertools
import operator
import sys
from pathlib import Path

from benches.rig import Rig
from benches.workloads import chat_stream, messages_stream
from tests.support import costly
from tests.support.processes import memory_mb, worker_pids

_FACTORS = 1, 10, 100
_MOST_GROWTH = 12, 30
_RUNS = 3
_NOISE_MB = 2  # the allocator keeps as much, in which a small request hides
_ANY_CLIENT = {
    "text": (costly.long_text, 230_000),
    "image": (costly.large_image, 500_000),
    "calls": (costly.many_calls, 200),
    "parts": (costly.many_parts, 1000),
    "tools": (costly.many_tools, 100),
    "values": (costly.many_values, 9000),
    "arguments": (costly.dense_arguments, 9000),
}
# name: (client, the body for a size, the usual size)
SHAPES = {
    f"{name}, {client}": (client, functools.partial(build, "chat", client=client), size)
    for client in costly.PATHS
    for name, (build, size) in _ANY_CLIENT.items()
} | {
    "one call id": ("responses", functools.partial(costly.many_calls, "chat", same_id=True), 200),
    "namespace": ("responses", functools.partial(costly.long_namespace, "chat", 512), 400),
    "repaired schema": ("responses", functools.partial(costly.wide_union, "messages"), 80),
}


def _cost(rig, engine, name, size):
    """In a new worker: the least CPU time of several runs in ms, and one run's peak in MB."""
    client, build, _ = SHAPES[name]
    rig.script(chat_stream([{"content": "ok"}]))
    server = rig.start(engine)
    server.post({"model": "chat", "input": "hi"})
    [worker] = worker_pids(server.process.pid)
    url = f"http://127.0.0.1:{server.port}{costly.PATHS[client]}"
    bodies = [build(size + run) for run in range(_RUNS + 1)]  # or repairs would be cached
    if b'"model":"messages"' in bodies[0]:
        rig.script(messages_stream(1))

    def run(body):
        before, headers = server.cpu_seconds(), {"authorization": "Bearer sk-bench"}
        rig.http.post(url, content=body, headers=headers).raise_for_status()
        return 1000 * (server.cpu_seconds() - before)

    Path(f"/proc/{worker}/clear_refs").write_text("5")  # forgets the peak so far
    idle = memory_mb(worker)
    run(bodies.pop())
    peak = memory_mb(worker, "VmHWM") - idle
    return min(map(run, bodies)), peak


def _cell(costs, noise=0):
    """Its text, and whether it grows too fast."""
    growths = [after / (before + noise) for before, after in itertools.pairwise(costs)]
    later = (f"{cost:.0f} ({times:.1f}x)" for cost, times in zip(costs[1:], growths, strict=True))
    return ", ".join((f"{costs[0]:.1f}", *later)), any(map(operator.gt, growths, _MOST_GROWTH))


def main():
    wanted, has_failed = "".join(sys.argv[1:2]), False
    print("| Shape | Engine | Usual body, KB | CPU, ms | Peak, MB |\n|---|---|---|---|---|")
    for name, (_, build, size) in SHAPES.items():
        for engine in ("respgate", "fallback") if wanted in name else ():
            with Rig() as rig:
                costs = [_cost(rig, engine, name, size * factor) for factor in _FACTORS]
            times, peaks = zip(*costs, strict=True)
            (cpu, is_slow), (peak, is_large) = _cell(times), _cell(peaks, _NOISE_MB)
            has_failed |= is_slow or is_large
            print(
                f"| {name} | {engine} | {len(build(size)) // 1000} | {cpu} | {peak} |", flush=True
            )
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
