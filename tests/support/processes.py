"""Ports, processes and waiting."""

import contextlib
import socket
import time
from pathlib import Path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


def process_tree(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [
        pid,
        *(
            p
            for path in lists
            for child in path.read_text().split()
            for p in process_tree(int(child))
        ),
    ]


def memory_mb(pid, field="VmRSS"):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def open_files(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def worker_pids(pid):
    children = process_tree(pid)[1:]
    return [
        child for child in children if b"spawn_main" in Path(f"/proc/{child}/cmdline").read_bytes()
    ]


def eventually(test, seconds=15):
    """Returns the first true result."""
    deadline = time.monotonic() + seconds
    while not (result := test()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result
