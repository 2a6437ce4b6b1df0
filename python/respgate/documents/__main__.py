"""`python -m respgate.documents KIND` reads one file from its input, within limits.

It writes a line of JSON with the `problem`, if any, and what was `lost`, and then the text.
"""

import importlib
import json
import sys

from respgate.documents import (
    ENCRYPTED,
    MAX_CPU_SECONDS,
    MAX_MEMORY,
    MAX_TEXT,
    TOO_COSTLY,
    Unreadable,
)

_NO_EXTRA = "the gateway was installed without the extra 'respgate[documents]'"
_XML_NO_MEMORY = 2  # libxml2's code
_ENCRYPTED_OFFICE = "EncryptedPackage".encode("utf-16-le")


def _set_limits() -> None:
    if sys.platform == "win32":
        return  # the parent's time-out is the only limit
    import resource

    limits = {resource.RLIMIT_CPU: MAX_CPU_SECONDS, resource.RLIMIT_CORE: 0}
    if sys.platform == "linux":  # macOS has no working limit on memory
        limits[resource.RLIMIT_AS] = MAX_MEMORY
    for name, limit in limits.items():
        if not 0 <= resource.getrlimit(name)[1] < limit:
            resource.setrlimit(name, (limit, limit))


def text_of(kind: str, data: bytes, lost: set[str]) -> bytes:
    """In UTF-8. Adds to `lost` the sorts of content that it leaves out."""
    if not data.startswith(b"PK") and _ENCRYPTED_OFFICE in data:
        raise Unreadable(ENCRYPTED)
    try:
        reader = importlib.import_module(f"respgate.documents.{kind}")
    except ImportError:
        raise Unreadable(_NO_EXTRA) from None
    text = bytearray()
    try:
        for line in reader.read(data, lost):
            text += line.replace("\0", "").encode(errors="replace") + b"\n"
            if len(text) > MAX_TEXT:
                raise Unreadable(f"it has over {MAX_TEXT >> 20} MB of text")
    except Unreadable:
        raise
    except MemoryError:
        raise Unreadable(TOO_COSTLY) from None
    except Exception as error:  # the libraries raise all sorts, and may quote the file
        is_memory = isinstance(error, SyntaxError) and getattr(error, "code", 0) == _XML_NO_MEMORY
        raise Unreadable(TOO_COSTLY if is_memory else f"it is not a valid {kind} file") from None
    if not text.strip():
        raise Unreadable("it holds no text, and may be a scan")
    return bytes(text.strip())


def main() -> None:
    _set_limits()
    lost: set[str] = set()
    try:
        text, problem = text_of(sys.argv[1], sys.stdin.buffer.read(), lost), ""
    except Unreadable as error:
        text, problem = b"", str(error)
    head = json.dumps({"problem": problem, "lost": sorted(lost)})
    sys.stdout.buffer.write(b"%b\n%b" % (head.encode(), text))


if __name__ == "__main__":
    main()
