"""Drives a Messages or Chat request through its translator, with no server around it."""

import asyncio
import functools
import json
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

from respgate import config
from respgate.gateway import request_work
from respgate.gateway.access.keys import NO_KEY
from respgate.gateway.clients import translator
from respgate.gateway.clients.errors import error_reply
from respgate.gateway.clients.table import TRANSLATORS
from respgate.gateway.history.extraction import Extractor
from respgate.gateway.memory import MemoryBudget
from respgate.gateway.routing import route
from respgate.gateway.routing.failures import from_reply
from respgate.gateway.routing.upstream import Upstream
from respgate.telemetry.trace import Trace
from tests.support.codec import ENGINES, TRACE_ID

CLIENTS = ("messages", "chat")

_EXTRACTOR = Extractor()


def _using(engine):
    """A process has one engine, and tests compare both."""
    stack = ExitStack()
    for module in (translator, route, request_work):
        stack.enter_context(mock.patch.object(module, "engine", ENGINES[engine]))
    return stack


@functools.cache
def _route(engine, protocol, profile, model):
    upstream = config.UpstreamSettings(protocol, "http://localhost/v1", profile=profile)
    settings = config.RouteSettings("up", model)
    with _using(engine):
        return route.Route(
            "public", config.ModelSettings([settings]), settings, Upstream("up", upstream)
        )


async def _no_file(file_id, owner):
    return None


class Translation:
    """One client protocol on one route. Nothing is stored, and there are no uploads."""

    def __init__(self, engine, client, protocol, profile="generic", model="m"):
        self.engine, self.client, self.protocol = engine, client, protocol
        self._route = _route(engine, protocol, profile, model)
        self.sealer = ENGINES[engine].make_sealer([b"k" * 32])

    def write(self, request, headers=None):
        """The upstream request. Afterwards `dropped`, `repaired` and `is_direct` describe it."""
        body = request if isinstance(request, bytes) else json.dumps(request).encode()
        trace = Trace(TRACE_ID, 1, "POST", "/")
        gateway = SimpleNamespace(
            config=SimpleNamespace(storage=SimpleNamespace(responses=False)),
            store=SimpleNamespace(files=SimpleNamespace(get=_no_file)),
            extractor=_EXTRACTOR,
            search=None,
        )
        caller = SimpleNamespace(name=NO_KEY, sealer=self.sealer)
        memory = MemoryBudget(1 << 40).open(NO_KEY, lambda: None)
        ctx = SimpleNamespace(trace=trace, caller=caller, gateway=gateway, memory=memory)
        kind = TRANSLATORS[self.client]
        with _using(self.engine):
            parsed = kind.request_class(body, headers or {})
            self.facts = parsed.metadata, parsed.affinity(), parsed.estimate
            converted = asyncio.run(kind(ctx, parsed).translate(self._route))
        self.reply, self.is_direct = converted.reply, bool(converted.returned_headers)
        self.dropped, self.repaired = list(trace.dropped), list(trace.repaired)
        return json.loads(converted.body)

    def read(self, request, reads):
        """What the client is sent, with any failure in the form that ends a begun stream."""
        self.write(request)
        reply, sent = self.reply, b""
        with _using(self.engine):
            for data, last in (*((data, False) for data in reads), (b"", True)):
                sent += b"" if reply.ended else reply.feed(data, last)
        assert reply.ended, "the gateway would wait for ever"
        if not reply.error:
            return sent + reply.end()
        failure = error_reply(self.client, from_reply(None, reply.error, []), TRACE_ID)
        return (
            sent + failure.as_event()
            if request.get("stream")
            else json.dumps(failure.body).encode()
        )
