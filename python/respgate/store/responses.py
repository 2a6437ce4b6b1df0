"""Stored responses. A row holds only its own items, and names the response that it continues."""

import time
from typing import Any, NamedTuple

from respgate.ids import is_plausible
from respgate.store.cap import StorageCap
from respgate.store.columns import (
    ADD_PIECES,
    IDS_PER_QUERY,
    PIECE_BYTES,
    BrokenChain,
    Column,
    Columns,
    size_sql,
    value_sql,
)
from respgate.store.database import Database, placeholders
from respgate.store.drafts import Drafts
from respgate.store.foreign_ids import claims

_SAVE = """INSERT INTO responses (id, owner, parent, size, restart, output, input, response)
    VALUES {rows}"""
_SAVE_TIME = "INSERT INTO response_times (id, stored_ms) VALUES {rows}"
_LARGE_RESPONSE = 4096
_STOPS = "LENGTH(r.restart) IS NOT NULL"
_WALK = f"""WITH RECURSIVE chain (id, parent, stops) AS (
        SELECT id, parent, {_STOPS} FROM responses r WHERE id = ? AND owner = ?
        UNION ALL SELECT r.id, r.parent, {_STOPS}
        FROM responses r JOIN chain ON r.id = chain.parent WHERE NOT chain.stops)"""
# This lock and the sweep's order a sweep and a new child: either the sweep sees the child and
# spares its parent, or the child's check sees that the parent has gone.
_IS_WHOLE = f"""{_WALK} SELECT 1 FROM responses
    WHERE id = ? AND EXISTS (SELECT 1 FROM chain WHERE stops OR chain.parent IS NULL) FOR SHARE"""
_CHAIN_PAGE = 2000


def _chain_sql(first_stops: str) -> str:
    """A page of a chain, from its end. The values come too, until they add up to a piece."""

    def link(stops: str, before: str) -> str:
        size = f"""CASE WHEN {stops} THEN {size_sql("restart")}
            ELSE {size_sql("input")} + {size_sql("output")} END"""
        return f"r.id, r.parent, {stops}, {before} + {size}"

    fits = f"total <= {PIECE_BYTES}"
    return f"""WITH RECURSIVE chain (depth, stored, id, parent, stops, total) AS (
            SELECT 0, size, {link(first_stops, "0")} FROM responses r WHERE id = ? AND owner = ?
            UNION ALL SELECT depth + 1, stored + size, {link(_STOPS, "total")}
            FROM responses r JOIN chain ON r.id = chain.parent
            WHERE NOT chain.stops AND depth + 1 < {_CHAIN_PAGE})
        SELECT depth, r.id, stops,
            CASE WHEN NOT {fits} THEN NULL WHEN stops THEN {value_sql("restart")}
                ELSE {value_sql("input")} END,
            CASE WHEN {fits} AND NOT stops THEN {value_sql("output")} END,
            CASE WHEN NOT stops THEN r.parent END, total, stored
        FROM chain JOIN responses r ON r.id = chain.id"""


_CHAIN, _CHAIN_PAST_RESTART = _chain_sql(_STOPS), _chain_sql("(1 = 0)")


def _columns_of(rows: list[Any], with_data: bool) -> list[Column]:
    """For rows of `_CHAIN`, and like them newest first."""
    columns = []
    for _, name, stops, given, output, _, _, _ in rows:
        if not with_data:
            given = output = None
        if not stops:
            columns.append(Column(name, "output", len(output or b""), output))
        columns.append(Column(name, "restart" if stops else "input", len(given or b""), given))
    return columns


class History(NamedTuple):
    """The values that hold a conversation's items, oldest first."""

    columns: list[Column]
    size: int
    stored_size: int  # all that its responses take of the key's cap
    link: str | None = None  # to the stored conversation whose items come first


class Responses:
    """Each key's stored responses. What reads them gives sizes first, for the caller to count."""

    def __init__(self, database: Database, cap: StorageCap) -> None:
        self._database = database
        self._cap = cap
        self.columns = Columns(database)
        self.drafts = Drafts(database, self.columns)

    async def save(
        self,
        response_id: str,
        *,
        owner: str,
        parent: str | None,
        given: bytes | int,
        output: bytes,
        response: bytes,
        restart: bytes | None,
        item_ids: list[str],
    ) -> None:
        """Stores a response. `given` is its own input, or its size if that is in a draft.

        `parent` is a response's id, or a link to a place in a stored conversation.
        `restart` is the whole history from here on, if a summary has replaced its ancestors.
        """
        if self._cap.is_behind(owner):
            await self._cap.catch_up(owner)
        inserts, size = claims(response_id, owner, item_ids) if item_ids else ({}, 0)
        inline, drafted = (None, given) if isinstance(given, int) else (given, 0)
        has_draft = inline is None
        size += len(inline or b"") + len(output) + len(response) + len(restart or b"")
        total = size + drafted
        values = {"restart": restart, "output": output, "input": inline, "response": response}
        if size > PIECE_BYTES:
            for name, value in values.items():
                if value and len(value) > _LARGE_RESPONSE:
                    await self.drafts.write(response_id, owner, name, value)
                    values[name], has_draft = b"", True
                    size -= len(value)
        elif len(response) > _LARGE_RESPONSE:
            inserts[ADD_PIECES], values["response"] = [(response_id, "response", response)], None
        inserts[_SAVE] = [(response_id, owner, parent, total, *values.values())]
        inserts[_SAVE_TIME] = [(response_id, int(time.time() * 1000))]
        if has_draft:
            await self.drafts.finish(response_id, inserts, size)
        else:
            await self._database.insert(inserts, size)
        self._cap.wrote(owner, total)

    async def is_whole(self, response_id: str, owner: str) -> bool:
        """Whether it can be continued. If it has a stored child by now, no sweep changes that."""
        return bool(await self._database.query(_IS_WHOLE, response_id, owner, response_id))

    async def detach(self, response_id: str, owner: str, whole_input: bytes) -> None:
        """Makes a response the first of its chain, with its history as part of its input."""
        spare_id = f"{response_id}-whole"  # the pieces take the real one in a single step
        renamed = "UPDATE large_columns SET id = ? WHERE id = ?"
        update = f"""UPDATE responses AS r SET parent = NULL, input = NULL,
            size = size + ? - {size_sql("input")} WHERE id = ?"""
        old = "DELETE FROM large_columns WHERE id = ? AND SUBSTR(name, 1, 5) = 'input'"
        try:
            await self.drafts.write(spare_id, owner, "input", whole_input)
            await self._database.transact(
                [
                    (update, (len(whole_input), response_id)),
                    (old, (response_id,)),
                    (renamed, (response_id, spare_id)),
                ],
                len(whole_input),
            )
        finally:
            self.drafts.discard(spare_id)
        self._cap.wrote(owner, len(whole_input))

    async def find(
        self, response_ids: list[str], owner: str, name: str, only_sizes: bool = False
    ) -> list[Column]:
        """One value of each of these responses that the owner has."""
        found: list[Column] = []
        response_ids = [*filter(is_plausible, response_ids)]
        only_sizes |= len(response_ids) > IDS_PER_QUERY  # nothing uncounted waits in a queue
        for start in range(0, len(response_ids), IDS_PER_QUERY):
            some = response_ids[start : start + IDS_PER_QUERY]
            small = f"{size_sql(name)} <= {0 if only_sizes else PIECE_BYTES // len(some)}"
            sql = f"""SELECT id, {size_sql(name)}, CASE WHEN {small} THEN {value_sql(name)} END
                FROM responses r WHERE owner = ? AND id IN ({placeholders(len(some))})"""
            for response_id, size, data in await self._database.query(sql, owner, *some):
                found.append(Column(response_id, name, size, data))
        return found

    async def delete(self, response_id: str, owner: str) -> bool:
        """False if the owner has no such response."""
        sql = "DELETE FROM responses WHERE id = ? AND owner = ?"
        if not (is_plausible(response_id) and await self._database.change(sql, response_id, owner)):
            return False
        await self._database.change("DELETE FROM response_times WHERE id = ?", response_id)
        await self.columns.delete_orphans([response_id])
        return True

    async def history(self, response_id: str, owner: str, *, continuing: bool) -> History | None:
        """What the next request builds on, or else what this response was given.

        A compaction ends the walk, unless it is the response being inspected.
        """
        columns: list[Column] = []
        size = stored_size = 0
        is_loaded = True
        sql = _CHAIN if continuing else _CHAIN_PAST_RESTART
        start: str | None = response_id
        while start and not (columns and start.startswith("conv_")):
            rows = await self._database.query(sql, start, owner) if is_plausible(start) else []
            if not rows:
                if columns:
                    raise BrokenChain(start)
                return None
            rows.sort()
            start, total, stored = rows[-1][5:]
            size, stored_size, sql = size + total, stored_size + stored, _CHAIN
            is_loaded = is_loaded and not start and size <= PIECE_BYTES
            if is_loaded and continuing:  # as one value, which saves 3% of a 200-turn request
                whole = b",".join([run for row in reversed(rows) for run in row[3:5] if run])
                return History([Column(response_id, "input", len(whole), whole)], size, stored)
            columns += _columns_of(rows, is_loaded)
            del rows  # nothing uncounted waits in a queue
        if not is_loaded:
            await self._measure(columns, owner)
        if not continuing:
            size -= columns.pop(0).size
        filled = [column for column in reversed(columns) if column.size]
        return History(filled, size, stored_size, start)

    async def _measure(self, columns: list[Column], owner: str) -> None:
        """Fills in the sizes of a chain that is too long to come with one query."""
        for name in ("restart", "output", "input"):
            missing = {column.response_id: column for column in columns if column.name == name}
            for found in await self.find([*missing], owner, name, only_sizes=True):
                missing.pop(found.response_id).size = found.size
            if missing:
                raise BrokenChain(min(missing))

    async def predates_restarts(self, response_id: str) -> bool:
        """Release 0.1.0 kept the items that a summary replaces, so its chains can be any length."""
        sql = "SELECT 1 FROM response_times WHERE id = ?"
        return not await self._database.query(sql, response_id)
