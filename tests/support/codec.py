"""Drives an engine directly, with no gateway around it."""

import functools
import json
from importlib import import_module
from importlib.util import find_spec

from msgspec import structs

from respgate import config
from respgate.codec.dialect import Plan
from respgate.codec.schema_repairs import SchemaRepairs
from respgate.gateway.routing.route import Route
from respgate.gateway.routing.upstream import Upstream
from tests.support.checks import check_stream

TRACE_ID = "0123456789abcdef0123456789abcdef"
ENGINES = {"python": import_module("respgate.codec.pure")}
if find_spec("respgate._native"):
    ENGINES["rust"] = import_module("respgate._native")


@functools.cache
def dialect_for(protocol, profile, model):
    upstream = Upstream(
        "up", config.UpstreamSettings(protocol, "http://localhost/v1", profile=profile)
    )
    settings = config.RouteSettings("up", model)
    route = Route("public", config.ModelSettings([settings]), settings, upstream)
    return route.dialect


class Codec:
    def __init__(self, engine, protocol="chat", profile="generic", model="m", keys=(b"k" * 32,)):
        self.engine = ENGINES[engine]
        self.dialect = dialect_for(protocol, profile, model)
        self.target = self.engine.make_target(self.dialect)
        self.sealer = self.engine.make_sealer(list(keys))

    def convert(self, body, plan=Plan(stream=True)):  # noqa: B008
        if self.dialect.quirks.schemas != "any":
            plan = structs.replace(plan, repair=SchemaRepairs(self.dialect.quirks).repair)
        return self.engine.parse(body).convert(self.target, self.sealer, TRACE_ID, 1, plan)

    def write(self, *items, **fields):
        """The upstream request. Afterwards `dropped` and `repaired` hold its notes."""
        body, self.reply = self.convert(
            json.dumps({"model": "m", "input": items or "hi", **fields}).encode()
        )
        self.dropped, self.repaired = self.reply.dropped, self.reply.repaired
        return json.loads(body)

    def stream(self, reads, *items, **fields):
        self.write(*items, **fields)
        return drain(self.reply, [reads] if isinstance(reads, bytes) else reads)

    def read(self, reads, *items, **fields):
        """The final response, from a stream that has passed every check."""
        return check_stream(self.stream(reads, *items, **fields))


def drain(reply, reads):
    events = b"".join(reply.feed(data, False) for data in reads) + reply.feed(b"", True)
    if reply.error:
        reply.fail("server_error", "server_error", "failed")
    return events + reply.end()
