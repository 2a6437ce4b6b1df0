"""A cloud's token in place of a key: it renews itself, and every request of a pool carries it."""

import asyncio
import contextlib
import logging
import re
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from weakref import WeakValueDictionary

from respgate.config import UpstreamSettings
from respgate.gateway.routing.cloud_tokens import Token, fetcher
from respgate.gateway.routing.failures import NoCredentials, redact
from respgate.upstream.connection import Connection, RequestHead
from respgate.upstream.pool import Pool

_RENEWAL_SECONDS = 120  # then its thread is given up
_LONGEST_USE = 1800  # credentials may be replaced without having said when they expire
_LONGEST_BACKOFF = 30
_REFUSAL_BACKOFF = 10
_REMEMBERED = 16
_PRINTABLE = re.compile(r"[!-~]+")
_OPAQUE = re.compile(r"[\w+=-]{40,}")  # a library's error may quote a token server's reply


class TokenSource:
    """Holds one token, and renews it in the background when half of its life is over."""

    def __init__(self, cloud: str, fetch: Callable[[], Token]) -> None:
        self.recent: deque[str] = deque(maxlen=_REMEMBERED)  # a long stream may echo an old one
        self._cloud = cloud
        self._fetch = fetch
        self._token, self._expiry = "", 0.0
        self._renewal: asyncio.Task[None] | None = None
        self._started = 0.0  # the latest renewal
        self._due = 0.0
        self._backoff = 1
        self._ignores_refusals_until = 0.0

    def renew_if_due(self) -> None:
        """Starts a renewal, and does not wait for it."""
        if time.time() >= self._due:
            self._start_renewal()

    async def token(self, patience: float) -> str:
        """Waits only if there is no good token, and until a renewal is `patience` seconds old."""
        self.renew_if_due()
        if time.time() >= self._expiry:
            await self._wait(patience)
            if time.time() >= self._expiry:
                raise NoCredentials(self._cloud, is_pending=bool(self._renewal))
        return self._token

    async def replacement(self, refused: str, patience: float) -> str | None:
        """Another token than `refused`, if there is one. All who ask share one renewal."""
        if self._token == refused and time.time() >= self._ignores_refusals_until:
            self._start_renewal()
            await self._wait(patience)
            if self._token == refused:
                self.ignore_refusals()
        return None if self._token == refused else self._token

    def ignore_refusals(self) -> None:
        """For a while, since renewing did not help."""
        self._ignores_refusals_until = time.time() + _REFUSAL_BACKOFF

    def _start_renewal(self) -> None:
        if not self._renewal:
            self._renewal, self._started = asyncio.create_task(self._renew()), time.time()

    async def _wait(self, patience: float) -> None:
        if self._renewal:
            await asyncio.wait([self._renewal], timeout=self._started + patience - time.time())

    async def _renew(self) -> None:
        try:
            async with asyncio.timeout(_RENEWAL_SECONDS):
                token, expiry = await _on_daemon_thread(self._fetch)
            if expiry <= time.time() or not _PRINTABLE.fullmatch(token):
                raise ValueError("the token has expired, or cannot be sent in a header")
        except Exception as error:  # each library has its own kinds
            self._log(error)
            self._due = time.time() + self._backoff
            self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF)
        else:
            if token != self._token:
                self.recent.append(token)
            self._token, self._expiry, self._backoff = token, expiry, 1
            self._due = time.time() + min(max((expiry - time.time()) / 2, 0.5), _LONGEST_USE)
        finally:
            self._renewal = None

    def _log(self, error: Exception) -> None:
        cause = _OPAQUE.sub("[redacted]", redact(str(error), [*self.recent]))
        logging.getLogger("respgate").warning(
            "no new token from the '%s' credentials: %s: %s",
            self._cloud,
            type(error).__name__,
            " ".join(cause.split())[:2000],
        )


def _on_daemon_thread(fetch: Callable[[], Token]) -> asyncio.Future[Token]:
    """An executor's thread would hold up the worker's exit for as long as a library hangs."""
    result: Future[Token] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(fetch())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="respgate-credentials", daemon=True).start()
    return asyncio.wrap_future(result)


# A source lives as long as some pool uses it, so a reload keeps its token.
_sources: WeakValueDictionary[Callable[[], Token], TokenSource] = WeakValueDictionary()


class TokenPool(Pool):
    """Adds the current token to each request, and sends it once more if that token is refused."""

    def __init__(self, settings: UpstreamSettings, headers: dict[str, str], profile: str) -> None:
        super().__init__(settings, headers)
        assert settings.credentials
        fetch, is_aws = fetcher(settings, profile), settings.credentials == "aws"
        self.source = _sources.setdefault(fetch, TokenSource(settings.credentials, fetch))
        self._patience = settings.connect_timeout
        # AWS's token is a short-lived API key, and Bedrock refuses a bad one with a 403.
        self._is_api_key = is_aws and settings.protocol == "messages"
        self._refusals = (401, 403) if is_aws else (401,)

    async def token(self) -> str:
        """Raises `NoCredentials` if there is none."""
        return await self.source.token(self._patience)

    async def send(self, head: RequestHead, body: bytes) -> Connection:
        """The caller must `release` the connection."""
        token = await self.token()
        connection = await super().send(self._with_token(head, token), body)
        if connection.status not in self._refusals:
            return connection
        with contextlib.ExitStack() as refused:
            refused.callback(self.release, connection, finished=True)
            if not (fresh := await self.source.replacement(token, self._patience)):
                refused.pop_all()
                return connection
        connection = await super().send(self._with_token(head, fresh), body)
        if connection.status in self._refusals:
            self.source.ignore_refusals()
        return connection

    def _with_token(self, head: RequestHead, token: str) -> RequestHead:
        header = ("x-api-key", token) if self._is_api_key else ("authorization", f"Bearer {token}")
        return RequestHead(head.method, head.target, (*head.headers, header))
