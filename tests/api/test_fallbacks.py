"""Fallbacks are for failures, and the trace says why a route was passed over."""

import pytest

from tests.support.gateway import refusal
from tests.support.upstream import error
from tests.support.wire import say, text_part

MARKED = say("user", text_part("a", cache_control={"type": "ephemeral"}))
PARAM = "input[0].content[0].cache_control"


def skips(trace):
    return [(skip["upstream"], skip["reason"], skip["param"]) for skip in trace["skipped"]]


@pytest.fixture
def with_fallback(start):
    return start(models={"chat": {"fallbacks": ["messages"]}}, retries={"cooldown": 60})


def test_what_a_model_cannot_carry_never_reaches_its_fallback(with_fallback, upstream):
    gateway = with_fallback
    for path in ("/v1/responses", "/v1/responses/compact", "/v1/responses/input_tokens"):
        reply = gateway.post(MARKED, path=path)
        assert refusal(reply) == (400, "unsupported_value", PARAM)
        assert skips(gateway.trace(reply)) == [("chat", "unsupported_value", PARAM)]
    assert not upstream.requests

    upstream.script(error(500))
    assert gateway.ask()["model"] == "messages"
    assert skips(gateway.trace(gateway.ask())) == [("chat", "cooling_down", None)]
    upstream.reset()
    assert refusal(gateway.post(MARKED))[0] == 400
    assert gateway.post(path="/v1/responses/input_tokens").json()["estimated"]
    assert not upstream.requests


def test_a_messages_client_is_not_sent_straight_to_a_fallback(with_fallback, upstream):
    with_fallback.post(path="/v1/messages", input=None, messages=[say("user", "a")], max_tokens=9)
    assert "claude-sonnet-4-5" not in [request["model"] for request in upstream.requests]


def test_a_models_second_route_takes_what_its_first_cannot(start, upstream):
    routes = [{"upstream": "chat", "model": "m"}, {"upstream": "messages", "weight": 0}]
    gateway = start(models={"chat": {"routes": routes}})
    assert skips(gateway.trace(gateway.ask(MARKED))) == [("chat", "unsupported_value", PARAM)]
    due = [{"type": "compaction", "compact_threshold": 1}]
    response = gateway.ask(MARKED, context_management=due)
    assert [item["type"] for item in response["output"]] == ["compaction", "message"]
    assert gateway.ask(MARKED, generate=False)["status"] == "completed"
    assert gateway.post(MARKED, path="/v1/responses/input_tokens").status_code == 200
