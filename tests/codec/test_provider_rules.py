"""Each client's settings, on each model, against what that model is documented to refuse."""

import pytest

from respgate import profiles
from respgate.config_file import Source
from tests.support.clients import CHAT_WEATHER, MESSAGES_WEATHER
from tests.support.codec import Codec, dialect_for
from tests.support.provider_rules import MODELS, effort_in
from tests.support.translation import Translation
from tests.support.wire import IMAGE, say

CLIENTS = ("responses", "chat", "messages")
EFFORTS = (None, "none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra")
WEATHER = {"type": "function", **CHAT_WEATHER["function"]}
NAME = WEATHER["name"]
CHOICES = {
    "responses": {"any": "required", "named": {"type": "function", "name": NAME}},
    "chat": {"any": "required", "named": {"type": "function", "function": {"name": NAME}}},
    "messages": {"any": {"type": "any"}, "named": {"type": "tool", "name": NAME}},
}


def _effort_fields(client, effort):
    if client == "messages" and effort == "none":
        return {"thinking": {"type": "disabled"}}
    return {
        "responses": {"reasoning": {"effort": effort}},
        "chat": {"reasoning_effort": effort},
        "messages": {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}},
    }[client]


def send(engine, client, route, effort=None, force=None, **fields):
    """The upstream's body, and the names of what was dropped or repaired."""
    profile, protocol, name = route
    fields |= _effort_fields(client, effort) if effort else {}
    if force:
        tool = {"responses": WEATHER, "chat": CHAT_WEATHER, "messages": MESSAGES_WEATHER}[client]
        fields |= {"tools": [tool], "tool_choice": CHOICES[client][force]}
    if client == "responses":
        writer = Codec(engine, protocol, profile, name)
        body = writer.write(**fields)
    else:
        writer = Translation(engine, client, protocol, profile, name)
        body = writer.write(
            {"model": "m", "messages": [say("user", "hi")], "max_tokens": 9000, **fields}
        )
    return body, [*writer.dropped, *writer.repaired]


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_a_model_gets_what_it_takes_and_any_change_is_named(engine, model):
    route, taken = (model.profile, model.protocol, model.name), model.efforts.split()
    has_switch = model.profile in ("qwen", "together") or "disabled" in model.thinking
    can_stop = has_switch or "none" in taken or "between_tools" in model.thinking
    for client in CLIENTS:
        for effort in EFFORTS:
            body, notes = send(engine, client, route, effort, temperature=0.5)
            model.check(body)
            case = client, effort, body, notes
            assert "temperature" in body or "temperature" in notes, case
            if model.sampling != "never" and not model.thinks(body):
                assert body["temperature"] == 0.5, case
            if effort == "none" and (can_stop or not model.thinks_unasked):
                assert not model.thinks(body), case
            elif effort in taken:
                assert effort_in(body) == effort, case
            elif effort and not (effort == "high" and model.thinking and not taken):
                assert model.thinks(body) or not model.thinks_unasked, case
                assert set(notes) - {"temperature"}, case
        for effort in (None, "high"):
            for force in ("any", "named"):
                body, notes = send(engine, client, route, effort, force)
                model.check(body)
                is_asked_for = model.forced == "never" or model.profile == "ollama"
                assert ("tool_choice" in notes) == is_asked_for, (client, body)
                assert ("tool_choice" in body) != is_asked_for, (client, body)


def test_a_budget_becomes_an_effort_only_where_it_is_refused(engine):
    thinking = {"type": "enabled", "budget_tokens": 2000, "display": "omitted"}
    old, new = (("anthropic", "messages", f"claude-opus-{v}") for v in ("4-6", "5"))
    body, notes = send(engine, "messages", old, thinking=thinking)
    assert (body["thinking"], notes) == (thinking, [])
    body, notes = send(engine, "messages", new, thinking=thinking)
    assert body["thinking"] == {"type": "adaptive", "display": "omitted"}
    assert effort_in(body) == "low"
    assert notes == ["thinking.budget_tokens"]


def test_adaptive_thinking_becomes_a_budget_only_where_it_is_refused(engine):
    fields = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}
    body, _ = send(engine, "messages", ("anthropic", "messages", "claude-haiku-4-5"), **fields)
    assert body["thinking"]["type"] == "enabled" and "output_config" not in body
    body, _ = send(engine, "messages", ("generic", "messages", "m"), **fields)
    assert fields.items() <= body.items()


def test_a_client_that_uses_the_providers_own_switch_is_left_alone(engine):
    own = {"thinking": {"type": "disabled"}}
    body, notes = send(engine, "chat", ("deepseek", "chat", "deepseek-flash"), "medium", **own)
    assert (body["thinking"], effort_in(body), notes) == (own["thinking"], "medium", [])


def test_a_native_route_keeps_the_rest_of_reasoning_and_an_unknown_effort(codec):
    route = codec("responses", "openai", "gpt-6-astra")
    for asked, sent in (("none", "low"), ("deeper", "deeper")):
        body = route.write(reasoning={"effort": asked, "summary": "auto"})
        assert body["reasoning"] == {"effort": sent, "summary": "auto"}


@pytest.mark.parametrize("protocol", ["chat", "messages"])
@pytest.mark.parametrize(
    ("name", "reads"), [("deepseek-flash", True), ("deepseek-v5", True), ("deepseek-v4-pro", False)]
)
def test_deepseek_gets_images_if_the_model_reads_them(codec, protocol, name, reads):
    route = codec(protocol, "deepseek", name)
    content = route.write(say("user", IMAGE))["messages"][0]["content"]
    assert ("omitted" not in str(content), route.dropped == []) == (reads, reads)


@pytest.mark.parametrize(
    ("name", "limit", "is_bound"),
    [
        ("claude-3-7-sonnet-20250219", 32_000, False),
        ("claude-sonnet-4-20250514", 32_000, False),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", 64_000, False),
        ("claude-sonnet-4-6", 128_000, False),
        ("claude-opus-5", 128_000, False),
        ("claude-haiku-5-5", 128_000, True),
        ("claude-opus-5-5@20261001", 128_000, True),
    ],
)
def test_claudes_limits_and_signatures(name, limit, is_bound):
    assert dialect_for("messages", "anthropic", name).quirks.max_tokens == limit
    assert ("bound-signatures" in profiles.quirk_names("messages", "anthropic", name)) == is_bound


@pytest.mark.parametrize(("protocol", "limit"), [("chat", None), ("messages", 32_000)])
@pytest.mark.parametrize("name", ["moonshotai/Kimi-K3", "deepseek-flash", "MiniMax-M4"])
def test_a_model_that_thinks_unasked_has_room_on_any_server(codec, protocol, limit, name):
    assert codec(protocol, "generic", name).write().get("max_tokens") == limit


@pytest.mark.parametrize(
    ("url", "protocol"),
    [
        ("https://api.openai.com/v1", "responses"),
        ("https://api.anthropic.com/v1/", "messages"),
        ("https://me.openai.azure.com/openai/v1", "responses"),
        ("https://me.openai.azure.com/openai/deployments/prod", "chat"),
        ("https://me.services.ai.azure.com/anthropic/v1", "messages"),
        ("https://api.deepseek.com/anthropic/v1", "messages"),
        ("https://api.deepseek.com/v1", "chat"),
        ("https://api.openai.com.example.org/v1", "chat"),
        ("http://127.0.0.1:8080/v1", "chat"),
    ],
)
def test_a_known_host_gets_its_best_protocol_unless_told(url, protocol):
    assert Source(upstream=url).read().upstreams["default"].protocol == protocol
    assert Source(upstream=url, protocol="chat").read().upstreams["default"].protocol == "chat"
