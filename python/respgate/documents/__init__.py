"""Reads the text of PDF, Word and Excel files. Only a child process imports the readers."""

from collections.abc import Iterator

MAX_TEXT = 8 << 20  # bytes of UTF-8
MAX_MEMORY = 768 << 20
MAX_CPU_SECONDS = 30

# Each of these finishes the sentence "its text cannot be sent: ...".
ENCRYPTED = "it is encrypted"
TOO_COSTLY = f"reading it takes over {MAX_CPU_SECONDS} seconds or {MAX_MEMORY >> 20} MB of memory"

Lines = Iterator[str]


class Unreadable(Exception):
    """Says why a file gives no text, in words for the client."""


def table_row(cells: list[str]) -> str:
    """One line, whatever the cells hold."""
    one_line = ("<br>".join(cell.strip().splitlines()).replace("|", "\\|") for cell in cells)
    return f"| {' | '.join(one_line)} |"
