"""A response's four large values: its `input`, `output`, `response` and `restart`.

Each is in the response's row, or else in `large_columns` in pieces, so that no statement moves
much at once. What release 0.1.0 wrote is in one piece, however long.
"""

import asyncio
import itertools
from collections.abc import Iterator, Sequence

from msgspec import Struct

from respgate.store.database import Database, placeholders
from respgate.store.group_commit import COMMIT_BYTES, Row

PIECE_BYTES = COMMIT_BYTES
ADD_PIECES = "INSERT INTO large_columns (id, name, value) VALUES {rows}"
IDS_PER_QUERY = 500
_IS_ORPHAN = "NOT EXISTS (SELECT 1 FROM responses WHERE responses.id = large_columns.id)"


class Column(Struct, gc=False):
    """One stored value. A small one may come with its `data`; `Columns.load` fetches the rest."""

    response_id: str
    name: str
    size: int
    data: bytes | None = None


class BrokenChain(Exception):
    """A response that is needed is no longer stored. Its id is the message."""


def _is_piece_of(name: str) -> str:
    return f"SUBSTR(name, 1, {len(name)}) = '{name}'"


def size_sql(name: str) -> str:
    """The size of a value of the response `r`. Neither database reads a value to measure it."""
    pieces = (
        f"SELECT SUM(LENGTH(value)) FROM large_columns WHERE id = r.id AND {_is_piece_of(name)}"
    )
    return f"COALESCE(NULLIF(LENGTH(r.{name}), 0), ({pieces}), 0)"


def value_sql(name: str) -> str:
    """A value of the response `r`, if it is no longer than a piece."""
    piece = f"SELECT value FROM large_columns WHERE id = r.id AND name = '{name}'"
    return f"CASE WHEN LENGTH(r.{name}) > 0 THEN r.{name} ELSE ({piece}) END"


def pieces_of(response_id: str, name: str, value: bytes) -> Iterator[Row]:
    """Rows for `ADD_PIECES`. They are named `input`, `input0001` and so on."""
    for number, start in enumerate(range(0, len(value), PIECE_BYTES)):
        suffix = f"{number:04d}" if number else ""
        yield response_id, name + suffix, value[start : start + PIECE_BYTES]


def in_batches(sizes: Sequence[int], most: int = IDS_PER_QUERY) -> Iterator[slice]:
    """Consecutive things, as many as add up to a piece's size. A larger one is alone."""
    start = total = 0
    for position, size in enumerate(sizes):
        if position > start and (total + size > PIECE_BYTES or position - start == most):
            yield slice(start, position)
            start, total = position, 0
        total += size
    if sizes:
        yield slice(start, len(sizes))


class Columns:
    """Loads and deletes large values, a piece at a time."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def load(self, columns: Sequence[Column]) -> None:
        """Fills in their `data`. A value in several pieces takes twice its size for a moment."""
        missing = [column for column in columns if column.data is None]
        missing.sort(key=lambda column: column.name)
        for name, group in itertools.groupby(missing, lambda column: column.name):
            alike = [*group]
            for batch in in_batches([column.size for column in alike]):
                some = alike[batch]
                if some[0].size > PIECE_BYTES:
                    found = {some[0].response_id: await self._load_large(some[0])}
                else:
                    sql = f"""SELECT id, {value_sql(name)} FROM responses r
                        WHERE id IN ({placeholders(len(some))})"""
                    found = dict(await self._database.query(sql, *(c.response_id for c in some)))
                for column in some:
                    column.data = found.get(column.response_id) or b""
                    if len(column.data) != column.size:
                        raise BrokenChain(column.response_id)

    async def _load_large(self, column: Column) -> bytes:
        database, response_id = self._database, column.response_id
        sql = f"SELECT name FROM large_columns WHERE id = ? AND {_is_piece_of(column.name)}"
        pieces = [
            await database.read_blob(
                "large_columns", "value", "id = ? AND name = ?", response_id, n
            )
            for (n,) in sorted(await database.query(sql, response_id))
        ]
        if not pieces:
            return await database.read_blob("responses", column.name, "id = ?", response_id)
        return await asyncio.to_thread(b"".join, pieces)

    async def delete_orphans(self, response_ids: Sequence[str]) -> None:
        """Deletes the pieces of those responses that have no row."""
        for start in range(0, len(response_ids), IDS_PER_QUERY):
            some = response_ids[start : start + IDS_PER_QUERY]
            sql = f"""SELECT id, name, LENGTH(value) FROM large_columns
                WHERE id IN ({placeholders(len(some))}) AND {_IS_ORPHAN}"""
            pieces = await self._database.query(sql, *some)
            # SQLite may overwrite what it deletes, so a deletion is as large as its rows.
            sql = "DELETE FROM large_columns WHERE id = ? AND name = ?"
            for batch in in_batches([size for _, _, size in pieces], 64):
                statements = [(sql, piece[:2]) for piece in pieces[batch]]
                await self._database.transact(statements, PIECE_BYTES)
