"""`respgate migrate`: its options, its progress and its final counts."""

import sys
import time

import click

from respgate.commands.options import load, stored
from respgate.config_file import Source
from respgate.data_dir import DataDir


class _Progress:
    """On stderr: a line when a step starts and ends, and now and then between."""

    def __init__(self) -> None:
        self._step, self._shown_at = "", 0.0
        self._seconds = 1 if sys.stderr.isatty() else 5

    def progress(self, step: str, done: int = 0, total: int = 0) -> None:
        now = time.monotonic()
        if step != self._step or done == total or now > self._shown_at + self._seconds:
            self._step, self._shown_at = step, now
            click.echo(f"{step}: {done:,} of {total:,}" if total else step, err=True)

    def warn(self, message: str) -> None:
        click.echo(f"warning: {message}", err=True)


@click.command()
@stored
@click.option(
    "--keep-target",
    is_flag=True,
    help="Where the folder and PostgreSQL have both changed something, keep PostgreSQL's.",
)
def migrate(source: Source, keep_target: bool) -> None:
    """Copy the data folder to the PostgreSQL and S3 that [storage] names.

    The folder is left as it is. Run again, this copies only what has changed in the folder.
    """
    from respgate.store.migration.run import Migration

    if not source.path:
        raise click.UsageError("give the --config whose [storage] names where to migrate to")
    config = load(source, DataDir.to_inspect)
    counts = Migration(config, _Progress(), keep_target).run()
    click.echo(f"{'':20}{'in the folder':>14}{'in the target':>15}")
    for name, in_folder, in_target in counts:
        click.echo(f"{name:20}{in_folder:14,}{in_target:15,}")
    if any(count.in_folder != count.in_target for count in counts if count.name != "uploads"):
        click.echo("The rest has been changed or deleted in the target, and was left so.")
    storage, folder = config.storage, config.server.data_dir
    if not storage.s3_bucket:
        click.echo(f"With no s3_bucket, uploads stay in {folder}; keep it as the data_dir.")
    if not storage.database_url_env:
        click.echo(f"With no database_url_env, rows stay in {folder}; keep it as the data_dir.")
