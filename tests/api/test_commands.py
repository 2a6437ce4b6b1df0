import json
import tomllib

import pytest

from respgate.config_file import Source
from respgate.errors import ConfigError
from tests.support.checks import text_of
from tests.support.gateway import UPSTREAM_KEY
from tests.support.processes import eventually, free_port
from tests.support.wire import WEATHER

UPSTREAM = '[upstreams.local]\nprotocol = "chat"\nbase_url = "http://localhost/v1"\n'


def test_demo(prepare):
    gateway = prepare()
    gateway.start("demo", "--port", str(gateway.port))
    eventually(lambda: "/console" in gateway.output())
    assert "came back as Responses events." in gateway.output()
    assert text_of(gateway.ask(model="echo", input="say this")) == "say this"


def test_one_upstream_needs_no_file(prepare, second_upstream):
    second_upstream.models = [{"id": "org/m", "owned_by": "llamacpp", "meta": {"n_ctx": 2048}}]
    gateway = prepare(environment={"RESPGATE_UPSTREAM_API_KEY": "from-the-environment"})
    gateway.start(
        "serve",
        "--upstream",
        second_upstream.url,
        "--port",
        str(gateway.port),
        "--data-dir",
        "state",
    )
    assert gateway.sdk().models.retrieve("org/m").context_window == 2048
    gateway.ask(model="org/m", tools=[WEATHER], tool_choice={"type": "function", "name": "weather"})
    assert second_upstream.last["tool_choice"] == "required"  # the llama.cpp profile was inferred
    assert second_upstream.headers["authorization"] == "Bearer from-the-environment"
    assert gateway.ask(model="any name")["model"] == second_upstream.last["model"] == "any name"


def test_a_port_in_use_stops_the_start(gateway):
    second = gateway.cli("serve")
    assert second.returncode == 1 and "cannot listen" in second.stderr


def test_check(gateway, prepare, engine):
    checked = gateway.cli("check")
    assert checked.returncode == 0 and f"engine={engine}" in checked.stdout
    checked = prepare(upstreams={"chat": {"base_url": f"http://127.0.0.1:{free_port()}"}}).cli(
        "check"
    )
    assert checked.returncode == 1 and "upstream chat: FAILED" in checked.stdout


def test_explain_prints_what_would_be_sent(gateway, upstream, tmp_path):
    previous = gateway.ask()["id"]
    request = {
        "model": "messages",
        "input": "more",
        "previous_response_id": previous,
        "text": {"verbosity": "low"},
    }
    (tmp_path / "request.json").write_text(json.dumps(request), "utf-8-sig")
    printed = gateway.cli("explain", tmp_path / "request.json", "--key", "alice").stdout
    assert len(upstream.requests) == 1 and UPSTREAM_KEY not in printed
    gateway.ask(**request)
    explained = json.loads(printed)
    assert (explained["body"], explained["dropped"]) == (upstream.last, ["text.verbosity"])
    assert "thinking-budget" in explained["quirks"]
    assert explained["quirks"].keys() <= explained["sources"].keys()


def test_codex_configuration(gateway, monkeypatch):
    assert "RESPGATE_API_KEY" in gateway.cli("codex", "--url", gateway.url).stderr
    monkeypatch.setitem(gateway.environment, "RESPGATE_API_KEY", "alice-secret")
    config = tomllib.loads(gateway.cli("codex", "--url", gateway.url).stdout)
    provider = config["model_providers"]["respgate"]
    assert (config["model"], config["model_auto_compact_token_limit"]) == ("chat", 37_500)
    assert (
        provider["capabilities"] == {"remote_compaction": "v2"}
        and "model_catalog_url" not in provider
    )


def test_codex_is_given_no_guessed_window(start):
    unlisted = {"routes": [{"upstream": "chat", "model": "unlisted"}]}
    gateway = start(keys=None, models={"gpt-5.5": unlisted, "small": unlisted})
    for model in ("gpt-5.5", "small"):
        printed = gateway.cli("codex", "--url", gateway.url, "--model", model).stdout
        assert set(tomllib.loads(printed)) == {"model", "model_provider", "model_providers"}
        assert "--context-window" in printed
    told = gateway.cli("codex", "--url", gateway.url, "--model", "small", "--context-window", 8000)
    assert tomllib.loads(told.stdout)["model_context_window"] == 8000
    for model, has_catalog in (("gpt-5.5", False), ("small", True)):
        printed = gateway.cli("codex", "--url", gateway.url, "--model", model, "--catalog").stdout
        assert ("model_catalog_url" in printed) == has_catalog


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            UPSTREAM + "api_key_evn = 'A'",
            "upstreams.local.api_key_evn: .* nearest is 'api_key_env'",
        ),
        (UPSTREAM + "[sever]", "sever: .* 'server'"),
        (UPSTREAM.replace("chat", "chats"), "upstreams.local.protocol: .* 'chat'"),
        (UPSTREAM + "profile = 'deepsek'", "'deepseek'"),
        (
            UPSTREAM + "quirks = { think_tag = true }",
            "upstreams.local.quirks.think_tag: .* 'think_tags'",
        ),
        (UPSTREAM + "idle_timeout = 'long'", "upstreams.local.idle_timeout: Expected"),
        (UPSTREAM + "api_key_env = 'UNSET_VARIABLE'", "UNSET_VARIABLE is not set"),
        (UPSTREAM + "api_key_env = 'sk-pasted'", "must be the name of an environment variable"),
        (UPSTREAM + 'headers = { a = "b\\r\\nc: d" }', "cannot be sent"),
        (UPSTREAM.replace("http://", ""), "base_url must be an http"),
        (
            UPSTREAM + "[models.a]\nroutes = [{ upstream = 'locl' }]",
            r"models.a.routes\[0\].upstream: .* 'local'",
        ),
        (
            UPSTREAM + "[models.a]\nroutes = [{ upstream = 'local', modle = 'm' }]",
            "nearest is 'model'",
        ),
        (
            UPSTREAM + "[models.gpt-5.5]\nroutes = [{ upstream = 'local' }]",
            r'\[models\."gpt-5\.5"\]',
        ),
        (
            UPSTREAM + "[models.m]\nroutes = [{ upstream = 'local' }]\n"
            "[keys.a]\nkey_env = 'HOME'\nmonthly_budget = 1",
            "needs models.m.price",
        ),
        ("", "upstreams"),
        ("[server", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_configuration_is_named(tmp_path, text, complaint):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(ConfigError, match=complaint):
        Source(str(tmp_path / "c.toml")).load()


def test_a_configuration_as_windows_saves_it(tmp_path):
    (tmp_path / "c.toml").write_text(
        f"{UPSTREAM}[server]\ndata_dir = 'state'", "utf-8-sig", newline="\r\n"
    )
    assert Source(str(tmp_path / "c.toml")).load().server.data_dir == str(tmp_path / "state")
