import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.checks import text_of
from tests.support.gateway import refusal
from tests.support.processes import eventually
from tests.support.upstream import RESET, Say, Send, error
from tests.support.wire import chunk, say, sse


@pytest.fixture
def pair(start, second_upstream):
    """A model on two routes, three to one."""
    routes = [{"upstream": "chat", "model": "m", "weight": 3}, {"upstream": "second", "model": "m"}]
    second = {"protocol": "chat", "base_url": second_upstream.url}
    return start(upstreams={"second": second}, models={"chat": {"routes": routes}})


def test_conversations_follow_the_weights_and_stick(pair, upstream, second_upstream):
    for number in range(200):
        pair.post(input=f"opening {number}", store=False)
    assert 125 < len(upstream.requests) < 175

    def route(*items, **fields):
        return pair.trace(pair.post(*items, **fields))["attempts"][0]["upstream"]

    for name in "abcdefgh":
        assert route(input=name) == route(
            say("user", name), say("assistant", "b"), say("user", "c")
        )
        assert route(input="x", prompt_cache_key=name) == route(input="y", prompt_cache_key=name)


def test_no_request_fails_when_one_of_two_upstreams_dies_under_load(pair, second_upstream):
    with ThreadPoolExecutor(8) as pool:
        replies = [pool.submit(pair.post, input=str(number)) for number in range(400)]
        eventually(lambda: len(second_upstream.requests) > 10)
        second_upstream.stop()
    assert {reply.result().status_code for reply in replies} == {200}
    assert len(second_upstream.requests) < 60


def test_failover_crosses_protocols_but_never_repeats_output(start, upstream):
    limited = {"bob": {"models": ["chat"]}}
    gateway = start(
        models={"chat": {"fallbacks": ["messages"]}},
        retries={"cooldown": 0},
        keys=limited,
        server={"heartbeat": 0.2},
    )
    in_band = Send([sse(chunk(""), {"error": {"message": "busy"}})])
    for failure in (error(408), error(429), error(503), in_band, Send([0.6, *in_band.pieces])):
        upstream.script(failure)
        response = gateway.ask(stream=True)
        assert (response["model"], text_of(response)) == ("messages", "Hello.")
        assert [a["upstream"] for a in gateway.trace(response)["attempts"]] == ["chat", "messages"]
    upstream.reset()
    upstream.script(Send([sse(chunk("a")), 0.05, RESET]), error(400), error(503))
    assert gateway.ask(stream=True)["status"] == "failed"
    assert [refusal(gateway.post(key=key))[0] for key in ("alice", "bob")] == [400, 503]
    assert len(upstream.requests) == 3


def test_a_failing_route_cools_down_but_the_last_is_always_tried(start, upstream):
    gateway = start(models={"chat": {"fallbacks": ["messages"]}}, retries={"cooldown": 1})
    upstream.script(error(500))
    assert [len(gateway.trace(gateway.ask())["attempts"]) for _ in range(2)] == [2, 1]
    eventually(lambda: gateway.ask()["model"] == "chat")
    upstream.script(error(500))
    assert [gateway.post(model="responses").status_code for _ in range(2)] == [500, 200]


def test_retries_honour_retry_after_within_the_deadline(start, upstream):
    gateway, times = start(retries={"rounds": 2, "deadline": 5}), []

    def timed(reply):
        return lambda body: times.append(time.monotonic()) or reply

    upstream.script(timed(error(429, headers={"retry-after": "1"})), timed(Say("a")))
    assert text_of(gateway.ask()) == "a" and times[1] - times[0] >= 1
    upstream.script(error(429, headers={"retry-after": "30"}))
    assert gateway.post().headers["retry-after"] == "30" and len(upstream.requests) == 3


def test_the_retry_budget_stops_a_storm(start, upstream):
    gateway = start(retries={"rounds": 2})
    upstream.default = error(500)
    with ThreadPoolExecutor(25) as pool:
        assert {reply.status_code for reply in pool.map(lambda _: gateway.post(), range(100))} == {
            500
        }
    assert 100 < len(upstream.requests) < 200
