"""What kind of thing a file is."""

import codecs
import re
import struct
from pathlib import PurePosixPath

import filetype

SNIFFED_BYTES = 8192
UNKNOWN = "application/octet-stream"  # perhaps text that is not UTF-8
_MEDIA = {
    ".aac": "audio/aac",
    ".flac": "audio/flac",
    ".gif": "image/gif",
    ".jpeg": "image/jpeg",
    ".jpg": "image/jpeg",
    ".m4a": "audio/mp4",
    ".mov": "video/quicktime",
    ".mp3": "audio/mpeg",
    ".mp4": "video/mp4",
    ".ogg": "audio/ogg",
    ".pdf": "application/pdf",
    ".png": "image/png",
    ".wav": "audio/wav",
    ".webm": "video/webm",
    ".webp": "image/webp",
}
_ALIASES = {"audio/x-wav": "audio/wav", "audio/x-flac": "audio/flac", "audio/m4a": "audio/mp4"}
_TEXT_SUFFIXES = (".csv", ".log", ".md", ".tsv", ".txt")
_CHARSET = re.compile(r";\s*charset\s*=\s*[\"']?([\w.:-]{1,40})", re.ASCII | re.IGNORECASE)


def charset_of(content_type: str) -> str:
    """The `charset` parameter in lower case, or an empty string."""
    found = _CHARSET.search(content_type)
    charset = found[1].lower() if found else ""
    return "" if charset in ("binary", "unknown-8bit") else charset  # as `file --mime` says


def _is_text(head: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return b"\0" not in head


def media_type_of(head: bytes, filename: str, content_type: str) -> str:
    """Text keeps its declared charset. Never a type that a browser would run, such as HTML."""
    declared, charset = content_type.partition(";")[0].strip().lower(), charset_of(content_type)
    suffix = PurePosixPath(filename).suffix.lower()
    named = _MEDIA.get(suffix) or (declared if declared in _MEDIA.values() else "")
    text = f"text/plain; charset={charset}" if charset else "text/plain"
    if head.startswith(b"%PDF-"):
        return "application/pdf"
    if _is_text(head):
        return named or text
    sniffed = str(filetype.guess_mime(head) or "")
    # One container holds either sound or pictures, and only the name says which.
    if named.startswith("audio/") and sniffed.startswith("video/"):
        return named
    sniffed = _ALIASES.get(sniffed, sniffed)
    # Some magic numbers are two letters: a table that starts with "BMI" is no bitmap.
    if (suffix in _TEXT_SUFFIXES or declared.startswith("text/")) and (
        sniffed not in _MEDIA.values()
    ):
        sniffed = ""
    return sniffed or named or (text if charset else UNKNOWN)


def wav_header(size: int, rate: int) -> bytes:
    """What makes a WAV file of `size` bytes of mono, 16-bit samples."""
    form = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, rate, rate * 2, 2, 16)
    data = struct.pack("<4sI", b"data", size)
    return struct.pack("<4sI4s", b"RIFF", 4 + len(form + data) + size, b"WAVE") + form + data


def may_be_text(media_type: str) -> bool:
    """Whether the file is worth decoding."""
    return media_type == UNKNOWN or kind_of(media_type) == "text"


def kind_of(media_type: str) -> str:
    """image, audio, video, text, pdf or other."""
    family = media_type.partition("/")[0]
    if family in ("image", "audio", "video", "text"):
        return family
    return "pdf" if media_type == "application/pdf" else "other"
