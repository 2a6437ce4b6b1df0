"""What upstreams' errors are taken to mean."""

import json
import re
import time

import pytest

from respgate.gateway.routing import wordings
from respgate.gateway.routing.failures import from_reply

ENTRIES = [(kind, entry) for kind, entries in wordings.table().items() for entry in entries]
CODES = {
    "overflow": "context_length_exceeded",
    "spent_credit": "insufficient_quota",
    "bad_key": "upstream_denied",
    "capacity": "rate_limit_exceeded",
    "unknown_model": "model_not_found",
}
COOLING = ("spent_credit", "bad_key")


def classify(status, message, headers=None, **fields):
    body = json.dumps({"error": {"message": message, **fields}}).encode()
    return from_reply(status, body, [], lambda name: (headers or {}).get(name, ""))


@pytest.mark.parametrize(("kind", "entry"), ENTRIES, ids=[kind for kind, _ in ENTRIES])
def test_each_example_is_recognised(kind, entry):
    example = entry.get("example", "")
    failure = classify(
        entry.get("status", 400), example, code=entry.get("code"), param=entry.get("param")
    )
    assert entry["source"]
    if kind == "bad_part":
        assert failure.may_refuse_file
        return
    assert failure.cools_route == (kind in COOLING)
    if kind in ("overflow", "bad_signature"):
        assert re.search(entry["pattern"], example, re.IGNORECASE)
    if kind == "bad_signature":
        assert failure.rejects_signature
    elif kind in CODES:
        assert (failure.code, failure.fails_over) == (CODES[kind], kind != "overflow")
    else:
        assert failure.unsupported[:2] == (entry["names"], kind == "unsupported_value")
    if kind in COOLING and example:
        assert example[:20] not in failure.message


@pytest.mark.parametrize(
    "message",
    [
        "Prompt too long",
        "the prompt is longer than the context length currently available to the model",
        "The input (9 tokens) is longer than the model's context length (8 tokens).",
        "The decoder prompt (length 9) is longer than the maximum model length of 8.",
    ],
)
def test_other_overflows(message):
    assert classify(400, message, code="1261").code == "context_length_exceeded"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("property 'prompt_cache_key' is unsupported", ("prompt_cache_key", False)),
        ("reasoning_effort is not enabled for this model", ("reasoning_effort", False)),
        ("This model does not support the effort parameter.", ("effort", False)),
        ("Unknown parameter: 'text.verbosity'.", ("text.verbosity", False)),
        ("reasoning_effort='max' is not supported by Harmony.", ("reasoning_effort", True)),
        ("Invalid 'temperature': decimal above maximum value. Expected a value <= 2", None),
        ("temperature: range: 0..1", None),
        ("`temperature` and `top_p` cannot both be specified for this model.", None),
        ("Function tools with reasoning_effort are not supported for gpt-5.6", None),
        ("top_p is not supported when a tool is forced", None),
        ("Invalid tool name: Unsupported parameter: 'temperature'", None),
    ],
)
def test_which_setting_an_error_names(message, expected):
    found = classify(400, message).unsupported
    assert (found and found[:2]) == expected


def test_a_provider_behind_openrouter_is_heard():
    raw = json.dumps({"error": {"message": "Unsupported parameter: 'top_p'"}})
    failure = classify(400, "Provider returned error", metadata={"raw": raw})
    assert failure.unsupported.name == "top_p" and "top_p" in failure.message


def test_a_reason_counts_wherever_the_provider_puts_it():
    cap = {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}
    failure = classify(429, "capped", **cap)
    assert (failure.code, failure.is_retryable) == ("insufficient_quota", False)
    assert classify(400, "no", details=[{"reason": "API_KEY_INVALID"}]).code == "upstream_denied"


@pytest.mark.parametrize(
    "echo",
    [
        "{}: Extra inputs are not permitted",
        "Unknown parameter: '{}'.",
        "'{}' is not of type 'object'",
        "Unrecognized request argument supplied: {}",
        "{} is not a known field",
    ],
)
def test_a_callers_words_in_an_error_cool_nothing(echo):
    for kind, entry in ENTRIES:
        for words in (entry.get("example"), entry.get("code")):
            if kind in COOLING and words:
                failure = classify(400, echo.format(words), param=words)
                assert not failure.cools_route, words
                assert failure.status == 400 or echo.startswith("{} ")


@pytest.mark.parametrize(
    ("message", "fields", "wait"),
    [
        ("Quota exceeded", {"details": [{"@type": "x"}, {"retryDelay": "41s"}]}, 41),
        ("Please retry in 41.5s.", {}, 41.5),
        ("Please try again in 9m38.5s. Need more tokens?", {}, 578.5),
        ("Please try again in 250ms.", {}, 0.25),
        ("Please retry after 7 seconds.", {}, 7),
        ("Please try again in 999h.", {}, 86400),
        ("Please try again in 5s.", {"headers": {"retry-after": "2"}}, 2),
        ("Slow down", {"retry_after": 3}, 3),
        ("Please try again in a while.", {"retry_after": [], "details": [7]}, None),
        ("Too many tokens, please wait before trying again.", {}, None),
    ],
)
def test_a_wait_may_be_in_the_body(message, fields, wait):
    failure = classify(429, message, **fields)
    assert (failure.code, failure.retry_after) == ("rate_limit_exceeded", wait)


def test_patterns_take_linear_time():
    """On far longer text than they are ever given."""
    starts = {entry.get("example", "")[:n] for _, entry in ENTRIES for n in (0, 24)}
    began = time.process_time()
    for start in starts:
        for filler in ("a.", "1"):
            wordings.route_fault(start + filler * 20_000, ())
            wordings.unsupported(start + filler * 20_000)
    for filler in ("a.", "1", " ", "prompt tokens (1"):
        wordings.mentions("overflow", filler * 20_000)
        wordings.mentions("bad_signature", filler * 20_000)
    assert time.process_time() - began < 20
