"""The teams in the database. Each key's own record names its team."""

import msgspec

from respgate.config import Allowance
from respgate.store.database import Database, Statement

_decode_allowance = msgspec.json.Decoder(Allowance).decode


class Team(msgspec.Struct):
    """A team's row."""

    name: str
    created_at: int
    allowance: Allowance


class Teams:
    """Reads teams. A change is a statement for `Audit.commit`, so none goes unrecorded."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def all(self) -> dict[str, Team]:
        """Every team, by name."""
        rows = await self._database.query("SELECT name, created_at, allowance FROM teams")
        return {
            name: Team(name, created_at, _decode_allowance(allowance))
            for name, created_at, allowance in sorted(rows)
        }

    def saving(self, team: Team) -> Statement:
        sql = """INSERT INTO teams (name, created_at, allowance) VALUES (?, ?, ?)
            ON CONFLICT (name) DO UPDATE SET allowance = excluded.allowance"""
        return sql, (team.name, team.created_at, msgspec.json.encode(team.allowance).decode())

    def deleting(self, name: str) -> Statement:
        return "DELETE FROM teams WHERE name = ?", (name,)
