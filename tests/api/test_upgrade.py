"""What a release stored opens, whole, in this version."""

import contextlib
import sqlite3
from pathlib import Path

from tests.support.gateway import bearer

KEY = "rg-8NTC3SNvrqXf_hNxufzMI4uJ36L6epzA7ysSsykKRuc"  # made for this fixture
RESPONSE = "resp_01a2d6b794e494460db096ec3cc91e09"
FILE = "file-01a2d6b7944298a00c353800b2d0c826"


def restored(prepare, extra_sql=""):
    forever = {"retention_days": 1e6}
    gateway = prepare(environment={"RESPGATE_SECRET": "released"}, storage=forever, traces=forever)
    (gateway.folder / "state/files").mkdir(parents=True)
    (gateway.folder / "state/files" / FILE).write_bytes(b"uploaded")
    with contextlib.closing(sqlite3.connect(gateway.folder / "state/respgate.db")) as database:
        database.executescript(
            Path(__file__).with_name("schema_1.sql").read_text("utf-8") + extra_sql
        )
    return gateway


def test_schema_1(prepare, upstream):
    gateway = restored(prepare).start()
    gateway.ask(previous_response_id=RESPONSE, key=KEY)
    for text in ("summarised", "uploaded", "pondered", "answered", "continued"):
        assert text in str(upstream.last)
    assert (
        gateway.http.get(f"/v1/responses/{RESPONSE}", headers=bearer(KEY)).json()["id"] == RESPONSE
    )
    assert gateway.trace({"id": RESPONSE})["key"] == "carol"


def test_schema_1_gains_the_later_tables_and_keeps_its_usage_and_traces(prepare):
    spelled = r"""UPDATE traces SET trace = replace(trace, '"metadata":null',
        '"metadata":{ "team": "\u0062illing" }');"""
    recent = "UPDATE usage SET minute = (strftime('%s') / 86400 - 90) * 86400;"
    gateway = restored(prepare, spelled + recent).start()
    found = gateway.http.get("/v1/traces?metadata[team]=billing", headers=bearer(KEY))
    assert len(found.json()["data"]) == 4
    gateway.trace(gateway.ask(key=KEY))
    with contextlib.closing(sqlite3.connect(gateway.folder / "state/respgate.db")) as database:
        assert database.execute("SELECT version FROM migrations").fetchall()[:2] == [(1,), (2,)]
    usage = gateway.http.get("/v1/usage?from=2020-01-01", headers=bearer(KEY)).json()
    assert usage["total"]["input_tokens"] == 33 + 11


def test_a_newer_schema_stops_the_start(prepare):
    newer = "".join(f"INSERT INTO migrations VALUES ({version});" for version in range(2, 99))
    assert "newer respgate" in restored(prepare, newer).cli("serve").stderr


def test_a_key_of_schema_1_can_be_changed_and_rotated(prepare):
    gateway = restored(prepare).start()
    changed = gateway.cli("keys", "update", "carol", "--open-streams", 2).stdout.strip()
    assert changed == '{"requests_per_minute":9,"open_streams":2}'
    gateway.ask(
        previous_response_id=RESPONSE, key=gateway.cli("keys", "rotate", "carol").stdout.strip()
    )
    assert gateway.post(key=KEY).status_code == 401
