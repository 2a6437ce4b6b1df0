"""What every reply to a Messages or Chat client must satisfy, and what its SDK makes of one."""

import functools
import json
from dataclasses import dataclass, field

import anthropic
import httpx2
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import TypeAdapter

_MESSAGES_EVENT = TypeAdapter(anthropic.types.RawMessageStreamEvent)
_DELTAS = {
    "text": ("text_delta", "citations_delta"),
    "thinking": ("thinking_delta", "signature_delta"),
    "tool_use": ("input_json_delta",),
}


@dataclass
class Answer:
    """A reply in no protocol's words. Each call is an id, a name and the text of its arguments."""

    text: str = ""
    calls: list = field(default_factory=list)
    reason: str = "error"
    tokens: tuple = (0, 0)  # of the whole prompt, and in all


def events_of(stream):
    *blocks, rest = stream.decode().split("\n\n")
    assert rest == ""
    events = []
    for block in blocks:
        name, _, data = block.rpartition("\n")
        assert data.startswith("data: ")
        events.append("[DONE]" if data == "data: [DONE]" else json.loads(data[6:]))
        assert not name or name == f"event: {events[-1]['type']}"
    return events


def _messages_tokens(usage):
    prompt = sum(count or 0 for name, count in usage.items() if name.endswith("input_tokens"))
    return prompt, prompt + usage["output_tokens"]


def _messages_stream(events):
    """One block is open at a time, and only a cut call's is never closed."""
    events = [event for event in events if event["type"] != "ping"]
    kinds, answer = [event["type"] for event in events], Answer()
    if kinds[-1] != "error":
        assert kinds[0] == "message_start" and kinds[-2:] == ["message_delta", "message_stop"]
        usage = events[0]["message"]["usage"] | events[-2]["usage"]
        answer.reason, answer.tokens = events[-2]["delta"]["stop_reason"], _messages_tokens(usage)
    block, index, arguments = None, -1, ""
    for event in events[1 : -1 if kinds[-1] == "error" else -2]:
        if event["type"] == "content_block_start":
            assert block is None
            block, index, arguments = event["content_block"], index + 1, ""
        elif event["type"] == "content_block_delta":
            assert event["delta"]["type"] in _DELTAS[block["type"]]
            answer.text += event["delta"].get("text", "")
            arguments += event["delta"].get("partial_json", "")
        else:
            assert event["type"] == "content_block_stop"
            if block["type"] == "tool_use":
                answer.calls.append((block["id"], block["name"], arguments or "{}"))
            block = None
        assert event["index"] == index
    assert block is None or answer.reason in ("error", "max_tokens", "refusal")
    return answer


def _messages_whole(message):
    blocks = message["content"]
    return Answer(
        "".join(block["text"] for block in blocks if block["type"] == "text"),
        [(b["id"], b["name"], json.dumps(b["input"])) for b in blocks if b["type"] == "tool_use"],
        message["stop_reason"],
        _messages_tokens(message["usage"]),
    )


def _chat_stream(chunks):
    """Calls count from zero, and one `finish_reason` follows all the output."""
    answer, calls = Answer(), []
    assert chunks[-1] == "[DONE]" or "error" in chunks[-1]
    for chunk in chunks[:-1]:
        if usage := chunk.get("usage"):
            answer.tokens = usage["prompt_tokens"], usage["total_tokens"]
        for choice in chunk["choices"]:
            assert answer.reason == "error"
            answer.reason = choice["finish_reason"] or "error"
            answer.text += choice["delta"].get("content") or choice["delta"].get("refusal") or ""
            for piece in choice["delta"].get("tool_calls") or ():
                given = piece.get("function") or piece["custom"]
                if piece["index"] == len(calls):
                    calls.append([piece["id"], given["name"], ""])
                assert piece["index"] >= 0
                calls[piece["index"]][2] += given.get("arguments") or given.get("input") or ""
    assert (answer.reason == "error") == (chunks[-1] != "[DONE]")
    answer.calls = [*map(tuple, calls)]
    return answer


def _chat_whole(completion):
    [choice], usage = completion["choices"], completion["usage"]
    message = choice["message"]
    given = ((c["id"], c.get("function") or c["custom"]) for c in message.get("tool_calls") or ())
    return Answer(
        (message["content"] or "") + (message.get("refusal") or ""),
        [(i, g["name"], g.get("arguments", g.get("input"))) for i, g in given],
        choice["finish_reason"],
        (usage["prompt_tokens"], usage["total_tokens"]),
    )


def check_reply(client, sent):
    """Checks the SDK's types and the order of events. Returns the `Answer`."""
    if sent.startswith(b"{"):
        body = json.loads(sent)
        if "error" in body:
            return Answer()
        (anthropic.types.Message if client == "messages" else ChatCompletion).model_validate(body)
        answer = (_messages_whole if client == "messages" else _chat_whole)(body)
    else:
        events = events_of(sent)
        for event in events:
            if event == "[DONE]" or "error" in event or event.get("type") == "ping":
                continue
            if client == "messages":
                _MESSAGES_EVENT.validate_python(event)
            elif '"type": "custom"' not in json.dumps(event):  # the SDK's chunk has no such call
                ChatCompletionChunk.model_validate(event)
        answer = (_messages_stream if client == "messages" else _chat_stream)(events)
    assert answer.calls or answer.reason not in ("tool_use", "tool_calls")
    assert len({call[0] for call in answer.calls}) == len(answer.calls)
    return answer


@functools.cache
def _claude():
    """A client that is answered with its first message."""

    def echo(request):
        stream = json.loads(request.content)["messages"][0]["content"]
        return httpx2.Response(200, text=stream, headers={"content-type": "text/event-stream"})

    http = httpx2.Client(transport=httpx2.MockTransport(echo), trust_env=False)
    return anthropic.Anthropic(base_url="http://127.0.0.1", api_key="none", http_client=http)


def accumulate(client, stream):
    """The message or completion that the SDK's stream helper builds."""
    if client == "messages":
        history = [{"role": "user", "content": stream.decode()}]
        with _claude().messages.stream(model="m", max_tokens=1, messages=history) as events:
            return events.get_final_message().to_dict(warnings=False)
    state = ChatCompletionStreamState()
    for chunk in events_of(stream)[:-1]:
        state.handle_chunk(ChatCompletionChunk.construct(**chunk))
    return state.current_completion_snapshot.to_dict(warnings=False)


def accumulated_answer(client, stream):
    return (_messages_whole if client == "messages" else _chat_whole)(accumulate(client, stream))
