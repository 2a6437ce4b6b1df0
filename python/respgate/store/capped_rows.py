"""Tables whose rows have an owner, an age and a size, and go oldest first."""

from respgate.store.columns import in_batches
from respgate.store.database import Database, Statement, placeholders

_PAGE = 2000


async def sizes_by_owner(database: Database, rows: str, owner: str | None) -> dict[str, int]:
    """`rows` is a table or a named subquery, with the columns `owner` and `size`."""
    where, params = ("", ()) if owner is None else ("WHERE owner = ?", (owner,))
    sql = f"SELECT owner, SUM(size) FROM {rows} {where} GROUP BY owner"
    return {name: int(size) for name, size in await database.scan(sql, *params)}


async def delete_oldest(
    database: Database,
    select: str,
    params: tuple[str | int, ...],
    deletes: tuple[str, ...],
    excess: float,
) -> int:
    """Deletes in short transactions until `excess` bytes have gone, and counts the rows.

    `select` gives ids and sizes, oldest first. Each of `deletes` takes `params`, then ids.
    """
    deleted = 0
    while excess > 0 and (rows := await database.scan(f"{select} LIMIT {_PAGE}", *params)):
        doomed = []
        for row in rows:
            if excess > 0:
                doomed.append(row)
                excess -= row[1]
        for batch in in_batches([size for _, size in doomed]):
            names, sizes = zip(*doomed[batch], strict=True)
            among = placeholders(len(names))
            statements: list[Statement] = [
                (sql.format(among), (*params, *names)) for sql in deletes
            ]
            await database.transact(statements, sum(sizes))
        deleted += len(doomed)
    return deleted
