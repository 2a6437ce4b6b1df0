"""`respgate keys`, `respgate teams` and `respgate audit`."""

import contextlib
import functools
import getpass
import os
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

import click
import msgspec

from respgate.commands.options import load, stored, with_store
from respgate.config import Allowance, Config, Grant
from respgate.config_file import Source
from respgate.data_dir import DataDir
from respgate.gateway.access.admin import Fields, KeyAdmin

T = TypeVar("T")
Command = Callable[..., None]


def _user() -> str:
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        return os.environ.get("SUDO_USER") or getpass.getuser()
    return f"uid {os.getuid()}"


def _config(source: Source, claims: bool = False) -> Config:
    return load(source, functools.partial(DataDir.to_manage, claims=claims))


def _run(config: Config, work: Callable[[KeyAdmin], Awaitable[T]]) -> T:
    return with_store(config, lambda store: work(KeyAdmin(config, store, _user(), "cli")))


def _unix_time(text: str) -> int:
    if text.isdigit():
        return int(text)
    moment = datetime.fromisoformat(text)
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def _day(moment: int) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d}"


def _settings(source: object, shape: type[Allowance]) -> str:
    """Those that are set, as JSON."""
    return msgspec.json.encode(msgspec.convert(source, shape, from_attributes=True)).decode()


def _limit_options(command: Command) -> Command:
    help = "Repeat for each allowed model or pattern. Default: all."
    for option in (
        click.option("--monthly-budget", type=float),
        click.option("--open-streams", type=int),
        click.option("--tokens-per-minute", type=int),
        click.option("--requests-per-minute", type=int),
        click.option("--model", "models", multiple=True, help=help),
    ):
        command = option(command)
    return command


def _key_options(command: Command) -> Command:
    help = "A day's start or a time (ISO 8601, by default in UTC), or Unix seconds."
    for option in (
        click.option("--expires-at", type=_unix_time, metavar="WHEN", help=help),
        click.option("--team"),
        click.option("--admin/--no-admin", default=None),
    ):
        command = option(command)
    return _limit_options(command)


def _clear_option(shape: type[Allowance]) -> Callable[[Command], Command]:
    names = [name.replace("_", "-") for name in shape.__struct_fields__ if name != "admin"]
    help = "Removes a setting. Repeat for each."
    return click.option("--clear", type=click.Choice(names), multiple=True, help=help)


def _fields(models: tuple[str, ...], clear: tuple[str, ...] = (), **options: Any) -> Fields:
    options["models"] = list(models) or None
    given = {name: value for name, value in options.items() if value is not None}
    cleared = dict.fromkeys(name.replace("-", "_") for name in clear)
    if both := given.keys() & cleared:
        raise click.UsageError(f"{min(both)} is both set and cleared")
    return given | cleared


@click.group()
def keys() -> None:
    """Manage the keys that are kept in the database."""


@keys.command()
@stored
@click.argument("name")
@_key_options
def create(source: Source, name: str, **options: Any) -> None:
    """Make a key and print its secret, which is not shown again."""
    config = _config(source, claims=True)
    earlier = with_store(config, lambda store: store.keys.all())
    key = _run(config, lambda admin: admin.create_key(name, _fields(**options)))
    click.echo(key["secret"])
    if not (earlier or config.keys):
        advice = "" if key["admin"] else " The console needs one that is made with --admin."
        click.echo(f"This is the first key, so every request now needs one.{advice}", err=True)


@keys.command("list")
@stored
def list_keys(source: Source) -> None:
    """List keys with their limits, never their secrets."""
    config = _config(source)
    for name, settings in config.keys.items():
        click.echo(f"{name:24} {'configuration':20} {_settings(settings, Grant)}")
    for key in with_store(config, lambda store: store.keys.all()):
        state, expiry = f"created {_day(key.created_at)}", key.grant.expires_at
        if key.revoked_at:
            state = f"revoked {_day(key.revoked_at)}"
        elif expiry and expiry <= time.time():
            state = f"expired {_day(expiry)}"
        click.echo(f"{key.name:24} {state:20} {_settings(key.grant, Grant)}")


@keys.command()
@stored
@click.argument("name")
@_key_options
@_clear_option(Grant)
def update(source: Source, name: str, **options: Any) -> None:
    """Change the settings that are named, and print the result. The secret stays."""
    if not (fields := _fields(**options)):
        raise click.UsageError("give a setting to change")
    key = _run(_config(source), lambda admin: admin.update_key(name, fields))
    click.echo(_settings(key, Grant))


@keys.command()
@stored
@click.argument("name")
def rotate(source: Source, name: str) -> None:
    """Print a new secret, and end the old one. Limits, spend and stored data stay."""
    click.echo(_run(_config(source), lambda admin: admin.rotate_key(name))["secret"])


@keys.command()
@stored
@click.argument("name")
def revoke(source: Source, name: str) -> None:
    """Revoke a key. What its name owns is kept for a new key of that name."""
    _run(_config(source), lambda admin: admin.revoke_key(name))


@click.group()
def teams() -> None:
    """Manage teams, whose keys share limits."""


@teams.command("set")
@stored
@click.argument("name")
@_limit_options
@_clear_option(Allowance)
def set_team(source: Source, name: str, **options: Any) -> None:
    """Make a team, or change the settings that are named, and print the result."""
    fields = _fields(**options)
    team = _run(_config(source, claims=True), lambda admin: admin.set_team(name, fields))
    click.echo(_settings(team, Allowance))


@teams.command("list")
@stored
def list_teams(source: Source) -> None:
    """List teams with their limits and their keys."""
    for team in _run(_config(source), KeyAdmin.teams):
        members = " ".join(team["members"])
        click.echo(f"{team['name']:24} {_settings(team, Allowance)} {members}".rstrip())


@teams.command()
@stored
@click.argument("name")
def delete(source: Source, name: str) -> None:
    """Delete a team that has no keys."""
    _run(_config(source), lambda admin: admin.delete_team(name))


@click.command()
@stored
@click.option("--limit", type=click.IntRange(1, 10**9), default=50, show_default=True)
@click.option("--after", type=click.IntRange(0, 10**18), metavar="ID", help="The last one seen.")
def audit(source: Source, limit: int, after: int | None) -> None:
    """Print the changes to keys and teams, newest first, as lines of JSON."""
    for record in with_store(_config(source), lambda store: store.audit.page(after, limit)):
        click.echo(msgspec.json.encode(record))
