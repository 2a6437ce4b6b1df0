import json
import random
from typing import Any

import pytest

from respgate.codec import interruption, schema_repairs, schemas
from respgate.codec.dialect import Quirks
from respgate.codec.json import decode_counted
from respgate.codec.refusal import Refusal
from respgate.gateway import large_json
from tests.support import costly
from tests.support.codec import ENGINES
from tests.support.translation import Translation


def any_value(rng, depth=0):
    text = "".join(rng.choices('\\"[]{}, é😀', k=rng.randrange(6)))
    count = rng.randrange(5) if depth < 4 else 0
    match rng.randrange(4):
        case 0:
            return [any_value(rng, depth + 1) for _ in range(count)]
        case 1:
            return {f"{text}{n}": any_value(rng, depth + 1) for n in range(count)}
    return rng.choice([text, text, 0, None])


@pytest.mark.parametrize("step", [1, 2, 7, 1000])
def test_values_are_counted_exactly(engine, monkeypatch, step):
    monkeypatch.setattr("respgate.codec.json._STEP", step)
    rng = random.Random(step)
    for _ in range(300):
        request = {"model": "m", "input": "hi", "x": any_value(rng)}
        body = json.dumps(request, indent=rng.choice([None, 1])).replace("[]", "[ ]").encode()
        _, values = decode_counted(body)
        assert ENGINES[engine].count_values(body, values) == values
        assert ENGINES[engine].parse(body, values).values == values
        with pytest.raises(Refusal, match=f"more than {values - 1} JSON values"):
            ENGINES[engine].parse(body, values - 1)


def test_tools_are_limited(codec):
    codec().convert(costly.long_namespace("m", 1, 50_000))
    with pytest.raises(Refusal, match="one more than the 50000 tools") as refused:
        codec().convert(costly.long_namespace("m", 1, 50_001))
    assert refused.value.param == "tools[0].tools[50000]"


def test_metadata_is_limited(codec):
    full = {f"{n:064}": "é" * 512 for n in range(16)}
    codec().write(metadata=full)
    for metadata in (full | {"a": ""}, {"a": "x" * 513}, {"a" * 65: ""}):
        with pytest.raises(Refusal, match="takes 16 strings"):
            codec().write(metadata=metadata)


@pytest.mark.parametrize("letter", ["a", "é", "😀", "\n"])
def test_only_the_start_of_a_long_opening_picks_the_route(engine, letter):
    messages = [{"role": "user", "content": letter * 600_000}]
    for is_ascii in (True, False):
        request = {"model": "m", "input": messages, "messages": messages, "max_tokens": 1}
        body = json.dumps(request, ensure_ascii=is_ascii).encode()
        assert ENGINES[engine].parse(body).affinity() == letter * 4096
        for client in ("messages", "chat"):
            translation = Translation(engine, client, client)
            translation.write(body)
            assert translation.facts[1] == letter * 4096


def repaired(style, schema, strict=False):
    result = schemas.repair(style, json.dumps(schema).encode(), strict, True)
    return json.loads(result.text), result.strict


def test_branches_that_share_a_definition_are_merged_once():
    shared = {"properties": {"a": {"type": "string"}, "b": {}}, "required": ["a", "b"]}
    link = {"$ref": "#/$defs/shared"}
    schema = {"anyOf": [link, link, link | {"required": ["b"]}], "$defs": {"shared": shared}}
    flat, _ = repaired("object_root", schema)
    assert (flat["properties"], flat["required"]) == (shared["properties"], ["b"])


def test_a_union_whose_branches_nest_is_left_whole():
    inner = {"description": "x" * 100_000}
    for _ in range(40):
        inner = {"properties": {"a": inner}}
    branches = [{"$ref": "#/$defs/d" + "/properties/a" * n} for n in range(40)]
    schema = {"anyOf": branches, "$defs": {"d": inner}}
    assert repaired("claude", schema, strict=True) == (schema, False)


@pytest.mark.parametrize("keyword", ["prefixItems", "patternProperties"])
def test_a_described_constraint_is_escaped_once(keyword):
    inner = {"type": "string"}
    for _ in range(30):
        inner = {keyword: [inner] if keyword == "prefixItems" else {"^a": inner}}
    schema, strict = repaired("claude", {"type": "object", "properties": {"a": inner}}, True)
    assert strict and json.loads(schema["properties"]["a"]["description"]) == inner


def test_the_cache_of_repairs_is_bounded_in_bytes():
    for number in range(100):
        raw = json.dumps({"type": "object", "description": f"{number:200000}"}).encode()
        schema_repairs.SchemaRepairs(Quirks(schemas="claude")).repair(raw, False)
    held = sum(len(key[1]) + len(kept.text) for key, kept in schema_repairs.CACHE.entries.items())
    assert 8 << 20 < held <= 16 << 20
    latest = schema_repairs.SchemaRepairs(Quirks(schemas="claude"), cached_only=True)
    assert json.loads(latest.repair(raw, False)[0]) == json.loads(raw) and not latest.missed


@pytest.fixture
def small_steps(monkeypatch):
    """Returns a function after whose call every text is large."""

    def apply():
        monkeypatch.setattr(interruption, "is_possible", lambda: True)
        monkeypatch.setattr(large_json, "STEP", 12)
        monkeypatch.setattr(large_json, "_BATCH", 2)

    return apply


def test_json_is_the_same_in_steps(small_steps):
    small_steps()
    rng = random.Random(1)
    for _ in range(500):
        value = [any_value(rng), "".join(rng.choices('a\\"é😀', k=30))]
        text = json.dumps(
            value, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5
        ).encode()
        assert large_json.decode(text, Any, "") == value
        assert json.loads(large_json.encode(value, 1000)) == value


@pytest.mark.parametrize("client", ["messages", "chat"])
@pytest.mark.parametrize("route", ["messages", "chat", "responses"])
def test_a_request_is_the_same_in_steps(engine, small_steps, client, route):
    builders = costly.many_calls, costly.many_parts, costly.many_tools, costly.dense_arguments
    bodies = [build("m", 9, client) for build in builders]
    bodies += (build("m", 99, client) for build in (costly.long_text, costly.large_image))
    translation = Translation(engine, client, route)
    expected = [*map(translation.write, bodies)]
    small_steps()
    assert [*map(translation.write, bodies)] == expected


@pytest.mark.parametrize("client", ["messages", "chat"])
@pytest.mark.parametrize("bad", [5, {"role": 5}, {"content": "a long enough text"}])
def test_a_refusal_is_the_same_in_steps(engine, small_steps, client, bad):
    def refusal():
        messages = [{"role": "user", "content": "hi"}] * 3 + [bad]
        with pytest.raises(Refusal) as refused:
            Translation(engine, client, "responses").write({"model": "m", "messages": messages})
        return refused.value.code, str(refused.value)

    expected = refusal()
    small_steps()
    assert refusal() == expected and "messages[3]" in expected[1]
