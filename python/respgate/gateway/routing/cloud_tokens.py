"""One token from a cloud's own library. Each call blocks, and imports that library.

Each also starts afresh, so that it reads rotated files and has no cache of a refused token.
"""

import bisect
import functools
import logging
import os
import re
import time
from collections.abc import Callable
from datetime import UTC
from urllib.parse import urlsplit

from respgate.config import UpstreamSettings

Token = tuple[str, float]  # and when it expires, in Unix seconds

_AWS_REGION = re.compile(r"\.([a-z]+(?:-[a-z]+)+-\d+)\.(?:vpce\.)?(?:amazonaws\.|api\.aws)")
_AWS_LIFE = 12 * 3600
_GOOGLE_LIFE = 3600  # for a token that does not say
_CALL_SECONDS = 10


def aws_region(base_url: str) -> str:
    """The region in an AWS host's name, or an empty string."""
    found = _AWS_REGION.search(urlsplit(base_url).hostname or "")
    return found[1] if found else ""


def _aws(region: str, is_bedrock: bool) -> Token:
    import token_generator_for_aws_external_anthropic as claude_platform
    from aws_bedrock_token_generator import BedrockTokenGenerator
    from botocore.session import Session

    session = Session()
    region = region or os.environ.get("AWS_REGION") or session.get_config_variable("region")
    if not region:
        raise LookupError("base_url names no region; set AWS_REGION")
    if not (credentials := session.get_credentials()):
        raise LookupError("no AWS credentials were found")
    frozen, life = credentials.get_frozen_credentials(), _AWS_LIFE
    if ends_within := getattr(credentials, "refresh_needed", None):
        # A token ends with the credentials that signed it. botocore only says yes or no to a time.
        life = bisect.bisect_left(range(1, _AWS_LIFE), True, key=ends_within)
    if is_bedrock:
        return BedrockTokenGenerator().get_token(frozen, region), time.time() + life
    return claude_platform.get_token(credentials=frozen, region=region), time.time() + life


def _google() -> Token:
    import google.auth
    from google.auth.transport.requests import Request

    credentials, _ = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
    request = functools.partial(Request(), timeout=_CALL_SECONDS)
    credentials.refresh(request)  # type: ignore[no-untyped-call]
    expiry = credentials.expiry  # in UTC, without a zone
    ends = expiry.replace(tzinfo=UTC).timestamp() if expiry else time.time() + _GOOGLE_LIFE
    return credentials.token or "", ends


def _azure() -> Token:
    from azure.identity import DefaultAzureCredential

    logging.getLogger("azure.identity").setLevel(logging.ERROR)  # it repeats errors, unredacted
    limits = {"connection_timeout": _CALL_SECONDS, "read_timeout": _CALL_SECONDS}
    with DefaultAzureCredential(**limits) as credential:
        token = credential.get_token("https://ai.azure.com/.default")
    return token.token, token.expires_on


def fetcher(settings: UpstreamSettings, profile: str) -> Callable[[], Token]:
    """What gets an upstream's tokens. Upstreams that can share a token get the same function."""
    if settings.credentials == "aws":
        return _aws_fetcher(aws_region(settings.base_url), profile != "anthropic-aws")
    return _google if settings.credentials == "google" else _azure


@functools.cache
def _aws_fetcher(region: str, is_bedrock: bool) -> Callable[[], Token]:
    return functools.partial(_aws, region, is_bedrock)
