"""The table of places, as one worker sees another that stalls or dies."""

import subprocess
import sys

from respgate.store import places
from respgate.store.places import PlaceTable, Row

OTHER_WORKER = """
import pathlib, sys, time
from respgate.store.places import PlaceTable, Row
PlaceTable(pathlib.Path(sys.argv[1])).write(Row(2, 5, written_at=time.monotonic()))
print(flush=True)
sys.stdin.read()
"""


def test_a_stalled_worker_loses_its_turn_and_a_killed_one_its_places(tmp_path, monkeypatch):
    table = PlaceTable(tmp_path)
    command = [sys.executable, "-c", OTHER_WORKER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        monkeypatch.setattr(places, "_STALL_SECONDS", 60)
        assert [(row.held, row.waiting) for row in table.others()] == [(2, 5)]
        monkeypatch.setattr(places, "_STALL_SECONDS", 0)
        assert table.others() == [Row(held=2)]
        other.kill()
    assert table.others() == []
    table.close()
