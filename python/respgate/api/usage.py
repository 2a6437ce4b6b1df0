"""`/v1/usage`: what a key used and spent, or what every key did, for an admin."""

import contextlib

import orjson

from respgate.api.endpoint import require_admin
from respgate.api.exchange import JSON, Exchange
from respgate.errors import Unavailable, invalid
from respgate.gateway.offload import offload_if_costly
from respgate.telemetry.usage_formats import as_csv
from respgate.telemetry.usage_report import DEFAULT_LIMIT, Query, make_report, parse_query

_MOST_LINES = 50_000
_LINE_BYTES = 1500  # in all of its forms. It takes about as long to write as that much plain text


def _query(exchange: Exchange) -> Query:
    given, caller = dict(exchange.query), exchange.caller
    for name in given:
        if len(exchange.query.getlist(name)) > 1:
            raise invalid(name[:64], "Give each parameter once; 'group_by' takes commas.")
    given.pop("format", None)
    given.pop("limit", None)
    if not caller.grant.admin and given.setdefault("key", caller.name) != caller.name:
        require_admin(exchange)
    return parse_query(given)


async def index(exchange: Exchange) -> None:
    """Answers `GET /v1/usage`."""
    gateway, query = exchange.gateway, _query(exchange)
    form, limit = (
        exchange.choice("format", ("json", "csv")),
        exchange.limit(DEFAULT_LIMIT, _MOST_LINES),
    )
    await gateway.recorder.save()
    report = await make_report(gateway.store.usage, query, limit)
    exchange.memory.add(size := len(report.lines) * _LINE_BYTES)
    if form == "csv":
        name = f'attachment; filename="usage-{query.first}-{query.last}.csv"'
        headers = [
            (b"content-type", b"text/csv; charset=utf-8"),
            (b"content-disposition", name.encode()),
        ]
        await exchange.reply(await offload_if_costly(size, as_csv, report), headers)
        return
    limits = None  # the report does not need the limits' store
    with contextlib.suppress(Unavailable):
        limits = await gateway.limits.remaining(exchange.caller)
    body = await offload_if_costly(size, report.as_json) | {"limits": limits}
    await exchange.reply(orjson.dumps(body), [JSON])
