"""The command line. Each command imports what it needs, so that serving starts quickly."""

import asyncio
import codecs
import functools
import os
import sys
from collections.abc import Callable
from typing import IO, Any

import click
import msgspec
from msgspec.structs import replace

from respgate.commands import keys, migrate
from respgate.commands.options import configured, load, stored, with_store
from respgate.config_file import Source
from respgate.data_dir import DataDir
from respgate.errors import ApiError, ConfigError
from respgate.protocols import PROTOCOLS, Protocol
from respgate.telemetry.usage_report import DEFAULT_LIMIT, make_report, parse_query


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


def _print_json(data: bytes) -> None:
    click.echo(msgspec.json.format(data))


@main.command()
@click.option("--port", default=8000, show_default=True)
def demo(port: int) -> None:
    """Run against a built-in echo model; no key is needed."""
    from respgate.commands import demo

    demo.run(port)


@main.command()
@configured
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
@configured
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

    sys.exit(0 if asyncio.run(check.run(load(source, DataDir.to_inspect))) else 1)


@main.command()
@configured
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
    config = load(source, DataDir.to_inspect)
    _print_json(msgspec.json.encode(asyncio.run(explain.run(config, body, key, client))))


@main.command()
@stored
@click.argument("trace_id", metavar="ID")
def trace(source: Source, trace_id: str) -> None:
    """Print a trace, by its id or its response's."""
    name = trace_id.removeprefix("resp_")
    config = load(source, DataDir.to_manage)
    found = with_store(config, lambda store: store.traces.get(name, None))
    if not found:
        raise click.ClickException(f"there is no trace {name}")
    _print_json(found.encode())


@main.command()
@stored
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
    config = load(source, DataDir.to_manage)
    print_report(with_store(config, lambda store: make_report(store.usage, query, limit)), form)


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


for _command in (keys.keys, keys.teams, keys.audit, migrate.migrate):
    main.add_command(_command)
