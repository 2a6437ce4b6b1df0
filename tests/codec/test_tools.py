import json

import pytest

from respgate.codec.dialect import Quirks
from respgate.codec.refusal import Refusal
from respgate.codec.schema_repairs import SchemaRepairs
from tests.support.checks import events_of
from tests.support.strict import NAME
from tests.support.wire import CITY, WEATHER, call, chat_stream, fragment, result, say

PATCH = {
    "type": "custom",
    "name": "apply_patch",
    "format": {"type": "grammar", "definition": "start: x"},
}
SHOP = {"type": "namespace", "name": "mcp__shop", "description": "A shop.", "tools": [WEATHER]}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": CITY}
OTHER = WEATHER | {"name": "other"}


def functions(body):
    return {tool["function"]["name"]: tool["function"] for tool in body.get("tools", [])}


def test_no_tools_means_no_tool_fields(codec):
    body = codec().write(tools=[], tool_choice="none", parallel_tool_calls=True)
    assert not {"tools", "tool_choice", "parallel_tool_calls"} & set(body)


def test_hosted_tools_and_their_items_are_dropped_and_named(codec):
    chat = codec()
    tools = [{"type": "function", "name": "f"}, {"type": "web_search_preview"}]
    body = chat.write(
        say("user", "q"), {"type": "web_search_call", "id": "w"}, tools=tools, tool_choice="auto"
    )
    assert functions(body) == {
        "f": {"name": "f", "parameters": {"type": "object", "properties": {}}}
    }
    assert "tool_choice" not in body
    assert chat.dropped == ["tools.web_search", "input.web_search_call"]


def test_tool_choice(codec):
    named = {"type": "function", "name": "other"}
    body = codec().write(tools=[WEATHER, OTHER], tool_choice=named)
    assert body["tool_choice"] == {"type": "function", "function": {"name": "other"}}
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [named]}
    for profile, choice in (("generic", allowed), ("llama.cpp", named)):
        body = codec("chat", profile).write(tools=[WEATHER, OTHER], tool_choice=choice)
        assert (list(functions(body)), body["tool_choice"]) == (["other"], "required")


def test_a_custom_tool_streams_its_raw_input_and_replays(codec):
    chat, text = codec(), '*** Begin\n+"é😀\\\n'
    deltas = (fragment(arguments=character) for character in json.dumps({"input": text}))
    stream = chat_stream(fragment(0, "c", "apply_patch"), *deltas)
    [made] = chat.read(stream, tools=[PATCH])["output"]
    assert (made["type"], made["input"], made["id"][:4]) == ("custom_tool_call", text, "ctc_")
    events = events_of(chat.stream(stream, tools=[PATCH]))
    assert [
        e["delta"] for e in events if e["type"] == "response.custom_tool_call_input.delta"
    ] == list(text)
    body = chat.write(
        made, {"type": "custom_tool_call_output", "call_id": "c", "output": "ok"}, tools=[PATCH]
    )
    assert json.loads(body["messages"][0]["tool_calls"][0]["function"]["arguments"]) == {
        "input": text
    }
    assert "start: x" in functions(body)["apply_patch"]["description"]


@pytest.mark.parametrize("arguments", ['{"patch": "a {"}', "a {"])
def test_a_custom_call_survives_a_model_that_ignores_the_wrapper(codec, arguments):
    response = codec().read(chat_stream(fragment(0, "c", "apply_patch", arguments)), tools=[PATCH])
    assert (response["status"], response["output"][0]["input"]) == ("completed", "a {")


@pytest.mark.parametrize("name", ["weather", "a.b:c", "n" * 80, "天気"])
def test_calls_come_back_under_the_clients_own_names(codec, name):
    chat, tools = codec(), [SHOP | {"tools": [WEATHER | {"name": name}]}]
    body = chat.write(call("a", name, namespace="mcp__shop"), result("a"), tools=tools)
    [flat] = functions(body)
    assert NAME.fullmatch(flat) and body["messages"][0]["tool_calls"][0]["function"]["name"] == flat
    assert functions(body)[flat]["description"] == "A shop."
    [made] = chat.read(chat_stream(fragment(0, "c", flat, "{}")), tools=tools)["output"]
    assert (made["namespace"], made["name"]) == ("mcp__shop", name)


def test_colliding_names_are_refused(codec):
    with pytest.raises(Refusal, match="collides"):
        codec().write(tools=[SHOP, WEATHER | {"name": "mcp__shop__weather"}])


def test_late_tools_are_appended_and_can_be_redefined(codec):
    chat = codec()
    [search] = chat.read(chat_stream(fragment(0, "s", "tool_search", '{"q": 1}')), tools=[SEARCH])[
        "output"
    ]
    assert search.items() >= {"type": "tool_search_call", "execution": "client"}.items()
    assert search["arguments"] == {"q": 1}
    body = chat.write(
        {"type": "additional_tools", "role": "developer", "tools": [OTHER]},
        search,
        {"type": "tool_search_output", "call_id": "s", "tools": [SHOP]},
        {
            "type": "additional_tools",
            "role": "developer",
            "tools": [OTHER | {"description": "new"}],
        },
        tools=[SEARCH],
    )
    assert list(functions(body)) == ["tool_search", "other", "mcp__shop__weather"]
    assert functions(body)["other"]["description"] == "new"
    assert "mcp__shop__weather" in body["messages"][-1]["content"]


def test_configuration_updates_and_agent_messages(codec):
    change = {"add": [{"definition": OTHER}], "remove": [{"type": "function", "name": "weather"}]}
    task = [{"type": "encrypted_content", "encrypted_content": "Count the files."}]
    body = codec().write(
        {"type": "agent_message", "author": "/lead", "content": task},
        {"type": "configuration_update", "reasoning": {"effort": "low"}, "tools": change},
        tools=[WEATHER],
        reasoning={"effort": "high"},
    )
    assert (list(functions(body)), body["reasoning_effort"]) == (["other"], "low")
    assert body["messages"] == [say("user", "Message from agent /lead:\nCount the files.")]


def repaired(style, schema, strict=False):
    text, strict = SchemaRepairs(Quirks(schemas=style)).repair(json.dumps(schema).encode(), strict)
    return json.loads(text), strict


def test_a_root_union_and_references_are_flattened():
    branch = {
        "properties": {"city": {"$ref": "#/$defs/name", "title": "t"}, "n": {"enum": [1]}},
        "required": ["city", "n"],
    }
    schema, _ = repaired(
        "inlined", {"oneOf": [CITY, branch], "$defs": {"name": {"type": "string"}}}
    )
    assert schema == {
        "type": "object",
        "properties": {
            "city": {"anyOf": [{"type": "string"}, {"type": "string", "title": "t"}]},
            "n": {"type": "integer", "enum": [1]},
        },
        "required": ["city"],
    }


def test_references_that_double_at_each_level_are_left_alone():
    levels = {
        f"d{n}": {"properties": {side: {"$ref": f"#/$defs/d{n + 1}"} for side in "ab"}}
        for n in range(40)
    }
    schema, _ = repaired("inlined", {"$ref": "#/$defs/d0", "$defs": levels})
    assert len(json.dumps(schema)) < 10_000 and schema["type"] == "object"


def test_claude_gets_only_the_constraints_that_it_can_enforce():
    schema, strict = repaired(
        "claude",
        {"type": "object", "properties": {"minimum": {"type": "integer", "minimum": 1}}},
        True,
    )
    assert strict and schema["additionalProperties"] is False
    assert schema["properties"] == {"minimum": {"type": "integer", "description": '{"minimum":1}'}}
    recursive = {"type": "object", "properties": {"next": {"$ref": "#"}}}
    assert repaired("claude", recursive, True) == (recursive, False)


def test_selecting_among_many_tools_many_times_is_refused(codec):
    tools = [SHOP | {"tools": [WEATHER | {"name": f"t{n}"} for n in range(2000)]}]
    choice = {"type": "allowed_tools", "tools": [{"type": "function", "name": "t1"}] * 2000}
    with pytest.raises(Refusal, match="too many"):
        codec().write(tools=tools, tool_choice=choice)


def _for_claude(member):
    schema = {"type": "object", "properties": {"a": member}, "required": ["a"]}
    text, strict = SchemaRepairs(Quirks(schemas="claude")).repair(json.dumps(schema).encode(), True)
    return json.loads(text)["properties"]["a"], strict


@pytest.mark.parametrize(
    ("pattern", "is_kept"),
    [
        *((p, True) for p in (r"^\d{2}(?:a|b)$", r"\\b", r"[(?=]", r"\(?=", r"(?<name>a)")),
        *((p, False) for p in (r"(?=a)", r"(?<!a)b", r"(a)\1", r"\bword", r"[a]\B", r"\k<n>")),
    ],
)
def test_a_pattern_that_claude_cannot_enforce_is_described(pattern, is_kept):
    member, strict = _for_claude({"type": "string", "pattern": pattern})
    assert strict and ("pattern" in member) == is_kept != ("description" in member)


@pytest.mark.parametrize(
    "member",
    [
        {"enum": [{"a": 1}]},
        {"const": [1]},
        {"$ref": "https://example.com/schema"},
        {"allOf": [{"anyOf": [{"type": "string"}]}, {"type": "string"}]},
    ],
)
def test_a_schema_that_claude_cannot_enforce_gives_up_strict(member):
    assert _for_claude(member) == (member, False)
