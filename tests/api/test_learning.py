"""Routes that learn what their upstream refuses, and faults of the account that come as a 400."""

import collections
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import clients
from tests.support.gateway import PROTOCOLS, Gateway, bearer, merged, refusal, standard_config
from tests.support.processes import eventually
from tests.support.upstream import Say, Send, error
from tests.support.wire import sse

PAIRS = [*itertools.product(PROTOCOLS, PROTOCOLS)]
NO_CREDIT = "Your credit balance is too low to access the Anthropic API."
EFFORT_NAMES = {
    "responses": "reasoning.effort",
    "chat": "reasoning_effort",
    "messages": "output_config.effort",
}
_numbers = collections.defaultdict(itertools.count)


@pytest.fixture(scope="module")
def learner(engine, shared_upstream, tmp_path_factory):
    """Has models enough for each test to take a route that has learned nothing."""
    url, price = shared_upstream.url, {"input": 1, "output": 10, "tiers": {"priority": 2}}
    names = {"chat": "m", "messages": "claude-opus-4-6", "responses": "m", "fixed": "m"}
    models = {
        f"{upstream}-{n}": {"routes": [{"upstream": upstream, "model": name}], "price": price}
        for upstream, name in names.items()
        for n in range(60)
    }
    for n in range(60):
        models[f"backed-{n}"] = models["messages-0"] | {"fallbacks": ["chat"]}
    fixed = {"protocol": "chat", "base_url": url, "body": {"temperature": 0.5}}
    config = merged(standard_config(url), {"models": models, "upstreams": {"fixed": fixed}})
    gateway = Gateway(engine, tmp_path_factory.mktemp("learner"), config)
    yield gateway.start()
    gateway.kill()
    assert 'File "' not in gateway.output("stderr")


@pytest.fixture(autouse=True)
def only_scripted_refusals(upstream):
    upstream.strict = False


def fresh(upstream):
    return f"{upstream}-{next(_numbers[upstream]) % 60}"


def send(gateway, client, **fields):
    if client == "responses":
        return gateway.post(**fields)
    return getattr(clients, client)(gateway, **fields)


def unsupported(name):
    return f"Unsupported parameter: '{name}' is not supported with this model."


def refusing(*names, in_band=False):
    def reply(body):
        if not (name := next((name for name in names if name in body), None)):
            return Say("Hello.")
        if in_band:
            return sse({"type": "error", "error": {"message": unsupported(name)}})
        return error(400, unsupported(name), param=name)

    return reply


@pytest.mark.parametrize(("client", "protocol"), PAIRS)
@pytest.mark.parametrize("how", ["whole", "streamed", "in band"])
def test_refused_settings_are_dropped_and_remembered(learner, upstream, client, protocol, how):
    upstream.default = refusing("temperature", "top_p", in_band=how == "in band")
    fields = {"model": fresh(protocol), "temperature": 0.5, "top_p": 0.9, "stream": how != "whole"}
    first, second = send(learner, client, **fields), send(learner, client, key="bob", **fields)
    for reply in (first, second):
        assert reply.status_code == 200 and "lo." in reply.text
        assert {"temperature", "top_p"} <= {*reply.headers["x-gateway-dropped"].split(", ")}
    first, second = learner.trace(first), learner.trace(second)
    assert len(first["attempts"]) == len(upstream.requests) - 1 > 1 == len(second["attempts"])
    assert first["cost"] == second["cost"] > 0
    assert upstream.requests[-2] == upstream.last


@pytest.mark.parametrize(("client", "protocol"), PAIRS)
def test_a_refused_effort_becomes_the_nearest_listed(learner, upstream, client, protocol):
    def effort(body):
        nested = body.get("reasoning") or body.get("output_config") or {}
        return body.get("reasoning_effort") or nested["effort"]

    def ask(level):
        fields = {
            "responses": {"reasoning": {"effort": level}},
            "chat": {"reasoning_effort": level},
            "messages": {"output_config": {"effort": level}, "thinking": {"type": "adaptive"}},
        }
        return send(learner, client, model=model, **fields[client])

    model = fresh(protocol)
    upstream.script(
        error(400, "This model does not support effort level 'low'. Supported levels: max, high.")
    )
    replies = [ask("low"), ask("low"), ask("medium")]
    assert [*map(effort, upstream.requests)] == ["low", "high", "high", "medium"]
    named = [EFFORT_NAMES[client] in r.headers.get("x-gateway-dropped", "") for r in replies]
    assert named == [True, True, False]


def test_an_operator_sees_what_was_learned(learner, upstream):
    upstream.default, model = refusing("seed"), fresh("chat")
    for _ in range(2):
        clients.chat(learner, model=model, seed=1)
    routes = learner.http.get("/console/routes", headers=bearer("root")).json()["data"]
    assert [r["learned"] for r in routes if r["model"] == model] == [["seed is dropped"]]
    assert (learner.output() + learner.output("stderr")).count("seed is dropped") == 1


@pytest.mark.parametrize(
    ("route", "fields", "blamed"),
    [
        ("chat", {"temperature": 7}, "temperature"),
        ("chat", {"top_p": 0.5}, "temperature"),
        ("chat", {"stop": ["x"]}, "stop"),
        ("chat", {"max_tokens": 5}, "max_tokens"),
        ("fixed", {"temperature": 1}, "temperature"),
    ],
)
def test_other_refusals_reach_the_client(learner, upstream, route, fields, blamed):
    upstream.script(error(400, unsupported(blamed), param=blamed))
    reply = clients.chat(learner, model=fresh(route), **fields)
    assert (refusal(reply), len(upstream.requests)) == ((400, "invalid_request", blamed), 1)


def test_an_echo_of_the_callers_words_teaches_nothing(learner, upstream):
    model, words = fresh("chat"), unsupported("temperature")
    upstream.default = lambda body: error(400, words) if words in body else Say("Hello.")
    assert clients.chat(learner, model=model, temperature=1, **{words: 1}).status_code == 400
    assert clients.chat(learner, model=model, temperature=1, key="bob").status_code == 200
    assert ["temperature" in body for body in upstream.requests] == [True, False, True]


def test_a_lesson_holds_only_for_requests_like_the_one_that_taught_it(learner, upstream):
    for client, cause in (
        ("chat", {"reasoning_effort": "high"}),
        ("messages", {"headers": {"anthropic-version": "2026-10-21"}}),
    ):
        fields = {"model": fresh(client), "temperature": 1}
        upstream.script(error(400, unsupported("temperature")))
        for more in (cause, {}, cause):
            assert send(learner, client, **fields, **more).status_code == 200
            assert ("temperature" in upstream.last) == (not more)


def test_others_are_unaffected_until_the_retry_has_worked(learner, upstream):
    model, release = fresh("chat"), threading.Event()
    upstream.script(error(400, unsupported("top_p")), Send([release, b"{}"], 500))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(learner.post, model=model, top_p=0.5)
        eventually(lambda: len(upstream.requests) == 2)
        learner.ask(model=model, top_p=0.5)
        release.set()
        assert first.result().status_code == 500
    learner.ask(model=model, top_p=0.5)
    assert ["top_p" in body for body in upstream.requests] == [True, False, True, True]


def test_retries_are_bounded(learner, upstream):
    names = ("temperature", "top_p", "top_k", "min_p", "seed", "presence_penalty")
    upstream.default = refusing(*names)
    assert clients.chat(learner, model=fresh("chat"), **dict.fromkeys(names, 1)).status_code == 400
    assert len(upstream.requests) == 6


def test_a_dropped_tier_is_not_charged_for(learner, upstream):
    upstream.default, model = refusing("service_tier"), fresh("chat")
    costs = [
        learner.trace(learner.post(model=model, **fields))["cost"]
        for fields in ({"service_tier": "priority"}, {})
    ]
    assert costs[0] == costs[1]


def test_a_large_request_is_adjusted_whole(learner, upstream):
    upstream.default, text = refusing("top_p"), "é\n" * 1_500_000
    learner.ask({"role": "user", "content": text}, model=fresh("chat"), top_p=0.5, store=False)
    assert upstream.requests[0] == upstream.last | {"top_p": 0.5}


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (error(400, NO_CREDIT), (429, "insufficient_quota")),
        (error(400, "Your account is overdue", code="Arrearage"), (429, "insufficient_quota")),
        (error(400, "API key expired. Please renew the API key."), (502, "upstream_denied")),
    ],
)
def test_a_fault_of_the_account_fails_over_and_cools(learner, upstream, fault, expected):
    model = fresh("backed")
    upstream.script(fault, Say("a"), Say("b"), fault)
    assert [learner.ask(model=model)["model"] for _ in range(2)] == ["chat", "chat"]
    assert [body["model"] for body in upstream.requests] == ["claude-opus-4-6", "m", "m"]
    reply = learner.post(model=fresh("messages"))
    assert refusal(reply)[:2] == expected and "Your" not in reply.text


def test_a_request_too_large_for_a_rate_limit_fails_over_alone(learner, upstream):
    model = fresh("backed")
    upstream.script(error(413, "Your org", code="rate_limit_exceeded"))
    assert [learner.ask(model=model)["model"] for _ in range(2)] == ["chat", model]


def test_a_field_named_after_a_billing_error_cools_nothing(learner, upstream):
    model = fresh("backed")
    upstream.script(error(400, f"{NO_CREDIT}: Extra inputs are not permitted"))
    assert clients.messages(learner, model=model, **{NO_CREDIT: 1}).status_code == 400
    assert learner.ask(model=model, key="bob")["model"] == model


def test_a_wait_in_the_body_reaches_the_client(learner, upstream):
    upstream.script(error(429, "Quota exceeded", details=[{"retryDelay": "41s"}]))
    assert learner.post(model=fresh("chat")).headers["retry-after"] == "41"
