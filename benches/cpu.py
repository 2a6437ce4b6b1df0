"""CPU per request, side by side: `python -m benches.cpu [WORKLOAD ...]`."""

import argparse
import functools
import statistics
import time

from benches.chart import draw
from benches.rig import Rig
from benches.workloads import compact, workloads

COLUMNS = ("respgate", "fallback", "bare", "relay", "litellm", "nginx")
_FLUSH_SECONDS = 0.6  # the batches that a request leaves behind are part of its cost


def measure(contestant, workload, body, seconds):
    """Microseconds of CPU for each request or token; None if any request failed."""
    before = contestant.cpu_seconds()
    good, bad, *_ = contestant.load(workload, body, seconds)
    time.sleep(_FLUSH_SECONDS)
    return (
        None if bad or not good else (contestant.cpu_seconds() - before) * 1e6 / good / workload.per
    )


def compare(contestants, workload, seconds, rounds):
    bodies = {contestant: contestant.prepare(workload) for contestant in contestants}
    for contestant, body in bodies.items():
        contestant.load(workload, body, 0.5)
    # Rounds interleave, so that a slow spell of the machine falls on everyone.
    samples = [
        [measure(c, workload, body, seconds) for c, body in bodies.items()] for _ in range(rounds)
    ]
    by_contestant = zip(contestants, zip(*samples, strict=True), strict=True)
    return {
        c.name: None if None in costs else statistics.median(costs) for c, costs in by_contestant
    }


def _cell(costs, name):
    if costs.get(name) is None:
        return "failed" if name in costs else ""
    return f"{costs[name]:,.1f}" if costs[name] < 100 else f"{costs[name]:,.0f}"


def main():
    every = workloads()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(every))
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=COLUMNS, default=COLUMNS)
    parser.add_argument("--chart", help="write an SVG of small, agent and paced")
    args = parser.parse_args()
    results = {}
    with Rig() as rig:
        start = functools.cache(rig.start)
        print(f"| workload | KB | {' | '.join(COLUMNS)} |\n|{'---|' * (len(COLUMNS) + 2)}")
        for name in args.names or every:
            workload = every[name]
            contestants = [
                start(peer) for peer in ("respgate", *workload.peers) if peer in args.only
            ]
            costs = results[name] = compare(contestants, workload, args.seconds, args.rounds)
            size = len(compact(workload.request).encode()) / 1000
            cells = " | ".join(_cell(costs, column) for column in COLUMNS)
            print(f"| {name} | {size:,.0f} | {cells} |", flush=True)
    if args.chart:
        draw(results, args.chart)


if __name__ == "__main__":
    main()
