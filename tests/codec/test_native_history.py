"""No single item makes a native upstream refuse a conversation."""

import pytest

from tests.support.native_streams import good_events, reasoning
from tests.support.wire import IMAGE, call, result, say, sse, text_part

ASK = say("user", "q")
UNPAIRED = {"type": "function_call_output", "name": "timer", "output": "rang"}
ABORTED = "aborted: this call has no result"


def as_user(*parts):
    return {"type": "message", **say("user", text_part("Result of an earlier tool call:"), *parts)}


@pytest.mark.parametrize("profile", ["deepseek", "generic"])
def test_a_result_with_no_call_id_becomes_user_text(codec, profile):
    native = codec("responses", profile)
    assert native.write(ASK, UNPAIRED)["input"] == [ASK, as_user(text_part("rang"))]
    assert native.repaired == ["stray_result"]


@pytest.mark.parametrize("profile", ["openai", "azure"])
def test_what_openai_accepts_is_unchanged(codec, profile):
    late = call("d", arguments="{", **{"async": True})
    items = [ASK, UNPAIRED, call("c"), late, say("developer", "x"), result("c"), result("c", "2")]
    native = codec("responses", profile)
    assert (native.write(*items)["input"], native.repaired) == (items, [])


@pytest.mark.parametrize("profile", ["deepseek", "openai"])
def test_unpaired_calls_and_results_are_repaired_and_the_prefix_is_kept(codec, profile):
    native, items = codec("responses", profile), [ASK, result("gone", [IMAGE]), call("c")]
    sent = native.write(*items)["input"]
    assert sent == [ASK, as_user(IMAGE), call("c"), result("c", ABORTED)]
    assert native.repaired == ["stray_result", "missing_result"]
    assert native.write(*items, ASK, call("c"), result("c"))["input"][:4] == sent


def test_results_move_next_to_their_calls(codec):
    hook, calls = say("developer", "x"), [call("a"), call("b")]
    sent = codec("responses").write(*calls, hook, result("b"), result("a"), result("a", "more"))
    assert sent["input"] == [*calls, result("b"), result("a"), hook, as_user(text_part("more"))]


def test_ids_arguments_and_outputs_are_made_to_fit(codec):
    native, long = codec("responses"), "x" * 65
    custom = {"type": "custom_tool_call", "call_id": "p", "name": "patch", "input": ""}
    sent = native.write(
        *(call("c", arguments='{"cut'), result("c", {"a": 1})),
        *(call("c", arguments={"a": 1}), result("c", None)),
        *(call(long), result(long), custom, result("p")),
    )["input"]
    ids = [item["call_id"] for item in sent]
    assert ids[::2] == ids[1::2] and len(set(ids)) == 4 and long not in ids
    assert [sent[0]["arguments"], sent[2]["arguments"]] == ["{}", '{"a":1}']
    assert [sent[1]["output"], sent[3]["output"]] == ['{"a":1}', ""]
    assert sent[-1]["type"] == "custom_tool_call_output"
    assert native.repaired == ["bad_arguments", "bad_result", "call_id"]


@pytest.mark.parametrize("kept", [("id", "summary"), ("summary",), ()])
def test_plain_reasoning_is_restored_from_its_seal(codec, kept):
    native, item = codec("responses"), reasoning(summary="plan", text="thought")
    sealed = native.read(sse(good_events(item)[-1]))["output"][0]
    replayed = {key: sealed[key] for key in ("type", "encrypted_content", *kept)}
    assert native.write(replayed)["input"] == [item]


def test_a_signature_goes_back_under_the_id_that_it_came_with(codec):
    native, item = codec("responses"), reasoning(encrypted_content="theirs")
    events = good_events(item)
    events[1]["item"] = reasoning("rs_first")
    [sealed] = native.read(sse(*events))["output"]
    assert sealed["id"] == "rs_first" and native.write(sealed)["input"] == [item]


def test_reasoning_that_the_first_release_sealed_still_opens(codec):
    item = reasoning(
        text="thought",
        encrypted_content="rg1r.1oSxCU6P8wdw0knDwjT_1_Iiskuude-nZzeIoV-YBDlPfv_59IRiHVxC5nKGba6pbY4tWBgfcEeM-TIwp8_Jt6p6GaP6dgx5H5opVeGbCLk",
    )
    assert codec("responses").write(item)["input"] == [item | {"encrypted_content": "theirs"}]


def test_stream_id_is_not_sent_upstream(codec):
    assert "stream_id" not in codec("responses").write(stream_id="lane")
