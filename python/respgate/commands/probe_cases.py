"""What `check --probe` asks of a route, what it expects, and the quirks that may mend a fault."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from respgate.codec.json import Object, array_of, decode_object, object_of, text_of
from respgate.protocols import Protocol

Ask = Callable[[Object], Awaitable[Object]]  # from a request to its response

_RED_SQUARE = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAIAAAAlC+aJAAAAS0lEQVR42u3PQQkAAAgAse"
    "tfWiP4FgYrsKZeS0BAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEDgsqnc8OJg6Ln3AA"
    "AAAElFTkSuQmCC"
)
_CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
_TOOL = {
    "type": "function",
    "name": "get_weather",
    "description": "Get the weather for a city",
    "parameters": _CITY,
    "strict": True,
}
_WITH_TOOL: Object = {"tools": [_TOOL], "parallel_tool_calls": False}
_HELLO: Object = {"input": "What is the capital of France? Answer in one word."}
_WEATHER = {"role": "user", "content": "What is the weather in Paris? Use the tool."}
_FOREIGN_ID = "functions.get_weather:0-made-by-another-provider"


class WrongAnswer(Exception):
    """The route took the request, but its answer is not what was asked for."""


class Fix(Struct, frozen=True):
    """Quirks to try. `words` is a pattern for the errors that point to them."""

    quirks: dict[str, Any]  # its `rejects` add to the route's
    words: str = ""
    only: Protocol | None = None


class Case(Struct, frozen=True):
    """One thing that a route should do. Its fixes come mildest first."""

    name: str
    run: Callable[[Ask], Awaitable[object]]
    if_refused: tuple[Fix, ...] = ()
    if_wrong: tuple[Fix, ...] = ()
    needs: str = ""  # a case that must have worked


def _items(response: Object, kind: str) -> list[Object]:
    return [item for item in array_of(response, "output") if text_of(item, "type") == kind]


def _text(response: Object) -> str:
    parts = (part for item in _items(response, "message") for part in array_of(item, "content"))
    return "".join(text_of(part, "text") for part in parts).strip()


def _expect(is_right: object, fault: str, response: Object) -> None:
    if not is_right:
        is_cut = response.get("status") == "incomplete"
        raise WrongAnswer(f'{fault}{" before it was cut short" * is_cut}: "{_text(response)}"')


async def _plain_text(ask: Ask) -> None:
    response = await ask(_HELLO)
    _expect(_text(response), "it wrote no text", response)
    _expect(not _text(response).startswith("<think>"), "it thinks in its text", response)


async def _streaming(ask: Ask) -> None:
    await ask(_HELLO | {"stream": True})


async def _optional_fields(ask: Ask) -> None:
    sampling = {"temperature": 0.5, "top_p": 0.9, "frequency_penalty": 0.1, "presence_penalty": 0.1}
    names = dict.fromkeys(("user", "safety_identifier", "prompt_cache_key"), "probe")
    await ask(_HELLO | sampling | names | {"text": {"verbosity": "low"}})


async def _tool_call(ask: Ask) -> Object:
    forced = {"type": "function", "name": _TOOL["name"]}
    response = await ask(_WITH_TOOL | {"input": [_WEATHER], "tool_choice": forced})
    is_called = _items(response, "function_call") and response["status"] == "completed"
    _expect(is_called, "it made no whole call", response)
    return response


async def _tool_result(ask: Ask) -> None:
    first = await _tool_call(ask)
    results = [_result(call["call_id"]) for call in _items(first, "function_call")]
    second = await ask(_WITH_TOOL | {"input": [_WEATHER, *first["output"], *results]})
    _expect("23" in _text(second), "it did not use the result", second)


def _result(call_id: str) -> Object:
    return {"type": "function_call_output", "call_id": call_id, "output": "23 degrees, sunny"}


async def _history(ask: Ask) -> None:
    """As an agent's looks after a change of model."""
    call = {"type": "function_call", "call_id": _FOREIGN_ID, "name": _TOOL["name"]}
    items = [
        _WEATHER,
        call | {"arguments": '{"city": "Paris"}'},
        _result(_FOREIGN_ID),
        {"role": "user", "content": "Is that warm?"},
        {"role": "developer", "content": "Answer in one word."},
    ]
    await ask({"input": items, "tools": [_TOOL]})


async def _structured_output(ask: Ask) -> None:
    # Only the schema names the member, so a server that ignores it is found out.
    schema = _CITY | {"properties": {"found_city": {"type": "string"}}, "required": ["found_city"]}
    wanted = {"type": "json_schema", "name": "answer", "strict": True, "schema": schema}
    response = await ask(_HELLO | {"text": {"format": wanted}})
    is_right = text_of(decode_object(_text(response)), "found_city")
    _expect(is_right, "it did not follow the schema", response)


async def _image(ask: Ask) -> None:
    parts = [
        {"type": "input_text", "text": "What colour is this image? Answer in one word."},
        {"type": "input_image", "image_url": _RED_SQUARE},
    ]
    response = await ask({"input": [{"role": "user", "content": parts}]})
    is_right = re.search(r"\bred\b", _text(response), re.IGNORECASE)
    _expect(is_right, "it did not see that the image is red", response)


async def _thinking_on(ask: Ask) -> None:
    await ask(_HELLO | {"reasoning": {"effort": "low"}})


async def _thinking_off(ask: Ask) -> None:
    response = await ask(_HELLO | {"reasoning": {"effort": "none"}})
    details = object_of(response.get("usage"), "output_tokens_details")
    if _items(response, "reasoning") or details.get("reasoning_tokens"):
        raise WrongAnswer("it still thinks")


async def _embeddings(ask: Ask) -> None:
    await ask({"input": ["Paris", "Rome"], "encoding_format": "base64", "user": "probe"})


def _rejects(*names: str) -> tuple[Fix, ...]:
    return tuple(Fix({"rejects": [name]}, rf"\b{name.rpartition('.')[2]}\b") for name in names)


_SOFTER_CHOICE = (
    Fix({"named_choice": False}, "tool_choice"),
    Fix({"forced_tools": "without_thinking"}, "tool_choice"),
    Fix({"forced_tools": "no"}, "tool_choice"),
)
_REASONING_BACK = (
    Fix({"missing_signature": "skip_thought_signature_validator"}, "thought.signature", "chat"),
    Fix({"reasoning_field": "reasoning_content", "reasoning_required": True}, "reasoning_content"),
)
_SCHEMA_IN_PROMPT = tuple(
    Fix({"structured_output": way}, "format|schema") for way in ("json_object", "prompt")
)
_THINKING_SWITCHES = ("switch", "flag", "openrouter", "together", "effort")
_NO_THINKING = Fix({"thinking": "none"}, "reasoning|thinking")

TEXT = Case(
    "text",
    _plain_text,
    (
        Fix({"max_tokens_field": "max_completion_tokens"}, "max_tokens", "chat"),
        Fix({"max_tokens_field": "max_tokens"}, "max_completion_tokens", "chat"),
        Fix({"always_stream": True}, "stream"),
        *_rejects("stream_options", "include"),
    ),
    (Fix({"think_tags": True}),),
)
IMAGE = Case("image", _image, (Fix({"text_only": True}, "image"),))
EMBEDDINGS = Case("embeddings", _embeddings, _rejects("encoding_format", "user"))
AFTER_TEXT = (
    Case("streaming", _streaming, _rejects("stream_options")),
    Case(
        "optional fields",
        _optional_fields,
        _rejects("temperature", "top_p", "frequency_penalty", "presence_penalty", "user")
        + _rejects("safety_identifier", "prompt_cache_key", "text.verbosity"),
    ),
    Case(
        "tool call",
        _tool_call,
        (*_rejects("parallel_tool_calls"), Fix({"strict_tools": 0}, "strict"), *_SOFTER_CHOICE),
        _SOFTER_CHOICE,
    ),
    Case(
        "tool result",
        _tool_result,
        (
            *_REASONING_BACK,
            *(Fix({"reasoning_field": name}, "reasoning") for name in ("reasoning", "none")),
        ),
        needs="tool call",
    ),
    Case(
        "history",
        _history,
        (
            *(Fix({"call_ids": form}, r"(\b|_)id\b") for form in ("short", "plain", "nine")),
            Fix({"late_system": "user"}, "system|developer"),
            Fix({"user_after_tool": False}, "role"),
            *_REASONING_BACK,
        ),
    ),
    Case("structured output", _structured_output, _SCHEMA_IN_PROMPT, _SCHEMA_IN_PROMPT),
    IMAGE,
    Case(
        "thinking on",
        _thinking_on,
        (
            *(Fix({"thinking": way}, "thinking", "messages") for way in ("adaptive", "budget")),
            Fix({"efforts": ["none", "high"]}, "effort"),
            _NO_THINKING,
        ),
    ),
    Case(
        "thinking off",
        _thinking_off,
        (
            Fix({"efforts": ["low", "medium", "high"]}, "effort"),
            Fix({"thinking_off": "always"}, "thinking", "messages"),
            _NO_THINKING,
        ),
        (
            *(Fix({"thinking": way}, only="chat") for way in _THINKING_SWITCHES),
            Fix({"thinking_off": "disabled"}, only="messages"),
        ),
    ),
)
