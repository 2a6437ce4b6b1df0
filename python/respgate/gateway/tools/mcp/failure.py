"""Why a server gave no result."""

from typing import Literal


class McpFailure(Exception):
    """In the terms of `mcp_call.error`. `code` is an HTTP status, or a JSON-RPC error's."""

    def __init__(
        self, kind: Literal["http_error", "mcp_protocol_error"], code: int, message: str
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.code = code
        self.message = message
