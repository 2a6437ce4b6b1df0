import re

import pytest

from respgate import profiles
from tests.support.wire import CITY, IMAGE, call, result, say

EFFORT = {"reasoning": {"effort": "xhigh"}}


def test_every_quirk_has_a_reason_and_a_user():
    table = profiles.table()
    used = {name for names in table["protocols"].values() for name in names}
    for holder in (
        *table["profiles"].values(),
        *(r for group in table["models"] for r in group["rules"]),
    ):
        used.update(holder.get("quirks", []))
    assert used == set(table["quirks"])
    for name, quirk in table["quirks"].items():
        assert quirk["reason"] and profiles.resolve([name], {})


def test_every_quirk_cites_a_source_or_says_that_it_has_none():
    table = profiles.table()
    rules = (rule for group in table["models"] for rule in group["rules"])
    holders = (*table["profiles"].values(), *table["models"], *rules)
    cited = {name: quirk.get("source", "") for name, quirk in table["quirks"].items()}
    cited |= {str(holder): holder["source"] for holder in holders if "source" in holder}
    one = r"(cited:)?(https://\S+|[\w@./-]+:\S+)"
    assert not {k: v for k, v in cited.items() if not re.fullmatch(f"none|{one}( {one})*", v)}


def test_inference():
    assert profiles.by_host("api.deepseek.com") == "deepseek"
    assert profiles.by_host("me.openai.azure.com") == "azure"
    assert profiles.by_host("notx.ai") == ""
    assert profiles.by_owners({"llamacpp"}) == "llama.cpp"


@pytest.mark.parametrize(
    ("profile", "model", "fields", "expected"),
    [
        (
            "openai",
            "gpt-9",
            {"max_output_tokens": 5, "temperature": 0},
            {"max_completion_tokens": 5},
        ),
        ("openai", "gpt-4.1", EFFORT | {"temperature": 0}, {"temperature": 0}),
        ("groq", "m", EFFORT | {"prompt_cache_key": "k"}, {"reasoning_effort": "high"}),
        ("deepseek", "m", EFFORT, {"thinking": {"type": "enabled"}, "reasoning_effort": "max"}),
        ("openrouter", "m", EFFORT, EFFORT),
        ("qwen", "m", EFFORT, {"enable_thinking": True}),
    ],
)
def test_options(codec, profile, model, fields, expected):
    body = codec("chat", profile, model).write(**fields)
    assert {
        k: v for k, v in body.items() if k not in ("model", "stream", "stream_options", "messages")
    } == expected


def test_mistral_gets_its_ids_and_its_order_of_roles(codec):
    messages = codec("chat", "mistral").write(
        call("call_x"), result("call_x", [IMAGE]), say("assistant", "a")
    )["messages"]
    assert [m["role"] for m in messages] == [
        "assistant",
        "tool",
        "assistant",
        "user",
        "assistant",
        "user",
    ]
    assert re.fullmatch(r"[a-zA-Z0-9]{9}", messages[1]["tool_call_id"])
    assert messages[0]["tool_calls"][0]["id"] == messages[1]["tool_call_id"]


def test_deepseek_gets_a_prompted_schema_and_a_placeholder_for_images(codec):
    route = codec("chat", "deepseek", "deepseek-v4-pro")
    body = route.write(say("user", IMAGE), text={"format": {"type": "json_schema", "schema": CITY}})
    system, user = (message["content"] for message in body["messages"])
    assert (
        body["response_format"] == {"type": "json_object"}
        and "JSON" in system
        and '"city"' in system
    )
    assert "omitted" in user and route.dropped == ["input.image"]
