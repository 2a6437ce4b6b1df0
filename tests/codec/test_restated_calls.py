"""However an upstream splits, repeats or restates a call, the client gets it once."""

import json

import pytest

from tests.support.checks import events_of, text_of
from tests.support.wire import block, chat_stream, chunk, fragment, messages_stream, sse

ARGS = '{"a":"x"}'
NESTED = '{"a":{"a":"x"}}'


def function(name):
    return {"type": "function", "name": name}


TOOLS = [
    *map(function, ("f", "g", "read", "read_file", "list_dir", "Mixed")),
    {"type": "custom", "name": "patch"},
    {"type": "tool_search", "execution": "client"},
    {"type": "namespace", "name": "ns", "tools": [*map(function, ("only", "both", "g"))]},
    {"type": "namespace", "name": "other", "tools": [function("both")]},
]


def made(response):
    assert response["status"] == "completed"
    calls = (item for item in response["output"] if "call_id" in item)
    return [(item.get("name"), item.get("arguments", item.get("input"))) for item in calls]


def on_chat(pieces, name="f", repeat_header=False):
    later = ("c", name) if repeat_header else (None, None)
    rest = (fragment(0, *later, piece) for piece in pieces[1:])
    return chat_stream(fragment(0, "c", name, pieces[0]), *rest, finish="tool_calls")


def use(index, *pieces, call_id="c", name="f", given=None):
    start = {"type": "tool_use", "id": call_id, "name": name, "input": given or {}}
    return block(index, start, *({"partial_json": piece} for piece in pieces))


@pytest.fixture(params=["chat", "chat, named each time", "messages"])
def read_pieces(request, codec):
    def read(pieces, name="f"):
        if request.param == "messages":
            stream = messages_stream(use(0, *pieces, name=name), stop="tool_use")
            return made(codec("messages").read(stream, tools=TOOLS))
        return made(codec().read(on_chat(pieces, name, request.param != "chat"), tools=TOOLS))

    return read


@pytest.mark.parametrize(
    "pieces",
    [
        [ARGS, ARGS],
        [ARGS, ARGS, ARGS],
        [ARGS + ARGS],
        ['{"a":', '"x"}', ARGS],
        ['{"a":', '"x"}', '{ "a": "\\u0078" }'],
        ['{"a":', '"x"}', '{"a', '":"x"}'],
        ['{"a":"x', '{"a":', '"x"}'],
        ['{"a":', '{ "a": "x" }'],
        ['{"a":', '{"a":"x"', ARGS],
        ["{", '{"a', '{"a":"x', ARGS, ARGS],
        ['{"a":', '{"a":', '"x"}', '"x"}'],
        ['{"a":', '"x"}', '"x"}'],
        ["{", '"a":', '"a":', '"x"}'],
        *([blank, '{"a":', '"x"}'] for blank in ("{}", '""', "null", "{ }")),
        *(['{"a":', '"x"}', blank] for blank in ("{}", '""', "null")),
        ["{", "}", ARGS],
        ["{}" + ARGS],
        [json.dumps(ARGS)],
        [json.dumps(ARGS)] * 2,
        list(json.dumps(ARGS)),
    ],
    ids=repr,
)
def test_restated_arguments_arrive_once(read_pieces, pieces):
    assert read_pieces(pieces) == [("f", ARGS)]


def test_a_restatement_may_order_its_keys_otherwise(read_pieces):
    assert read_pieces(['{"a":1,', '"b":2}', '{"b":2.0,"a":1}']) == [("f", '{"a":1,"b":2}')]


@pytest.mark.parametrize(
    "pieces",
    [
        ['{"a":', ARGS, "}"],
        ['{"a":', '{"a":', '{"a":', "1", "}", "}", "}"],
        ['{"a":', "{}", "}"],
        ['{"a":', "null", ',"b":', '""', "}"],
        ['{"a":"', "{}", "x", "x", "\\", '"', '"}'],
        ['{"a":[', '"x",', '"x",', "1]}"],
        ["{", "}"],
        [ARGS[:-1], ",}"],
    ],
    ids=repr,
)
def test_arguments_that_only_look_restated_survive(read_pieces, pieces):
    assert read_pieces(pieces) == [("f", "".join(pieces))]


@pytest.mark.parametrize("blank", ["", "null", '""', "{}{}"])
def test_no_arguments_are_an_empty_object(read_pieces, blank):
    assert read_pieces([blank]) == [("f", "{}")]


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        (['{"input":"a', 'b"}', '{"input": "ab"}'], "ab"),
        (["{}", '{"input":"a', '{"input":"ab"}'], "ab"),
        ([json.dumps('{"input":"ab"}')], "ab"),
        (['{"input":"a', '\nb\\q\\n"}'], "a\nb\\q\n"),
        (['{"input":"a","input":"b"}'], "a"),
        ([" ", "bare", " text"], " bare text"),
    ],
    ids=repr,
)
def test_custom_input_agrees_with_its_deltas(read_pieces, pieces, text):
    assert read_pieces(pieces, "patch") == [("patch", text)]


def test_a_restated_tool_search_keeps_its_query(read_pieces):
    assert read_pieces(["{}", ARGS, ARGS], "tool_search") == [(None, {"a": "x"})]


def test_ordinary_fragments_are_forwarded_at_once(codec):
    chat = codec()
    chat.write(tools=TOOLS)
    for index, name in enumerate(("f", "read", "undeclared")):
        chat.reply.feed(sse(chunk(fragment(index, name, name, "{}"))), False)
        for piece in ("{", '"a":', '{"b', '":"', "x", "x", '"}', "}"):
            sent = chat.reply.feed(sse(chunk(fragment(index, arguments=piece))), False)
            assert json.loads(sent.split(b"data: ")[-1])["delta"] == piece


FIRST = fragment(0, "c", "f", ARGS)


@pytest.mark.parametrize(
    "deltas",
    [
        *(
            [FIRST, fragment(index, call_id, name, ARGS)]
            for index in (0, None)
            for call_id in ("c", None)
            for name in ("f", None)
        ),
        [FIRST, fragment(1, "c", "f", ARGS)],
        [FIRST, fragment(1, None, None, ARGS)],
        [
            FIRST,
            fragment(1, "c", "f"),
            fragment(1, arguments='{"a": '),
            fragment(1, "", "", '"x"}'),
        ],
        [fragment(0, None, "f", ARGS)] * 2,
        [fragment(None, None, "f", ARGS)] * 2,
        [fragment(0, "c", "f", ""), fragment(1, "c", "f", ARGS)],
        [fragment(0, "c", "f", '{"a":'), fragment(1, "c", "f", ARGS)],
        [fragment(0, "c", "f", '{"a":'), fragment(1, "c", "f", '"x"}')],
        [fragment(0, "c", "f", '{"a":'), fragment(1, None, None, '"x"}')],
        [fragment(0, "c", "f", '{"a":'), fragment(0, "d", "f", '"x"}')],
        [
            {"function_call": {"name": "f", "arguments": '{"a":'}},
            {"function_call": {"arguments": '"x"}'}},
        ],
        [FIRST | {"function_call": {"name": "f", "arguments": ARGS}}],
    ],
)
def test_a_repeated_chunk_is_one_call(codec, deltas):
    assert made(codec().read(chat_stream(*deltas), tools=TOOLS)) == [("f", ARGS)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((0, "c", "f", ARGS), (1, "d", "f", ARGS)),
        ((0, "c", "f", ARGS), (0, "d", "f", ARGS)),
        ((0, None, "f", ARGS), (1, None, "f", ARGS)),
        ((0, "c", "f", ARGS), (0, "c", "f", NESTED)),
        ((0, "c", "f", ARGS), (1, "c", "f", NESTED)),
        ((0, "c", "f", '{"a":1}'), (0, "c", "f", '{"a":true}')),
        ((0, "c", "f", ARGS), (0, "c", "g", ARGS)),
        ((0, None, "read", ARGS), (0, None, "read_file", ARGS)),
    ],
    ids=repr,
)
def test_two_calls_stay_two_even_when_each_is_repeated(codec, first, second):
    stream = chat_stream(*(fragment(*call) for call in (first, second, first, second)))
    response = codec().read(stream, tools=TOOLS)
    assert made(response) == [first[2:], second[2:]]
    assert len({item["call_id"] for item in response["output"]}) == 2


@pytest.mark.parametrize("call_id", ["c", None, "regenerated"])
@pytest.mark.parametrize("streamed", [ARGS, '{"a":', None])
def test_the_last_chunks_message_adds_only_what_is_missing(codec, call_id, streamed):
    message = {"content": "Hello", "reasoning": "hm", **fragment(None, call_id, "f", ARGS)}
    deltas = [{"reasoning": "hm"}, "Hel", "lo", fragment(0, "c", "f", streamed)] * bool(streamed)
    last = {"choices": [{"delta": {}, "message": message, "finish_reason": "tool_calls"}]}
    response = codec().read(sse(*map(chunk, deltas), last), tools=TOOLS)
    assert [item["type"] for item in response["output"]] == [
        "reasoning",
        "message",
        "function_call",
    ]
    assert (text_of(response), made(response)) == ("Hello", [("f", ARGS)])


@pytest.mark.parametrize(("ids", "count"), [("cc", 1), ("cd", 2), ((None, None), 2)])
def test_calls_in_a_whole_body(codec, ids, count):
    calls = [fragment(0, call_id, "f", ARGS)["tool_calls"][0] for call_id in ids]
    body = {"choices": [{"message": {"tool_calls": calls}, "finish_reason": "tool_calls"}]}
    assert made(codec().read(json.dumps(body).encode())) == [("f", ARGS)] * count


@pytest.mark.parametrize(
    ("blocks", "count"),
    [
        ([use(0, given={"a": "x"})], 1),
        ([use(0, '{"a":', '"x"}', given={"a": "x"})], 1),
        ([use(0, ARGS, given={"a": ""})], 1),
        ([use(0, "{}", given={"a": "x"})], 1),
        ([use(0, ARGS), use(0, ARGS)], 1),
        ([use(0, ARGS), use(1, given={"a": "x"})], 1),
        ([use(0, ARGS), use(1, ARGS, call_id="d")], 2),
    ],
)
def test_messages_blocks(codec, blocks, count):
    response = codec("messages").read(messages_stream(*blocks, stop="tool_use"))
    assert made(response) == [("f", ARGS)] * count


def test_chats_own_custom_calls_keep_their_input(codec):
    pieces = {"name": "patch", "input": '{"a":'}, {"input": '"x"}'}
    deltas = ({"tool_calls": [{"index": 0, "type": "custom", "custom": one}]} for one in pieces)
    assert made(codec().read(chat_stream(*deltas), tools=TOOLS)) == [("patch", ARGS)]


@pytest.mark.parametrize(
    ("pieces", "name"),
    [
        ([("read_", ""), ("file", ARGS)], "read_file"),
        ([("read", ""), ("_file", ""), (None, ARGS)], "read_file"),
        ([("list_", '{"a":'), ("dir", '"x"}')], "list_dir"),
        ([("list_", ARGS), ("dir", "")], "list_dir"),
        ([("read", '{"a":'), ("_file", '"x"}')], "read_file"),
        ([("re", ""), ("read", ""), ("read_file", ARGS)], "read_file"),
        ([("read_", ""), ("file", ""), ("read_file", ARGS)], "read_file"),
        ([("read", ""), ("read", '{"a":'), ("read", '"x"}')], "read"),
        ([("un", ""), ("known", ARGS)], "unknown"),
        ([("read_", ARGS)], "read_"),
    ],
    ids=repr,
)
def test_a_split_name_is_joined(codec, pieces, name):
    stream = chat_stream(*(fragment(0, "c", *piece) for piece in pieces))
    assert made(codec().read(stream, tools=TOOLS)) == [(name, ARGS)]
    if pieces[0] != ("read", '{"a":'):  # a declared name with arguments is announced at once
        events = events_of(codec().stream(stream, tools=TOOLS))
        assert {event["item"]["name"] for event in events if "item" in event} == {name}


@pytest.mark.parametrize(
    ("given", "namespace", "name"),
    [
        *((given, "ns", "only") for given in ("only", "ns.only", "functions.ns.only", "NS__Only")),
        ("other.both", "other", "both"),
        ("both", None, "both"),
        ("g", None, "g"),
        ("functions.g", None, "g"),
        ("mixed", None, "Mixed"),
        (" f\n", None, "f"),
        ("elsewhere.f", None, "elsewhere.f"),
    ],
)
def test_a_name_resolves_when_exactly_one_tool_fits(codec, given, namespace, name):
    streams = {"chat": on_chat([ARGS], given), "messages": messages_stream(use(0, name=given))}
    for protocol, stream in streams.items():
        [item] = codec(protocol).read(stream, tools=TOOLS)["output"]
        assert (item.get("namespace"), item["name"]) == (namespace, name)
