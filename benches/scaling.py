"""CPU time and peak memory at one and ten times the usual size, for each shape of request.

Run it as `python -m benches.scaling [PART OF A NAME]`. It fails if ten times the size costs over
twelve times as much. Sizes stay under 8 MB: above that every buffer is new memory from the kernel,
which makes a byte up to three times as dear.
"""

import functools
import sys
from pathlib import Path

from benches.rig import Rig
from benches.workloads import chat_stream
from tests.support import costly
from tests.support.processes import memory_mb, worker_pids

MOST = 12
_RUNS = 3
_NOISE_MB = 2  # the allocator keeps as much, in which a small request hides
_ANY_CLIENT = {
    "text": (costly.long_text, 230_000),
    "image": (costly.large_image, 500_000),
    "calls": (costly.many_calls, 2000),
    "parts": (costly.many_parts, 10_000),
    "tools": (costly.many_tools, 1000),
    "values": (costly.many_values, 90_000),
    "arguments": (costly.dense_arguments, 90_000),
}
# name: (client, the body for a size, the usual size)
SHAPES = {
    f"{name}, {client}": (client, functools.partial(build, "chat", client=client), size)
    for client in costly.PATHS
    for name, (build, size) in _ANY_CLIENT.items()
} | {
    "one call id": ("responses", functools.partial(costly.many_calls, "chat", same_id=True), 2000),
    "namespace": ("responses", functools.partial(costly.long_namespace, "chat", 512), 5000),
}


def _cost(rig, engine, client, body):
    """In a new worker: the least CPU time of several runs in ms, and one run's peak in MB."""
    server = rig.start(engine)
    server.post({"model": "chat", "input": "hi"})
    [worker] = worker_pids(server.process.pid)
    url = f"http://127.0.0.1:{server.port}{costly.PATHS[client]}"

    def run():
        before, headers = server.cpu_seconds(), {"authorization": "Bearer sk-bench"}
        rig.http.post(url, content=body, headers=headers).raise_for_status()
        return 1000 * (server.cpu_seconds() - before)

    Path(f"/proc/{worker}/clear_refs").write_text("5")  # forgets the peak so far
    idle = memory_mb(worker)
    run()
    peak = memory_mb(worker, "VmHWM") - idle
    return min(run() for _ in range(_RUNS)), peak


def main():
    wanted, worst = "".join(sys.argv[1:2]), 0
    print("| Shape | Engine | Body, MB | CPU, ms | Peak, MB |\n|---|---|---|---|---|")
    for name, (client, build, size) in SHAPES.items():
        for engine in ("respgate", "fallback") if wanted in name else ():
            bodies = build(size), build(10 * size)
            with Rig() as rig:
                rig.script(chat_stream([{"content": "ok"}]))
                (cpu, peak), (cpu10, peak10) = (_cost(rig, engine, client, b) for b in bodies)
            ratios = cpu10 / cpu, peak10 / (peak + _NOISE_MB)
            worst = max(worst, *ratios)
            print(
                f"| {name} | {engine} | {len(bodies[0]) / 1e6:.1f}"
                f" | {cpu:.1f} to {cpu10:.0f} ({ratios[0]:.1f}x)"
                f" | {peak:.1f} to {peak10:.0f} ({ratios[1]:.1f}x) |",
                flush=True,
            )
    sys.exit(worst > MOST)


if __name__ == "__main__":
    main()
