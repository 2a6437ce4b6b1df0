"""`shell`, `local_shell` and `apply_patch`, as functions on Chat and Messages."""

import json

import pydantic
import pytest
from openai.types.responses import ResponseOutputItem, ResponseStreamEvent

from respgate.codec.refusal import Refusal
from respgate.gateway.clients.responses import split_at_calls
from respgate.gateway.history.rewrites import with_shorter_results
from tests.support.checks import check_order, events_of
from tests.support.wire import WEATHER, block, call, chat_stream, fragment, messages_stream, result

TOOLS = [{"type": "shell"}, {"type": "local_shell"}, {"type": "apply_patch"}]
LS = {"commands": ["ls", 'echo "é"'], "timeout_ms": 5}
EDIT = {"type": "update_file", "path": "a.py", "diff": "@@\n-a\n+b\n"}
DELETE = {"type": "delete_file", "path": "a.py"}
EVENT, ITEM = pydantic.TypeAdapter(ResponseStreamEvent), pydantic.TypeAdapter(ResponseOutputItem)


def calling(protocol, *calls, is_cut=False):
    """A stream of (name, arguments) pairs, the arguments one character at a time."""
    texts = [(name, a if isinstance(a, str) else json.dumps(a)) for name, a in calls]
    if protocol == "chat":
        deltas = []
        for n, (name, text) in enumerate(texts):
            deltas += [fragment(n, f"c{n}", name), *(fragment(n, arguments=c) for c in text)]
        return chat_stream(*deltas, finish="length" if is_cut else "tool_calls")
    blocks = (
        block(
            n,
            {"type": "tool_use", "id": f"c{n}", "name": name, "input": {}},
            *({"partial_json": c} for c in text),
        )
        for n, (name, text) in enumerate(texts)
    )
    return messages_stream(*blocks, stop="max_tokens" if is_cut else "tool_use")


def names(body):
    return [tool["function"]["name"] for tool in body["tools"]]


def calls_in(response):
    return [item for item in response["output"] if item["type"] != "message"]


@pytest.fixture(params=["chat", "messages"])
def protocol(request):
    return request.param


def test_parallel_calls_come_back_in_order_as_the_sdk_types_them(codec, protocol):
    stream = calling(
        protocol,
        ("shell", LS),
        ("weather", {}),
        ("local_shell", {"command": ["ls"], "timeout_ms": None}),
        ("apply_patch", EDIT),
        ("apply_patch", DELETE | {"diff": ""}),
    )
    sent = codec(protocol).stream(stream, tools=[*TOOLS, WEATHER])
    events = events_of(sent)
    for event in events:
        if "response" not in event:
            EVENT.validate_python(event)
    output = check_order(events)["output"]
    assert [(i["type"], i["call_id"], i.get("action") or i.get("operation")) for i in output] == [
        ("shell_call", "c0", LS),
        ("function_call", "c1", None),
        ("local_shell_call", "c2", {"type": "exec", "command": ["ls"], "env": {}}),
        ("apply_patch_call", "c3", EDIT),
        ("apply_patch_call", "c4", DELETE),
    ]
    deltas = [e for e in events if e["type"] == "response.shell_call_command.delta"]
    assert [(e["command_index"], e["delta"]) for e in deltas] == [*enumerate(LS["commands"])]
    assert b".done" not in split_at_calls(sent)[0]


@pytest.mark.parametrize(
    ("name", "arguments", "blamed"),
    [
        ("shell", "ls", "not a JSON object"),
        ("shell", {"commands": "ls"}, "'commands'"),
        ("shell", {"commands": []}, "'commands'"),
        ("shell", {"commands": ["cd a", 1, "rm b"]}, "'commands'"),
        ("shell", LS | {"timeout_ms": "5"}, "'timeout_ms'"),
        ("shell", LS | {"cwd": "/tmp"}, "'cwd'"),
        ("local_shell", {"command": ["a"], "env": {"A": 1}}, "'env'"),
        ("apply_patch", {"type": "create_file", "path": "a"}, "'diff'"),
        ("apply_patch", EDIT | {"type": "move_file"}, "'type'"),
        ("apply_patch", EDIT | {"path": ""}, "'path'"),
    ],
)
def test_arguments_that_do_not_fit_fail_the_reply(codec, protocol, name, arguments, blamed):
    route = codec(protocol)
    response = route.read(calling(protocol, ("shell", LS), (name, arguments)), tools=TOOLS)
    assert (response["status"], response["output"]) == ("failed", [])
    assert blamed in json.loads(route.reply.error)["error"]["message"]


@pytest.mark.parametrize(
    ("arguments", "is_cut"), [('{"commands": ["rm -r /tmp', False), ("", True), (LS, True)]
)
def test_a_cut_call_is_left_out(codec, protocol, arguments, is_cut):
    stream = calling(protocol, ("apply_patch", EDIT), ("shell", arguments), is_cut=is_cut)
    response = codec(protocol).read(stream, tools=TOOLS)
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    assert [(i["type"], i["status"]) for i in calls_in(response)] == [
        ("apply_patch_call", "completed")
    ]


def test_a_response_that_fails_after_a_call_is_announced_holds_valid_items(codec):
    stream = calling("chat", ("apply_patch", EDIT), ("shell", LS), ("", {"a": 1}))
    response = codec().read(stream, tools=TOOLS)
    statuses = [ITEM.validate_python(item).status for item in response["output"]]
    assert (response["status"], statuses) == ("failed", ["in_progress", "incomplete"])


def test_calls_and_results_replay_as_pairs(codec):
    chat = codec()
    stream = calling(
        "chat", ("shell", LS), ("local_shell", {"command": ["ls"]}), *[("apply_patch", EDIT)] * 2
    )
    made = chat.read(stream, tools=TOOLS)["output"]
    ran = [
        {"stdout": "a\n", "stderr": "b", "outcome": {"type": "exit", "exit_code": 2}},
        {"stdout": "", "stderr": "", "outcome": {"type": "timeout"}},
    ]
    results = [
        {"type": "shell_call_output", "call_id": "c0", "output": ran},
        {"type": "local_shell_call_output", "id": "c1", "output": "a.py"},
        {"type": "apply_patch_call_output", "call_id": "c2", "status": "completed"},
        {"type": "apply_patch_call_output", "call_id": "c3", "status": "failed", "output": "No."},
    ]
    asked, *answers = messages = chat.write(*made, *results, tools=TOOLS)["messages"]
    assert (chat.dropped, chat.repaired) == ([], [])
    functions = [one["function"] for one in asked["tool_calls"]]
    assert [(f["name"], json.loads(f["arguments"])) for f in functions[::2]] == [
        ("shell", LS),
        ("apply_patch", EDIT),
    ]
    assert [(answer["tool_call_id"], answer["content"]) for answer in answers] == [
        ("c0", "a\n[stderr]\nb\n[exit code 2]\n\n[timed out]"),
        ("c1", "a.py"),
        ("c2", "The patch was applied."),
        ("c3", "[the tool reported an error]\nNo."),
    ]
    through_sdk = [ITEM.validate_python(item).model_dump() for item in made]
    assert chat.write(*through_sdk, *results, tools=TOOLS)["messages"] == messages


@pytest.mark.parametrize("place", ["tools", "namespace", "input"])
def test_a_function_of_the_same_name_keeps_it(codec, place):
    chat, own = codec(), WEATHER | {"name": "shell"}
    own = (
        {"type": "namespace", "name": "functions", "tools": [own]} if place == "namespace" else own
    )
    late = [{"type": "additional_tools", "tools": [own]}] if place == "input" else []
    tools = [{"type": "shell"}] + ([] if late else [own])
    earlier = {"type": "shell_call", "call_id": "a", "action": LS}
    items = [earlier, call("b", "shell"), result("a"), result("b"), *late]
    body = chat.write(*items, tools=tools, tool_choice={"type": "shell"})
    assert names(body) == ["builtin__shell", "shell"]
    assert names({"tools": body["messages"][0]["tool_calls"]}) == names(body)
    assert body["tool_choice"]["function"]["name"] == "builtin__shell"
    stream = calling("chat", ("shell", LS), ("builtin__shell", LS))
    output = chat.read(stream, *items, tools=tools)["output"]
    assert [item["type"] for item in output] == ["function_call", "shell_call"]


def test_allowed_tools_and_skills(codec):
    skill = {"name": "csv", "description": "Sums columns.", "path": "/skills/csv"}
    shell = {"type": "shell", "environment": {"type": "local", "skills": [skill]}}
    allowed = {"type": "allowed_tools", "mode": "required", "tools": TOOLS[::2]}
    body = codec().write(tools=[shell, *TOOLS[1:], WEATHER], tool_choice=allowed)
    assert (names(body), body["tool_choice"]) == (["shell", "apply_patch"], "required")
    assert body["tools"][0]["function"]["description"].endswith("csv (/skills/csv): Sums columns.")


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        (
            {"tools": [WEATHER, {"type": "shell", "environment": {"type": "container_auto"}}]},
            "tools[1].environment",
        ),
        ({"tools": [WEATHER], "tool_choice": {"type": "apply_patch"}}, "tool_choice.type"),
        ({"input": [{"type": "shell_call", "call_id": "c"}]}, "input[0].action"),
        ({"input": [{"type": "shell_call_output", "output": ["a"]}]}, "input[0].output[0]"),
    ],
)
def test_refusals_name_the_field(codec, protocol, fields, param):
    with pytest.raises(Refusal) as refused:
        codec(protocol).write(**fields)
    assert refused.value.param == param


def test_a_native_server_gets_them_unchanged_unless_it_lacks_them(codec):
    assert codec("responses").write(tools=TOOLS)["tools"] == TOOLS
    with pytest.raises(Refusal, match=r"'tools\[1\].type' .* protocol = \"chat\""):
        codec("responses", "llama.cpp").write(tools=[WEATHER, *TOOLS])


def test_a_compaction_that_overflows_shortens_a_commands_output(codec):
    ran = {"stdout": "x" * 5000, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
    body = {"model": "m", "input": [{"type": "shell_call_output", "call_id": "c", "output": [ran]}]}
    shorter = with_shorter_results(codec().engine.parse(json.dumps(body).encode()))
    [kept] = json.loads(shorter.items())["output"]
    assert len(kept["stdout"]) < 300 and kept | {"stdout": ran["stdout"]} == ran
