"""What a client is told when its base URL or its model's name is wrong."""

import anthropic
import pytest

from tests.support.clients import chat, messages
from tests.support.gateway import Gateway, bearer, refusal
from tests.support.upstream import error
from tests.support.wire import say

every_client = pytest.mark.parametrize("ask", [Gateway.post, messages, chat])


def words(reply):
    return reply.json()["error"]["message"].rpartition(" (trace")[0]


@pytest.mark.parametrize(
    ("method", "path", "meant"),
    [
        ("POST", "/v1/v1/messages?beta=true", "/v1/messages"),
        ("POST", "/messages", "/v1/messages"),
        ("POST", "/anthropic/v1/messages", "/v1/messages"),
        ("POST", "/v1/messages/", "/v1/messages"),
        ("POST", "/v1//messages", "/v1/messages"),
        ("POST", "/v1/v1/messages/count_tokens", "/v1/messages/count_tokens"),
        ("POST", "/v1/complete", "/v1/messages"),
        ("POST", "/chat/completions", "/v1/chat/completions"),
        ("POST", "/v1/chat/completions/chat/completions", "/v1/chat/completions"),
        ("POST", "/v1/completions", "/v1/chat/completions"),
        ("POST", "/responses", "/v1/responses"),
        ("POST", "/v1/responses/responses", "/v1/responses"),
        ("GET", "/api/v1/models/org/m", "/v1/models/org/m"),
    ],
)
def test_a_wrong_path_names_the_right_one(gateway, method, path, meant):
    plain = f"There is no {method} {path.partition('?')[0]}."
    reply = gateway.http.request(method, path)
    assert reply.status_code in (404, 405)
    assert f" {meant}" in words(reply).removeprefix(plain)
    assert (reply.json().get("type") == "error") == meant.startswith("/v1/messages")
    stranger = gateway.http.request(method, path, headers=bearer("wrong"))
    assert (stranger.status_code, words(stranger)) == (reply.status_code, plain)


def test_a_path_that_is_like_none_gets_no_hint(gateway):
    assert words(gateway.http.post("/v1/rerank")) == "There is no POST /v1/rerank."
    assert words(gateway.http.put("/v1/files")) == "There is no PUT /v1/files."


def test_the_sdk_shows_the_hint(gateway):
    client = anthropic.Anthropic(base_url=f"{gateway.url}/v1", api_key="alice-secret")
    with pytest.raises(anthropic.NotFoundError, match="address alone"):
        client.messages.create(model="chat", max_tokens=9, messages=[say("user", "hi")])


@every_client
def test_a_wrong_model_gets_the_nearest_names(gateway, ask):
    reply = ask(gateway, model="respones")
    assert refusal(reply) == (404, "model_not_found", "model")
    assert words(reply).endswith("Try one of: responses, chat, messages.")
    assert "respgate claude" in words(ask(gateway, model="claude-opus-5-6"))
    assert "chat" not in ask(gateway, model="respones", key="wrong").text


def test_a_hint_is_bounded_and_tells_only_of_the_keys_models(start):
    many = {f"model-{n}": {"routes": [{"upstream": "chat"}]} for n in range(40)}
    gateway = start(models=many, keys={"bob": {"models": ["chat"]}})
    hint = words(gateway.post(model="model-" + "3" * 500))
    assert len(hint) < 250 and hint.endswith("/v1/models lists the rest.")
    for name in ("model-3", "model-99"):
        expected = f"No model is named '{name}'. Try one of: chat."
        assert words(gateway.post(model=name, key="bob")) == expected
        assert words(gateway.http.get(f"/v1/models/{name}", headers=bearer("bob"))) == expected


def test_a_name_that_passes_through_gets_a_hint_too(prepare, second_upstream):
    second_upstream.models = [{"id": "qwen3"}]
    gateway = prepare()
    gateway.start("serve", "--upstream", second_upstream.url, "--port", str(gateway.port))
    for ask in (Gateway.post, messages, chat):
        second_upstream.script(error(404, "no such model"))
        told = words(ask(gateway, model="claude-opus-5-6"))
        assert "no such model" in told and "one of: qwen3." in told and "respgate claude" in told
    second_upstream.script(error(404, "no such model"))
    assert "Try" not in words(chat(gateway, model="qwen3"))
