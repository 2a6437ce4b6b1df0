"""Splits a server-sent event stream, wherever its reads are cut."""

from collections.abc import Iterator

# What upstreams call the events that only keep a connection open.
PINGS = (b"ping", b"pong", b"keepalive", b"keep-alive", b"keep_alive", b"heartbeat")


class Splitter:
    """Turns the reads of one stream into events."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._data_size = 0
        self._name = b""
        self._after_cr = False

    @property
    def held(self) -> int:
        """The bytes of the event that is not yet complete."""
        return len(self._line) + self._data_size

    def feed(self, chunk: bytes) -> Iterator[tuple[bytes, bool]]:
        """Yields each event's data, and whether the event is named `error`."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
                self._data_size += len(line)
            elif line.startswith(b"event:"):
                self._name = line[6:].strip(b" \t")
            elif not line:
                data, name = b"\n".join(self._data).strip(b" \t\n"), self._name
                self._data, self._data_size, self._name = [], 0, b""
                # A name may outlive a ping that had no blank line, so objects always pass.
                if data and (name not in PINGS or data.startswith((b"{", b"[DONE]"))):
                    yield data, name == b"error"
