"""JSON that is read in steps gives what a whole decode gives, wherever the steps fall."""

import base64
import json
import random

import pytest

from respgate.gateway.history import charsets, file_parts, spans

LETTERS = 'a"\\/[]{},:\n é😀\x01'


def finish(steps):
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        return stop.value


@pytest.fixture(params=[16, 17, 61, 1 << 16], autouse=True)
def step_bytes(request, monkeypatch):
    for module in (spans, charsets, file_parts):
        monkeypatch.setattr(module, "STEP_BYTES", request.param)


def text(rng):
    return "".join(rng.choices(LETTERS, k=rng.randrange(30)))


def value(rng, depth):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice([text(rng), 1.5, None, [], {}])
    inner = [value(rng, depth - 1) for _ in range(rng.randrange(1, 3))]
    return rng.choice([inner, {text(rng): each for each in inner}])


def spelled(rng, data):
    return json.dumps(data, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1])).encode()


def test_values_are_split_at_their_commas():
    rng = random.Random(1)
    for _ in range(300):
        values = [value(rng, 7) for _ in range(rng.randrange(5))]
        joined = spelled(rng, values)[1:-1]
        offsets = finish(spans.commas(joined))
        found = [spans.value_at(joined, offsets, at) for at in range(len(offsets) - 1)]
        assert [json.loads(bytes(span)) for span in found] == values


def test_an_objects_members_are_found_and_replaced():
    rng = random.Random(2)
    for _ in range(300):
        names = rng.sample(["id", "type", "gone", "", "x" * 300, text(rng)], rng.randrange(6))
        item = {name: value(rng, 5) for name in names}
        raw = b" %b\n" % spelled(rng, item).replace(b'"id"', b'"\\u0069d"')
        found = finish(spans.members(raw, ["id"]))
        assert {n: json.loads(bytes(span)) for n, span in found.items()} == {
            name: item[name] for name in item.keys() & {"id"}
        }
        writer = spans.Writer()
        finish(writer.write_object({"type": [b"1", b"2"]}, raw, ["gone"]))
        item.pop("gone", None)
        assert json.loads(writer.join()) == item | {"type": 12}


def decoded(file_data):
    [part] = finish(file_parts.read_all([b'{"file_data": %b }' % file_data]))
    content = finish(file_parts.decode_file_data(part))
    return content and content.data


def test_base64_is_read_through_escapes_and_line_breaks():
    rng = random.Random(3)
    for size in range(1, 200):
        data = rng.randbytes(size)
        string = json.dumps(base64.encodebytes(data).decode()).encode()
        assert decoded(string.replace(b"/", b"\\/").replace(b"A", b"\\u0041")) == data
    for padding_at in range(0, 80, 4):
        assert decoded(b'"%bYQ==%b"' % (b"A" * padding_at, b"A" * 40)) is None


@pytest.mark.parametrize("charset", ["utf-8", "utf-16", "shift_jis", "iso-2022-jp"])
def test_text_is_measured_and_written_across_steps(charset):
    original = '日本語 "a"\n\x01' * 40
    content = file_parts.Content("n", original.encode(charset), f"text/plain; charset={charset}")
    measured = finish(file_parts.text_of(content))
    [part] = finish(file_parts.read_all([b'{"file_id": "f", "detail": 1}']))
    written = json.loads(finish(file_parts.as_text(part, measured).write()))
    expected = f'<file name="n">\n{original}\n</file>'
    assert written == {"type": "input_text", "text": expected, "detail": 1}
    assert measured.escaped_size == len(json.dumps(original, ensure_ascii=False).encode()) - 2
    url = json.loads(finish(file_parts.as_text_file(part, measured).write()))["file_data"]
    assert base64.b64decode(url.partition(",")[2]).decode() == original
