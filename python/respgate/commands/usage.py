"""`respgate usage`: a report straight from the store, so that no gateway need be running."""

import json

import click

from respgate.telemetry.usage_formats import as_csv, as_table
from respgate.telemetry.usage_report import Report


def print_report(report: Report, form: str) -> None:
    """The report goes to standard output, and what is said about it to standard error."""
    if form == "csv":
        click.echo(as_csv(report), nl=False)
    elif form == "json":
        click.echo(json.dumps(report.as_json(), indent=2))  # in ASCII, so safe in a terminal
    else:
        click.echo(f"{report.query.first} to {report.query.last}, UTC", err=True)
        click.echo(as_table(report))
    if report.has_more:
        click.echo("the last row sums the groups past --limit", err=True)
