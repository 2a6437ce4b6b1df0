"""The default of `max_buffered_bytes` fits the machine or the container."""

import math

import pytest

from respgate.config import Server, fitting_buffer_limit
from respgate.machine import memory_size

GIB = 1 << 30


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": 5000}),
        ("0::/a/b", {"a/memory.max": 5000, "a/b/memory.max": "max"}),
        ("4:memory:/docker/a\n0::/", {"memory/memory.limit_in_bytes": 5000}),
        ("4:cpu,memory:/a\n1:pids:/b", {"memory/a/memory.limit_in_bytes": 5000}),
    ],
)
def test_a_cgroup_limits_memory(tmp_path, groups, files):
    assert memory_size(tmp_path) > 1 << 20
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory_size(tmp_path) == 5000


@pytest.mark.parametrize(("memory", "workers"), [(GIB // 2, 1), (4 * GIB, 4), (64 * GIB, 32)])
def test_all_workers_fit_at_twice_the_default(memory, workers):
    assert memory / 3 < 2 * workers * fitting_buffer_limit(memory, workers) < memory * 0.75


def test_the_default_has_a_ceiling_and_a_setting_wins():
    assert fitting_buffer_limit(math.inf, 8) == 2 * GIB
    assert Server(workers=8).max_buffered_bytes == fitting_buffer_limit(memory_size(), 8)
    assert Server(max_buffered_bytes=9 * GIB).max_buffered_bytes == 9 * GIB
