"""What kind of thing a file is."""

import codecs
from pathlib import PurePosixPath

import filetype

SNIFFED_BYTES = 8192
UNKNOWN = "application/octet-stream"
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


def _is_text(head: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return b"\0" not in head


def media_type_of(head: bytes, filename: str, declared: str) -> str:
    """Never a type that a browser would run: HTML and SVG are plain text here."""
    named = _MEDIA.get(PurePosixPath(filename).suffix.lower()) or (
        declared if declared in _MEDIA.values() else ""
    )
    if head.startswith(b"%PDF-"):
        return "application/pdf"
    if _is_text(head):
        return named or "text/plain"
    sniffed = str(filetype.guess_mime(head) or "")
    # One container holds either sound or pictures, and only the name says which.
    if named.startswith("audio/") and sniffed.startswith("video/"):
        return named
    return _ALIASES.get(sniffed, sniffed) or named or UNKNOWN


def kind_of(media_type: str) -> str:
    """image, audio, video, text, pdf or other."""
    family = media_type.partition("/")[0]
    if family in ("image", "audio", "video", "text"):
        return family
    return "pdf" if media_type == "application/pdf" else "other"
