"""Closing events repeat a reply's text several times. An engine keeps a long text once, and they
hold a placeholder: its number between two NUL bytes, which JSON never has."""

import io
from collections.abc import Callable, Iterator

MARK = 0
PIECE = 256 << 10

# From a text's number, an offset and a size, to that much of the text.
TextReader = Callable[[int, int, int], bytes]


def pieces(data: bytes, read: TextReader | None) -> Iterator[bytes]:
    """The data with each placeholder's text in its place, in pieces of under twice `PIECE`."""
    gathered = bytearray()
    for fragment in _fragments(data, read):
        gathered += fragment
        if len(gathered) >= PIECE:
            yield bytes(gathered)
            gathered.clear()
    if gathered:
        yield bytes(gathered)


def _fragments(data: bytes, read: TextReader | None) -> Iterator[bytes]:
    at = 0
    while at < len(data):
        mark = data.find(MARK, at, at + PIECE)
        if mark < 0 or read is None:
            yield data[at : at + PIECE]
            at += PIECE
            continue
        yield data[at:mark]
        at = data.index(MARK, mark + 1) + 1
        number, start = int(data[mark + 1 : at - 1]), 0
        while text := read(number, start, PIECE):
            yield text
            start += PIECE


def expanded(data: bytes, read: TextReader) -> bytes:
    """`pieces`, joined with no second copy."""
    if MARK not in data:
        return data
    whole = io.BytesIO()
    whole.writelines(_fragments(data, read))
    return whole.getvalue()
