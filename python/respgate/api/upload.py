"""Parses a multipart upload as it arrives. The file goes to a temporary one that has no name."""

from typing import IO

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from respgate.errors import invalid
from respgate.gateway.history.media import SNIFFED_BYTES

MAX_OVERHEAD = 64 << 10  # all that is not the file


class Upload:
    """One multipart body: its form fields, and what is known of its file so far."""

    def __init__(self, content_type: bytes, spool: IO[bytes]) -> None:
        kind, options = parse_options_header(content_type)
        if kind != b"multipart/form-data" or not options.get(b"boundary"):
            raise invalid(None, "The request must be multipart/form-data.")
        self.fields: dict[str, str] = {}
        self.filename: str | None = None
        self.declared_type = ""
        self.head = b""
        self.size = 0
        self.is_complete = False
        self._spool = spool
        self._received = 0
        self._headers: dict[bytes, bytes] = {}
        self._header, self._value, self._field = b"", b"", ""
        self._boundary = options[b"boundary"]
        self._parser: MultipartParser | None = None

    def feed(self, data: bytes) -> None:
        """Writes to disk, so it belongs on a thread."""
        try:
            self._parser = self._parser or MultipartParser(
                self._boundary,
                {
                    "on_header_field": self._on_header_name,
                    "on_header_value": self._on_value,
                    "on_header_end": self._on_header_end,
                    "on_headers_finished": self._on_headers_finished,
                    "on_part_data": self._on_data,
                    "on_part_end": self._on_part_end,
                    "on_end": self._on_end,
                },
            )
            for start in range(0, len(data), 4 * MAX_OVERHEAD):
                self._received += self._parser.write(data[start : start + 4 * MAX_OVERHEAD])
                if self._received - self.size > MAX_OVERHEAD:
                    raise invalid(None, "The upload's fields and headers are larger than 64 KB.")
        except FormParserError:
            raise invalid(None, "The request is not valid multipart/form-data.") from None

    def _on_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _on_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def _on_header_end(self) -> None:
        self._headers[self._header.lower()] = self._value
        self._header = self._value = b""

    def _on_headers_finished(self) -> None:
        _, options = parse_options_header(self._headers.get(b"content-disposition"))
        self._field = options.get(b"name", b"").decode(errors="replace")
        if self._field == "file":
            if self.filename is not None:
                raise invalid("file", "An upload holds one 'file'.")
            self.filename = options.get(b"filename", b"upload").decode(errors="replace")
            self.declared_type = self._headers.get(b"content-type", b"").decode(errors="replace")
        self._headers = {}

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        if self._field != "file":
            self._on_value(data, start, end)
            return
        self.size += self._spool.write(data[start:end])
        if len(self.head) < SNIFFED_BYTES:
            self.head += data[start : min(end, start + SNIFFED_BYTES)]

    def _on_part_end(self) -> None:
        self.fields[self._field], self._value = self._value.decode(errors="replace"), b""

    def _on_end(self) -> None:
        self._spool.seek(0)
        self.is_complete = True
