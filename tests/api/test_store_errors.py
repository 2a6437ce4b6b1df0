"""A store's error names its cause to the caller, in the trace, in the log and in the CLI."""

import contextlib
import errno
import resource
import shutil
import sqlite3

import pytest

from respgate.store.causes import cause_of
from tests.support.gateway import refusal


def _raised(connection, sql):
    with pytest.raises(sqlite3.Error) as raised:
        connection.executescript(sql)
    return cause_of(raised.value)


def test_sqlites_causes(tmp_path):
    with contextlib.ExitStack() as stack:
        one, two = (
            stack.enter_context(contextlib.closing(sqlite3.connect(tmp_path / "a.db", 0)))
            for _ in range(2)
        )
        one.executescript("CREATE TABLE t (a UNIQUE); PRAGMA max_page_count = 4")
        assert _raised(one, "INSERT INTO t VALUES (zeroblob(99999))") == "its disk is full"
        assert _raised(one, "INSERT INTO t VALUES (1), (1)").endswith("SQLITE_CONSTRAINT_UNIQUE")
        one.execute("BEGIN EXCLUSIVE")
        assert _raised(two, "DELETE FROM t") == "it is locked by another connection"
        assert _raised(one, "PRAGMA query_only = 1; DELETE FROM t") == "it is read-only"


def test_an_unknown_error_shows_only_its_class():
    assert cause_of(ValueError("postgresql://u:hunter2@db")) == "it reported ValueError"
    assert cause_of(OSError(errno.ENOSPC, "", "/srv/Timeout")) == "its disk is full"


def test_writes_that_fail_between_reads_are_logged_once(start):
    gateway = start()
    first = gateway.ask()
    [worker] = gateway.workers
    unlimited = resource.prlimit(worker, resource.RLIMIT_FSIZE)
    resource.prlimit(worker, resource.RLIMIT_FSIZE, (100_000, unlimited[1]))
    replies = [gateway.post(previous_response_id=first["id"]) for _ in range(10)]
    resource.prlimit(worker, resource.RLIMIT_FSIZE, unlimited)
    cause = "database is unavailable: its disk gave an I/O error, and may be full"
    assert refusal(replies[-1])[:2] == (503, "storage_unavailable") and cause in replies[-1].text
    assert cause in gateway.trace(replies[-1])["error"]["message"]
    assert gateway.output("stderr").count(cause) == 1


def test_a_missing_folder_and_a_damaged_database(start):
    gateway = start()
    shutil.rmtree(gateway.folder / "state/files")
    reply = gateway.upload("a.txt", b"a")
    assert "a file or folder is missing" in gateway.trace(reply)["error"]["message"]
    assert str(gateway.folder) not in reply.text
    gateway.kill()
    for path in gateway.folder.glob("state/respgate.db*"):
        path.write_bytes(b"not a database" * 999)
    for command in (["keys", "list"], ["serve"]):
        assert "its data is damaged" in gateway.cli(*command).stderr.splitlines()[-1]
