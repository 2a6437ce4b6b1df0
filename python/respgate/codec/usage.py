"""An upstream's token counts, however it spells them, and the rest of what it says of its bill."""

from typing import Any

from respgate.codec.interface import Usage
from respgate.codec.json import Object, encode, object_of, text_of

_INPUT = ("prompt_tokens", "input_tokens")
_OUTPUT = ("completion_tokens", "output_tokens")
_INPUT_DETAILS = ("prompt_tokens_details", "input_tokens_details", "prompt_token_details")
_OUTPUT_DETAILS = ("completion_tokens_details", "output_tokens_details")
_CACHED = (
    "cached_tokens",
    "prompt_cache_hit_tokens",
    "cache_read_input_tokens",
    "cache_read_tokens",
    "num_cached_tokens",
)
_CACHE_WRITES = (
    "cache_write_tokens",
    "cache_creation_input_tokens",
    "cache_creation_tokens",
    "cache_write_input_tokens",
)
_REASONING = ("reasoning_tokens", "thinking_tokens")
_MESSAGES_INPUT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_NOT_FORWARDED = (
    "input_tokens",
    "input_tokens_details",
    "output_tokens",
    "output_tokens_details",
    "total_tokens",
    "service_tier",
    "tool_usage",
)


def _count(source: Object, name: str) -> int | None:
    value = source.get(name)
    is_whole = type(value) is int or type(value) is float and value.is_integer()
    return int(value) if is_whole and value is not None and 0 <= value < 2**32 else None


def _first(names: tuple[str, ...], *sources: Object) -> int:
    """The first count above zero."""
    for source in sources:
        for name in names:
            if name in source and (count := _count(source, name)):
                return count
    return 0


def _details(usage: Object, names: tuple[str, ...]) -> Object:
    return next(filter(None, (object_of(usage, name) for name in names)), {})


class Meter:
    """Collects a reply's usage, which may come in several reports."""

    def __init__(self) -> None:
        self.usage: Usage | None = None
        self._report: Object = {}
        self._is_native = False

    def read_openai(self, usage: Object) -> None:
        """A Chat or Responses report, whose input count should include the cached tokens."""
        if not usage:
            return
        self._keep(usage)
        details = _details(usage, _INPUT_DETAILS)
        prompt, output = _first(_INPUT, usage), _first(_OUTPUT, usage)
        cached, writes = _first(_CACHED, details, usage), _first(_CACHE_WRITES, details, usage)
        reasoning = _first(_REASONING, _details(usage, _OUTPUT_DETAILS), usage)
        uncounted = max(0, _first(("total_tokens",), usage) - prompt - output)
        # Servers in front of Claude may keep its habit of leaving the cache out of the input.
        if cached + writes > prompt or uncounted == cached + writes != reasoning:
            prompt += cached + writes
            uncounted = max(0, uncounted - cached - writes)
        # xAI and Gemini leave reasoning out of the output, but not out of the total.
        if uncounted and not prompt:
            prompt = uncounted
        elif uncounted:
            output, reasoning = output + uncounted, reasoning or uncounted * bool(output)
        elif reasoning > output:
            output += reasoning
        earlier = self.usage or Usage()
        if not prompt:
            prompt = earlier.input_tokens
        if prompt == earlier.input_tokens:
            cached, writes = cached or earlier.cached_tokens, writes or earlier.cache_write_tokens
        if not output:
            output, reasoning = earlier.output_tokens, earlier.reasoning_tokens
        if prompt or output:
            self.usage = Usage(prompt, cached, writes, output, reasoning)

    def read_messages(self, usage: Object) -> None:
        """A Messages report: three input counts that add up, each repeated or not."""
        if "input_tokens" not in usage and "output_tokens" not in usage:
            self.read_openai(usage)
            return
        self._keep(usage)
        earlier = self.usage or Usage()
        cached, writes = earlier.cached_tokens, earlier.cache_write_tokens
        before = max(0, earlier.input_tokens - cached - writes), cached, writes
        given = [_count(usage, name) for name in _MESSAGES_INPUT]
        # A zero means "not repeated", unless the tokens have moved to another count.
        has_moved = any((now or 0) > was for now, was in zip(given, before, strict=True))
        fresh, cached, writes = (
            now if now is not None and (now or has_moved) else was
            for now, was in zip(given, before, strict=True)
        )
        output = _first(_OUTPUT, usage) or earlier.output_tokens
        reasoning = _first(_REASONING, _details(usage, _OUTPUT_DETAILS)) or earlier.reasoning_tokens
        self.usage = Usage(fresh + cached + writes, cached, writes, output, reasoning)

    def read_response(self, response: Object) -> None:
        """A native response object, whose other usage members the client gets too."""
        self._is_native = True
        self.read_openai(object_of(response, "usage"))
        self.read_tier(response)
        if tools := object_of(response, "tool_usage"):
            self._report["tool_usage"] = tools

    def read_tier(self, source: Any) -> None:
        """Keeps the `service_tier` of an event or a response, if it has one."""
        if tier := text_of(source, "service_tier"):
            self._report["service_tier"] = tier

    def _keep(self, usage: Object) -> None:
        self._report |= {name: value for name, value in usage.items() if value is not None}

    def report(self) -> bytes:
        """The latest value of each member that the upstream reported."""
        return encode(self._report)

    def for_client(self) -> Object:
        """The `usage` of the response object."""
        usage = self.usage or Usage()
        details: Object = {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        }
        theirs = self._report if self._is_native else {}
        lifetimes = object_of(theirs.get("input_tokens_details"), "cache_write_tokens_details")
        if lifetimes:
            details["cache_write_tokens_details"] = {
                name: _count(lifetimes, name) or 0 for name in ("ttl_30m_tokens", "ttl_12h_tokens")
            }
        return {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": details,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.input_tokens + usage.output_tokens,
            **{name: value for name, value in theirs.items() if name not in _NOT_FORWARDED},
        }
