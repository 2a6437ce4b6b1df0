"""Messages and Chat clients on each protocol of upstream: `pytest benches`.

These use the gateway's own engine. Set `RESPGATE_PURE_PYTHON=1` for the fallback.
"""

import asyncio
import time
import tomllib
from types import SimpleNamespace

import pytest

from benches.clients import HEADERS, PATHS
from benches.workloads import MARK, compact, workloads
from respgate.config import Grant
from respgate.config_file import parse_config
from respgate.gateway.access.keys import NO_KEY, Caller
from respgate.gateway.clients.table import TRANSLATORS
from respgate.gateway.context import RequestContext
from respgate.gateway.gateway import Gateway
from respgate.gateway.memory import MemoryBudget
from respgate.telemetry.trace import Trace
from tests.support.codec import TRACE_ID

WORKLOADS = {name: w for name, w in workloads().items() if w.client in TRANSLATORS}
ENDINGS = {"messages": b'{"type":"message_stop"}\n\n', "chat": b"data: [DONE]\n\n"}
# Nothing is sent to the upstream. With no stored responses, no database look-up is timed.
CONFIG = """[server]
data_dir = "{folder}"
[storage]
responses = false
[upstreams.up]
protocol = "{protocol}"
base_url = "http://127.0.0.1/v1"
[models.m]
routes = [{{ upstream = "up" }}]
"""


@pytest.fixture(params=WORKLOADS)
def workload(request):
    """Each workload of a Messages or Chat client."""
    return WORKLOADS[request.param]


@pytest.fixture
def translate(workload, tmp_path):
    """A function that parses the workload's request and converts it for its route."""
    settings = tomllib.loads(CONFIG.format(folder=tmp_path, protocol=workload.route))
    body = compact(workload.request | {"model": "m"}).encode()
    translator = TRANSLATORS[workload.client]

    async def start():
        return Gateway(parse_config(settings, tmp_path))

    with asyncio.Runner() as runner:
        gateway = runner.run(start())
        client = SimpleNamespace(
            trace=Trace(TRACE_ID, time.time(), "POST", PATHS[workload.client]),
            caller=Caller(NO_KEY, Grant(), gateway.store),
            started=time.monotonic(),
            protocol=workload.client,
        )
        [route] = gateway.catalog.models["m"]

        async def convert():
            request = translator.request_class(body, HEADERS[workload.client])
            ctx = RequestContext(gateway, client)
            ctx.memory = MemoryBudget(1 << 40).open(NO_KEY, lambda: None)
            return await translator(ctx, request).translate(route)

        yield lambda: runner.get_loop().run_until_complete(convert())
        gateway.catalog.close()
        runner.run(gateway.store.close())


def test_convert_request(benchmark, translate, workload):
    assert len(benchmark(translate).body) > len(compact(workload.request)) * 0.9


def test_write_reply(benchmark, translate, workload):
    def write(reply):
        return reply.feed(workload.reply, False) + reply.feed(b"", True) + reply.end()

    written = benchmark.pedantic(write, setup=lambda: ((translate().reply,), {}), rounds=50)
    assert MARK.encode() in written
    assert written.endswith(ENDINGS[workload.client])
