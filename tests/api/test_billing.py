"""What requests cost, and budgets."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from respgate.codec.interface import Usage
from respgate.config import LongContext, Price
from respgate.gateway.access.pricing import Tariff, Terms
from tests.support.gateway import merged, refusal
from tests.support.processes import eventually
from tests.support.upstream import HANG, Say, Send
from tests.support.wire import (
    USAGE,
    chat_stream,
    chunk,
    native_message,
    native_response,
    say,
    sse,
    text_part,
)

HOUR = text_part("a", cache_control={"type": "ephemeral", "ttl": "1h"})
MILLION = {"prompt_tokens": 1_000_000, "completion_tokens": 0}


def message(**usage):
    usage = {"input_tokens": 1, "output_tokens": 1} | usage
    return {"content": [{"type": "text", "text": "a"}], "stop_reason": "end_turn", "usage": usage}


def completion(usage, **more):
    return {
        "choices": [{"message": {"content": ""}, "finish_reason": "stop"}],
        "usage": usage,
    } | more


def cost(gateway, upstream, reply, *items, **fields):
    """At the standard prices: 1 for a million input tokens, and 10 for a million output tokens."""
    upstream.script(reply)
    return pytest.approx(gateway.trace(gateway.post(*items, **fields).raise_for_status())["cost"])


@pytest.mark.parametrize(
    ("items", "split", "expected"),
    [
        ((), {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 100_000}, 0.2),
        ((), {"ephemeral_5m_input_tokens": 60_000, "ephemeral_1h_input_tokens": 40_000}, 0.155),
        ((), None, 0.125),
        ((say("user", HOUR),), None, 0.2),
    ],
)
def test_cache_writes_cost_by_their_lifetime(gateway, upstream, items, split, expected):
    reply = message(cache_creation_input_tokens=100_000, cache_creation=split)
    assert cost(gateway, upstream, reply, *items, model="messages") == expected + 11e-6


def test_twelve_hour_writes_on_a_native_route(gateway, upstream):
    split = {"ttl_30m_tokens": 0, "ttl_12h_tokens": 100_000}
    details = {"cache_write_tokens": 100_000, "cache_write_tokens_details": split}
    usage = {"input_tokens": 100_000, "input_tokens_details": details, "output_tokens": 1}
    reply = native_response([native_message("a")], usage=usage)
    assert cost(gateway, upstream, reply, model="responses") == 0.25001


def test_a_long_context_costs_more(gateway, upstream):
    for tokens, expected in ((200_000, 0.21), (300_000, 0.615)):
        reply = message(input_tokens=tokens, output_tokens=1000)
        assert cost(gateway, upstream, reply, model="messages") == expected


@pytest.mark.parametrize(
    ("asked", "served", "expected"),
    [
        ("priority", "priority", 2),
        (None, "priority", 2),
        ("priority", "default", 1),
        ("priority", None, 2),
        ("flex", None, 1),
    ],
)
def test_the_service_tier_that_was_served_is_billed(gateway, upstream, asked, served, expected):
    reply = completion(MILLION, service_tier=served)
    assert cost(gateway, upstream, reply, service_tier=asked) == expected


def test_hosted_tool_calls_are_billed(gateway, upstream):
    def search(name, action):
        return {"type": "web_search_call", "id": name, "action": {"type": action}}

    runs = [{"type": "code_interpreter_call", "id": n, "container_id": "c"} for n in "xy"]
    items = [search("a", "search"), search("b", "search"), search("c", "open_page"), *runs]
    reply = native_response([*items, native_message("a")])
    tools = [{"type": "web_search"}]
    assert cost(gateway, upstream, reply, model="responses", tools=tools) == 0.05 + 81e-6
    reply = message(server_tool_use={"web_search_requests": 3, "web_fetch_requests": 1})
    passed = {"path": "/v1/messages", "input": None, "messages": [say("user", "hi")]}
    upstream.strict = False
    assert cost(gateway, upstream, reply, model="messages", **passed) == 0.03 + 11e-6


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ({"cost": 0.5}, 0.5),
        ({"cost": 0}, 0),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.1),
        ({"cost": {"total_cost": 0.25}}, 0.25),
        ({"cost_in_usd_ticks": 25_000_000_000}, 2.5),
        ({"cost": -1}, 81e-6),
        ({"cost": "free"}, 81e-6),
    ],
)
def test_a_reported_cost_wins(gateway, upstream, report, expected):
    assert cost(gateway, upstream, chat_stream("a", usage=USAGE | report), stream=True) == expected


def test_counts_that_an_upstream_leaves_at_zero_are_estimated(gateway, upstream):
    upstream.script(chat_stream("a" * 400, usage={"prompt_tokens": 11, "completion_tokens": 0}))
    usage = gateway.trace(gateway.ask(stream=True))["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], usage["estimated"]) == (11, 100, True)


@pytest.mark.parametrize(
    ("model", "tokens", "report", "expected"),
    [
        ("gpt-5.5", 272_000, {}, 0.282),
        ("gpt-5.5", 300_000, {"service_tier": "flex"}, 0.3075),
        ("gpt-5.4-mini", 300_000, {}, 0.31),
        ("gemini-3.1-pro-preview", 300_000, {}, 0.615),
        ("claude-sonnet-4-6", 300_000, {"service_tier": "priority"}, 0.31),
        ("claude-opus-5-5", 10_000, {"speed": "fast", "inference_geo": "us"}, 0.044),
        (
            "claude-opus-5-5",
            10_000,
            {"iterations": [{"type": "compaction", "input_tokens": 1e6}]},
            1.02,
        ),
        ("m", 10_000, {"tool_usage": {"image_gen": {"output_tokens": 1000}}}, 0.052),
    ],
)
def test_providers_usual_surcharges(model, tokens, report, expected):
    usage, items = Usage(tokens, output_tokens=1000), b'{"type":"message"}'
    found = Tariff(Price(1, 10), model).cost(usage, report, items, Terms(0))
    assert found == pytest.approx(expected)


def test_a_price_overrides_the_usual_surcharges():
    price = Price(
        1,
        10,
        cache_write_1h=3,
        audio_input=5,
        long_context=LongContext(10, 3, 1),
        tiers={"priority": 10},
        tools={"web_search": 7},
    )
    report = {
        "service_tier": "priority",
        "server_tool_use": {"web_search_requests": 1},
        "prompt_tokens_details": {"audio_tokens": 1_000_000},
    }
    usage = Usage(2_000_000, cache_write_tokens=1_000_000)
    assert Tariff(price, "gpt-5.5").cost(usage, report, b"", Terms(0, cache_ttl="1h")) == 247


def test_open_requests_hold_their_cost_against_the_budget(start, upstream):
    gateway = start(server={"workers": 2}, keys={"alice": {"monthly_budget": 0.01}})
    release = threading.Event()
    usage = {"prompt_tokens": 8000, "completion_tokens": 1000}
    upstream.default = Send([release, chat_stream("a", usage=usage)])
    with ThreadPoolExecutor(40) as pool:
        replies = [pool.submit(gateway.post) for _ in range(40)]
        eventually(lambda: sum(r.done() for r in replies) + len(upstream.requests) == 40)
        release.set()
    assert sorted(reply.result().status_code for reply in replies) == [200] + [429] * 39
    assert refusal(gateway.post())[:2] == (429, "insufficient_quota")


def test_a_hold_is_the_requests_own_size_and_ends_with_it(start, upstream):
    gateway = start(keys={"alice": {"monthly_budget": 0.015, "requests_per_minute": 3}})
    upstream.script(*[Send([sse(chunk("a")), HANG])] * 2)
    with gateway.open_stream(max_output_tokens=1000), gateway.open_stream(max_output_tokens=1000):
        refused = gateway.post()
        assert (refusal(refused)[1], refused.headers["retry-after"]) == ("rate_limit_exceeded", "1")
    eventually(lambda: gateway.post().status_code == 200)


def test_a_budget_keeps_a_key_from_models_without_a_price(start, upstream):
    gateway = start()
    secret = gateway.cli("keys", "create", "carol", "--monthly-budget", 5).stdout.strip()
    unpriced = {"routes": [{"upstream": "chat", "model": "m"}]}
    changes = {
        "upstreams": {
            "or": {"protocol": "chat", "base_url": upstream.url, "profile": "openrouter"}
        },
        "models": {
            "new": unpriced,
            "chat": {"fallbacks": ["new"]},
            "reported": {"routes": [{"upstream": "or", "model": "m"}]},
        },
    }
    gateway.configure(merged(gateway.config, changes))
    gateway.process.send_signal(signal.SIGHUP)
    eventually(lambda: gateway.post(model="new").status_code == 200)
    assert refusal(gateway.post(key=secret, model="new")) == (403, "model_not_priced", "model")
    upstream.script(Send([b"{}"], 500))
    assert gateway.post(key=secret).status_code == 500

    upstream.script(Send([sse(chunk("a" * 400)), HANG]))
    with gateway.open_stream(secret, model="reported") as cut:
        pass
    eventually(lambda: upstream.abandoned)
    assert gateway.trace(cut)["cost"] > 0.005
    upstream.script(chat_stream("a", usage=USAGE | {"cost": 6}), Say("a"))
    assert gateway.post(key=secret, model="reported").status_code == 200
    assert refusal(gateway.post(key=secret, model="reported"))[1] == "insufficient_quota"
