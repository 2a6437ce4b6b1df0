"""What a trace keeps of an error's message."""

import json
import random
import time
from urllib.parse import quote

import pydantic
import pytest

from respgate.gateway.routing import wordings
from respgate.telemetry import echoes
from respgate.telemetry.echoes import field_path, without_echoes, without_values

# Each prompt, and the parts of it that must not be left.
PROMPTS = {
    "The merger with Globex closes on Friday for 4750000": ("merger", "Globex", "Friday", "4750"),
    'He said "don\'t"\nand C:\\new\\hunter2\twas typed': ("said", "unter2", "typed"),
    "田中さんの給与は秘密です。来月から増えます": ("田中", "給与", "ます", "7530", "\\x"),
    "Диагноз пациента: гепатит": ("Диаг", "патит", "0414"),
    "José's café 🔑🙈 passphrase": ("Jos", "caf", "🔑", "d83d", "phrase"),
    "ความลับของบริษัท سر الشركة": ("ความ", "الشركة", "0e04"),
    "your account is over the limit again": ("account", "limit"),
    "4111 1111 1111 1234": ("4111", "1234"),
    "swordfish": ("sword", "fish"),
}


class Message(pydantic.BaseModel):
    content: int


def _validation_error(prompt):
    with pytest.raises(pydantic.ValidationError) as raised:
        Message(content=prompt)
    return raised.value


ECHOES = {
    "repr": lambda p: f"Invalid content: {p!r}",
    "ascii": lambda p: f"Invalid content: {p!a}",
    "bytes": lambda p: f"Invalid content: {p.encode()!r}",
    "json": lambda p: f"Invalid content: {json.dumps({'text': p})}",
    "json twice": lambda p: f"Invalid content: {json.dumps(json.dumps({'text': p}))}",
    "upper": lambda p: f"Invalid content: `{p.upper()}`",
    "shortened": lambda p: f"Invalid content: '{p[:22]}...{p[-6:]}'",
    "pydantic": lambda p: f"Invalid content: {_validation_error(p)}",
    "fastapi": lambda p: f"Invalid content: {_validation_error(p).errors()}",
}


def body_with(prompt, is_escaped=False, **fields):
    body = {"model": "m", "messages": [{"role": "user", "content": prompt}], **fields}
    return json.dumps(body, ensure_ascii=is_escaped).encode()


@pytest.mark.parametrize("echo", ECHOES)
def test_no_spelling_of_a_prompt_is_kept(echo):
    for prompt, parts in PROMPTS.items():
        arguments = json.dumps({"text": prompt})
        for body in (body_with(prompt), body_with(prompt, True), body_with(arguments), None):
            kept = without_echoes(ECHOES[echo](prompt), body)
            assert kept.startswith("Invalid content") and echoes.REMOVED in kept, kept
            assert not [part for part in parts if part.lower() in kept.lower()], kept


@pytest.mark.parametrize(
    ("prompt", "message", "kept"),
    [
        ("my PIN is 4821", "Bad number 4821", "Bad number [redacted]"),
        ("the vault code is Zed", "Bad input the vault code is Zed.", "Bad input [redacted]."),
        ("私は田中です", "名称田中无效", "[redacted]"),
        ("私は田中です", "Not found: " + quote("田中"), "Not found: [redacted]"),
        ("café", "Bad word: " + "café".encode().decode("latin-1"), "Bad word: [redacted]"),
        ("hi", "error parsing tool call: raw='rm x'", "error parsing tool call: raw=[redacted]"),
        ("hi", "Failed to parse input at pos 2: Dear", "Failed to parse input at pos 2:[redacted]"),
    ],
)
def test_only_the_echo_goes(prompt, message, kept):
    assert without_echoes(message, body_with(prompt)) == kept


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens is too large: 9000",
        "The model `qwen3-32b` does not exist.",
        "messages.3.content.0: unexpected `tool_use_id` found in `tool_result` blocks",
        "stream_options.include_usage is not supported",
        "CUDA out of memory. Tried to allocate 20.00 MiB",
        "The upstream's reply ended before it was complete.",
        "The server had an error while processing your request. Sorry about that!",
        "Overloaded",
    ],
)
def test_what_an_operator_needs_stays(message):
    prompt = "Why is qwen3's max_tokens of 9000 large? It is too. CUDA has a memory error. " * 50
    body = body_with(prompt, max_tokens=9000, stream_options={"include_usage": True})
    assert without_echoes(message, body, "qwen3-32b") == message
    assert without_echoes(message, None, "qwen3-32b") == message


def test_providers_messages_stay_whole_beside_an_unrelated_prompt():
    examples = [entry.get("example") for kind in wordings.table().values() for entry in kind]
    for example in (*filter(None, examples), "余额不足，请充值", "The flux capacitor is on fire"):
        assert without_echoes(example, body_with("こんにちは, Zaphod")) == example


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("'input[0].role' has the unknown value 'my secret'.", "value '[redacted]'."),
        ("'input[0].role' has the unknown value 'say 'no' to hunter2'.", "value '[redacted]'."),
        ("File 'it's Bob's pay.csv' is not UTF-8.", "File '[redacted]' is not UTF-8."),
        ('It holds the file "Bob\'s.pdf", which is long.', '"[redacted]", which is long.'),
        ("Object contains unknown field `salary`", "field `[redacted]`"),
        ("It has the value 'cut sh", "value '[redacted]"),
        ("No model is named 'gpt 9'. Run 'respgate check'.", "'gpt 9'. Run 'respgate check'."),
        ("This key's limit of 'max_output_tokens' is 5.", "'max_output_tokens' is 5."),
        (f"No response is named 'resp_{'a' * 32}'.", f"'resp_{'a' * 32}'."),
    ],
)
def test_the_gateways_own_quotations(message, kept):
    assert without_values(message, "gpt 9").endswith(kept)


def test_a_param_ends_where_it_stops_being_a_path():
    assert field_path("tools[0].parameters.秘密") == "tools[0].parameters."
    assert field_path("秘密") is field_path(None) is None


def test_size_and_time_are_bounded():
    rng, started = random.Random(1), time.process_time()
    noise = "".join(rng.choices("ab \\'\"u1.é日", k=100_000))
    for text in (noise, "\\" * 100_000, "a " * 50_000, "'" * 100_000, "1-" * 50_000, "日" * 99_000):
        for body in (None, body_with(text), body_with("aa " * 300_000), b"\xff\\ud800\\u12"):
            kept = without_echoes(text, body)
            assert len(kept) <= echoes.MAX_MESSAGE and kept.encode()
        assert len(without_values(text)) <= echoes.MAX_MESSAGE + len(echoes.REMOVED)
    assert time.process_time() - started < 30
