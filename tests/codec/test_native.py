from tests.support.checks import events_of
from tests.support.codec import TRACE_ID
from tests.support.wire import call, native_message, native_stream, say, sse


def test_unknown_fields_items_and_hosted_tools_pass_through(codec):
    items = [say("user", {"type": "novel_part"}), {"type": "novel_item", "x": [1]}]
    fields = {"tools": [{"type": "web_search"}, {"type": "novel_tool"}], "novel": {"a": 1}}
    ours = {
        "model": "m",
        "store": False,
        "stream": True,
        "include": ["reasoning.encrypted_content"],
    }
    assert codec("responses").write(*items, **fields, store=True) == ours | fields | {
        "input": items
    }


def test_unknown_events_pass_through_under_our_id_and_name(codec):
    item = {"type": "web_search_call", "id": "ws_1", "novel": 1}
    queued = {"type": "response.queued", "response": {"id": "resp_up"}}
    stream = codec("responses").stream(
        sse(queued, {"type": "acme:event", "x": 1}) + native_stream(item, novel=2)
    )
    events = events_of(stream)
    assert b"resp_up" not in stream and b"theirs" not in stream
    assert events[2] == {"type": "acme:event", "sequence_number": 2, "x": 1}
    expected = {"id": f"resp_{TRACE_ID}", "model": "public", "output": [item], "novel": 2}
    assert {key: events[-1]["response"][key] for key in expected} == expected


def test_ids_go_with_the_foreign_reasoning_that_they_came_with(codec):
    foreign = {"type": "reasoning", "id": "rs_1", "encrypted_content": "x"}
    body = codec("responses").write(
        foreign, native_message("a", "msg_1"), say("user", "q"), native_message("b", "msg_2")
    )
    assert [item.get("id") for item in body["input"]] == [None, None, "msg_2"]


def test_a_cut_call_is_not_done_whatever_the_upstream_says(codec):
    stream = native_stream(call("c", arguments='{"a', id="fc_1", status="completed"))
    assert codec("responses").read(stream)["status"] == "incomplete"
    assert b"output_item.done" not in codec("responses").stream(stream)
