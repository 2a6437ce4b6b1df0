"""Changes to keys and teams: one service behind the command line and the admin API."""

import re
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec.structs import asdict, replace

from respgate.config import Allowance, Config, Grant
from respgate.config_file import check_allowance, check_name, convert_table
from respgate.errors import ApiError, ConfigError, invalid, not_found
from respgate.gateway.access.keys import NO_KEY
from respgate.store.database import Statement
from respgate.store.keys import StoredKey, digest_of
from respgate.store.store import Store
from respgate.store.teams import Team

A = TypeVar("A", bound=Allowance)
Fields = dict[str, Any]


class _Change(NamedTuple):
    """What to write, with the key or team as it was and as it will be."""

    statement: Statement
    before: Fields | None
    after: Fields | None


def _key_object(name: str, grant: Grant, created_at: int | None = None) -> Fields:
    source = "configuration" if created_at is None else "database"
    rest = {"created_at": created_at, "source": source}
    return {"object": "key", "name": name, **asdict(grant), **rest}


def _stored_object(key: StoredKey) -> Fields:
    return _key_object(key.name, key.grant, key.created_at)


def _team_object(team: Team) -> Fields:
    rest = {**asdict(team.allowance), "created_at": team.created_at}
    return {"object": "team", "name": team.name, **rest}


def _new_secret() -> str:
    return f"rg-{secrets.token_urlsafe(32)}"


def _check_name(name: Any) -> None:
    try:
        check_name(name if isinstance(name, str) else "", "name")
    except ConfigError as error:
        raise invalid("name", str(error)) from None


class KeyAdmin:
    """Manages keys and teams for one `actor`: an admin key's name, or the command line's user."""

    def __init__(
        self, config: Config, store: Store, actor: str, via: Literal["api", "cli"]
    ) -> None:
        self._config = config
        self._store = store
        self._actor = actor
        self._via = via

    async def keys(self) -> list[Fields]:
        """Those of the file and of the database, by name, without the revoked ones."""
        found = [_key_object(name, key) for name, key in self._config.keys.items()]
        found += [_stored_object(key) for key in await self._store.keys.all() if not key.revoked_at]
        return sorted(found, key=lambda key: key["name"])

    async def key(self, name: str) -> Fields:
        if stored := await self._store.keys.get(name):
            return _stored_object(stored)
        if name not in self._config.keys:
            raise not_found("key", name)
        return _key_object(name, self._config.keys[name])

    async def create_key(self, name: Any, fields: Fields) -> Fields:
        """The new key, with its `secret`."""
        _check_name(name)
        secret = _new_secret()

        async def plan() -> _Change:
            if name in self._config.keys or await self._store.keys.get(name):
                if name in self._config.keys:
                    message = f"A key in the configuration file is already named '{name}'."
                else:
                    message = f"A key is already named '{name}'. For a new secret, rotate it."
                raise ApiError(409, "key_exists", message, "name")
            grant = await self._changed_grant(Grant(), fields)
            if self._actor == NO_KEY and not grant.admin:
                message = "Once a key exists every request needs one, so make an admin key first."
                raise invalid("admin", message)
            key = StoredKey(digest_of(secret.encode()), name, int(time.time()), None, grant)
            return _Change(self._store.keys.adding(key), None, _stored_object(key))

        return await self._commit("key.created", name, plan) | {"secret": secret}

    async def update_key(self, name: str, fields: Fields) -> Fields:
        """Changes only the fields that are named. None clears one."""

        async def plan() -> _Change:
            key = await self._changeable(name)
            grant = await self._changed_grant(key.grant, fields)
            if not grant.admin:
                await self._check_an_admin_stays(key)
            return self._replacement(key, replace(key, grant=grant))

        return await self._commit("key.updated", name, plan)

    async def rotate_key(self, name: str) -> Fields:
        """The key with a new `secret`. All else belongs to its name, and so stays."""
        secret = _new_secret()

        async def plan() -> _Change:
            key = await self._changeable(name)
            return self._replacement(key, replace(key, digest=digest_of(secret.encode())))

        return await self._commit("key.rotated", name, plan) | {"secret": secret}

    async def revoke_key(self, name: str) -> None:
        """What its name owns is kept for a new key of that name."""

        async def plan() -> _Change:
            key = await self._changeable(name)
            await self._check_an_admin_stays(key)
            return self._replacement(key, replace(key, revoked_at=int(time.time())))

        await self._commit("key.revoked", name, plan)

    async def teams(self) -> list[Fields]:
        """Every team by name, with its `members`."""
        teams = await self._store.teams.all()
        members: dict[str | None, list[str]] = {}
        for key in await self.keys():
            members.setdefault(key["team"], []).append(key["name"])
        return [_team_object(t) | {"members": members.get(t.name, [])} for t in teams.values()]

    async def team(self, name: str) -> Fields:
        for team in await self.teams():
            if team["name"] == name:
                return team
        raise not_found("team", name)

    async def set_team(self, name: str, fields: Fields) -> Fields:
        """Makes the team if it is new. Changes only the fields that are named."""
        _check_name(name)

        async def plan() -> _Change:
            old = (await self._store.teams.all()).get(name)
            team = old or Team(name, int(time.time()), Allowance())
            team = replace(team, allowance=self._changed(team.allowance, fields))
            before = _team_object(old) if old else None
            return _Change(self._store.teams.saving(team), before, _team_object(team))

        await self._commit("team.set", name, plan)
        return await self.team(name)

    async def delete_team(self, name: str) -> None:
        """Refused while it has members, which would lose its limits."""

        async def plan() -> _Change:
            team = await self.team(name)
            if members := team.pop("members"):
                named = ", ".join(members[:10]) + (" and more" if members[10:] else "")
                message = f"The team '{name}' still has keys: {named}. Move or revoke them first."
                raise ApiError(409, "team_has_members", message)
            return _Change(self._store.teams.deleting(name), team, None)

        await self._commit("team.deleted", name, plan)

    async def _commit(
        self, action: str, name: str, plan: Callable[[], Awaitable[_Change]]
    ) -> Fields:
        """Plans again if another change came first, so each is checked against all before it."""
        audit = self._store.audit
        record = {"actor": self._actor, "via": self._via, "action": action, "name": name}
        async with audit.turn:
            while True:
                last_number = await audit.last_number()
                statement, before, after = await plan()
                states = {"before": before, "after": after}
                if await audit.commit(last_number, record | states, statement):
                    return after or {}

    def _replacement(self, old: StoredKey, new: StoredKey) -> _Change:
        after = None if new.revoked_at else _stored_object(new)
        return _Change(self._store.keys.replacing(new), _stored_object(old), after)

    async def _changeable(self, name: str) -> StoredKey:
        if key := await self._store.keys.get(name):
            return key
        if name in self._config.keys:
            message = f"The key '{name}' is in the configuration file; change or remove it there."
            raise ApiError(409, "key_read_only", message)
        raise not_found("key", name)

    async def _check_an_admin_stays(self, leaving: StoredKey) -> None:
        """The API's user may have no command line with which to get back in."""
        if self._via == "cli" or not leaving.grant.admin:
            return
        now, itself = time.time(), _stored_object(leaving)
        others = (key for key in await self.keys() if key["admin"] and key != itself)
        if all(key["expires_at"] and key["expires_at"] <= now for key in others):
            message = f"'{leaving.name}' is the last admin key. Make another first, or rotate it."
            raise ApiError(409, "last_admin_key", message)

    def _changed(self, old: A, fields: Fields) -> A:
        shape = type(old)
        if unknown := fields.keys() - shape.__struct_fields__:
            name, known = min(unknown)[:64], ", ".join(shape.__struct_fields__)
            raise invalid(name, f"'{name}' cannot be set. The settings are {known}.")
        table = {name: value for name, value in (asdict(old) | fields).items() if value is not None}
        try:
            new = convert_table(table, shape, "")
            # Otherwise a model that has since left the file would block every other change.
            if (new.models, new.monthly_budget) != (old.models, old.monthly_budget):
                check_allowance(new, self._config, "")
        except ConfigError as error:
            raise invalid(re.split(r"[:\[ ]", str(error))[0], str(error)) from None
        return new

    async def _changed_grant(self, old: Grant, fields: Fields) -> Grant:
        new = self._changed(old, fields)
        if new.expires_at and new.expires_at != old.expires_at and new.expires_at <= time.time():
            raise invalid("expires_at", "'expires_at' is in the past. To end a key, revoke it.")
        if new.team is not None and new.team not in await self._store.teams.all():
            raise invalid("team", f"No team is named '{new.team[:100]}'. Make it first.")
        return new
