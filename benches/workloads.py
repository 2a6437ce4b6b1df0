"""What the benchmark sends, and what its upstream answers. All of it is made from a fixed seed."""

import base64
import json
import random
from dataclasses import dataclass

from benches.clients import as_claude_code, as_opencode
from tests.support import wire

MARK = "THE-END"
_CODE = (
    *(
        "def",
        "return",
        "self",
        "value",
        "items",
        "for",
        "in",
        "if",
        "not",
        "None",
        "request",
        "=",
        "(x)",
    ),
    *(
        "import",
        "result",
        '"name"',
        "config.path",
        "# the",
        "error",
        "await",
        "index",
        "+=",
        "[0]",
        "len",
    ),
)
_JAPANESE = (
    "ゲートウェイ",
    "は",
    "応答",
    "を",
    "変換",
    "します。",
    "ツール",
    "の",
    "結果",
    "、",
    "確認",
)
_TOKENS = (" the", " gateway", " 応答", "\n", " stream")
_HEAD = {
    "id": "chatcmpl-8f2c1d9a7b",
    "created": 1760000000,
    "model": "m",
    "system_fingerprint": "fp_1",
}
_USAGE = {"prompt_tokens": 20, "completion_tokens": 200, "total_tokens": 220}


def compact(value):
    """JSON without spaces, as clients send it."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


@dataclass
class Workload:
    """A request, the upstream's reply to it, and how the load is applied."""

    request: dict
    reply: bytes
    connections: int = 16
    route: str = "chat"  # chat, tls, messages or responses
    client: str = "responses"  # or messages, chat, embeddings
    pause_ms: int = 0
    per: int = 1  # the cost is divided by this many tokens
    mark: str = MARK
    fails: bool = False  # the mark is that of an error
    websocket: bool = False
    searches: bool = False  # the gateway has a search engine
    setup: str = ""  # a method of `Server` that completes the request
    peers: tuple = ("relay", "switchyard")


def prose(rng, size, words=_CODE):
    """Indented lines of random words, about `size` bytes as JSON."""
    lines, total = [], 0
    while total < size:
        lines.append(
            "    " * rng.randint(0, 2) + " ".join(rng.choices(words, k=rng.randint(3, 12)))
        )
        total += len(compact(lines[-1]).encode())
    return "\n".join(lines)


def _tool(rng, number):
    properties = {f"field_{n}": {"type": "string", "description": prose(rng, 60)} for n in range(6)}
    schema = {
        "type": "object",
        "properties": properties,
        "required": ["field_0"],
        "additionalProperties": False,
    }
    return {
        "type": "function",
        "name": f"tool_{number}",
        "description": prose(rng, 750),
        "strict": False,
        "parameters": schema,
    }


def agent(calls=60, result_size=2700, argument_size=40, words=_CODE):
    """A coding agent's request: instructions, tools, and a history of calls and results."""
    rng = random.Random(calls)
    items = [{"type": "message", **wire.say("user", wire.text_part("Fix the failing test."))}]
    for number in range(calls):
        arguments = compact({"field_0": prose(rng, argument_size, words)})
        items.append(wire.call(f"call_{number}", f"tool_{number % 16}", arguments))
        items.append(wire.result(f"call_{number}", prose(rng, result_size, words)))
    tools = [_tool(rng, number) for number in range(16)]
    return {
        "instructions": prose(rng, 18_000, words),
        "tools": tools,
        "input": items,
        "stream": True,
        "store": False,
    }


def _chunk(delta, finish=None):
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    return compact(_HEAD | {"object": "chat.completion.chunk", "choices": [choice]})


def chat_stream(deltas, finish="stop"):
    """A Chat Completions stream of these deltas, with usage."""
    usage = compact(_HEAD | {"object": "chat.completion.chunk", "choices": [], "usage": _USAGE})
    opening = _chunk({"role": "assistant", "content": ""})
    return wire.sse(opening, *map(_chunk, deltas), _chunk({}, finish), usage, "[DONE]")


def tokens(count):
    """Pieces of text, the last of which marks a whole reply for the load generator."""
    return [*(_TOKENS[number % 5] for number in range(count - 1)), f" {MARK}"]


def messages_stream(count):
    """A Messages stream of `count` deltas."""
    deltas = ({"type": "text_delta", "text": token} for token in tokens(count))
    return wire.named(wire.messages_stream(wire.block(0, {"type": "text", "text": ""}, *deltas)))


def _native_stream(count, request):
    """As OpenAI sends it: three events repeat the instructions and the tools."""
    echo = {name: request[name] for name in ("instructions", "tools")}
    created, *events = wire.native_stream(
        wire.native_message("".join(tokens(count))), **echo
    ).split(b"\n\n")[:-1]
    opening = json.loads(created[6:])
    opening["response"] |= echo
    added, part, delta, *rest = (json.loads(event[6:]) | {"content_index": 0} for event in events)
    deltas = (
        delta | {"delta": token, "logprobs": [], "obfuscation": "x7Kq2"} for token in tokens(count)
    )
    whole = (opening, opening | {"type": "response.in_progress"}, added, part, *deltas, *rest)
    return wire.named(wire.sse(*(event | {"sequence_number": n} for n, event in enumerate(whole))))


def _whole_reply():
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": f"Hello there. {MARK}"},
        "finish_reason": "stop",
    }
    return compact(
        _HEAD | {"object": "chat.completion", "choices": [choice], "usage": _USAGE}
    ).encode()


def search_results():
    """A search engine's reply, as Tavily gives it."""
    rng = random.Random(3)
    pages = [
        {"url": f"https://example.com/{n}", "title": f"Page {n}", "content": prose(rng, 500)}
        for n in range(6)
    ]
    return compact({"results": pages}).encode()


def _search_round(number):
    call = wire.fragment(0, f"call_search{number}", "web_search", '{"query":"a test"}')
    return chat_stream([call], "tool_calls")


def image_request(size):
    """A request with one inline image of `size` bytes."""
    data = base64.b64encode(random.Random(0).randbytes(size)).decode()
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{data}"}
    return {
        "input": [{"type": "message", **wire.say("user", wire.text_part("What is this?"), image)}],
        "stream": True,
        "store": False,
    }


def _embeddings(inputs, dimensions, connections):
    rng = random.Random(inputs)
    vector = [rng.uniform(-0.1, 0.1) for _ in range(dimensions)]
    data = [{"object": "embedding", "index": n, "embedding": vector} for n in range(inputs)]
    usage = {"prompt_tokens": 125 * inputs, "total_tokens": 125 * inputs}
    reply = compact({"object": "list", "data": data, "model": "m", "usage": usage}).encode()
    request = {"input": [prose(rng, 500) for _ in range(inputs)]}
    return Workload(
        request, reply, connections, client="embeddings", mark="total_tokens", peers=("nginx",)
    )


def _other_clients(calls, deltas, connections, suffix=""):
    """The agent turn from a Messages and from a Chat client, on each protocol of upstream."""
    request, found = agent(calls), {}
    replies = {
        "chat": chat_stream({"content": token} for token in tokens(deltas)),
        "messages": messages_stream(deltas),
        "responses": _native_stream(deltas, request),
    }
    for client, as_sent in (("messages", as_claude_code), ("chat", as_opencode)):
        for route, reply in replies.items():
            peers = ("switchyard",)
            if client == route:
                peers += ("nginx",)
            elif (client, route) == ("messages", "chat"):
                peers += ("anthropic-proxy",)
            found[f"{client}-on-{route}{suffix}"] = Workload(
                as_sent(request, route), reply, connections, route, client, peers=peers
            )
    return found


def _from_shared(burst):
    found = {}
    for name, number in (("codex-first-turn", "01"), ("codex-long", "19"), ("codex-lite", "08")):
        for path in wire.SHARED.glob(f"clients/{number}-*.json"):
            found[name] = Workload(json.loads(path.read_text("utf-8"))["body"], burst)
    for name in ("deepseek-reasoning-tool-call", "ollama-qwen3-reasoning-tool-call"):
        for path in wire.SHARED.glob(f"recorded/chat/{name}.sse"):
            request = agent()
            request["tools"].append(wire.WEATHER)  # the tool that both recordings call
            workload = Workload(request, path.read_bytes(), mark="response.completed")
            found[f"recorded-{name.partition('-')[0]}"] = workload
    return found


def workloads():
    """Every workload, by name."""
    everyone = ("nginx", "relay", "switchyard", "litellm", "fallback")
    small, agent_request = {"input": "hi", "store": False}, agent()
    burst = chat_stream({"content": token} for token in tokens(200))
    paced = chat_stream({"content": token} for token in tokens(100))
    patch = compact({"field_0": prose(random.Random(1), 40_000) + MARK})
    fragments = [
        {"index": 0, "function": {"arguments": patch[n : n + 20]}} for n in range(0, len(patch), 20)
    ]
    fragments.insert(
        0,
        {
            "index": 0,
            "id": "call_1",
            "type": "function",
            "function": {"name": "tool_0", "arguments": ""},
        },
    )
    long_call = chat_stream(({"tool_calls": [fragment]} for fragment in fragments), "tool_calls")
    searching = agent_request | {"tools": [*agent_request["tools"], {"type": "web_search"}]}
    rounds = b"\f".join((_search_round(1), _search_round(2), burst))
    return {
        "live": Workload(agent_request, paced, 200, pause_ms=20, peers=everyone),
        "small": Workload(small, _whole_reply(), 32, peers=(*everyone, "bare")),
        "agent": Workload(agent_request, burst, peers=everyone),
        "paced": Workload(
            small | {"stream": True}, paced, 200, pause_ms=20, per=100, peers=everyone
        ),
        "agent-x10": Workload(agent(600), chat_stream({"content": t} for t in tokens(2000)), 4),
        "messages": Workload(
            agent_request, messages_stream(200), route="messages", peers=("switchyard",)
        ),
        "native": Workload(
            agent_request,
            _native_stream(200, agent_request),
            route="responses",
            peers=("switchyard",),
        ),
        "sealed": Workload(agent_request, burst, setup="with_sealed_reasoning", peers=()),
        "tls": Workload(agent_request, burst, route="tls", peers=()),
        "websocket": Workload(
            agent_request | {"type": "response.create"}, burst, websocket=True, peers=()
        ),
        "long-arguments": Workload(agent(60, 100, 4000), long_call),
        "small-items": Workload(agent(2000, 30, 20), burst, 8),
        "image": Workload(image_request(3 << 19), burst, 4),
        "japanese": Workload(agent(words=_JAPANESE), burst),
        "small-stored": Workload({"input": "hi"}, _whole_reply(), 32, peers=()),
        "agent-stored": Workload(agent_request | {"store": True}, burst, peers=("relay",)),
        "background": Workload(
            agent_request | {"store": True, "background": True}, burst, peers=()
        ),
        "background-paced": Workload(
            small | {"stream": True, "background": True}, paced, 200, pause_ms=20, per=100, peers=()
        ),
        "tool-offered": Workload(searching, burst, searches=True, peers=()),
        "tool-loop": Workload(searching, rounds, searches=True, peers=()),
        "chain-inline": Workload(agent(200), burst, 8),
        "chain": Workload(agent(200), burst, 8, setup="with_stored_chain", peers=()),
        "conversation": Workload(agent(200), burst, 8, setup="with_conversations", peers=()),
        "embeddings": _embeddings(1, 1536, 32),
        "embeddings-batch": _embeddings(256, 1536, 2),
        **_other_clients(60, 200, 16),
        **_other_clients(600, 2000, 4, "-x10"),
        **_from_shared(burst),
    }
