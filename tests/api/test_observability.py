import json

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.gateway import PROTOCOLS, bearer, refusal
from tests.support.processes import eventually
from tests.support.upstream import Say
from tests.support.wire import WEATHER, call


def test_a_trace_tells_the_whole_story(gateway):
    labels = {
        "x-app-name": 'a"%_app',
        "x-app-url": "https://example.com",
        "x-client-request-id": "r-1",
    }
    reply = gateway.post(
        call("a"), tools=[WEATHER, {"type": "web_search"}], metadata={"team": "é"}, headers=labels
    )
    trace = gateway.trace(reply)
    expected = {
        "key": "alice",
        "model": "chat",
        "outcome": "completed",
        "dropped": ["tools.web_search"],
        "repaired": ["missing_result"],
        "app_name": 'a"%_app',
        "app_url": "https://example.com",
        "request_id": "r-1",
        "metadata": {"team": "é"},
        "cost": 81e-6,
        "prompt": None,
    }
    assert {name: trace[name] for name in expected} == expected
    assert 0 < trace["overhead_ms"] < trace["total_ms"] >= trace["first_token_ms"] > 0
    assert [(a["upstream"], a["upstream_model"], a["status"]) for a in trace["attempts"]] == [
        ("chat", "m", 200)
    ]

    def found(key="alice", **filters):
        return gateway.http.get("/v1/traces", params=filters, headers=bearer(key)).json()["data"]

    assert (
        found(app_name='a"%_app')
        == found(request_id="r-1")
        == found(**{"metadata[team]": "é"})
        == [trace]
    )
    assert found(app_name="a%") == found("bob", request_id="r-1") == []
    assert refusal(gateway.http.get(f"/v1/traces/{trace['id']}", headers=bearer("bob")))[0] == 404
    assert refusal(gateway.http.get("/v1/traces?ap_name=x"))[0] == 400
    assert json.loads(gateway.cli("trace", trace["id"]).stdout) == trace
    eventually(lambda: trace in map(json.loads, gateway.output().splitlines()[1:]))


def test_a_prompt_count_far_below_the_prompt_is_flagged(gateway):
    assert gateway.trace(gateway.ask(input="word " * 10_000))["warnings"] == [
        "prompt_may_be_truncated"
    ]


def test_prompts_are_opt_in_and_traces_are_bounded(start):
    gateway = start(traces={"prompts": True, "max_count": 3}, storage={"sweep_interval": 0.1})
    last = [gateway.ask(input="private-words") for _ in range(8)][-1]
    assert "private-words" in gateway.trace(last)["prompt"]
    eventually(lambda: len(gateway.http.get("/v1/traces").json()["data"]) == 3)
    assert last["id"][5:] in gateway.output() and "private-words" not in gateway.output()


def test_usage_and_metrics_equal_the_upstreams_own_count_across_workers(start, upstream):
    gateway = start(server={"workers": 2, "public_metrics": True})
    for number in range(60):
        upstream.script(Say("a", tokens=number + 1))
        gateway.ask(
            model=PROTOCOLS[number % 3], stream=number % 2 == 0, headers={"connection": "close"}
        )

    def metric(name, kinds=(None,)):
        families = text_string_to_metric_families(
            httpx.get(f"{gateway.url}/metrics", trust_env=False).text
        )
        return sum(
            s.value
            for f in families
            for s in f.samples
            if s.name == name and s.labels.get("kind") in kinds
        )

    def recorded():
        rows = gateway.http.get("/console/overview", headers=bearer("root")).json()["usage"]
        return sum(row["input_tokens"] + row["output_tokens"] for row in rows)

    eventually(
        lambda: (
            metric("respgate_tokens_total", ("input", "output")) == recorded() == upstream.tokens
        )
    )
    assert metric("respgate_requests_total") == metric("respgate_request_seconds_count") == 60
