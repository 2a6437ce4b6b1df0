import resource

import pytest

from tests.support.checks import check_order, events_of
from tests.support.gateway import PROTOCOLS
from tests.support.upstream import Say
from tests.support.wire import WEATHER


@pytest.mark.parametrize(
    ("model", "name"), [*((one, "weather") for one in PROTOCOLS), ("chat", "shell")]
)
def test_a_call_is_not_handed_over_if_its_response_cannot_be_stored(start, upstream, model, name):
    gateway = start(server={"access_log": False})
    upstream.default = Say("Looking.", [(name, {"commands": ["ls"]})])
    tools = [WEATHER, {"type": "shell"}]
    assert gateway.ask(model=model, stream=True, tools=tools)["status"] == "completed"
    resource.prlimit(gateway.workers[0], resource.RLIMIT_FSIZE, (1024, 1024))
    events = events_of(gateway.post(model=model, stream=True, tools=tools).content)
    assert check_order(events)["error"]["code"] == "storage_unavailable"
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert [item["type"] for item in done] == ["message"]
