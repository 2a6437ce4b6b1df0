import base64
import socket
import sqlite3

import httpx
import pytest

from tests.support.gateway import bearer, refusal
from tests.support.processes import eventually, memory_mb
from tests.support.wire import MP4, PDF, PNG, WAV, data_url, say


def sent_part(gateway, upstream, model, name, data, kind="input_file"):
    file_id = gateway.upload(name, data).json()["id"]
    gateway.ask(say("user", {"type": kind, "file_id": file_id}), model=model)
    content = upstream.last["input" if model == "responses" else "messages"][0]["content"]
    return content if isinstance(content, str) else content[0]


def test_the_sdks_file_calls(start):
    files = start().sdk().files
    lifetime = {"anchor": "created_at", "seconds": 3600}
    made = [
        files.create(file=(f"{n}.txt", b"x" * n), purpose="user_data", expires_after=lifetime)
        for n in range(3)
    ]
    assert made[2].expires_at == made[2].created_at + 3600 and made[2].bytes == 2
    assert list(files.list(limit=2, order="asc")) == made and not files.list(purpose="vision").data
    assert files.retrieve(made[1].id) == made[1]
    assert [files.content(file.id).content for file in made] == [b"", b"x", b"xx"]
    assert files.delete(made[1].id).deleted and list(files.list()) == [made[2], made[0]]


def test_another_key_finds_nothing(gateway):
    file_id = gateway.upload("a.png", PNG).json()["id"]
    for method, suffix in (("GET", ""), ("GET", "/content"), ("DELETE", "")):
        assert (
            refusal(
                gateway.http.request(method, f"/v1/files/{file_id}{suffix}", headers=bearer("bob"))
            )[0]
            == 404
        )
    assert gateway.http.get("/v1/files", headers=bearer("bob")).json()["data"] == []
    for model in ("chat", "responses"):
        assert (
            refusal(
                gateway.post(
                    say("user", {"type": "input_image", "file_id": file_id}), key="bob", model=model
                )
            )[0]
            == 404
        )


def test_a_name_is_only_text_and_a_page_is_never_run(gateway):
    name = "../../é<script>.html"
    file = gateway.upload(name, b"<script>alert(1)</script>").json()
    headers = gateway.http.get(f"/v1/files/{file['id']}/content").headers
    assert file["filename"] == name and (gateway.folder / "state/files" / file["id"]).exists()
    assert (headers["content-type"], headers["x-content-type-options"]) == ("text/plain", "nosniff")
    assert (
        headers["content-disposition"]
        == "attachment; filename*=UTF-8''..%2F..%2F%C3%A9%3Cscript%3E.html"
    )


@pytest.mark.parametrize(
    ("model", "name", "data", "expected"),
    [
        (
            "chat",
            "photo",
            PNG,
            {"type": "image_url", "image_url": {"url": data_url("image/png", PNG)}},
        ),
        (
            "chat",
            "a.pdf",
            PDF,
            {
                "type": "file",
                "file": {"filename": "a.pdf", "file_data": data_url("application/pdf", PDF)},
            },
        ),
        (
            "chat",
            "a.wav",
            WAV,
            {
                "type": "input_audio",
                "input_audio": {"data": base64.b64encode(WAV).decode(), "format": "wav"},
            },
        ),
        (
            "chat",
            "a.mp4",
            MP4,
            {"type": "video_url", "video_url": {"url": data_url("video/mp4", MP4)}},
        ),
        ("chat", "a.ts", "\ufeffGIFT 応答".encode(), '<file name="a.ts">\nGIFT 応答\n</file>'),
        (
            "messages",
            "a.md",
            b"text",
            {"type": "text", "text": '<file name="a.md">\ntext\n</file>'},
        ),
        (
            "responses",
            "a.png",
            PNG,
            {"type": "input_image", "image_url": data_url("image/png", PNG)},
        ),
        (
            "responses",
            "a.pdf",
            PDF,
            {
                "type": "input_file",
                "filename": "a.pdf",
                "file_data": data_url("application/pdf", PDF),
            },
        ),
        (
            "responses",
            "a.wav",
            WAV,
            {"type": "input_audio", "audio_url": data_url("audio/wav", WAV)},
        ),
        (
            "responses",
            "a.mp4",
            MP4,
            {"type": "input_video", "video_url": data_url("video/mp4", MP4)},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 10 else "",
)
def test_a_file_becomes_the_part_that_its_route_takes(
    gateway, upstream, model, name, data, expected
):
    assert sent_part(gateway, upstream, model, name, data) == expected


def test_inline_files_are_read_like_uploads(gateway, upstream):
    text = {"type": "input_file", "filename": "a.csv", "file_data": data_url("text/csv", b"1,2")}
    gateway.ask(
        say("user", text, {"type": "input_file", "file_data": base64.b64encode(PDF).decode()}),
        model="messages",
    )
    first, second = upstream.last["messages"][0]["content"]
    assert "1,2" in first["text"] and second["source"]["media_type"] == "application/pdf"
    assert refusal(gateway.post(say("user", text | {"file_data": "not base64!"})))[0] == 400


@pytest.mark.parametrize(
    ("model", "kind", "data", "cause"),
    [
        ("messages", "input_audio", WAV, "cannot carry"),
        ("chat", "input_image", PDF, "does not suit"),
        ("chat", "input_file", bytes(range(256)), "neither text"),
        ("chat", "input_file", PDF + bytes(21 << 20), "too large"),
    ],
    ids=["audio", "not an image", "binary", "large"],
)
def test_what_cannot_be_carried_is_a_clear_400(gateway, model, kind, data, cause):
    reply = gateway.post(
        say("user", {"type": kind, "file_id": gateway.upload("a", data).json()["id"]}), model=model
    )
    assert refusal(reply)[0] == 400 and cause in reply.text


def test_signed_urls(start, upstream):
    bound = {"routes": [{"upstream": "messages", "model": "claude-opus-5-5"}]}
    gateway = start(server={"public_url": "https://gw.example.com/"}, models={"bound": bound})
    url = sent_part(gateway, upstream, "chat", "a.png", PNG, "input_image")["image_url"]["url"]
    local = url.replace("https://gw.example.com", gateway.url)
    assert httpx.get(local, trust_env=False).content == PNG
    start_of_url, expiry, signature = local.rsplit("/", 2)
    for forged in (f"{start_of_url}/{int(expiry) + 1}/{signature}", local[:-1]):
        assert httpx.get(forged, trust_env=False).status_code == 404
    gateway.ask(say("user", {"type": "input_image", "file_id": start_of_url.rpartition("/")[2]}))
    assert url in str(upstream.last)
    assert signature not in gateway.http.get("/v1/traces", headers=bearer("root")).text
    assert "file_url" in sent_part(gateway, upstream, "responses", "a.pdf", PDF)
    assert "file_data" in sent_part(gateway, upstream, "chat", "a.pdf", PDF)["file"]
    sources = (
        sent_part(gateway, upstream, model, "a.pdf", PDF)["source"]
        for model in ("messages", "bound")
    )
    assert [source["type"] for source in sources] == ["url", "base64"]


def test_limits_expiry_and_interruptions_leave_nothing(start):
    gateway = start(
        storage={"max_file_bytes": 1000, "file_bytes_per_key": 1500, "sweep_interval": 0.1}
    )
    assert refusal(gateway.upload("a", bytes(1001)))[:2] == (413, "request_too_large")
    assert refusal(gateway.upload("a", b"", purpose="x"))[2] == "purpose"
    assert (
        refusal(gateway.upload("a", b"", **{"expires_after[seconds]": "5"}))[2] == "expires_after"
    )
    cut = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\nhalf'
    multipart = {"content-type": "multipart/form-data; boundary=b"}
    assert refusal(gateway.http.post("/v1/files", content=cut, headers=multipart))[0] == 400
    with socket.create_connection(("127.0.0.1", gateway.port)) as connection:
        head = "".join(
            f"{k}: {v}\r\n"
            for k, v in (multipart | bearer("alice") | {"host": "a", "content-length": 999}).items()
        )
        connection.sendall(f"POST /v1/files HTTP/1.1\r\n{head}\r\n".encode() + cut)
    assert gateway.upload("a", bytes(1000)).status_code == 200
    assert refusal(gateway.upload("a", bytes(1000)))[1] == "file_quota_exceeded"
    assert gateway.upload("a", bytes(1000), key="bob").status_code == 200
    with sqlite3.connect(gateway.folder / "state/respgate.db") as database:
        assert database.execute("UPDATE files SET expires_at = 1").rowcount == 2
    database.close()
    assert gateway.http.get("/v1/files").json()["data"] == []
    eventually(lambda: not any((gateway.folder / "state/files").iterdir()))


def test_uploads_and_downloads_take_constant_memory(start, tmp_path):
    gateway, size = start(), 200 << 20
    gateway.upload("warm", b"x")
    before = memory_mb(gateway.workers[0], "VmHWM")
    with (tmp_path / "large").open("w+b") as large:
        large.truncate(size)
        file_id = gateway.upload("large", large).json()["id"]
    with gateway.http.stream("GET", f"/v1/files/{file_id}/content") as reply:
        assert sum(map(len, reply.iter_bytes())) == size
    assert memory_mb(gateway.workers[0], "VmHWM") - before < 50
    gateway.http.delete(f"/v1/files/{file_id}")
