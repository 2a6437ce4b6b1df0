"""The command line. Each command imports what it needs, so that serving starts quickly."""

import asyncio
import codecs
import functools
import os
import sys
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import IO, Any, TypeVar

import click
import msgspec
from msgspec.structs import replace

from respgate.config import Config, Grant
from respgate.config_file import Source, check_key, convert_table
from respgate.data_dir import DataDir
from respgate.errors import ApiError, ConfigError
from respgate.protocols import PROTOCOLS, Protocol
from respgate.store.store import Store
from respgate.telemetry.usage_report import DEFAULT_LIMIT, make_report, parse_query

T = TypeVar("T")


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ConfigError, ApiError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands)
@click.version_option(package_name="respgate")
def main() -> None:
    """Serve Responses, Messages and Chat clients from any model server."""


def _configured(command: Callable[..., None], needs_upstream: bool = True) -> Callable[..., None]:
    """Gives a command its `source`."""

    @click.option("--config", "path", envvar="RESPGATE_CONFIG", help="Default: respgate.toml.")
    @click.option("--upstream", help="One upstream's base URL, in place of a file.")
    @click.option(
        "--protocol",
        type=click.Choice(list(PROTOCOLS)),
        help="Of --upstream. Default: the best for a known provider, else chat.",
    )
    @click.option(
        "--data-dir",
        envvar="RESPGATE_DATA_DIR",
        type=click.Path(resolve_path=True),
        help="Overrides server.data_dir.",
    )
    @functools.wraps(command)
    def run(path: str | None, upstream: str | None, protocol: str | None, **options: Any) -> None:
        if path and upstream or protocol and not upstream:
            raise click.UsageError("give either --config, or --upstream with its --protocol")
        if not (path or upstream):
            if os.path.exists("respgate.toml"):
                path = "respgate.toml"
            elif needs_upstream:
                raise click.UsageError(
                    "there is no respgate.toml here; give --upstream or --config"
                )
        overrides = {
            name: options.pop(name, None) for name in ("host", "port", "workers", "data_dir")
        }
        server = {name: value for name, value in overrides.items() if value is not None}
        command(Source(path and os.path.abspath(path), upstream, protocol, server), **options)

    return run


_stored = functools.partial(_configured, needs_upstream=False)


def _load(source: Source, choose: Callable[[DataDir], str]) -> Config:
    """The configuration with the data folder that `choose` picks, which the user is told."""
    config = source.read()
    config = config.with_server(data_dir=choose(source.data_dir(config)))
    click.echo(f"data folder: {config.server.data_dir}", err=True)
    return config


def _with_store(config: Config, work: Callable[[Store], Awaitable[T]]) -> T:
    async def run() -> T:
        store = Store(config)
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(run())


def _print_json(data: bytes) -> None:
    click.echo(msgspec.json.format(data))


@main.command()
@click.option("--port", default=8000, show_default=True)
def demo(port: int) -> None:
    """Run against a built-in echo model; no key is needed."""
    from respgate.commands import demo

    demo.run(port)


@main.command()
@_configured
@click.option("--host", help="Overrides server.host.")
@click.option("--port", type=int, help="Overrides server.port.")
@click.option("--workers", type=int, help="Overrides server.workers.")
def serve(source: Source) -> None:
    """Run the gateway."""
    from respgate import server

    config = source.read()
    folder = source.data_dir(config).to_serve(config.server.port)
    if not config.server.data_dir:
        click.echo(f"data folder: {folder}", err=True)
    server.serve(replace(source, default_data_dir=folder))


@main.command()
@_configured
@click.option("--probe", is_flag=True, help="Make real calls to each route. Costs a little money.")
@click.argument("models", nargs=-1, metavar="[MODEL]...")
def check(source: Source, probe: bool, models: tuple[str, ...]) -> None:
    """Validate the configuration and reach each upstream.

    With --probe, try each MODEL (default: all) and print the quirks that it needs. The exit status
    is then 3 if those quirks mend every fault, and 1 if they do not.
    """
    if probe:
        from respgate.commands.probe import run

        sys.exit(asyncio.run(run(source.read(), models)))
    if models:
        raise click.UsageError("a MODEL goes with --probe")
    from respgate.commands import check

    sys.exit(0 if asyncio.run(check.run(_load(source, DataDir.to_inspect))) else 1)


@main.command()
@_configured
@click.argument("request", type=click.File("rb"))
@click.option("--key", help="The name of the key whose stored and sealed items the request uses.")
@click.option(
    "--client",
    type=click.Choice(list(PROTOCOLS)),
    help="The protocol that REQUEST is in. Default: by its shape.",
)
def explain(source: Source, request: IO[bytes], key: str | None, client: Protocol | None) -> None:
    """Print the upstream request that REQUEST becomes, without sending it."""
    from respgate.codec.json import decode_object
    from respgate.commands import explain
    from respgate.commands.body_shape import likely_protocols

    body = request.read().removeprefix(codecs.BOM_UTF8)
    if not client:
        client, *others = likely_protocols(decode_object(body.decode(errors="replace")) or {})
        advice = "".join(f"; if it is {other}, pass --client {other}" for other in others)
        click.echo(f"read as a {client} request{advice}", err=True)
    config = _load(source, DataDir.to_inspect)
    _print_json(msgspec.json.encode(asyncio.run(explain.run(config, body, key, client))))


@main.command()
@_stored
@click.argument("trace_id", metavar="ID")
def trace(source: Source, trace_id: str) -> None:
    """Print a trace, by its id or its response's."""
    name = trace_id.removeprefix("resp_")
    config = _load(source, DataDir.to_manage)
    found = _with_store(config, lambda store: store.traces.get(name, None))
    if not found:
        raise click.ClickException(f"there is no trace {name}")
    _print_json(found.encode())


@main.command()
@_stored
@click.option("--from", metavar="DATE", help="The first UTC day. Default: the first of the month.")
@click.option("--to", metavar="DATE", help="The last UTC day. Default: today.")
@click.option("--day", metavar="DATE", help="Only this day.")
@click.option(
    "--group-by",
    multiple=True,
    default=["key,model"],
    show_default=True,
    help="Any of key, team, app, model and day, with commas; '' for the total alone.",
)
@click.option("--key", help="Only this key's usage.")
@click.option("--team", help="Only this team's.")
@click.option("--app", help="Only this app's.")
@click.option("--model", help="Only this model's.")
@click.option("--format", "form", type=click.Choice(["table", "json", "csv"]), default="table")
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    default=DEFAULT_LIMIT,
    show_default=True,
    help="The most rows.",
)
def usage(
    source: Source, group_by: tuple[str, ...], form: str, limit: int, **given: str | None
) -> None:
    """Print what was used and spent."""
    from respgate.commands.usage import print_report

    options = {name: value for name, value in given.items() if value is not None}
    query = parse_query(options | {"group_by": ",".join(group_by)})
    config = _load(source, DataDir.to_manage)
    print_report(_with_store(config, lambda store: make_report(store.usage, query, limit)), form)


def _for_client(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command that sets up a client its options, and the user's `key`."""

    @click.option("--url", default="http://127.0.0.1:8000", show_default=True)
    @click.option("--model", help="Default: the first that the gateway lists.")
    @click.option(
        "--context-window", type=click.IntRange(min=1), help="Default: what the gateway knows."
    )
    @functools.wraps(command)
    def run(**options: Any) -> None:
        from respgate.commands.served_model import KEY_VARIABLE

        command(key=os.environ.get(KEY_VARIABLE), **options)

    return run


@main.command()
@_for_client
@click.option(
    "--catalog", is_flag=True, help="Adds apply_patch, but replaces Codex's system prompt."
)
def codex(
    url: str, key: str | None, model: str | None, context_window: int | None, catalog: bool
) -> None:
    """Print a Codex configuration for a running gateway. Its key is read from RESPGATE_API_KEY."""
    from respgate.commands import codex

    click.echo(codex.configuration(url, key, model, context_window, catalog))


@main.command()
@_for_client
def claude(url: str, key: str | None, model: str | None, context_window: int | None) -> None:
    """Print Claude Code's environment for a running gateway. Its key is read from RESPGATE_API_KEY.

    To use it: eval "$(respgate claude)" && claude
    """
    from respgate.commands import claude

    try:
        setup = claude.setup(url, key, model, context_window)
    except ConfigError:
        click.echo("false")  # `eval` of nothing succeeds, and Claude Code would go to Anthropic
        raise
    click.echo(setup.script)
    if setup.warning:
        click.echo(setup.warning, err=True)


@main.group()
def keys() -> None:
    """Manage the keys that are kept in the database."""


@keys.command()
@_stored
@click.argument("name")
@click.option(
    "--model",
    "models",
    multiple=True,
    help="Repeat for each allowed model or pattern. Default: all.",
)
@click.option("--requests-per-minute", type=int)
@click.option("--tokens-per-minute", type=int)
@click.option("--open-streams", type=int)
@click.option("--monthly-budget", type=float)
@click.option("--admin", is_flag=True)
def create(source: Source, name: str, models: tuple[str, ...], **limits: Any) -> None:
    """Make a key and print its secret, which is not shown again."""
    grant = convert_table(limits | {"models": list(models) or None}, Grant, f"keys.{name}")
    config = _load(source, functools.partial(DataDir.to_manage, claims=True))
    check_key(name, grant, config)
    secret = name not in config.keys and _with_store(
        config, lambda store: store.keys.create(name, grant)
    )
    if not secret:
        raise click.ClickException(f"a key is already named {name}; to rotate it, revoke it first")
    click.echo(secret)


@keys.command("list")
@_stored
def list_keys(source: Source) -> None:
    """List keys with their limits, never their secrets."""
    config = _load(source, DataDir.to_manage)
    rows = [
        (name, "configuration", msgspec.convert(key, Grant, from_attributes=True))
        for name, key in config.keys.items()
    ]
    for key in _with_store(config, lambda store: store.keys.all()):
        day = datetime.fromtimestamp(key.revoked_at or key.created_at, UTC).date()
        rows.append((key.name, f"{'revoked' if key.revoked_at else 'created'} {day}", key.grant))
    for name, state, grant in rows:
        click.echo(f"{name:24} {state:20} {msgspec.json.encode(grant).decode()}")


@keys.command()
@_stored
@click.argument("name")
def revoke(source: Source, name: str) -> None:
    """Revoke a key. What its name owns is kept for a new key of that name."""
    config = _load(source, DataDir.to_manage)
    if not _with_store(config, lambda store: store.keys.revoke(name)):
        where = (
            "remove it from the configuration"
            if name in config.keys
            else "no live key has that name"
        )
        raise click.ClickException(f"{name} was not revoked: {where}")
