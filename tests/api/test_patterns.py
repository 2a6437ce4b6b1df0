"""Models whose names are patterns, through a real gateway."""

import json
import tomllib

import pytest

from tests.support.clients import chat, claude, messages
from tests.support.gateway import KEYS, Gateway, bearer, refusal
from tests.support.processes import free_port
from tests.support.upstream import Upstream, error
from tests.support.wire import USAGE

PRICING = {"prompt": "0.000002", "completion": "0.00001"}
LISTED = [
    {"id": "acme/big", "context_length": 200_000, "pricing": PRICING},
    {"id": "acme/auto", "pricing": {"prompt": "-1", "completion": "-1"}},
    {"id": "acme/flaky"},
    *({"id": f"bulk/m{n}", "context_length": 1000 + n} for n in range(400)),
]


def to(upstream, model="*", **more):
    return {"routes": [{"upstream": upstream, "model": model}], **more}


@pytest.fixture(scope="module")
def running(engine, tmp_path_factory):
    hub = Upstream()
    hub.models = LISTED
    config = {
        "upstreams": {
            "hub": {"protocol": "chat", "base_url": hub.url},
            "down": {"protocol": "chat", "base_url": f"http://127.0.0.1:{free_port()}/v1"},
        },
        "models": {
            "claude-*": to("hub", "acme/big"),
            "or/*": to("hub"),
            "or/bulk/m39*": to("hub", "acme/*"),
            "or/bulk/m7": to("hub", "acme/big", price={"input": 0, "output": 0}),
            "own/*": to("hub", "acme/*", price={"input": 1000, "output": 0}, fallbacks=["spare"]),
            "spare": to("down", "m", fallbacks=["or/bulk/m1"]),
            "down/*": to("down", fallbacks=["or/acme/*"]),
        },
        "keys": KEYS
        | {"bob": {"key_env": "BOB", "models": ["or/acme/*", "own/*", "claude-haiku-9"]}},
        "retries": {"rounds": 0, "cooldown": 60},
    }
    config["keys"]["bob"]["monthly_budget"] = 100
    gateway = Gateway(engine, tmp_path_factory.mktemp("patterns"), config).start()
    yield gateway, hub
    gateway.kill()
    hub.stop()
    assert 'File "' not in gateway.output("stderr")


@pytest.fixture
def hub(running):
    running[1].reset()
    return running[1]


@pytest.fixture
def gateway(running, hub):
    return running[0]


@pytest.mark.parametrize("ask", [Gateway.post, messages, chat])
def test_an_exact_name_wins_and_then_the_longest_pattern(gateway, hub, ask):
    odd = 'a*"\\1\r\n\0é/../%2f'
    for name, sent in {
        "or/bulk/m8": "bulk/m8",
        "or/bulk/m7": "acme/big",
        "or/bulk/m391": "acme/1",
        "claude-opus-9": "acme/big",
        f"or/{odd}": odd,
    }.items():
        assert (ask(gateway, model=name).json()["model"], hub.last["model"]) == (name, sent)
    assert '"model":"claude-x"' in ask(gateway, model="claude-x", stream=True).text
    for name in ("or/", "or/" + "a" * 300, "OR/acme/big"):
        assert refusal(ask(gateway, model=name)) == (404, "model_not_found", "model")


def test_the_other_endpoints_take_matched_names(gateway, hub):
    hub.script({"data": [{"embedding": [0.5]}]})
    reply = gateway.sdk().embeddings.create(model="own/vectors", input="a", encoding_format="float")
    assert (reply.model, hub.last["model"]) == ("own/vectors", "acme/vectors")
    assert gateway.post(model="or/acme/big", path="/v1/responses/compact").status_code == 200
    assert gateway.post(model="own/big", path="/v1/responses/input_tokens").json()["input_tokens"]
    counted = messages(gateway, model="claude-x", path="/v1/messages/count_tokens")
    assert counted.json()["input_tokens"]
    with gateway.sdk().responses.connect() as socket:
        socket.send({"type": "response.create", "model": "claude-x", "input": "hi"})
        assert next(iter(socket)).response.model == "claude-x"


def test_half_a_character_in_a_name_is_no_server_error(gateway):
    rest = '"input": "hi", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 9'
    for path in ("responses", "messages", "chat/completions"):
        body = f'{{"model": "own/\\ud800", {rest}}}'
        assert gateway.http.post(f"/v1/{path}", content=body).status_code < 500


def test_listed_models_appear_under_their_public_names(gateway):
    listed = {model.id: model.context_window for model in gateway.sdk().models.list()}
    assert (listed["or/bulk/m8"], listed["own/big"]) == (1008, 200_000)
    assert listed["claude-*"] == listed["or/bulk/m7"] == 200_000
    assert "or/bulk/m391" not in listed and "or/*" not in listed
    assert [model.id for model in claude(gateway).models.list(limit=150)] == [*listed]
    assert len(gateway.http.get("/v1/models?catalog=codex").json()["models"]) == len(listed)
    assert claude(gateway).models.retrieve("claude-opus-9").max_input_tokens == 200_000
    assert gateway.sdk().models.retrieve("or/bulk/m8").context_window == 1008


def test_a_key_has_only_the_names_that_fit_its_list(gateway, hub):
    own = [f"{start}/{end}" for start in ("or/acme", "own") for end in ("big", "auto", "flaky")]
    assert [model.id for model in gateway.sdk("bob").models.list()] == [*own, "claude-haiku-9"]
    for name in ("or/bulk/m8", "or/*", "claude-*", "claude-opus-9"):
        for reply in (
            gateway.post(model=name, key="bob"),
            gateway.http.get(f"/v1/models/{name}", headers=bearer("bob")),
        ):
            assert reply.status_code == 404 and "Try one of: or/bulk" not in reply.text
    hub.script(error(404))
    assert gateway.post(model="own/x", key="bob").status_code == 404 and len(hub.requests) == 1
    secret = gateway.cli("keys", "create", "carol", "--model", "or/bulk/*").stdout.strip()
    assert gateway.post(model="or/bulk/m8", key=secret).status_code == 200
    assert gateway.post(model="or/acme/big", key=secret).status_code == 404


def test_a_budget_uses_listed_prices_unless_one_is_configured(gateway, hub):
    def cost(name):
        hub.script({"choices": [{"message": {"content": "a"}}], "usage": USAGE})
        return gateway.trace(gateway.post(model=name, key="bob"))["cost"] * 1e6

    read, written = USAGE["prompt_tokens"], USAGE["completion_tokens"]
    assert cost("or/acme/big") == cost("claude-haiku-9") == pytest.approx(2 * read + 10 * written)
    assert cost("own/big") == pytest.approx(1000 * read)
    for name in ("or/acme/auto", "or/acme/flaky", "or/acme/invented"):
        assert refusal(gateway.post(model=name, key="bob"))[:2] == (403, "model_not_priced")


def test_an_upstream_that_is_down_is_found_out_once(gateway, hub):
    for name, attempts in (("big", ["down", "hub"]), ("other", ["hub"])):
        response = gateway.ask(model=f"down/{name}")
        assert (response["model"], hub.last["model"]) == (f"or/acme/{name}", f"acme/{name}")
        assert [each["upstream"] for each in gateway.trace(response)["attempts"]] == attempts


def test_one_models_failure_cools_no_other(gateway, hub):
    for name, status in (("own/invented", 404), ("own/made-up", 500), ("own/flaky", 503)):
        hub.script(error(status))
        assert gateway.ask(model=name)["model"] == "or/bulk/m1"
        assert gateway.ask(model="own/big")["model"] == "own/big"
    assert gateway.ask(model="own/flaky")["model"] == "or/bulk/m1"
    routes = gateway.http.get("/console/routes", headers=bearer("root")).json()["data"]
    failures = {route["model"]: route["failures"] for route in routes}
    assert (failures["own/*"], failures["own/flaky"]) == (1, 1) and "own/made-up" not in failures


def test_invented_names_are_counted_under_their_pattern(gateway):
    for name in ("or/invented", "claude-invented", "or/acme/big"):
        assert gateway.trace(gateway.ask(model=name))["model"] == name
    usage = gateway.http.get("/console/overview?by=model", headers=bearer("root"))
    for text in (usage.text, gateway.http.get("/metrics", headers=bearer("root")).text):
        assert all(f'"{label}"' in text for label in ("or/*", "claude-*", "or/acme/big"))
        assert "invented" not in text


def test_a_name_that_the_upstream_refuses_gets_a_hint(gateway, hub):
    hub.script(error(404, "no such model"))
    assert "Try one of: or/bulk/m250," in gateway.post(model="or/blk/m250").text


def test_the_commands_take_matched_names(gateway, monkeypatch, tmp_path):
    monkeypatch.setitem(gateway.environment, "RESPGATE_API_KEY", "alice-secret")
    printed = gateway.cli("codex", "--url", gateway.url, "--model", "claude-opus-9")
    assert tomllib.loads(printed.stdout)["model_context_window"] == 200_000 and not printed.stderr
    printed = gateway.cli("claude", "--url", gateway.url, "--model", "or/typo?")
    assert "ANTHROPIC_MODEL='or/typo?'" in printed.stdout and "lists only" in printed.stderr
    assert "model own/*: hub/acme/*, which fits 3 listed models" in gateway.cli("check").stdout
    (tmp_path / "request.json").write_text('{"model": "own/big", "input": "hi"}')
    explained = json.loads(gateway.cli("explain", tmp_path / "request.json").stdout)
    assert (explained["model"], explained["body"]["model"]) == ("own/big", "acme/big")
