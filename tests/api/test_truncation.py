"""`truncation: "auto"`. The scripted upstream refuses a broken history, and lists a window."""

import itertools
import json

import pytest

from respgate.codec import engine
from respgate.gateway.history.truncation import shortened
from tests.support.gateway import PROTOCOLS, refusal
from tests.support.upstream import Say, overflow
from tests.support.wire import WEATHER, call, result, say

RULES = say("developer", "Be brief.")


def filler(label, tokens=1000):
    return f"<{label}>" + "word" * tokens


def turns(count, tokens=1000):
    pairs = (
        (say("user", filler(f"q{n}", tokens)), say("assistant", f"<a{n}>")) for n in range(count)
    )
    return [RULES, *(item for pair in pairs for item in pair), say("user", "<last>")]


def rounds(count):
    """One turn, in which each round has two calls, with the same ids every time."""
    items = [RULES, say("user", "<task>")]
    for n in range(count):
        items += [say("assistant", f"<r{n}>"), call("a"), call("b")]
        items += [result("a", filler("a", 500)), result("b", filler("b", 500))]
    return items


def limit_to(upstream, protocol, size):
    upstream.default = lambda body: (
        overflow(protocol) if len(json.dumps(body)) > size else Say("ok")
    )


def cut(items, budget):
    request = engine.parse(json.dumps({"model": "m", "input": items}).encode())
    return json.loads(b"[%b]" % shortened(request, budget).items())


@pytest.fixture
def gateway(start, upstream):
    return start(models={protocol: {"context_window": 20_000} for protocol in PROTOCOLS})


def test_a_known_window(gateway, upstream):
    for model in PROTOCOLS:
        fields = {"model": model, "truncation": "auto", "instructions": "<orders>"}
        assert "x-gateway-dropped" not in gateway.post(*turns(12), **fields).headers
        for items, kept, gone in ((turns(40), "<q39>", "<q0>"), (rounds(40), "<task>", "<r0>")):
            upstream.reset()
            reply = gateway.post(*items, tools=[WEATHER], max_output_tokens=8000, **fields)
            [sent] = map(json.dumps, upstream.requests)
            assert reply.headers["x-gateway-dropped"] == "input.oldest_items"
            assert {*gateway.trace(reply)["repaired"]} - {"call_id"} == {"truncated"}
            assert 6000 < len(sent) // 4 < 13_000 and gone not in sent
            assert all(text in sent for text in (kept, "<orders>", "Be brief."))
        stored = gateway.ask(*turns(40), **fields)
        gateway.ask(model=model, previous_response_id=stored["id"], truncation="disabled")
        assert "<q0>" in json.dumps(upstream.last)


@pytest.mark.parametrize("model", PROTOCOLS)
def test_an_overflow_is_retried_with_less(shared_gateway, upstream, model):
    fields = {"model": model, "stream": True, "truncation": "auto"}
    for size in (100_000, 20_000):
        limit_to(upstream, model, size)
        shared_gateway.ask(*turns(30), **fields)
        sent = json.dumps(upstream.last)
        assert size // 4 < len(sent) <= size and "<last>" in sent


def test_what_cannot_fit_is_the_usual_overflow(shared_gateway, upstream):
    limit_to(upstream, "chat", 10)
    for items, mode, attempts in (
        (turns(400, 100), "auto", 6),
        (turns(0), "auto", 1),
        (turns(9), "disabled", 1),
    ):
        upstream.requests.clear()
        reply = shared_gateway.post(*items, truncation=mode)
        assert refusal(reply) == (400, "context_length_exceeded", "input")
        assert len(upstream.requests) == attempts


@pytest.mark.parametrize("history", [turns, rounds])
def test_most_turns_keep_the_last_ones_prefix(history):
    sent = [cut(history(count), 30_000) for count in range(31, 91)]
    changes = sum(new[: len(old) - 1] != old[:-1] for old, new in itertools.pairwise(sent))
    assert changes <= 7
    assert all(18_000 < len(json.dumps(items)) // 4 < 31_000 for items in sent)


def test_the_least_that_is_kept():
    thought = {"type": "reasoning", "encrypted_content": "sealed"}
    summary = {"type": "compaction", "encrypted_content": "sealed"}
    found = {"type": "tool_search_output", "call_id": "s", "tools": [WEATHER]}
    loaded = {"type": "additional_tools", "role": "developer", "tools": [WEATHER]}
    early = [say("user", "old"), {"type": "tool_search_call", "call_id": "s"}, found]
    asked = [say("user", "file"), say("user", "question")]
    last = [thought, call("b"), say("user", "meanwhile"), result("b")]
    items = [summary, *early, RULES, *asked, thought, call("a"), result("a"), *last]
    assert cut(items, 0) == [summary, loaded, RULES, *asked, *last]


def test_a_step_does_not_cut_into_a_turn_that_fits():
    latest = rounds(8)[1:]
    assert cut([say("user", filler("old", 1500)), say("assistant", "a"), *latest], 9000) == latest
