"""Upstream replies of any size, in each shape that could cost a gateway more than its length."""

import json
from collections.abc import Callable
from typing import NamedTuple

from tests.support import wire

LINE = 'He said, "the café is open", and went in.\n'
_DELTA = 4000
CUSTOM = {"type": "custom", "name": "patch"}


def prose(size):
    return (LINE * (size // len(LINE) + 1))[:size]


def _repeated(event, size):
    """`event` makes one from a delta. They hold `size` characters between them."""
    return [wire.sse(event(prose(_DELTA)))] * (size // _DELTA)


def _chat(*pieces, finish="stop"):
    return [*pieces, wire.chat_stream(finish=finish)]


def _inside_string(text):
    return json.dumps(text, ensure_ascii=False)[1:-1]


def chat_text(size):
    return _chat(*_repeated(wire.chunk, size))


def chat_tokens(size):
    return _chat(*[wire.sse(wire.chunk("word")) * 1000] * (size // 4000))


def chat_reasoning(size):
    return _chat(*_repeated(lambda text: wire.chunk({"reasoning_content": text}), size))


def chat_details(size):
    def event(text):
        return wire.chunk({"reasoning_details": [{"type": "reasoning.text", "text": text}]})

    return _chat(*_repeated(event, size))


def _then_text(pieces):
    """The reasoning is sealed while the reply is still being read."""
    return lambda size: _chat(*pieces(size)[:-1], wire.sse(wire.chunk("So.")))


def chat_arguments(size, name="weather", member="city"):
    def event(text, *opening):
        return wire.chunk(wire.fragment(0, *opening, arguments=text))

    middle = _repeated(lambda text: event(_inside_string(text)), size)
    first, last = wire.sse(event(f'{{"{member}":"', "c", name)), wire.sse(event('"}'))
    return _chat(first, *middle, last, finish="tool_calls")


def chat_custom_input(size):
    return chat_arguments(size, "patch", "input")


def chat_shell(size):
    first, *middle, _, end = chat_arguments(size)
    first = wire.sse(wire.chunk(wire.fragment(0, "c", "shell", '{"commands":["')))
    return [first, *middle, wire.sse(wire.chunk(wire.fragment(arguments='"]}'))), end]


def chat_shell_calls(size):
    arguments = json.dumps({"commands": ["a"] * 32})
    calls = (wire.fragment(n, f"c{n}", "shell", arguments) for n in range(size // 2000))
    return _chat(wire.sse(*map(wire.chunk, calls)), finish="tool_calls")


def chat_logprobs(size):
    token, event = {"token": "word", "logprob": -0.5, "bytes": [*b"word"]}, wire.chunk("word")
    event["choices"][0]["logprobs"] = {"content": [token | {"top_logprobs": [token] * 5}]}
    return _chat(*[wire.sse(event) * 100] * (size // 40_000))


def chat_calls(size):
    calls = (wire.fragment(n, f"c{n}", "weather", "{}") for n in range(size // 200))
    return _chat(wire.sse(*map(wire.chunk, calls)), finish="tool_calls")


def chat_items(size):
    pair = wire.sse(wire.chunk({"reasoning_content": "Hm."}), wire.chunk("So."))
    return _chat(pair * (size // 400))


def chat_event(size):
    return _chat(wire.sse(wire.chunk(prose(size))))


def chat_dense(size):
    return _chat(wire.sse(wire.chunk("Hi."))[:-3] + b',"x":[%b0]}\n\n' % (b"0," * (size // 2)))


def chat_whole(size):
    choice = {"message": {"role": "assistant", "content": prose(size)}, "finish_reason": "stop"}
    return [json.dumps({"model": "m", "choices": [choice], "usage": wire.USAGE}).encode()]


def _messages(start, kind, member, size):
    def event(text):
        return wire.block(0, start, {"type": kind, member: text})[1]

    events = wire.messages_stream(wire.block(0, start)).split(b"\n\n")
    return [b"\n\n".join([*events[:2], b""]), *_repeated(event, size), b"\n\n".join(events[2:])]


def messages_text(size):
    return _messages({"type": "text", "text": ""}, "text_delta", "text", size)


def messages_signature(size):
    return _messages({"type": "thinking", "thinking": "Hm."}, "signature_delta", "signature", size)


def native_text(size):
    size -= size % _DELTA
    whole = wire.native_stream(wire.native_message(prose(_DELTA) * (size // _DELTA)))
    events = [event + b"\n\n" for event in whole.split(b"\n\n")[:-1]]
    delta = json.loads(events[3][6:])
    return [*events[:3], *_repeated(lambda text: delta | {"delta": text}, size), *events[4:]]


def native_items(size):
    items = (wire.native_message("So.", f"msg_{n}") for n in range(size // 1000))
    return [wire.native_stream(*items)]


def native_restatements(size):
    """Each of many short events speaks of a long call."""
    item = wire.call("c", arguments="", id="fc")
    place = {"item_id": "fc", "output_index": 0}
    kind, arguments = "response.function_call_arguments", json.dumps({"city": prose(size // 2)})
    return [
        wire.sse({"type": "response.output_item.added", "output_index": 0, "item": item}),
        wire.sse({"type": f"{kind}.delta", **place, "delta": arguments}),
        wire.sse({"type": f"{kind}.done", **place, "arguments": "?"}) * (size // 400),
        wire.sse({"type": "response.completed", "response": wire.native_response([])}),
    ]


class Shape(NamedTuple):
    """A reply, and the request that gets it."""

    pieces: Callable[[int], list[bytes]]
    model: str = "chat"
    client: str = "responses"
    fields: dict = {}
    is_text: bool = True  # its size is that of its output

    def request(self):
        """The path and the body."""
        body = {"model": self.model, "stream": True} | self.fields
        if self.client == "responses":
            tools = [wire.WEATHER, CUSTOM]
            return "/v1/responses", {"input": "hi", "store": False, "tools": tools} | body
        path = "/v1/messages" if self.client == "messages" else "/v1/chat/completions"
        return path, {"messages": [wire.say("user", "hi")], "max_tokens": 100} | body


_WHOLE = {"stream": False}
_SHELL = {"tools": [{"type": "shell"}]}
SHAPES = {
    "text": Shape(chat_text),
    "text, stored": Shape(chat_text, fields={"store": True}),
    "tokens": Shape(chat_tokens),
    "reasoning": Shape(chat_reasoning),
    "reasoning details": Shape(chat_details),
    "reasoning, then text": Shape(_then_text(chat_reasoning)),
    "details, then text": Shape(_then_text(chat_details)),
    "arguments": Shape(chat_arguments),
    "custom input": Shape(chat_custom_input),
    "shell": Shape(chat_shell, fields=_SHELL),
    "many shell calls": Shape(chat_shell_calls, fields=_SHELL, is_text=False),
    "log probabilities": Shape(chat_logprobs, fields={"top_logprobs": 5}, is_text=False),
    "many calls": Shape(chat_calls, is_text=False),
    "many items": Shape(chat_items, fields={"tools": []}, is_text=False),
    "one event": Shape(chat_event),
    "dense event": Shape(chat_dense, is_text=False),
    "unstreamed": Shape(chat_whole, fields=_WHOLE),
    "Messages text": Shape(messages_text, "messages"),
    "Messages signature": Shape(messages_signature, "messages"),
    "Responses text": Shape(native_text, "responses"),
    "Responses items": Shape(native_items, "responses", is_text=False),
    "Responses restatements": Shape(native_restatements, "responses", is_text=False),
    "text to Messages": Shape(chat_text, client="messages"),
    "arguments to Messages": Shape(chat_arguments, client="messages"),
    "reasoning to Messages": Shape(chat_reasoning, client="messages"),
    "calls to Messages": Shape(chat_calls, client="messages", is_text=False),
    "one event to Messages": Shape(chat_event, client="messages"),
    "unstreamed to Messages": Shape(chat_whole, client="messages", fields=_WHOLE),
    "text to Chat": Shape(messages_text, "messages", "chat"),
    "direct Messages": Shape(messages_text, "messages", "messages"),
    "direct Chat details": Shape(chat_details, client="chat"),
    "direct Chat event": Shape(chat_event, client="chat"),
    "direct Chat unstreamed": Shape(chat_whole, client="chat", fields=_WHOLE),
}
