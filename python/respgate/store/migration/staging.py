"""Sends a snapshot's rows to temporary tables in PostgreSQL, a few megabytes at a time."""

import codecs
import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from respgate.store.columns import PIECE_BYTES
from respgate.store.migration.snapshot import Table

_BATCH_BYTES = 8 << 20
_ROW_BYTES = 500  # that Python spends on a row, beside its strings
_MOST_INDEXED = 1500  # bytes of one value; all of an index's entry must fit in 2,704
_BIGINT = 2**63 - 1


def staged(table: str) -> str:
    """The name of a table's temporary twin."""
    return f"staged_{table}"


def listed(columns: Iterable[str]) -> str:
    """Column names, for SQL."""
    return ", ".join(f'"{name}"' for name in columns)


class Stage:
    """Fills one table's twin. `repaired` counts the values that PostgreSQL would have refused."""

    def __init__(self, target: Any, table: Table) -> None:
        self.count = self.repaired = 0
        self._target = target
        self._table = table
        self._converters = [self._converter(*column) for column in table.types.items()]

    def fill(self, rows: Iterator[list[Any]], report: Callable[[int], None]) -> None:
        """`report` is told how many rows have been sent."""
        name = self._table.name
        self._target.execute(f"CREATE TEMP TABLE {staged(name)} (LIKE {name}) ON COMMIT DROP")
        batch, size = [], 0
        for row in rows:
            self.count += 1
            if sqlite3.Blob in map(type, row):
                self._send_long(row)
                continue
            batch.append(self._converted(row))
            size += _ROW_BYTES + sum(len(value) for value in row if type(value) is bytes)
            if size > _BATCH_BYTES:
                self._send(batch)
                batch, size = [], 0
                report(self.count)
        self._send(batch)
        self._target.execute(f"ANALYZE {staged(name)} ({listed(self._table.key)})")
        report(self.count)

    def _converted(self, row: list[Any]) -> list[Any]:
        return [
            value if value is None or type(value) is sqlite3.Blob else convert(value)
            for convert, value in zip(self._converters, row, strict=True)
        ]

    def _send(self, rows: list[list[Any]]) -> None:
        """A COPY for each batch, since the driver would queue any amount for a slow server."""
        sql = f"COPY {staged(self._table.name)} ({listed(self._table.types)}) FROM STDIN"
        with self._target.cursor().copy(sql) as copy:
            for row in rows:
                copy.write_row(row)

    def _send_long(self, row: list[Any]) -> None:
        """The server joins the pieces."""
        target, table = self._target, self._table
        target.execute("CREATE TEMP TABLE pieces (position INTEGER, number INTEGER, data BYTEA)")
        values, params = [], []
        for position, (kind, value) in enumerate(
            zip(table.types.values(), self._converted(row), strict=True)
        ):
            if type(value) is not sqlite3.Blob:
                values.append("%s")
                params.append(value)
                continue
            for number, piece in enumerate(self._pieces(value, kind)):
                target.execute("INSERT INTO pieces VALUES (%s, %s, %b)", (position, number, piece))
            joined = f"""(SELECT string_agg(data, ''::bytea ORDER BY number) FROM pieces
                WHERE position = {position})"""
            values.append(joined if kind == "BLOB" else f"convert_from({joined}, 'UTF8')")
        sql = f"INSERT INTO {staged(table.name)} ({listed(table.types)}) VALUES "
        target.execute(f"{sql} ({', '.join(values)})", params)
        target.execute("DROP TABLE pieces")

    def _pieces(self, value: sqlite3.Blob, kind: str) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while piece := value.read(PIECE_BYTES):
            if kind != "BLOB":
                text = decoder.decode(piece, final=value.tell() == len(value))
                piece = text.replace("\0", "\ufffd").encode()
            yield piece

    def _converter(self, name: str, kind: str) -> Callable[[Any], Any]:
        if kind == "BLOB":
            return lambda value: value if type(value) is bytes else str(value).encode()
        if kind == "TEXT":
            return self._indexed_text if name in self._table.indexed else self._text
        return self._integer if "INT" in kind else lambda value: value

    def _text(self, value: bytes) -> str:
        if b"\0" not in value:
            try:
                return value.decode()
            except UnicodeDecodeError:
                pass
        self.repaired += 1
        return value.decode(errors="replace").replace("\0", "\ufffd")

    def _indexed_text(self, value: bytes) -> str:
        if len(value) <= _MOST_INDEXED:
            return self._text(value)
        self.repaired += 1
        start = value[:200].decode(errors="replace").replace("\0", "\ufffd")
        return f"{start}\u2026{hashlib.sha256(value).hexdigest()[:16]}"

    def _integer(self, value: Any) -> Any:
        """SQLite keeps a fraction, and turns a sum that overflows into a float."""
        if type(value) is not float:
            return value
        self.repaired += 1
        return round(max(-_BIGINT, min(value, _BIGINT)))
