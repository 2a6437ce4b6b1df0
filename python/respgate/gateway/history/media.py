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
_OFFICE = "application/vnd.openxmlformats-officedocument."
DOCUMENTS = {
    "pdf": "application/pdf",
    "docx": _OFFICE + "wordprocessingml.document",
    "xlsx": _OFFICE + "spreadsheetml.sheet",
}
_MAIN_PARTS = {b"word/document": "docx", b"xl/workbook.xml": "xlsx", b"ppt/presentation.xml": ""}
_ENCRYPTED_OFFICE = b"\xd0\xcf\x11\xe0", "EncryptedPackage".encode("utf-16-le")
# In base64: a PDF, a zip archive, and the container of an encrypted Office file.
_DOCUMENT_START = re.compile(rb'"(?:data:[^,]{0,200},)?(?:(JVBER)|(UEsDB|0M8R4))?')
_DOCUMENT_LABEL = re.compile(rb"pdf|officedocument")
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


def document_hint(file_data: memoryview, filename: str = "") -> str:
    """From the start of a JSON string of base64: pdf; other, if it may be a document; or empty."""
    if not (start := _DOCUMENT_START.match(file_data[:256])):
        return ""
    is_named = filename.lower().rpartition(".")[2] in DOCUMENTS
    return (
        "pdf"
        if start[1]
        else "other"
        if start[2] or is_named or _DOCUMENT_LABEL.search(start[0])
        else ""
    )


def document_kind(data: bytes, filename: str, label: str) -> str:
    """One of `DOCUMENTS`, or empty. Its name and label decide only where its bytes do not."""
    head = data[:SNIFFED_BYTES]
    if head.startswith(b"PK"):
        # An archive ends with its list of names, after any file that is embedded in it.
        position, kind = max((data.rfind(part), kind) for part, kind in _MAIN_PARTS.items())
        if position >= 0:
            return kind
    elif head.startswith(_ENCRYPTED_OFFICE[0]) and _ENCRYPTED_OFFICE[1] in data:
        return "xlsx" if filename.lower().endswith(".xlsx") else "docx"
    elif data and (family := kind_of(media_type_of(head, filename, label))) != "other":
        return "pdf" if family == "pdf" else ""
    suffix = filename.lower().rpartition(".")[2]
    return next((kind for kind, known in DOCUMENTS.items() if kind == suffix or known == label), "")
