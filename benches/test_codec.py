"""Each codec operation on both engines: `pytest benches`."""

import pytest

from benches.workloads import MARK, compact, workloads
from respgate.codec.dialect import Plan
from tests.support.codec import ENGINES, TRACE_ID, Codec, drain
from tests.support.wire import chat_stream, say

WORKLOADS = workloads()
NAMES = (
    "small",
    "agent",
    "messages",
    "native",
    "long-arguments",
    "small-items",
    "image",
    "japanese",
)


@pytest.fixture(params=ENGINES)
def engine(request):
    """Each engine's name."""
    return request.param


@pytest.fixture(params=NAMES)
def case(request, engine):
    """A codec, a request body and their workload."""
    workload = WORKLOADS[request.param]
    return (
        Codec(engine, workload.route),
        compact(workload.request | {"model": "m"}).encode(),
        workload,
    )


def test_parse(benchmark, case):
    codec, body, _ = case
    assert benchmark(codec.engine.parse, body).model == "m"


def test_write_request(benchmark, case):
    codec, body, _ = case
    written, _ = benchmark(
        codec.engine.parse(body).convert, codec.target, codec.sealer, TRACE_ID, 1, Plan(True)
    )
    assert len(written) > len(body) / 2


def test_read_reply(benchmark, case):
    codec, body, workload = case

    def fresh():
        return (
            codec.convert(body, Plan(workload.request.get("stream", False)))[1],
            [workload.reply],
        ), {}

    assert MARK.encode() in benchmark.pedantic(drain, setup=fresh, rounds=100)


def test_seal_and_open(benchmark, engine):
    codec, stream = Codec(engine), chat_stream("summary " * 500)

    def round_trip():
        codec.write(say("user", "q"), {"type": "compaction_trigger"})
        codec.reply.feed(stream, True)
        return codec.convert(b'{"model":"m","input":[%b]}' % codec.reply.snapshot()[1])[0]

    assert b"summary summary" in benchmark(round_trip)


def test_splice_history(benchmark, engine):
    history = ENGINES[engine].parse(compact(WORKLOADS["agent"].request | {"model": "m"}).encode())
    assert benchmark(lambda: history.with_items(history.items())).size == history.size
