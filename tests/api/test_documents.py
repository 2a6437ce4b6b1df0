"""A document reaches every model: as a file where the upstream takes it, and else as its text."""

import base64
import json
import socket
from pathlib import Path

import pytest

from tests.support.clients import chat, messages
from tests.support.documents import PICTURE, edited, endless_pdf, locked_pdf, pdf, word, workbook
from tests.support.gateway import KEYS, Gateway, bearer, refusal
from tests.support.processes import eventually, memory_mb, process_tree, running_first
from tests.support.upstream import Upstream, error
from tests.support.wire import call, data_url, result, say

CLIENTS = ("responses", "messages", "chat")
REPORT, LETTER, TABLE = pdf("Sales rose."), word("Dear Ada"), workbook(["Oslo", 7])
REPORT_TEXT = '<file name="a.pdf">\n[Page 1]\nSales rose.\n</file>'
# Each child notes its start, and waits for as long as there is a file named `hold`.
WATCH = """
import pathlib, sys, time
if "respgate.documents" in sys.orig_argv:
    folder = pathlib.Path({folder!r})
    with open(folder / "children", "a") as log:
        log.write("x")
    while (folder / "hold").exists():
        time.sleep(0.02)
    if (folder / "bare").exists():
        sys.modules["pypdfium2"] = None
"""


@pytest.fixture(scope="module")
def served(engine, tmp_path_factory):
    upstream, folder = Upstream(), tmp_path_factory.mktemp("gateway")
    routes = {f"text-{protocol}": (protocol, "llama.cpp", "m") for protocol in CLIENTS}
    routes |= {protocol: (protocol, "generic", "m") for protocol in CLIENTS}
    routes["deepseek"] = ("chat", "deepseek", "deepseek-chat")
    routes["claude"] = ("messages", "anthropic", "claude-sonnet-4-5")
    routes |= {f"gpt-{p}": (p, "openai", "gpt-4.1") for p in ("chat", "responses")}
    config = {"upstreams": {}, "models": {}, "keys": KEYS, "retries": {"rounds": 0}}
    for name, (protocol, profile, model) in routes.items():
        settings = {"protocol": protocol, "profile": profile, "base_url": upstream.url}
        config["upstreams"][name] = settings
        config["models"][name] = {"routes": [{"upstream": name, "model": model}]}
    (folder / "children").touch()
    environment = running_first(folder, WATCH.format(folder=str(folder)))
    gateway = Gateway(engine, folder, config, environment)
    yield gateway.start(), upstream
    gateway.kill()
    gateway.http.close()
    upstream.stop()
    assert 'File "' not in gateway.output("stderr"), gateway.output("stderr")


@pytest.fixture
def gateway(served):
    yield served[0]
    for name in ("hold", "bare"):
        (served[0].folder / name).unlink(missing_ok=True)


@pytest.fixture
def upstream(served):
    served[1].reset()
    return served[1]


def part(data, client="responses", name="a.pdf", label="application/pdf"):
    file = {"filename": name, "file_data": data_url(label, data)}
    source = {"type": "base64", "media_type": label, "data": base64.b64encode(data).decode()}
    return {
        "responses": {"type": "input_file", **file},
        "messages": {"type": "document", "title": name, "source": source},
        "chat": {"type": "file", "file": file},
    }[client]


def send(gateway, client, *history, **fields):
    post = {"responses": Gateway.post, "messages": messages, "chat": chat}[client]
    return post(gateway, *history, **fields)


def has_text(upstream, text):
    return json.dumps(text)[1:-1] in json.dumps(upstream.last)


def has_file(upstream, data):
    return has_text(upstream, base64.b64encode(data).decode())


def started(gateway):
    return len((gateway.folder / "children").read_text())


@pytest.mark.parametrize("client", CLIENTS)
def test_each_route_gets_the_file_or_its_text(gateway, upstream, client):
    texts = {REPORT: REPORT_TEXT, LETTER: "Dear Ada", TABLE: "| 1 | Oslo | 7 |"}
    for model, taken in (
        *((f"text-{protocol}", ()) for protocol in CLIENTS),
        ("deepseek", ()),
        *((model, (REPORT,)) for model in ("claude", "gpt-chat", "chat", "messages")),
        *((model, texts) for model in ("gpt-responses", "responses")),
    ):
        for data, text in texts.items():  # all of them claim to be PDFs
            reply = send(gateway, client, say("user", part(data, client)), model=model)
            assert reply.status_code == 200, reply.text
            is_file = data in taken
            assert (has_file(upstream, data), has_text(upstream, text)) == (is_file, not is_file)
            assert ("document_as_text" in gateway.trace(reply)["repaired"]) != is_file


def test_uploads_bare_base64_and_results(gateway, upstream):
    for name, data, text in (("a.txt", LETTER, "Dear Ada"), ("a", REPORT, "Sales rose.")):
        upload = {"type": "input_file", "file_id": gateway.upload(name, data).json()["id"]}
        bare = {"type": "input_file", "file_data": base64.b64encode(data).decode()}
        for file in (upload, bare):
            gateway.ask(say("user", "Read"), call("c"), result("c", [file]), model="deepseek")
            assert text in upstream.last["messages"][-1]["content"]
        reply = gateway.post(say("user", upload), key="bob", model="deepseek")
        assert refusal(reply)[0] == 404
    use = {"type": "tool_use", "id": "c", "name": "read", "input": {}}
    answer = {"type": "tool_result", "tool_use_id": "c", "content": [part(REPORT, "messages")]}
    history = say("user", "Read"), say("assistant", use), say("user", answer)
    messages(gateway, *history, model="text-messages").raise_for_status()
    assert has_text(upstream, REPORT_TEXT)


@pytest.mark.parametrize("client", CLIENTS)
def test_an_unknown_server_that_refuses_the_file_gets_its_text(gateway, upstream, client):
    asked = say("user", part(REPORT, client))
    for model in CLIENTS:
        for refused in (
            error(400, "invalid message format"),
            error(500, "Unknown part type: file"),
        ):
            upstream.script(refused)
            send(gateway, client, asked, model=model).raise_for_status()
            assert has_text(upstream, REPORT_TEXT)
    for model, attempts in (("chat", 2), ("claude", 1)):
        upstream.reset()
        upstream.default = error(400, "for another reason")
        assert "for another reason" in send(gateway, client, asked, model=model).text
        assert len(upstream.requests) == attempts


@pytest.mark.parametrize("client", CLIENTS)
def test_an_unreadable_file_is_refused_only_while_it_is_new(gateway, upstream, client):
    field = "input[0].content[0]" if client == "responses" else "messages[0].content"
    for data, cause in ((pdf(PICTURE), "scan"), (locked_pdf(), "encrypted"), (b"%PDF-", "valid")):
        asked = say("user", part(data, client))
        reply = send(gateway, client, asked, model=f"text-{client}")
        assert refusal(reply) == (400, "unreadable_document", field) and cause in reply.text
        reply = send(
            gateway, client, asked, say("assistant", "a"), say("user", "b"), model="deepseek"
        )
        assert reply.headers["x-gateway-dropped"].endswith(".file") and has_text(upstream, cause)


def test_the_user_can_go_on_after_an_unreadable_result(gateway, upstream):
    by_url = {"type": "input_file", "file_url": "https://example.com/a.pdf"}
    history = say("user", "Read"), call("c"), result("c", [by_url])
    reply = gateway.post(*history, model="deepseek")
    assert refusal(reply)[2] == "input[2].output[0]" and "URL" in reply.text
    gateway.ask(*history, say("user", "Skip it"), model="deepseek")


def test_what_the_text_leaves_out_is_named(gateway):
    reply = gateway.post(say("user", part(pdf("Cover", PICTURE))), model="deepseek")
    assert reply.headers["x-gateway-dropped"] == "input.file.images, input.file.pages_without_text"


def test_a_key_has_a_file_read_once_and_the_stored_file_stays(gateway, upstream):
    data, before = pdf("Once"), started(gateway)
    last = gateway.ask(say("user", part(data)), model="deepseek")
    first = upstream.last["messages"][0]
    for _ in range(3):
        last = gateway.ask(model="deepseek", previous_response_id=last["id"])
        assert upstream.last["messages"][0] == first
    assert started(gateway) == before + 1
    gateway.ask(say("user", part(data)), model="deepseek", key="bob")
    assert started(gateway) == before + 2
    gateway.ask(model="claude", previous_response_id=last["id"])
    assert has_file(upstream, data)


def test_without_the_extra(gateway):
    (gateway.folder / "bare").touch()
    reply = gateway.post(say("user", part(pdf("Bare"))), model="deepseek")
    assert (
        refusal(reply)[:2] == (400, "unreadable_document") and "respgate[documents]" in reply.text
    )


def test_files_that_expand_without_end_do_not_hurt_the_worker(gateway):
    [worker] = gateway.workers
    before = memory_mb(worker, "VmHWM")
    crowded = b"<w:body>" + b"<w:p/>" * 12_000_000
    bomb = edited(LETTER, {"word/document.xml": lambda old: old.replace(b"<w:body>", crowded)})
    for data in (bomb, endless_pdf()):
        reply = gateway.post(say("user", part(data)), model="deepseek")
        assert refusal(reply)[0] == 400 and "MB of memory" in reply.text, reply.text
    assert memory_mb(worker, "VmHWM") < before + 50


def test_a_key_has_one_child_which_ends_with_its_client(gateway):
    [worker], before = gateway.workers, started(gateway)
    (gateway.folder / "hold").touch()

    def ask(text, key):
        body = json.dumps({"model": "deepseek", "input": [say("user", part(pdf(text)))]})
        client = socket.create_connection(("127.0.0.1", gateway.port))
        head = f"authorization: {bearer(key)['authorization']}\r\ncontent-length: {len(body)}"
        client.sendall(f"POST /v1/responses HTTP/1.1\r\nhost: a\r\n{head}\r\n\r\n{body}".encode())
        return client

    clients = [ask(f"Held {number}", "alice") for number in range(3)]
    eventually(lambda: started(gateway) > before, 60)
    clients.append(ask("Held", "bob"))
    eventually(lambda: started(gateway) > before + 1, 60)
    children = process_tree(worker)[1:]
    assert len(children) == 2
    assert all(b"ALICE" not in Path(f"/proc/{pid}/environ").read_bytes() for pid in children)
    clients.pop().close()  # were both children Alice's, neither would end
    eventually(lambda: len(process_tree(worker)) == 2, 60)
    for client in clients:
        client.close()
    eventually(lambda: process_tree(worker) == [worker], 60)
