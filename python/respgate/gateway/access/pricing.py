"""What an attempt costs: the upstream's own figure, else its usage at the route's prices."""

import functools
import re
import tomllib
from collections import Counter
from importlib.resources import files
from typing import Any

import msgspec
from msgspec import Struct

from respgate.codec.interface import Usage
from respgate.codec.json import Object, array_of, object_of, text_of
from respgate.config import LongContext, Price

_MILLION = 1e6
_TICKS_PER_DOLLAR = 1e10  # xAI's unit
_EXPECTED_OUTPUT = 8192  # tokens, for a request that goes out with no limit
_COST_MEMBERS = frozenset(("cost", "cost_in_usd_ticks", "estimated_cost"))
_TIER_MEMBERS = frozenset(("service_tier", "speed", "inference_geo"))
# The members of `Price`, as model lists name them.
_OPENROUTER_RATES = {  # dollars a token, as text
    "input": "prompt",
    "output": "completion",
    "cached_input": "input_cache_read",
    "cache_write": "input_cache_write",
    "cache_write_1h": "input_cache_write_1h",
}
_TOGETHER_RATES = {name: name for name in ("input", "output", "cached_input")}  # a million tokens
_XAI_RATES = {  # ticks a token
    "input": "prompt_text_token_price",
    "output": "completion_text_token_price",
    "cached_input": "cached_prompt_text_token_price",
}
_LIFETIME_COUNTS = {"1h": "ephemeral_1h_input_tokens", "12h": "ttl_12h_tokens"}


class Terms(Struct, gc=False):
    """What a request asked for that bears on its cost. The upstream's report overrides it."""

    input_tokens: int  # an estimate
    output_limit: int | None = None
    service_tier: str | None = None
    cache_ttl: str = ""


class _Item(Struct):
    """The members of an output item that show a hosted tool's use."""

    type: Any = None
    container_id: Any = None
    action: Any = None


_decode_items = msgspec.json.Decoder(list[_Item]).decode
_decode_report = msgspec.json.Decoder(Object).decode


@functools.cache
def _surcharges() -> dict[str, Any]:
    return tomllib.loads(files("respgate").joinpath("surcharges.toml").read_text("utf-8"))


def _amount(source: Any, name: str) -> float | None:
    value = source.get(name) if type(source) is dict else None
    is_number = type(value) is float or type(value) is int
    return value if is_number and value is not None and 0 <= value < 2**53 else None


def _reported_cost(report: Object) -> float | None:
    if _COST_MEMBERS.isdisjoint(report):
        return None
    if (ticks := _amount(report, "cost_in_usd_ticks")) is not None:
        return ticks / _TICKS_PER_DOLLAR
    if (cost := _amount(report, "cost")) is not None:
        # With the operator's own provider key, OpenRouter's `cost` is only its fee.
        provider = report.get("cost_details") if report.get("is_byok") is True else None
        return cost + (_amount(provider, "upstream_inference_cost") or 0)
    perplexity = _amount(report.get("cost"), "total_cost")
    return _amount(report, "estimated_cost") if perplexity is None else perplexity


def _hosted_calls(report: Object, output: bytes) -> Counter[str]:
    """The provider's own count of a tool's calls, else the calls among the output items."""
    calls: Counter[str] = Counter()
    containers: set[str] = set()
    for item in _decode_items(b"[%b]" % output):
        if item.type == "code_interpreter_call":
            containers.add(str(item.container_id))
        elif text_of(item.action, "type") not in ("open_page", "find_in_page"):  # these are free
            calls[str(item.type).removesuffix("_call")] += 1
    calls["code_interpreter"] = len(containers)
    for name in (counted := object_of(report, "server_tool_use")):
        calls[name.removesuffix("_requests")] = int(_amount(counted, name) or 0)
    if searches := _amount(object_of(report, "tool_usage").get("web_search"), "num_requests"):
        calls["web_search"] = int(searches)
    return calls


def _side_requests(report: Object) -> list[Usage]:
    """Anthropic bills its own compactions and advisors, but leaves them out of the totals."""
    found = []
    for entry in array_of(report, "iterations"):
        if text_of(entry, "type") in ("compaction", "advisor_message"):
            fresh, cached, writes, output = (
                int(_amount(entry, f"{kind}_tokens") or 0)
                for kind in ("input", "cache_read_input", "cache_creation_input", "output")
            )
            found.append(Usage(fresh + cached + writes, cached, writes, output))
    return found


class Tariff:
    """A route's prices, with its provider's usual surcharges wherever they are silent."""

    def __init__(self, price: Price, upstream_model: str) -> None:
        usual = _surcharges()
        rules = [r for r in usual["models"] if re.search(r["match"], upstream_model, re.IGNORECASE)]
        self._price = price
        self._tiers: dict[str, float] = {}
        self._tools: dict[str, float] = dict(usual["tools"])
        self._long_context = price.long_context
        for rule in rules:
            self._tiers |= rule.get("tiers", {})
            self._tools |= rule.get("tools", {})
            if "long_context" in rule and not price.long_context:
                self._long_context = LongContext(**rule["long_context"])
        self._tiers |= price.tiers
        self._tools |= price.tools
        given = {
            "default": price.cache_write,
            "1h": price.cache_write_1h,
            "12h": price.cache_write_12h,
        }
        self._cache_writes: dict[str, float] = {
            lifetime: price.input * usual["cache_writes"][lifetime] if rate is None else rate
            for lifetime, rate in given.items()
        }

    def estimate(self, terms: Terms) -> float:
        """What a request costs if nothing of it is cached and it uses all its output."""
        writes = terms.input_tokens if terms.cache_ttl else 0
        output = _EXPECTED_OUTPUT if terms.output_limit is None else terms.output_limit
        return self.cost(Usage(terms.input_tokens, 0, writes, output), {}, b"", terms)

    def cost(self, usage: Usage, report: Object, output: bytes, terms: Terms) -> float:
        """`output` holds the items of an upstream that runs hosted tools."""
        total = self._tokens(usage, report, terms)
        if "iterations" in report:
            total += sum(self._tokens(side, {}, terms) for side in _side_requests(report))
        if terms.service_tier or not _TIER_MEMBERS.isdisjoint(report):
            total *= self._tier(report, terms)
        if output or "server_tool_use" in report or "tool_usage" in report:
            total += self._hosted(report, output)
        return total

    def _tokens(self, usage: Usage, report: Object, terms: Terms) -> float:
        price = self._price
        fresh = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
        cached_rate = price.input if price.cached_input is None else price.cached_input
        prompt = fresh * price.input + usage.cached_tokens * cached_rate
        if usage.cache_write_tokens:
            prompt += self._writes(usage.cache_write_tokens, report, terms)
        output = usage.output_tokens * price.output
        if price.audio_input is not None:
            details = report.get("prompt_tokens_details") or report.get("input_tokens_details")
            audio = min(_amount(details, "audio_tokens") or 0, fresh)
            prompt += audio * (price.audio_input - price.input)
        if price.audio_output is not None:
            details = report.get("completion_tokens_details") or report.get("output_tokens_details")
            audio = min(_amount(details, "audio_tokens") or 0, usage.output_tokens)
            output += audio * (price.audio_output - price.output)
        if self._long_context and usage.input_tokens > self._long_context.above:
            prompt, output = prompt * self._long_context.input, output * self._long_context.output
        return (prompt + output) / _MILLION

    def _writes(self, tokens: int, report: Object, terms: Terms) -> float:
        details = object_of(report, "input_tokens_details") | object_of(
            report, "prompt_tokens_details"
        )
        split = (
            object_of(report, "cache_creation")
            | object_of(details, "cache_write_tokens_details")
            | object_of(details, "cache_creation_token_details")
        )
        counts = {name: _amount(split, field) or 0 for name, field in _LIFETIME_COUNTS.items()}
        rest = max(tokens - sum(counts.values()), 0)
        # With no split reported, the longest lifetime that was asked for is the safe reading.
        counts = counts | {"default": rest} if split else {terms.cache_ttl or "default": tokens}
        return sum(count * self._cache_writes[lifetime] for lifetime, count in counts.items())

    def _tier(self, report: Object, terms: Terms) -> float:
        tier = text_of(report, "service_tier")
        if tier in ("", "auto"):  # unconfirmed: a surcharge is assumed, a discount is not
            multiple = max(self._tiers.get(terms.service_tier or "", 1), 1)
        else:
            multiple = self._tiers.get(tier, 1)
        for name in ("speed", "inference_geo"):
            if name in report:
                multiple *= self._tiers.get(text_of(report, name), 1)
        return multiple

    def _hosted(self, report: Object, output: bytes) -> float:
        calls, total = _hosted_calls(report, output), 0.0
        image = object_of(report, "tool_usage").get("image_gen")
        if _amount(image, "output_tokens") and "image_generation" not in self._price.tools:
            del calls["image_generation"]
            for kind, rate in _surcharges()["image_tokens"].items():
                total += (_amount(image, f"{kind}_tokens") or 0) * rate / _MILLION
        return total + sum(count * self._tools.get(name, 0) for name, count in calls.items())


def cost_of(
    tariff: Tariff | None, usage: Usage, report: bytes, output: bytes, terms: Terms
) -> float:
    """A reported cost wins, unless the reply was cut and the report may be an early one."""
    members = _decode_report(report)
    reported = _reported_cost(members)
    if reported is not None and not usage.estimated:
        return reported
    return max(reported or 0, tariff.cost(usage, members, output, terms) if tariff else 0)


def listed_price(entry: Object) -> Price | None:
    """From an entry of /models. None unless its form, and so its unit, is a known one."""
    pricing = object_of(entry, "pricing")
    try:
        if text_of(pricing, "prompt"):
            # A fee for each request has no place in a `Price`.
            has_fee = float(pricing.get("request") or 0)
            return None if has_fee else _price_in(pricing, _OPENROUTER_RATES, _MILLION)
        if "hourly" in pricing:
            price = _price_in(pricing, _TOGETHER_RATES, 1)
            return price if price.input or price.output else None  # else not billed by the token
        return _price_in(entry, _XAI_RATES, _MILLION / _TICKS_PER_DOLLAR) if entry else None
    except (ValueError, TypeError):  # a rate is missing, or is -1 for a price that varies
        return None


def _price_in(source: Object, fields: dict[str, str], scale: float) -> Price:
    given = {name: source.get(field) for name, field in fields.items()}
    rates = {name: float(rate) * scale for name, rate in given.items() if rate is not None}
    return msgspec.convert(rates, Price)
