"""Which profile, key header and quirks each cloud's addresses and model ids get. No I/O."""

import pytest

from respgate import profiles
from respgate.config import UpstreamSettings
from respgate.gateway.routing.upstream import Upstream

KEY, BEARER = {"x-api-key": "k"}, {"authorization": "Bearer k"}
ENDPOINTS = [
    ("bedrock-runtime.us-east-1.amazonaws.com", "messages", "bedrock", KEY),
    ("bedrock-runtime.us-east-1.amazonaws.com", "chat", "bedrock", BEARER),
    ("bedrock-runtime-fips.us-gov-west-1.amazonaws.com", "responses", "bedrock", BEARER),
    ("vpce-1.bedrock-runtime.eu-west-1.vpce.amazonaws.com", "messages", "bedrock", KEY),
    ("bedrock-mantle.us-east-1.api.aws", "messages", "bedrock", KEY),
    ("bedrock-mantle.us-east-1.api.aws", "responses", "bedrock", BEARER),
    ("aws-external-anthropic.us-west-2.api.aws", "messages", "anthropic-aws", KEY),
    ("aiplatform.googleapis.com", "messages", "vertex", BEARER),
    ("us-east5-aiplatform.googleapis.com", "chat", "vertex", BEARER),
    ("aiplatform.eu.rep.googleapis.com", "messages", "vertex", BEARER),
    ("claude.googleapis.com", "messages", "anthropic-google", BEARER),
    ("generativelanguage.googleapis.com", "chat", "gemini", BEARER),
    ("me.openai.azure.com", "chat", "azure", {"api-key": "k"}),
    ("me.services.ai.azure.com", "responses", "azure", {"api-key": "k"}),
    ("me.services.ai.azure.com", "messages", "azure", KEY),
    ("api.anthropic.com", "messages", "anthropic", KEY),
    ("api.anthropic.com", "chat", "anthropic", BEARER),
    ("abc.execute-api.us-east-1.amazonaws.com", "messages", "generic", KEY | BEARER),
    ("bedrock-mantle.us-east-1.api.aws.example", "chat", "generic", BEARER),
]


@pytest.mark.parametrize(("host", "protocol", "profile", "expected"), ENDPOINTS)
def test_a_host_gets_its_profile_and_key_header(host, protocol, profile, expected, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    upstream = Upstream("up", UpstreamSettings(protocol, f"https://{host}/v1", api_key_env="KEY"))
    assert upstream.profile == profile
    assert {n: v for n, v in upstream.head.headers if v in ("k", "Bearer k")} == expected


def quirks(profile, model, protocol="messages"):
    return profiles.resolve(profiles.quirk_names(protocol, profile, model), {})


@pytest.mark.parametrize(
    ("plain", "cloud_id"),
    [
        ("claude-3-5-sonnet-20241022", "claude-3-5-sonnet-v2@20241022"),
        ("claude-3-7-sonnet-20250219", "us.anthropic.claude-3-7-sonnet-20250219-v1:0"),
        ("claude-sonnet-4-20250514", "claude-sonnet-4@20250514"),
        ("claude-opus-4-20250514", "us.anthropic.claude-opus-4-20250514-v1:0"),
        ("claude-opus-4-1", "claude-opus-4-1@20250805"),
        ("claude-sonnet-4-5", "claude-sonnet-4-5@20250929"),
        ("claude-sonnet-4-5", "global.anthropic.claude-sonnet-4-5-20250929-v1:0"),
        ("claude-opus-4-6", "global.anthropic.claude-opus-4-6-v1"),
        ("claude-sonnet-5", "anthropic.claude-sonnet-5"),
        ("claude-sonnet-5", "claude-sonnet-5@default"),
        ("claude-opus-5", "eu.anthropic.claude-opus-5-v1:0"),
        ("claude-sonnet-5-5", "global.anthropic.claude-sonnet-5-5-v1:0"),
        ("claude-haiku-5-5", "us.anthropic.claude-haiku-5-5"),
    ],
)
def test_claude_keeps_its_rules_under_a_clouds_id(plain, cloud_id):
    profile = "bedrock" if "anthropic." in cloud_id else "vertex"
    found, own = quirks(profile, cloud_id), quirks("anthropic", plain)
    assert found == quirks(profile, plain)
    assert not found.fetches
    for name in ("thinking", "thinking_off", "max_tokens", "structured_output", "rejects"):
        assert getattr(found, name) == getattr(own, name)


@pytest.mark.parametrize("model", ["opus-4-7", "opus-4-8-v1", "fable-5", "sonnet-5-6", "opus-9"])
def test_bedrock_lacks_structured_output_for_other_claudes(model):
    found = quirks("bedrock", f"global.anthropic.claude-{model}")
    assert (found.structured_output, found.strict_tools) == ("prompt", 0)
    for profile in ("vertex", "anthropic-aws", "anthropic-google", "azure"):
        assert quirks(profile, f"claude-{model}").structured_output == "json_schema"


def test_only_gemini_has_geminis_quirks_on_vertex():
    on_vertex = quirks("vertex", "google/gemini-3-pro", "chat")
    assert on_vertex.missing_signature
    assert on_vertex == quirks("gemini", "google/gemini-3-pro", "chat")
    assert not quirks("vertex", "meta/llama-4-maverick-maas", "chat").missing_signature
    assert not quirks("vertex", "claude-sonnet-5").missing_signature
