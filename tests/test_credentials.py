"""The token source's timing, on a clock that the test moves, and the `credentials` setting."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from respgate.config import UpstreamSettings
from respgate.config_file import parse_config
from respgate.errors import ConfigError
from respgate.gateway.routing import cloud_tokens, credentials
from respgate.gateway.routing.failures import NoCredentials, redact
from tests.support.clouds import signed_query
from tests.support.upstream import error


class Library:
    """Gives tokens that last 1,000 seconds."""

    def __init__(self):
        self.now, self.calls, self.error = 5000, 0, None
        self.may_answer = threading.Event()
        self.may_answer.set()

    def __call__(self):
        self.calls += 1
        self.may_answer.wait(30)
        if self.error:
            raise self.error
        return f"token-{self.calls}", self.now + 1000


@pytest.fixture
def library(monkeypatch):
    library = Library()
    monkeypatch.setattr(credentials, "time", SimpleNamespace(time=lambda: library.now))
    monkeypatch.setattr(credentials, "fetcher", lambda *_: library)
    yield library
    library.may_answer.set()


async def settle(source):
    source.renew_if_due()
    await asyncio.gather(*(asyncio.all_tasks() - {asyncio.current_task()}))


def test_no_request_waits_for_an_early_renewal(library):
    async def run():
        source = credentials.TokenSource("google", library)
        assert await asyncio.gather(*(source.token(9) for _ in range(50))) == ["token-1"] * 50
        library.now += 501
        library.may_answer.clear()
        assert await asyncio.gather(*(source.token(9) for _ in range(50))) == ["token-1"] * 50
        library.may_answer.set()
        await settle(source)
        assert (await source.token(9), library.calls) == ("token-2", 2)

    asyncio.run(run())


def test_a_failing_renewal_backs_off_while_the_token_lasts(library, caplog):
    async def run():
        source = credentials.TokenSource("google", library)
        await source.token(9)
        library.error = RuntimeError(f"had token-1, got\n{'x' * 60}")
        for _ in range(999):
            library.now += 1
            assert await source.token(9) == "token-1"
            await settle(source)
        assert 15 < library.calls < 25
        library.now += 1
        with pytest.raises(NoCredentials):
            await source.token(9)
        library.now, library.error = library.now + 30, None
        assert await source.token(9) == f"token-{library.calls}"

    asyncio.run(run())
    assert caplog.messages[0].endswith("RuntimeError: had [redacted], got [redacted]")


def test_a_library_that_hangs_is_given_up(library, monkeypatch):
    monkeypatch.setattr(credentials, "_RENEWAL_SECONDS", 0.2)

    async def run():
        source = credentials.TokenSource("google", library)
        library.may_answer.clear()
        with pytest.raises(NoCredentials, match="within connect_timeout"):
            await source.token(0.01)
        await settle(source)
        library.now += 1
        library.may_answer.set()
        assert await source.token(9) == "token-2"

    asyncio.run(run())


@pytest.mark.parametrize("token", [("a\r\nb: c", 9e9), ("", 9e9), ("stale", 1)])
def test_an_unusable_token_is_never_sent(token):
    with pytest.raises(NoCredentials):
        asyncio.run(credentials.TokenSource("azure", lambda: token).token(9))


def test_a_lasting_refusal_is_retried_once_in_a_while(library, upstream):
    async def run():
        settings = UpstreamSettings("chat", upstream.url, credentials="azure")
        pool = credentials.TokenPool(settings, {}, "azure")
        upstream.strict, upstream.default = False, error(401)
        for pause, sent, fetched in ((0, 2, 2), (1, 3, 2), (1, 4, 2), (10, 6, 3)):
            library.now += pause
            status, _ = await pool.fetch(pool.head("POST", "/chat/completions"), b"{}", 99)
            assert (status, len(upstream.requests), library.calls) == (401, sent, fetched)
        pool.close()
        await asyncio.sleep(0.05)  # for the connections to close

    asyncio.run(run())


@pytest.mark.parametrize(
    ("host", "profile", "scope"),
    [
        ("bedrock-runtime.us-east-1.amazonaws.com", "bedrock", "us-east-1/bedrock"),
        ("bedrock-mantle.us-gov-west-1.api.aws", "bedrock", "us-gov-west-1/bedrock"),
        ("v-a-1.bedrock-runtime.eu-north-1.vpce.amazonaws.com", "bedrock", "eu-north-1/bedrock"),
        ("my-own-1.proxy.example", "bedrock", "ap-south-1/bedrock"),
        (
            "aws-external-anthropic.us-west-2.api.aws",
            "anthropic-aws",
            "us-west-2/aws-external-anthropic",
        ),
    ],
)
def test_an_aws_token_is_signed_for_its_host(host, profile, scope, monkeypatch, tmp_path):
    for name in ("PROFILE", "DEFAULT_PROFILE", "SESSION_TOKEN", "CREDENTIAL_EXPIRATION"):
        monkeypatch.delenv(f"AWS_{name}", raising=False)
    for name, value in (
        ("ACCESS_KEY_ID", "dummy"),
        ("SECRET_ACCESS_KEY", "dummy"),
        ("REGION", "ap-south-1"),
        ("EC2_METADATA_DISABLED", "true"),
        ("CONFIG_FILE", tmp_path / "none"),
        ("SHARED_CREDENTIALS_FILE", tmp_path / "none"),
    ):
        monkeypatch.setenv(f"AWS_{name}", str(value))
    settings = UpstreamSettings("messages", f"https://{host}/v1", credentials="aws")
    token, _ = cloud_tokens.fetcher(settings, profile)()  # signing is local
    assert signed_query(token)["X-Amz-Credential"].endswith(f"/{scope}/aws4_request")
    assert redact(f"No {token[:99]}", []) == "No [redacted]"


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"credentials": "gcp"}, "upstreams.up.credentials"),
        ({"credentials": "aws", "api_key_env": "PATH"}, "takes the place of api_key_env"),
        ({"credentials": "azure", "headers": {"API-Key": "k"}}, "place of headers.api-key"),
        ({"credentials": "google"}, "credentials needs respgate installed with its 'google' extra"),
    ],
)
def test_a_wrong_setting_is_named(settings, complaint, monkeypatch, tmp_path):
    monkeypatch.setattr("respgate.config_file.find_spec", lambda name: name != "google.auth")
    upstream = {"protocol": "chat", "base_url": "http://127.0.0.1:1/v1", **settings}
    with pytest.raises(ConfigError, match=complaint):
        parse_config({"upstreams": {"up": upstream}}, tmp_path)
