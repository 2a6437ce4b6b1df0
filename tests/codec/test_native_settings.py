"""What a native route takes from the request's own items and from its quirks."""

import pytest

from respgate import profiles
from tests.support.native_streams import good_events
from tests.support.wire import WEATHER, call, native_message, native_stream, say, sse

NAMESPACE = {"type": "namespace", "name": "tools", "description": "d", "tools": [WEATHER]}


@pytest.mark.parametrize("profile", profiles.names())
@pytest.mark.parametrize("overrides", [{}, {"rejects": ["user"]}])
def test_only_openai_and_azure_pair_loosely(profile, overrides):
    quirks = profiles.resolve(profiles.quirk_names("responses", profile, "m"), overrides)
    assert quirks.strict_pairing == (profile not in ("openai", "azure"))


@pytest.mark.parametrize("name", ["weather", "tools__weather"])
@pytest.mark.parametrize(
    "declaration",
    [
        {"type": "additional_tools", "role": "developer", "tools": [NAMESPACE]},
        {"type": "tool_search_output", "call_id": "s", "tools": [NAMESPACE]},
        {"type": "configuration_update", "tools": {"add": [{"definition": NAMESPACE}]}},
    ],
)
def test_a_namespace_that_an_item_declares_is_restored(codec, declaration, name):
    events = sse(*good_events(call("c", name, id="fc_1")))
    [item] = codec("responses").read(events, say("user", "q"), declaration)["output"]
    assert (item["namespace"], item["name"]) == ("tools", "weather")


def test_output_is_counted_without_its_escapes(codec):
    native, text = codec("responses"), '応答\n"😀"'
    native.read(native_stream(native_message(text)))
    assert native.reply.outcome().output_bytes == len(text.encode())
