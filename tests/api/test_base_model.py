"""A model under another name gets its own rules, and Codex is told each model's efforts."""

from tests.support.wire import say

MODELS = {
    "deployed": {"routes": [{"upstream": "azure", "model": "prod", "base_model": "gpt-6-astra"}]},
    "served": {"routes": [{"upstream": "vllm", "model": "alias"}]},
    "plain": {"routes": [{"upstream": "azure", "model": "gpt-4.1"}]},
    "switched": {"routes": [{"upstream": "zai", "model": "glm-4.7"}]},
    "adaptive": {"routes": [{"upstream": "messages", "model": "claude-opus-5"}]},
}


def test_rules_and_efforts_follow_the_model_behind_a_name(start, second_upstream):
    second_upstream.models = [{"id": "alias", "root": "openai/gpt-oss-20b", "owned_by": "vllm"}]
    shared = {"protocol": "chat", "base_url": second_upstream.url}
    upstreams = {name: shared | {"profile": name} for name in ("azure", "zai")} | {"vllm": shared}
    http = start(upstreams=upstreams, models=MODELS).http
    messages = {"messages": [say("user", "hi")], "max_tokens": 99}
    for path, body in (
        ("/v1/responses", {"input": "hi", "reasoning": {"effort": "none"}}),
        ("/v1/chat/completions", messages | {"reasoning_effort": "none"}),
        ("/v1/messages", messages | {"thinking": {"type": "disabled"}}),
    ):
        reply = http.post(path, json=body | {"model": "deployed", "temperature": 0})
        sent = second_upstream.last
        assert (sent["model"], sent["reasoning_effort"]) == ("prod", "low")
        assert "temperature" not in sent and reply.headers["x-gateway-dropped"] == "temperature"
        http.post(path, json=body | {"model": "served"}).raise_for_status()
        assert second_upstream.last["reasoning_effort"] == "low"

    offered = {
        model["slug"]: " ".join(level["effort"] for level in model["supported_reasoning_levels"])
        for model in http.get("/v1/models?catalog=codex").json()["models"]
    }
    assert {name: offered[name] for name in (*MODELS, "chat")} == {
        "deployed": "low medium high xhigh",
        "served": "low medium high",
        "plain": "",
        "switched": "none high",
        "adaptive": "none low medium high xhigh max",
        "chat": "low medium high",
    }
