import contextlib
import os
import resource
import signal
import threading
import time

import httpx

from tests.support.checks import check_stream, text_of
from tests.support.gateway import merged, refusal
from tests.support.processes import eventually, is_listening
from tests.support.upstream import HANG, Send
from tests.support.wire import chat_stream, chunk, sse


def held_stream(upstream):
    release = threading.Event()
    upstream.script(Send([sse(chunk("a")), release, chat_stream("b")]))
    return release


def test_sighup_reloads_without_dropping_a_stream_and_a_bad_file_changes_nothing(start, upstream):
    gateway, release = start(), held_stream(upstream)
    with gateway.open_stream() as reply:
        gateway.configure(
            merged(gateway.config, {"models": {"new": {"routes": [{"upstream": "chat"}]}}})
        )
        gateway.process.send_signal(signal.SIGHUP)
        eventually(lambda: gateway.post(model="new").status_code == 200)
        release.set()
        assert text_of(check_stream(reply.read())) == "ab"
    gateway.configure(merged(gateway.config, {"server": {"prot": 1}}))
    gateway.process.send_signal(signal.SIGHUP)
    eventually(lambda: "server.prot" in gateway.output("stderr"))
    [worker] = gateway.workers
    os.kill(worker, signal.SIGKILL)
    eventually(lambda: gateway.workers not in ([], [worker]) and is_listening(gateway.port))
    assert gateway.post(model="new").status_code == 200


def test_sigterm_drains_and_keeps_the_last_traces(start, upstream):
    gateway, release = start(), held_stream(upstream)
    with gateway.open_stream() as reply:
        gateway.process.terminate()
        threading.Timer(1, release.set).start()
        response = check_stream(reply.read())
    assert text_of(response) == "ab" and gateway.process.wait(20) == 0
    assert gateway.cli("trace", response["id"]).returncode == 0


def test_overload_is_a_503(start, upstream):
    gateway = start(server={"max_requests": 1, "max_buffered_bytes": 10_000})
    assert gateway.http.get("/readyz").json()["ready"]
    assert refusal(gateway.post(input="x" * 20_000))[:2] == (503, "gateway_overloaded")
    upstream.script(Send([sse(chunk("a")), HANG]))
    with gateway.open_stream():
        reply = gateway.post()
        assert refusal(reply)[0] == 503 and reply.headers["retry-after"]
        assert [gateway.http.get(path).status_code for path in ("/healthz", "/readyz")] == [
            200,
            503,
        ]
    eventually(lambda: gateway.post().status_code == 200)


def test_cors_is_opt_in(gateway, start):
    def allowed(server):
        headers = {"origin": "https://app.example", "access-control-request-method": "POST"}
        reply = httpx.options(f"{server.url}/v1/responses", headers=headers, trust_env=False)
        return reply.headers.get("access-control-allow-origin")

    assert allowed(gateway) is None
    assert allowed(start(server={"cors_origins": ["https://app.example"]})) == "https://app.example"


def test_when_writes_fail_nothing_is_reported_as_stored(start):
    gateway = start()
    kept = gateway.ask()
    resource.prlimit(gateway.workers[0], resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    assert refusal(gateway.post())[:2] == (503, "storage_unavailable")
    assert gateway.ask(stream=True)["error"]["code"] == "storage_unavailable"
    assert refusal(gateway.upload("a", bytes(100_000)))[0] == 503
    unstored = gateway.ask(store=False)
    resource.prlimit(gateway.workers[0], resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert gateway.ask(previous_response_id=kept["id"])["status"] == "completed"
    assert gateway.trace(unstored)["outcome"] == "completed"


def test_whatever_was_acknowledged_survives_a_kill_during_writes(start):
    gateway, acknowledged = start(), []

    def write():
        with contextlib.suppress(httpx.TransportError):
            while True:
                acknowledged.append(
                    f"/v1/responses/{gateway.post(input='x' * 20_000).json()['id']}"
                )
                acknowledged.append(
                    f"/v1/files/{gateway.upload('a', b'data').json()['id']}/content"
                )

    writers = [threading.Thread(target=write) for _ in range(6)]
    for writer in writers:
        writer.start()
    eventually(lambda: len(acknowledged) > 100)
    gateway.kill()
    for writer in writers:
        writer.join()
    gateway.start()
    assert {gateway.http.get(path).status_code for path in acknowledged} == {200}


def test_the_secret_can_move_to_the_environment_and_rotate(start, upstream):
    gateway, summaries = start(), []
    for secrets in (
        {"RESPGATE_SECRET": "one"},
        {"RESPGATE_SECRET": "two", "RESPGATE_OLD_SECRETS": "one"},
    ):
        summaries += gateway.ask({"type": "compaction_trigger"})["output"]
        gateway.kill()
        gateway.environment |= secrets
        gateway.start().ask(*summaries)
    assert str(upstream.last).count("Hello.") == 2
    assert not any(
        path.stat().st_mode & 0o077
        for path in (gateway.folder / "state", *gateway.folder.glob("state/*"))
    )


def test_repeated_signals_do_not_hang_a_shutdown(start):
    gateway = start()
    gateway.ask()
    [worker] = gateway.workers
    gateway.process.terminate()
    with contextlib.suppress(ProcessLookupError):
        for _ in range(3):
            os.kill(worker, signal.SIGTERM)
            time.sleep(0.002)
    gateway.process.wait(10)
    assert "Killing" not in gateway.output("stderr")
