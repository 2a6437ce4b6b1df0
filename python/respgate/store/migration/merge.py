"""Brings the staged rows into their tables, beside what a cluster has done there.

A record is a row, or the rows that make one thing, such as a conversation. Each has three digests:
`staged` in the folder, `copied` when it was last migrated, and `present` in the target. Only what
has changed in the folder is written, so the cluster's own changes stand.
"""

from collections import defaultdict
from typing import Any

from respgate.errors import ConfigError
from respgate.store.migration.snapshot import Table
from respgate.store.migration.staging import listed, staged

# The table that heads a table's records, and the column that names them. Any other table's
# records are its rows.
_PARTS = {
    "api_keys": ("api_keys", "name"),  # a rotation changes the primary key
    "conversation_items": ("conversations", "conversation"),
    "drafts": ("responses", "id"),
    "foreign_ids": ("responses", "response_id"),
    "job_events": ("jobs", "id"),
    "large_columns": ("responses", "id"),
    "prompt_sizes": ("traces", "id"),
    "response_times": ("responses", "id"),
}
# What people change, so that nothing says which side is right if both have.
_EDITED = {"api_keys": "key", "teams": "team", "conversations": "conversation"}
SUMMED = ("usage", "usage_minutes", "usage_days")
_BY_OWN_RULE = (*SUMMED, "usage_writers", "audit")
# While these are merged, a cluster's writes to them wait. Its usage waits on the first.
LOCK = f"LOCK usage_writers, usage, audit, {', '.join(_EDITED)} IN SHARE ROW EXCLUSIVE MODE"
_IS_CHANGED = "present IS DISTINCT FROM copied"  # by the cluster
_STAGED_KEYS, _LIVE = staged("api_keys"), "revoked_at IS NULL"
_TEAM = """substring(grants FROM '"team":"([^"]+)"')"""
_IS_DISPUTED = {
    "conversations": _IS_CHANGED,
    # Unless both have revoked it. Nor may a key come back, or lose its team's limits.
    "api_keys": f"""{_IS_CHANGED} AND name IN (
            SELECT name FROM api_keys WHERE {_LIVE}
            UNION SELECT name FROM {_STAGED_KEYS} WHERE {_LIVE})
        OR name IN (SELECT name FROM {_STAGED_KEYS} WHERE {_LIVE} AND (
            digest IN (SELECT digest FROM api_keys WHERE NOT {_LIVE})
            OR {_TEAM} IN (SELECT name FROM migrated_records WHERE kind = 'teams'
                EXCEPT SELECT name FROM teams)))""",
    "teams": f"""{_IS_CHANGED} OR staged IS NULL AND name IN (
        SELECT {_TEAM} FROM api_keys WHERE {_LIVE}
        AND name NOT IN (SELECT name FROM changes_api_keys WHERE NOT is_kept))""",
    # The folder has lost a response that the cluster has continued.
    "responses": """staged IS NULL AND name IN (WITH RECURSIVE continued (id) AS (
        SELECT parent FROM responses r WHERE parent IS NOT NULL AND NOT EXISTS (
            SELECT FROM migrated_records WHERE kind = 'responses' AND name = r.id)
        UNION SELECT parent FROM responses JOIN continued USING (id)) SELECT id FROM continued)""",
}


def _digest(table: Table) -> str:
    """Of a row, as a number, so that a record's is the sum of its rows'."""
    forms = {
        "BLOB": "encode(sha256(\"{}\"), 'hex')",
        "TEXT": "encode(sha256(convert_to(\"{}\", 'UTF8')), 'hex')",
    }
    values = ", ".join(
        f"'{name}=' || " + forms.get(kind, '"{}"').format(name)
        for name, kind in table.types.items()
    )
    row = f"sha256(concat_ws(' ', '{table.name}', {values})::bytea)"
    return f"('x' || left(encode({row}, 'hex'), 16))::bit(64)::bigint"


def _record_name(table: Table) -> str:
    columns = _PARTS[table.name][1:] if table.name in _PARTS else table.key
    return f"{'ROW' if len(columns) > 1 else ''}({listed(columns)})::text"


class Records:
    """The tables that hold one kind of record."""

    def __init__(self, target: Any, folder: str, kind: str, tables: list[Table]) -> None:
        self.kind = kind
        self.is_edited = kind in _EDITED
        self._run = target.execute
        self._ours = f"folder = '{folder}' AND kind = '{kind}'"
        self._folder = folder
        self._tables = tables
        self._changes = f"changes_{kind}"

    def _digests(self, is_staged: bool, among: str = "") -> str:
        rows = " UNION ALL ".join(
            f"SELECT {_record_name(table)} AS name, {_digest(table)} AS digest "
            + f"FROM {staged(table.name) if is_staged else table.name}"
            + (among and f" WHERE {_record_name(table)} IN (SELECT name FROM {among})")
            for table in self._tables
        )
        return f"(SELECT name, SUM(digest) AS digest FROM ({rows}) parts GROUP BY name)"

    def compare(self) -> list[str]:
        """Finds what has changed in the folder. Returns those that the cluster disputes."""
        changes = self._changes
        self._run(f"""DROP TABLE IF EXISTS pg_temp.{changes};
            CREATE TEMP TABLE {changes} ON COMMIT DROP AS
            SELECT name, s.digest AS staged, c.digest AS copied, NULL::numeric AS present,
                false AS is_kept
            FROM {self._digests(True)} s
            FULL JOIN (SELECT * FROM migrated_records WHERE {self._ours}) c USING (name)
            WHERE s.digest IS DISTINCT FROM c.digest;
            ANALYZE {changes};
            UPDATE {changes} SET present = t.digest FROM {self._digests(False, changes)} t
            WHERE t.name = {changes}.name""")
        is_disputed = _IS_DISPUTED.get(self.kind, "false")
        disputed = self._run(f"""UPDATE {changes} SET is_kept = true
            WHERE present IS DISTINCT FROM staged AND ({is_disputed}) RETURNING name""").fetchall()
        # Of the rest, what either side has deleted stays deleted.
        self._run(f"UPDATE {changes} SET is_kept = true WHERE {_IS_CHANGED} AND staged IS NOT NULL")
        return [f"{_EDITED.get(self.kind, 'response')} {name}" for (name,) in disputed]

    def apply(self) -> None:
        """Writes what `compare` found, and checks that all of it is there."""
        changes = self._changes
        for table in self._tables:
            taken = f"{_record_name(table)} IN (SELECT name FROM {changes} WHERE NOT is_kept"
            self._run(f"DELETE FROM {table.name} WHERE {taken} AND present IS NOT NULL)")
            columns, source = listed(table.types), f"FROM {staged(table.name)} WHERE {taken})"
            self._run(f"INSERT INTO {table.name} ({columns}) SELECT {columns} {source}")
            counts = f"""SELECT (SELECT COUNT(*) {source}),
                (SELECT COUNT(*) FROM {table.name} WHERE {taken}))"""
            check(table.name, *self._run(counts).fetchone())
        self._run(f"""DELETE FROM migrated_records WHERE {self._ours}
                AND name IN (SELECT name FROM {changes} WHERE copied IS NOT NULL);
            INSERT INTO migrated_records (folder, kind, name, digest)
            SELECT '{self._folder}', '{self.kind}', name, staged FROM {changes}
            WHERE staged IS NOT NULL""")


def check(name: str, expected: int, found: int) -> None:
    """Stops the migration if a count is wrong."""
    if found != expected:
        raise ConfigError(f"the check of {name} failed: expected {expected:,}, found {found:,}")


def kinds_of_records(target: Any, folder: str, tables: list[Table]) -> list[Records]:
    """For every table that has no rule of its own below."""
    kinds = defaultdict(list)
    for table in tables:
        if table.name not in _BY_OWN_RULE:
            kinds[_PARTS.get(table.name, [table.name])[0]].append(table)
    return [Records(target, folder, kind, parts) for kind, parts in kinds.items()]


def add_sums(target: Any, folder: str, table: Table) -> None:
    """Adds what the folder's sums have gained since the last run.

    Either side may have moved rows from `usage` to the other tables. If both have, a negative row
    in `usage` cancels the second move.
    """
    name, key, ours = (
        table.name,
        listed(table.key),
        f"folder = '{folder}' AND kind = '{table.name}'",
    )
    sums = [column for column in table.types if column not in table.key]
    gains = ", ".join(f"LEAST(SUM(sign * COALESCE({c}, 0)), {2**63 - 1}) AS {c}" for c in sums)
    added = ", ".join(f"{c} = {name}.{c} + excluded.{c}" for c in sums)
    zeros = f"({listed(sums)}) = ({', '.join('0' * len(sums))})"
    total = f"SELECT COALESCE(SUM(requests), 0) FROM {name}"
    (before,) = target.execute(total).fetchone()
    target.execute(f"""CREATE TEMP TABLE gains_{name} ON COMMIT DROP AS SELECT {key}, {gains} FROM (
            SELECT *, 1 AS sign FROM {staged(name)} UNION ALL
            SELECT old.*, -1 FROM migrated_records, jsonb_populate_record(NULL::{name}, sums) old
            WHERE {ours}) signed GROUP BY {key};
        INSERT INTO {name} ({key}, {listed(sums)}) SELECT * FROM gains_{name} WHERE NOT {zeros}
        ON CONFLICT ({key}) DO UPDATE SET {added};
        DELETE FROM migrated_records WHERE {ours};
        INSERT INTO migrated_records (folder, kind, name, sums)
        SELECT '{folder}', '{name}', '', to_jsonb(s) FROM {staged(name)} s""")
    (gain,) = target.execute(total.replace("FROM ", "FROM gains_")).fetchone()
    check(f"the requests in {name}", before + gain, target.execute(total).fetchone()[0])
    has_expired = "false" if name == "usage" else "requests < 0"  # on both sides
    target.execute(f"DELETE FROM {name} WHERE {zeros} OR {has_expired}")


def add_writers_and_audit(target: Any, folder: str) -> None:
    """The folder's new audit records follow the cluster's, whose numbers they may have too."""
    target.execute(f"""INSERT INTO usage_writers SELECT * FROM {staged("usage_writers")}
            ON CONFLICT (id) DO UPDATE SET last_batch = excluded.last_batch
            WHERE usage_writers.last_batch < excluded.last_batch;
        WITH new AS (SELECT * FROM {staged("audit")} WHERE number::text NOT IN (
            SELECT name FROM migrated_records WHERE folder = '{folder}' AND kind = 'audit')),
        noted AS (INSERT INTO migrated_records (folder, kind, name)
            SELECT '{folder}', 'audit', number FROM new)
        INSERT INTO audit (number, created_at, record) SELECT number + GREATEST(
            0, (SELECT MAX(number) FROM audit) + 1 - (SELECT MIN(number) FROM new)),
            created_at, record FROM new""")


def count_present(target: Any, table: Table) -> int:
    """How many of the staged rows the target has."""
    key = listed(["created_at", "record"] if table.name == "audit" else table.key)
    sql = f"SELECT COUNT(*) FROM {staged(table.name)} WHERE ({key}) IN"
    return int(target.execute(f"{sql} (SELECT {key} FROM {table.name})").fetchone()[0])
