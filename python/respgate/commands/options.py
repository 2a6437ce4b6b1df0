"""What commands share: the options that name a configuration, and the way to its store."""

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import click

from respgate.config import Config
from respgate.config_file import Source
from respgate.data_dir import DataDir
from respgate.protocols import PROTOCOLS
from respgate.store.store import Store

T = TypeVar("T")


def configured(command: Callable[..., None], needs_upstream: bool = True) -> Callable[..., None]:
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
        path = path and os.path.abspath(path)
        command(Source(path, upstream, protocol, server, needs_secrets=needs_upstream), **options)

    return run


# For a command that uses only the store, and so needs no upstream's or key's secret.
stored = functools.partial(configured, needs_upstream=False)


def load(source: Source, choose: Callable[[DataDir], str]) -> Config:
    """The configuration with the data folder that `choose` picks, which the user is told."""
    config = source.read()
    config = config.with_server(data_dir=choose(source.data_dir(config)))
    click.echo(f"data folder: {config.server.data_dir}", err=True)
    return config


def with_store(config: Config, work: Callable[[Store], Awaitable[T]]) -> T:
    """Runs `work` with the store open."""

    async def run() -> T:
        store = Store(config)
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(run())
