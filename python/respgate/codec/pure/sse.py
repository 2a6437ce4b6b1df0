"""Splits a server-sent event stream, wherever its reads are cut."""

from collections.abc import Iterable, Iterator

from respgate.codec.vocabulary import PINGS

_LONG = 256 << 10
_BURST = 2048  # bytes; a smaller read holds too few events to gain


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

    def feed(self, chunk: bytes) -> Iterable[tuple[bytes, bool]]:
        """Each event's data, and whether the event is named `error`."""
        start, end = (chunk.find(b"\n\n"), chunk.rfind(b"\n\n")) if len(chunk) > _BURST else (0, 0)
        if start < end:
            # Events of one `data` line are split in one step, in a quarter of the time.
            middle = chunk[start:end]
            _, *payloads = middle.split(b"\n\ndata: ")
            if middle.count(b"\n") == 2 * len(payloads) and b"\r" not in middle:
                simple = [(data, False) for line in payloads if (data := line.strip(b" \t"))]
                return [
                    *self._feed_lines(chunk[: start + 2]),
                    *simple,
                    *self._feed_lines(chunk[end + 2 :]),
                ]
        return self._feed_lines(chunk)

    def _add_data(self, line: bytes) -> None:
        self._data.append(line)
        self._data_size += len(line) + 1

    def _feed_lines(self, chunk: bytes) -> Iterator[tuple[bytes, bool]]:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._line:
            self._line += lines[0]
            if len(self._line) > _LONG and self._line.startswith(b"data:"):
                # Copied once, where the steps below would copy it three times.
                self._add_data(bytes(memoryview(self._line)[5 + self._line.startswith(b" ", 5) :]))
                del lines[0]
            else:
                lines[0] = bytes(self._line)
            self._line.clear()
        self._line += rest
        for line in lines:
            if line.startswith(b"data:"):
                self._add_data(line[5:])
            elif line.startswith(b"event:"):
                self._name = line[6:].strip(b" \t")
            elif not line:
                data, name = b"\n".join(self._data).strip(b" \t\n"), self._name
                self._data, self._data_size, self._name = [], 0, b""
                # A name may outlive a ping that had no blank line, so objects always pass.
                if data and (name not in PINGS or data.startswith((b"{", b"[DONE]"))):
                    yield data, name == b"error"
