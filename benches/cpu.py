"""CPU per request, side by side: `python -m benches.cpu [WORKLOAD ...]`."""

import argparse
import functools
import statistics
import time

from benches.chart import draw
from benches.peers import PEERS
from benches.rig import Rig
from benches.workloads import compact, workloads

COLUMNS = ("respgate", "fallback", "bare", *PEERS, "nginx")
_FLUSH_SECONDS = 0.6  # the batches that a request leaves behind are part of its cost


def measure(server, workload, body, seconds):
    """Microseconds of CPU for each request or token; None if any request failed."""
    before = server.cpu_seconds()
    result = server.load(workload, body, seconds)
    time.sleep(_FLUSH_SECONDS)
    if result.bad or not result.good:
        return None
    return (server.cpu_seconds() - before) * 1e6 / result.good / workload.per


def compare(servers, workload, seconds, rounds):
    """Each server's median cost on one workload, by name; None if it failed a request."""
    bodies = {server: server.prepare(workload) for server in servers}
    for server, body in bodies.items():
        server.load(workload, body, 0.5)
    # Rounds interleave, so that a slow period of the machine falls on everyone.
    samples = [
        [measure(c, workload, body, seconds) for c, body in bodies.items()] for _ in range(rounds)
    ]
    by_server = zip(servers, zip(*samples, strict=True), strict=True)
    return {c.name: None if None in costs else statistics.median(costs) for c, costs in by_server}


def _cell(costs, name):
    if costs.get(name) is None:
        return "failed" if name in costs else ""
    return f"{costs[name]:,.1f}" if costs[name] < 100 else f"{costs[name]:,.0f}"


def main():
    """Prints the table for the workloads that the command line names."""
    every = workloads()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(every))
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=COLUMNS, default=COLUMNS)
    parser.add_argument("--chart", help="write an SVG of live, agent, small and paced")
    args = parser.parse_args()
    results = {}
    with Rig() as rig:
        start = functools.cache(rig.start)
        print(f"| workload | KB | {' | '.join(COLUMNS)} |\n|{'---|' * (len(COLUMNS) + 2)}")
        for name in args.names or every:
            workload = every[name]
            peers = [peer for peer in ("respgate", *workload.peers) if peer in args.only]
            servers = [start(peer, workload.searches) for peer in peers]
            costs = results[name] = compare(servers, workload, args.seconds, args.rounds)
            size = len(compact(workload.request).encode()) / 1000
            cells = " | ".join(_cell(costs, column) for column in COLUMNS)
            print(f"| {name} | {size:,.0f} | {cells} |", flush=True)
    if args.chart:
        draw(results, args.chart)


if __name__ == "__main__":
    main()
