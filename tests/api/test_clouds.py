"""Bedrock, Vertex and Azure: the real libraries, with stand-in token servers and endpoints."""

import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.support import wire
from tests.support.checks import check_stream
from tests.support.clouds import VERTEX, Cloud, Issuer, signed_query
from tests.support.gateway import KEYS, Gateway, refusal
from tests.support.processes import eventually
from tests.support.upstream import Say, Send, error

SONNET = "claude-sonnet-4-5@20250929"
# A model and upstream's name: its cloud, profile, protocol, base path and upstream's model.
ROUTES = {
    "aws-claude": ("aws", "bedrock", "messages", "/anthropic/v1", "us.anthropic.claude-opus-4-7"),
    "aws-chat": ("aws", "bedrock", "chat", "/openai/v1", "openai.gpt-oss-120b"),
    "aws-responses": ("aws", "bedrock", "responses", "/openai/v1", "openai.gpt-5.5"),
    "google-claude": ("google", "vertex", "messages", f"{VERTEX}/publishers/anthropic", SONNET),
    "google-odd": ("google", "vertex", "messages", VERTEX, '../a/b?c#d;e:f "é"\\'),
    "google-chat": ("google", "vertex", "chat", f"{VERTEX}/endpoints/openapi", "google/gemini-3"),
    "azure-claude": ("azure", "azure", "messages", "/anthropic/v1", "claude-sonnet-4-5"),
    "azure-chat": ("azure", "azure", "chat", "/openai/v1", "gpt-5"),
    "azure-responses": ("azure", "azure", "responses", "/openai/v1", "gpt-5"),
}
CLOUDS = ("aws", "google", "azure")
MODELS = f"{VERTEX}/publishers/anthropic/models"
HI = {"max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    issuer = Issuer(tmp_path_factory.mktemp("issuer"))
    clouds = {name: Cloud(name, issuer) for name in CLOUDS}
    with pytest.MonkeyPatch.context() as patch:
        for name in [*os.environ]:  # a developer's own credentials
            if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "MSAL_")):
                patch.delenv(name)
        yield SimpleNamespace(issuer=issuer, clouds=clouds)
    for server in (issuer, *clouds.values()):
        server.stop()


@pytest.fixture
def issuer(servers):
    yield servers.issuer
    servers.issuer.life, servers.issuer.is_down = 3600, False
    for cloud in servers.clouds.values():
        cloud.reset()
    assert not servers.issuer.strays


@pytest.fixture
def clouds(servers, issuer):
    return servers.clouds


def configuration(clouds, names):
    config = {"upstreams": {}, "models": {}, "keys": KEYS, "retries": {"rounds": 0}}
    for name in names:
        cloud, profile, protocol, path, model = ROUTES[name]
        settings = {"protocol": protocol, "profile": profile, "credentials": cloud}
        config["upstreams"][name] = settings | {"base_url": clouds[cloud].origin + path}
        config["models"][name] = {"routes": [{"upstream": name, "model": model}]}
    if "google-odd" in names:
        config["models"]["vertex/*"] = {"routes": [{"upstream": "google-odd", "model": "*"}]}
    return config | {"server": {"workers": 1}}


def finish(gateway, issuer):
    if gateway.process:
        gateway.kill()
        output = gateway.output() + gateway.output("stderr")
        assert not [sign for sign in ('File "', "looks wrong", "-api-key-") if sign in output]
        assert not [token for token in issuer.expiries if token in output]
    gateway.http.close()


@pytest.fixture(scope="module")
def shared(engine, servers, tmp_path_factory):
    config, folder = configuration(servers.clouds, ROUTES), tmp_path_factory.mktemp("clouds")
    gateway = Gateway(engine, folder, config, servers.issuer.environment).start()
    gateway.http.get("/v1/models").raise_for_status()  # waits for each upstream's first token
    yield gateway
    finish(gateway, servers.issuer)


@pytest.fixture
def gateway(shared, clouds):
    return shared


@pytest.fixture
def prepare(engine, issuer, tmp_path):
    made = []

    def make(config):
        made.append(Gateway(engine, tmp_path, config, issuer.environment))
        return made[-1]

    yield make
    for gateway in made:
        finish(gateway, issuer)


@pytest.mark.parametrize("model", ROUTES)
def test_every_client_reaches_every_endpoint(gateway, model):
    for stream in (False, True):
        assert gateway.ask(model=model, stream=stream)["status"] == "completed"
        for path, more in (("/v1/messages", {}), ("/v1/chat/completions", {"stop": "END"})):
            reply = gateway.http.post(path, json={**HI, **more, "model": model, "stream": stream})
            assert reply.status_code == 200 and "lo." in reply.text, reply.text


def test_vertex_has_the_model_in_one_segment_of_the_path(gateway, clouds):
    gateway.ask(model="google-claude", stream=True)
    gateway.ask(model="google-odd")
    gateway.http.post("/v1/messages", json={**HI, "model": "google-odd"}).raise_for_status()
    odd = f"{MODELS}/..%2Fa%2Fb%3Fc%23d%3Be%3Af%20%22%C3%A9%22%5C:rawPredict"
    paths, _, bodies = zip(*clouds["google"].calls, strict=True)
    assert paths == (f"{MODELS}/{SONNET}:streamRawPredict", odd, odd)
    assert {body["anthropic_version"] for body in bodies} == {"vertex-2023-10-16"}


def test_a_caller_cannot_name_another_path_on_vertex(gateway, clouds):
    gateway.ask(model="vertex/../../x?y")
    assert clouds["google"].calls[-1][0] == f"{MODELS}/..%2F..%2Fx%3Fy:rawPredict"


def test_embeddings_carry_the_token(gateway, clouds):
    vector = {"object": "embedding", "index": 0, "embedding": [0.5]}
    clouds["azure"].script({"object": "list", "data": [vector], "usage": {"prompt_tokens": 1}})
    reply = gateway.post(path="/v1/embeddings", model="azure-chat")
    assert reply.json()["data"] == [vector]


def test_vertex_gets_a_clients_version_and_betas(gateway, clouds):
    headers = {"anthropic-version": "2026-10-21", "anthropic-beta": "new"}
    gateway.http.post("/v1/messages", json={**HI, "model": "google-claude"}, headers=headers)
    assert clouds["google"].calls[-1][2] == {**HI, "anthropic_version": "2026-10-21"}
    assert clouds["google"].headers["anthropic-beta"] == "new"


def test_a_large_request_reaches_vertex_whole(gateway, clouds):
    text = "0123456789" * 1_400_000
    gateway.ask(wire.say("user", text), model="google-claude")
    assert clouds["google"].last["messages"][0]["content"][0]["text"] == text


def test_vertex_counts_tokens_and_bedrock_is_estimated(gateway, clouds):
    for model, is_counted in (("google-claude", True), ("aws-claude", False)):
        direct = gateway.http.post("/v1/messages/count_tokens", json={**HI, "model": model})
        translated = gateway.post(path="/v1/responses/input_tokens", model=model)
        assert translated.json()["estimated"] != is_counted
        assert [r.json()["input_tokens"] == 4242 for r in (direct, translated)] == [is_counted] * 2
    assert [body["model"] for _, _, body in clouds["google"].calls] == [SONNET] * 2


def test_bedrock_is_not_asked_to_enforce_a_schema(gateway, clouds):
    tool = {"name": "f", "input_schema": wire.CITY, "strict": True}
    output = {"format": {"type": "json_schema", "schema": wire.CITY}}
    for fields in ({"tools": [tool]}, {"output_config": output}):
        reply = gateway.http.post("/v1/messages", json={**HI, **fields, "model": "aws-claude"})
        assert reply.status_code == 200, reply.text
        assert "city" in json.dumps(clouds["aws"].last)
        trace = gateway.trace(reply)
        assert trace["dropped"] or trace["repaired"]


def test_an_aws_token_is_signed_for_the_librarys_region(gateway, clouds):
    gateway.ask(model="aws-claude")
    scope = signed_query(clouds["aws"].calls[-1][1])["X-Amz-Credential"]
    assert scope.endswith("/eu-west-1/bedrock/aws4_request")


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_crowd_survives_a_revoked_token_with_one_renewal(gateway, clouds, issuer, cloud):
    model = f"{cloud}-claude"
    gateway.ask(model=model)
    before, clouds[cloud].calls = {*issuer.expiries}, []
    issuer.revoke_all()
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda _: gateway.post(model=model), range(8)))
    assert [reply.status_code for reply in replies] == [200] * 8
    # Another cloud's token may be renewed meanwhile, by the refresh of its model list.
    assert sum(token.startswith(cloud) for token in {*issuer.expiries} - before) == 1
    assert len(clouds[cloud].calls) == 8


@pytest.mark.parametrize("cloud", CLOUDS)
def test_an_echoed_token_is_not_shown(gateway, clouds, issuer, cloud):
    model, server = f"{cloud}-claude", clouds[cloud]
    gateway.ask(model=model)
    issuer.revoke_all()
    gateway.ask(model=model)
    old, new = (token for _, token, _ in server.calls)
    assert old != new
    message = f"Neither {old} nor {new}."
    in_band = wire.sse({"type": "error", "error": {"type": "api_error", "message": message}})
    server.script(error(400, message), in_band)
    replies = [
        gateway.post(model=model),
        gateway.http.post("/v1/messages", json={**HI, "model": model, "stream": True}),
    ]
    for reply in replies:
        assert "Neither [redacted] nor [redacted]" in reply.text
        assert not [token for token in (old, new) if token in json.dumps(gateway.trace(reply))]


def test_a_reload_keeps_the_token(gateway, clouds, issuer):
    gateway.ask(model="google-claude")
    config = json.loads(json.dumps(gateway.config))
    config["models"]["added"] = config["models"]["google-claude"]
    config["upstreams"]["google-odd"] |= {"headers": {"anthropic-version": "2026-10-21"}}
    gateway.configure(config)
    issuer.is_down = True
    gateway.process.send_signal(signal.SIGHUP)
    eventually(lambda: gateway.post(model="added").status_code == 200)
    assert len({token for _, token, _ in clouds["google"].calls}) == 1
    older = {"anthropic-version": "2023-06-01"}
    gateway.ask(model="google-odd")
    gateway.http.post("/v1/messages", json={**HI, "model": "google-odd"}, headers=older)
    versions = [body["anthropic_version"] for _, _, body in clouds["google"].calls[-2:]]
    assert versions == ["2026-10-21"] * 2


def test_a_stream_on_each_cloud_outlives_its_token(prepare, clouds, issuer):
    issuer.life = 4
    gateway = prepare(configuration(clouds, [f"{name}-claude" for name in CLOUDS])).start()

    def stream_then_ask(name):
        cloud, model, expired = clouds[name], f"{name}-claude", threading.Event()
        text = [{"type": "text_delta", "text": word} for word in ("before", " after")]
        events = wire.named(
            wire.messages_stream(wire.block(0, {"type": "text", "text": ""}, *text))
        )
        cut = events.rindex(b"event: content_block_delta")
        cloud.script(Send([events[:cut], expired, events[cut:]]))
        with gateway.open_stream(model=model) as reply:
            old = cloud.calls[0][1]
            eventually(lambda: time.time() > issuer.expiry(old), 10)
            expired.set()
            response = check_stream(reply.read())
        assert response["output"][0]["content"][0]["text"] == "before after"
        gateway.ask(model=model)
        assert cloud.calls[-1][1] != old
        assert not cloud.denied, "the renewal came before any refusal"

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(stream_then_ask, CLOUDS))


def test_credentials_that_give_no_token_fail_over(prepare, clouds, issuer, upstream):
    issuer.is_down = True
    config = configuration(clouds, ["google-chat", "azure-chat"])
    config["upstreams"]["local"] = {"protocol": "chat", "base_url": upstream.url}
    config["models"]["local"] = {"routes": [{"upstream": "local"}]}
    config["models"]["azure-chat"]["fallbacks"] = ["local"]
    gateway = prepare(config).start()
    upstream.script(Say("Local."))
    assert gateway.ask(model="azure-chat")["output"][0]["content"][0]["text"] == "Local."
    reply = gateway.post(model="google-chat")
    assert refusal(reply)[:2] == (502, "upstream_credentials")
    assert "Not today" not in reply.text
    assert all("Not today" in line for line in gateway.output("stderr").splitlines())
    assert "'google' credentials: RefreshError" in gateway.output("stderr")
    issuer.is_down = False
    eventually(lambda: gateway.post(model="google-chat").status_code == 200, 30)


def test_a_wrong_path_on_bedrock_is_an_error_despite_its_200(prepare, clouds):
    config = configuration(clouds, ["aws-claude", "aws-chat", "aws-responses"])
    for settings in config["upstreams"].values():
        settings["base_url"] = clouds["aws"].url
    gateway = prepare(config).start()
    for model in config["models"]:
        for stream in (False, True):
            assert gateway.post(model=model, stream=stream).status_code == 502
            for path in ("/v1/messages", "/v1/chat/completions"):
                reply = gateway.http.post(path, json={**HI, "model": model, "stream": stream})
                assert reply.status_code == 502, reply.text
    assert gateway.cli("check").stdout.count("Check base_url and protocol") == 3


def test_check_and_explain(prepare, clouds, issuer):
    names = ["aws-claude", "aws-chat", "google-claude", "google-chat", "azure-claude"]
    gateway = prepare(configuration(clouds, names))
    passed = gateway.cli("check")
    assert passed.returncode == 0 and "looks wrong" not in passed.stderr, passed.stdout
    for cloud in clouds.values():
        cloud.denies_all = True
    denied = gateway.cli("check")
    assert denied.stdout.count("FAILED: The upstream answered 40") == len(names)
    gateway.configure(configuration(clouds, ["google-claude"]))
    clouds["google"].reset()
    probed = gateway.cli("check", "--probe")
    assert clouds["google"].requests and not clouds["google"].denied, probed.stdout
    (gateway.folder / "request.json").write_text('{"model": "google-claude", "input": "Hi"}')
    explained = gateway.cli("explain", "request.json")
    url = f"{clouds['google'].origin}{MODELS}/{SONNET}:rawPredict"
    assert json.loads(explained.stdout)["url"] == url
    output = "".join(done.stdout + done.stderr for done in (passed, denied, probed, explained))
    assert not [token for token in (*issuer.expiries, "-api-key-") if token in output]
