"""Ports, processes and waiting."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"  # what .ci/run and the benchmark install


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


def _read(path):
    """Empty if its thread or process has just ended."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return path.read_bytes()
    return b""


def process_tree(pid):
    try:
        lists = [task / "children" for task in Path(f"/proc/{pid}/task").iterdir()]
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [
        pid,
        *(p for path in lists for child in _read(path).split() for p in process_tree(int(child))),
    ]


def memory_mb(pid, field="VmRSS"):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def open_files(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def worker_pids(pid):
    children = process_tree(pid)[1:]
    return [child for child in children if b"spawn_main" in _read(Path(f"/proc/{child}/cmdline"))]


def eventually(test, seconds=15):
    """Returns the first true result."""
    deadline = time.monotonic() + seconds
    while not (result := test()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


class Service:
    """A third-party server on a loopback port, which a test may kill and start again."""

    def __init__(self, port, command, **options):
        self.port, self.command, self.options = port, [*map(str, command)], options

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(
            self.command, start_new_session=True, **quiet, **self.options
        )
        eventually(lambda: is_listening(self.port) or self.process.poll() is not None, 90)
        assert self.process.poll() is None, self.command
        return self

    def stop(self, how=signal.SIGKILL):
        if self.process.poll() is None:
            os.killpg(self.process.pid, how)
        self.process.wait()


def group_members(group):
    """The living processes of a process group, orphans included."""
    pids = filter(str.isdigit, os.listdir("/proc"))
    stats = {pid: _read(Path(f"/proc/{pid}/stat")).rpartition(b")")[2].split() for pid in pids}
    return [
        int(pid)
        for pid, fields in stats.items()
        if fields and fields[0] != b"Z" and int(fields[2]) == group
    ]


def running_first(folder, code):
    """The environment in which each Python process runs `code` as it starts."""
    (folder / "sitecustomize.py").write_text(code)
    paths = [str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(paths)}
