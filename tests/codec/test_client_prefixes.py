"""A longer Messages or Chat history keeps the shorter one as its prefix upstream."""

import random

import pytest

from respgate.codec.refusal import Refusal
from tests.support import generate_clients
from tests.support.translation import Translation
from tests.support.wire import say


def unmarked(value):
    if isinstance(value, list):
        return [*map(unmarked, value)]
    if not isinstance(value, dict):
        return value
    markers = ("cache_control", "prompt_cache_breakpoint")
    return {name: unmarked(inner) for name, inner in value.items() if name not in markers}


@pytest.mark.parametrize(
    ("client", "route"),
    [
        ("messages", ("chat", "generic", "m")),
        ("messages", ("chat", "mistral", "m")),
        ("messages", ("responses", "generic", "m")),
        ("messages", ("responses", "openai", "gpt-5.6")),
        ("chat", ("messages", "anthropic", "claude-opus-5-5")),
        ("chat", ("responses", "openai", "gpt-5.6")),
    ],
)
def test_a_later_turn_changes_nothing_before_it_though_the_markers_move(engine, client, route):
    translation, compared = Translation(engine, client, *route), 0
    for seed in range(200):
        request = generate_clients.request(random.Random(seed), client, ["foreign"])
        history = request.get("messages", [])
        turns = [n for n, message in enumerate(history) if message["role"] == "assistant"]
        if len(turns) < 2:
            continue
        history[turns[-1] : turns[-1]] = say("user", "Go on."), say("assistant", "Yes.")
        try:
            shorter = translation.write(request | {"messages": history[: turns[-1] + 1]})
            longer = translation.write(unmarked(request))
        except Refusal:
            continue
        before, after = (unmarked(b.get("messages") or b["input"]) for b in (shorter, longer))
        assert after[: len(before)] == before, seed
        assert unmarked(longer.get("system")) == unmarked(shorter.get("system"))
        compared += 1
    assert compared > 40
