"""Which changes a refusal leads to, and how long they are remembered."""

import json
import time

import msgspec
import pytest

from respgate.gateway.routing.learning import BodySettings, Learned, Lesson
from respgate.gateway.routing.wordings import Unsupported
from tests.support.codec import dialect_for


def after(refusal, body):
    """The body that is sent next, or None if there is no retry."""
    members = msgspec.json.decode(json.dumps(body), type=dict[str, msgspec.Raw])
    settings = BodySettings(members, dialect_for("chat", "generic", "m"), 0)
    if not (lesson := settings.lesson_from(refusal, [])):
        return None
    settings.apply(lesson)
    return json.loads(msgspec.json.encode(members))


@pytest.mark.parametrize(
    ("asked", "listed", "sent"),
    [
        ("minimal", "none low high", "low"),
        ("max", "high low xhigh", "xhigh"),
        ("none", "", "low"),
        ("xhigh", "", "high"),
        ("low", "high none", "high"),
        ("high", "none or default", None),
    ],
)
def test_the_nearest_effort(asked, listed, sent):
    refusal = Unsupported("effort", True, tuple(listed.split()))
    assert after(refusal, {"reasoning_effort": asked}).get("reasoning_effort") == sent


def test_a_nested_setting_leaves_its_neighbours():
    form = {"format": {"type": "json_schema", "schema": {"description": "x" * 9000}}}
    assert after(Unsupported("verbosity"), {"text": form | {"verbosity": "low"}}) == {"text": form}
    assert after(Unsupported("reasoning_effort"), {"reasoning": {"effort": "low"}}) == {}
    assert after(Unsupported("output_config"), {"output_config": {"effort": "low"}}) == {}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "x") for name in ("messages", "tools", "tool_choice", "response_format", "stop")),
        *((name, 5) for name in ("max_tokens", "max_completion_tokens", "n")),
        *(("temperature", value) for value in (7, -1, True, "1", None, [], 10**400)),
        ("parallel_tool_calls", False),
        ("store", False),
        ("reasoning_effort", "bogus"),
        ("reasoning", "high"),
        ("reasoning", {" x": 1}),  # "Unknown parameter: 'reasoning. x'."
        ("user", "Unknown parameter: user. "),
        ("output_config", {"effort": "low", "format": {}}),
    ],
    ids=lambda value: str(value)[:24],
)
def test_content_guarantees_and_mistakes_stay(name, value):
    assert after(Unsupported(name), {name: value}) is None


def test_lessons_are_bounded_and_expire(monkeypatch, caplog):
    learned = Learned("up/m")
    for headers in range(500):
        learned.add(Lesson("top_p", "", "", 0, headers))
    assert (len(learned.current()), len(caplog.records)) == (64, 1)
    later = time.monotonic() + 3601
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert learned.current() == []
