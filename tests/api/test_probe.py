"""`respgate check --probe`, against stand-in servers that each have some faults."""

import json
import re

import pytest

from tests.support.gateway import PROTOCOLS, UPSTREAM_KEY
from tests.support.probe import advice, verdicts
from tests.support.processes import free_port
from tests.support.upstream import HANG, Say, Send, error


def able(body):
    """A model that does all that it is asked."""
    text = json.dumps(body)
    if "23 degrees" in text:
        return Say("It is 23 degrees.")
    if "tools" in body:
        return Say(calls=[("get_weather", {"city": "Paris"})], thought="Hm.")
    return Say('{"found_city": "Paris"}' if "found_city" in text else "Red.")


def server(*faults):
    """Each fault is a condition on the request, and the reply where it holds."""
    return lambda body: next((reply for holds, reply in faults if holds(body)), None) or able(body)


def has(field):
    return lambda body: field in body


def says(pattern):
    return lambda body: re.search(pattern, json.dumps(body))


def any_message(holds):
    return lambda body: any(map(holds, body["messages"]))


def thinks_unless(field):
    return lambda body: field not in body and "tools" not in body and "found_city" not in str(body)


def refuses(field):
    return has(field), error(400, f"Unsupported parameter: '{field}'")


VAGUE = error(400, "Bad request")
ODD_ID = any_message(lambda m: len(m.get("tool_call_id", "123456789")) != 9)
NO_REASONING = any_message(lambda m: m["role"] == "assistant" and "reasoning_content" not in m)
LATE_SYSTEM = says(r'"tool".*"role": "system"')
NONE_REFUSED = (
    "Unsupported value: 'reasoning_effort' does not support 'none' with this model. "
    "Supported values are: 'minimal', 'low' and 'high'."
)
# The advice that each server should get, and its faults.
SERVERS = {
    "able": ({}, []),
    "limit": ({"max_tokens_field": "max_completion_tokens"}, [refuses("max_tokens")]),
    "stream-only": ({"always_stream": True}, [(lambda body: "stream" not in body, VAGUE)]),
    "tags": (
        {"think_tags": True},
        [(lambda body: len(body) == 3 and "France" in str(body), Say("<think>a</think>b"))],
    ),
    "long-thoughts": ({}, [(says('"max_tokens": 128'), Say(thought="Hm", finish="length"))]),
    "fields": (
        {"rejects": ["stream_options", "top_p", "text.verbosity", "parallel_tool_calls"]},
        [*map(refuses, ("stream_options", "top_p", "verbosity", "parallel_tool_calls"))],
    ),
    "vague-fields": ({"rejects": ["top_p", "user"]}, [(has("top_p"), VAGUE), (has("user"), VAGUE)]),
    "no-force": ({"forced_tools": "no"}, [refuses("tool_choice")]),
    "ignores-name": ({"named_choice": False}, [(says('"tool_choice": {'), Say("Sunny."))]),
    "strict": ({"strict_tools": 0}, [(says('"get_weather".*"strict"'), VAGUE)]),
    "vague-history": (
        {"call_ids": "nine", "late_system": "user"},
        [(lambda body: "warm" in str(body) and ODD_ID(body), VAGUE), (LATE_SYSTEM, VAGUE)],
    ),
    "wants-reasoning": (
        {"reasoning_field": "reasoning_content", "reasoning_required": True},
        [(NO_REASONING, error(400, "Missing reasoning_content"))],
    ),
    "refuses-reasoning": ({"reasoning_field": "reasoning"}, [(says("reasoning_content"), VAGUE)]),
    "json-mode": ({"structured_output": "json_object"}, [(says("json_schema"), VAGUE)]),
    "no-format": ({"structured_output": "prompt"}, [refuses("response_format")]),
    "ignores-format": ({"structured_output": "json_object"}, [(says("json_schema"), Say("Paris"))]),
    "blind": ({"text_only": True}, [(says("image_url"), error(500, "no mmproj"))]),
    "no-thinking": ({"thinking": "none"}, [refuses("reasoning_effort")]),
    "efforts": (
        {"efforts": ["minimal", "low", "high"]},
        [(says('effort": "none'), error(400, NONE_REFUSED))],
    ),
    "flag": ({"thinking": "flag"}, [(thinks_unless("enable_thinking"), Say("Red.", thought="A"))]),
}


def sections(done):
    """What was printed for each model."""
    parts = re.split(r"^model (\S+): ", done.stdout, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def probe(prepare, upstream, servers, quirks=None, protocol="chat", **changes):
    """Probes a model for each of `servers`, which are replies by the model's name."""
    upstream.default = lambda body: (
        reply(body) if callable(reply := servers[body["model"]]) else reply
    )
    models = {
        name: {"routes": [{"upstream": protocol, "quirks": (quirks or {}).get(name, {})}]}
        for name in servers
    }
    return prepare(models=models, **changes).cli("check", "--probe", *servers)


def test_each_fault_gets_the_advice_that_mends_it(prepare, upstream):
    servers = {name: server(*faults) for name, (_, faults) in SERVERS.items()}
    done = probe(prepare, upstream, servers)
    given = {name: advice(printed) for name, printed in sections(done).items()}
    assert given == {name: quirks for name, (quirks, _) in SERVERS.items()}, done.stdout
    assert done.returncode == 3 and not upstream.rejections
    mended = probe(prepare, upstream, servers, given)
    assert mended.returncode == 0, mended.stdout
    for name, printed in sections(mended).items():
        assert set(verdicts(printed).values()) <= {"ok", "skipped"}, name


def test_an_able_model_passes_on_every_protocol_and_no_folder_is_touched(prepare, upstream):
    upstream.default = able
    gateway = prepare()
    done = gateway.cli("check", "--probe")
    assert done.returncode == 0 and "cost a little money" in done.stdout.splitlines()[0]
    for name in PROTOCOLS:
        assert [*verdicts(sections(done)[name]).values()] == ["ok"] * 10, done.stdout
    assert len(upstream.requests) <= 30 and not upstream.rejections
    limits = (body.get("max_tokens") or body["max_output_tokens"] for body in upstream.requests)
    assert max(limits) == 2048
    assert [path.name for path in gateway.folder.iterdir()] == ["respgate.toml"]


def test_advice_for_a_messages_route(prepare, upstream):
    refusal = error(400, '"thinking.type.enabled" is not supported for this model.')
    done = probe(prepare, upstream, {"m": server((says("budget_"), refusal))}, protocol="messages")
    assert advice(done.stdout) == {"thinking": "adaptive"}


def test_advice_keeps_what_the_route_already_rejects(prepare, upstream):
    done = probe(prepare, upstream, {"m": server(refuses("user"))}, {"m": {"rejects": ["top_p"]}})
    assert advice(done.stdout) == {"rejects": ["top_p", "user"]}


def test_a_weak_model_and_a_passing_fault_get_no_advice(prepare, upstream):
    upstream.script(error(500))
    done = probe(prepare, upstream, {"m": Say(f"Bananas \x1b[2J\u202e {UPSTREAM_KEY}")})
    weak = [case for case, verdict in verdicts(done.stdout).items() if verdict == "weak"]
    assert weak == ["tool call", "structured output", "image"]
    assert (done.returncode, advice(done.stdout)) == (0, {})
    assert r"Bananas \x1b[2J\u202e [redacted]" in done.stdout


def test_faults_that_no_quirk_mends_are_told_apart(prepare, upstream):
    causes = {
        "the key is refused": error(401, UPSTREAM_KEY),
        "out of credit": error(402),
        "rate limited": error(429),
        "overloaded": error(503),
        "too slow": Send([HANG]),
        "is not found": error(404),
        "the server fails": error(500, f"\x1b]0;title\x07 {UPSTREAM_KEY}"),
        "no quirk mends": VAGUE,
    }
    servers = {f"m{n}": reply for n, reply in enumerate(causes.values())}
    done = probe(prepare, upstream, servers, upstreams={"chat": {"first_byte_timeout": 1}})
    for cause, printed in zip(causes, sections(done).values(), strict=True):
        assert verdicts(printed) == {"text": "FAILED"} and cause in printed
    assert done.returncode == 1 and "\x1b" not in done.stdout and UPSTREAM_KEY not in done.stdout
    assert [body["model"] for body in upstream.requests].count("m0") == 1


def test_each_route_is_probed_alone(prepare, upstream):
    upstream.default = able
    done = prepare(
        upstreams={"chat": {"base_url": f"http://127.0.0.1:{free_port()}/v1"}},
        models={"chat": {"fallbacks": ["responses"]}},
    ).cli("check", "--probe", "chat")
    assert done.returncode == 1 and "the server is down" in done.stdout and not upstream.requests


def test_a_server_that_begins_to_refuse_all_gets_bounded_calls_and_no_advice(prepare, upstream):
    upstream.script(Say("Paris."))
    done = probe(prepare, upstream, {"m": VAGUE})
    assert done.returncode == 1 and 10 < len(upstream.requests) <= 60
    assert f"calls: {len(upstream.requests)}," in done.stdout and not advice(done.stdout)


def test_an_embeddings_model_is_probed_as_one(prepare, upstream):
    vectors = {"data": [{"embedding": [1]}] * 2}
    servers = {
        "text-embedding": server(refuses("user"), (bool, vectors)),
        "bge": server((has("messages"), error(400, "Not a chat model")), (bool, vectors)),
    }
    found = sections(probe(prepare, upstream, servers))
    assert verdicts(found["text-embedding"]) == {"embeddings": "FIX"}
    assert advice(found["text-embedding"]) == {"rejects": ["user"]}
    assert verdicts(found["bge"]) == {"text": "skipped", "embeddings": "ok"}


@pytest.mark.parametrize(
    ("names", "complaint"), [([], "name the models"), (["*"], "is a pattern"), (["m"], "")]
)
def test_names_that_pass_through_must_be_given(prepare, upstream, names, complaint):
    upstream.default = able
    done = prepare().cli("check", "--upstream", upstream.url, "--probe", *names)
    assert complaint in done.stderr and done.returncode == bool(complaint)
    assert bool(upstream.requests) != bool(complaint)


def test_a_pattern_is_probed_only_by_a_name_that_it_matches(prepare, upstream):
    upstream.default = able
    models = dict.fromkeys(PROTOCOLS[1:]) | {
        "or/*": {"routes": [{"upstream": "chat", "model": "*"}]}
    }
    gateway = prepare(models=models)
    assert "not probed" in sections(gateway.cli("check", "--probe"))["or/*"]
    assert {body["model"] for body in upstream.requests} == {"m"}
    assert gateway.cli("check", "--probe", "or/a/b").returncode == 0
    assert upstream.last["model"] == "a/b"
