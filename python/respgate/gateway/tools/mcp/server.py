"""An MCP server as a request declares it: where it is, and which tools it may run unasked."""

import re
from collections.abc import Sequence
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

from msgspec import Struct

from respgate.codec.mcp_secrets import public_url
from respgate.errors import ApiError, invalid
from respgate.mcp_urls import is_allowed

_LABEL = re.compile(r"[^\x00-\x1f]{1,256}")
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_MOST_HEADER_BYTES = 64 << 10
# These would change which server or path answers, or where a request ends.
_RESERVED_HEADERS = (
    *("host", "x-forwarded-host", "x-original-url", "x-rewrite-url", "proxy-authorization"),
    *("connection", "content-length", "expect", "te", "transfer-encoding", "upgrade"),
)
_SHORTEST_SECRET = 8


class Annotations(Struct):
    """What a server says of a tool's effects."""

    read_only: bool = False


class ListedTool(Struct):
    """An entry of an `mcp_list_tools` item."""

    name: str
    description: str | None
    input_schema: dict[str, Any]
    annotations: Annotations


class Filter(Struct, forbid_unknown_fields=True):
    """Matches the tools that meet each condition that it has."""

    tool_names: frozenset[str] | None = None
    read_only: bool | None = None

    def matches(self, tool: ListedTool) -> bool:
        is_named = self.tool_names is None or tool.name in self.tool_names
        return is_named and self.read_only in (None, tool.annotations.read_only)


class ApprovalFilters(Struct, forbid_unknown_fields=True):
    """The object form of `require_approval`."""

    always: Filter | None = None
    never: Filter | None = None


class Server(Struct):
    """An `mcp` tool as the client sends it."""

    server_label: str
    server_url: str | None = None
    server_description: str | None = None
    authorization: str | None = None
    headers: dict[str, str] | None = None
    allowed_tools: frozenset[str] | Filter | None = None
    require_approval: Literal["always", "never"] | ApprovalFilters | None = None
    allowed_callers: list[str] | None = None
    connector_id: str | None = None
    tunnel_id: str | None = None
    defer_loading: bool | None = None

    def __repr__(self) -> str:
        return f"Server({self.server_label!r})"  # without its credentials

    @property
    def url(self) -> str:
        return self.server_url or ""

    def check(self, param: str, mcp_urls: Sequence[str]) -> None:
        """Raises a 400, which quotes no credential, unless the gateway can and may use it."""

        def refusal(field: str, problem: str) -> ApiError:
            return invalid(f"{param}.{field}", f"'{param}.{field}' {problem}.")

        for field in ("connector_id", "tunnel_id"):
            if getattr(self, field) is not None:
                raise refusal(field, "works only on OpenAI's own API; give a 'server_url'")
        if self.defer_loading:
            raise refusal("defer_loading", "needs a Responses upstream; use 'allowed_tools'")
        if self.allowed_callers and "direct" not in self.allowed_callers:
            raise refusal("allowed_callers", "must include 'direct' for this model")
        if not _LABEL.fullmatch(self.server_label):
            raise refusal("server_label", "must be one line of 1 to 256 characters")
        try:
            if not is_allowed(self.url, mcp_urls):
                problem = f"({public_url(self.url)}) is not under the gateway's tools.mcp_urls"
                raise refusal("server_url", problem)
        except ValueError as error:
            raise refusal("server_url", str(error) if self.url else "is required") from None
        token, headers = self.authorization or "", self.headers or {}
        if len(token) > _MOST_HEADER_BYTES or _CONTROL.search(token.strip()):
            raise refusal("authorization", "must be one line of at most 64 KiB")
        if sum(len(name) + len(value) + 4 for name, value in headers.items()) > _MOST_HEADER_BYTES:
            raise refusal("headers", "must be at most 64 KiB")
        for name, value in headers.items():
            if not _HEADER_NAME.fullmatch(name) or _CONTROL.search(value):
                raise refusal("headers", "must have plain names, and values of one line")
            if name.lower() in _RESERVED_HEADERS:
                raise refusal("headers", f"may not set '{name}'")
            if token and name.lower() == "authorization":
                raise refusal("headers", "may not set 'Authorization' beside 'authorization'")

    def http_headers(self) -> dict[str, str]:
        """What each request to it carries."""
        headers = {name.lower(): value.strip() for name, value in (self.headers or {}).items()}
        if token := (self.authorization or "").strip():
            has_scheme = token.lower().startswith("bearer ")
            headers["authorization"] = token if has_scheme else f"Bearer {token}"
        return headers

    def redacted(self, error: str) -> str:
        """A server's error text, without the credentials that it may quote."""
        url = urlsplit(self.url)
        secrets = [value.rpartition(" ")[2] for value in self.http_headers().values()]
        secrets += *self.http_headers().values(), url.query, *url.path.split("/")
        secrets += (value for _, value in parse_qsl(url.query))
        for secret in sorted(set(secrets), key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                error = error.replace(secret, "<redacted>")
        return error

    def allows(self, tool: ListedTool) -> bool:
        """Whether the model may know of this tool."""
        allowed = self.allowed_tools
        if isinstance(allowed, Filter):
            return allowed.matches(tool)
        return allowed is None or tool.name in allowed

    def needs_approval(self, tool: ListedTool) -> bool:
        """Unless the client has waived it. `always` wins, and an empty `never` waives nothing."""
        rule = self.require_approval
        if not isinstance(rule, ApprovalFilters):
            return rule != "never"
        always, never = (
            each and each != Filter() and each.matches(tool) for each in (rule.always, rule.never)
        )
        return bool(always or not never)
