"""An agent's loop on the anthropic and openai SDKs' stream helpers, on every protocol."""

import json

import anthropic
import openai
import pytest

from tests.support.clients import CHAT_WEATHER, MESSAGES_WEATHER, claude
from tests.support.gateway import PROTOCOLS
from tests.support.upstream import Say, overflow, returned_thoughts
from tests.support.wire import say

every_protocol = pytest.mark.parametrize("model", PROTOCOLS)


class Loop:
    """Runs calls until the model answers. After an overflow it goes on from a summary."""

    def __init__(self, gateway, model):
        self.gateway, self.model = gateway, model
        self.history, self.cities = [say("user", "Weather?")], []

    def run(self):
        while True:
            try:
                if answer := self.turn():
                    return answer
            except (anthropic.BadRequestError, openai.BadRequestError) as error:
                assert self.is_overflow(error), error
                self.history.append(say("user", "Summarise."))
                self.history = [say("user", self.turn())]

    def weather(self, city):
        self.cities.append(city)
        return f"Mild in {city}"


class MessagesLoop(Loop):
    """Sends each reply's blocks back as the helper assembled them."""

    def is_overflow(self, error):
        return "prompt is too long" in error.body["error"]["message"]

    def turn(self):
        with claude(self.gateway).messages.stream(
            model=self.model,
            max_tokens=8192,
            thinking={"type": "enabled", "budget_tokens": 4096},
            messages=self.history,
            tools=[MESSAGES_WEATHER],
        ) as stream:
            message = stream.get_final_message()
        if message.stop_reason != "tool_use":
            return message.content[-1].text
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": self.weather(**block.input)}
            for block in message.content
            if block.type == "tool_use"
        ]
        self.history += say("assistant", *message.content), say("user", *results)


class ChatLoop(Loop):
    """Sends each reply's message back as the helper assembled it."""

    def is_overflow(self, error):
        return error.code == "context_length_exceeded"

    def turn(self):
        with self.gateway.sdk().chat.completions.stream(
            model=self.model, reasoning_effort="low", messages=self.history, tools=[CHAT_WEATHER]
        ) as stream:
            [choice] = stream.get_final_completion().choices
        if choice.finish_reason != "tool_calls":
            return choice.message.content
        self.history.append(choice.message)
        for call in choice.message.tool_calls:
            content = self.weather(**json.loads(call.function.arguments))
            self.history.append({"role": "tool", "tool_call_id": call.id, "content": content})


def calling(*cities, thought):
    calls = [("weather", {"city": city}) for city in cities]
    return Say("Looking.", calls, thought, finish="tool_calls")


@every_protocol
@pytest.mark.parametrize("client", [MessagesLoop, ChatLoop])
def test_a_loop_thinks_overflows_compacts_and_goes_on(gateway, upstream, client, model):
    upstream.script(
        calling("Oslo", "東京", thought="first"),
        calling("Lima", thought="second"),
        overflow(model),
        Say("Three are mild."),
        calling("Cairo", thought="third"),
        Say("All done."),
    )
    loop = client(gateway, model)
    assert loop.run() == "All done." and loop.cities == ["Oslo", "東京", "Lima", "Cairo"]
    _, second, refused, _, resumed, last = upstream.requests
    assert returned_thoughts(second) == ["first"]
    assert returned_thoughts(refused) == ["first", "second"]
    assert returned_thoughts(last) == ["third"]
    assert "Mild in Lima" in json.dumps(refused) and "Three are mild." in json.dumps(resumed)
