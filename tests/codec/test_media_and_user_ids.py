"""Single values that would make a provider refuse every later turn of a conversation."""

import base64
import hashlib
import json

import pytest

from respgate.codec.refusal import Refusal
from tests.support.strict import check_messages
from tests.support.wire import PDF, PNG, call, data_url, result, say

JPEG = b"\xff\xd8\xff\xe0\0\x10JFIF\0\x01\x01\0"
FORMATS = {
    "image/png": PNG,
    "image/jpeg": JPEG,
    "image/gif": b"GIF89a\x01\0\x01\0\0\0\0",
    "image/webp": b"RIFF\x1a\0\0\0WEBPVP8L",
    "application/pdf": PDF,
}
LABELS = (*FORMATS, "image/jpg", "IMAGE/PNG", "application/octet-stream", "")


def image(url):
    return {"type": "input_image", "image_url": url}


def file(url, name="a"):
    return {"type": "input_file", "file_data": url, "filename": name}


@pytest.mark.parametrize("part", [image, file])
@pytest.mark.parametrize("media_type", FORMATS)
def test_media_is_labelled_by_its_bytes(codec, part, media_type):
    chat, claude, data = codec("chat"), codec("messages"), FORMATS[media_type]
    is_pdf, url = media_type == "application/pdf", data_url(media_type, data)
    for label in LABELS:
        message = say("user", part(data_url(label, data)))
        body = claude.write(message)
        check_messages(body)
        assert body["messages"][0]["content"][0]["source"]["media_type"] == media_type
        [sent] = chat.write(message)["messages"][0]["content"]
        assert (sent["file"]["file_data"] if is_pdf else sent["image_url"]["url"]) == url
        was_right = label == media_type and is_pdf == (part is file)
        assert (
            list(chat.repaired) == list(claude.repaired) == ["media_relabelled"] * (not was_right)
        )


def test_a_tools_screenshot_is_relabelled_though_its_slashes_are_escaped(codec):
    items = [call("c", "f", "{}"), result("c", [image(data_url("image/png", JPEG))])]
    request = json.dumps({"model": "m", "input": items}).replace("/", "\\/")
    body = json.loads(codec("messages").convert(request.encode())[0])
    [block] = body["messages"][-1]["content"][0]["content"]
    assert block["source"]["media_type"] == "image/jpeg"
    assert base64.b64decode(block["source"]["data"]) == JPEG


def test_wrapped_base64_and_a_long_name_are_repaired(codec):
    claude = codec("messages")
    wrapped = image(f"data:image/png;base64,{base64.encodebytes(PNG).decode()}")
    body = claude.write(say("user", wrapped, file(data_url("application/pdf", PDF), "名" * 501)))
    picture, document = body["messages"][0]["content"]
    assert picture["source"]["data"] == base64.b64encode(PNG).decode()
    assert document["title"] == "名" * 500
    assert list(claude.repaired) == ["base64_unwrapped", "filename_shortened"]


@pytest.mark.parametrize(
    ("label", "data", "cause"),
    [
        ("image/png", b"BM\x36\0\0\0\0\0", "image/bmp"),
        ("image/png", b"II*\0\x08\0\0\0", "image/tiff"),
        ("image/jpeg", b"\0\0\0\x18ftypheic", "image/heic"),
        ("image/jpeg", b"\0\0\0\x1cftypavif", "image/avif"),
        ("image/png", b"<svg/>", "image/svg+xml"),
        ("image/x-icon", b"\0\0\x01\0", "image/x-icon"),
        ("image/png", b"", "no data"),
    ],
)
def test_an_image_that_messages_cannot_take_is_refused(codec, label, data, cause):
    message = say("user", image(data_url(label, data)))
    with pytest.raises(Refusal) as refused:
        codec("messages").write(message)
    assert cause in str(refused.value.args) and "input[0].content[0]" in refused.value.param
    assert codec("chat").write(message)["messages"][0]["content"][0]["type"] == "image_url"


@pytest.mark.parametrize("field", ["user", "safety_identifier"])
def test_a_user_id_that_anthropic_refuses_is_hashed(codec, field):
    claude = codec("messages")
    for user in ("ann@example.com", "Ann <アン@example.jp>", "+81 90 1234 5678", "u" * 257):
        sent = claude.write(**{field: user})["metadata"]["user_id"]
        assert sent == hashlib.sha256(user.encode()).hexdigest()
        assert list(claude.repaired) == ["user_hashed"]
    assert claude.write(**{field: "user-7"})["metadata"] == {"user_id": "user-7"}
    assert not claude.repaired
