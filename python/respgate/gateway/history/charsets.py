"""Turns a text file's bytes into text."""

import codecs
import re
from collections.abc import Iterator

from respgate.errors import invalid
from respgate.gateway.history.steps import STEP_BYTES, Steps

# Files that carry these names hold the extra characters of Windows and of the web.
_SUPERSETS = {
    "ascii": "cp1252",
    "euc_jp": "euc_jis_2004",
    "euc_kr": "cp949",
    "gb2312": "gb18030",
    "iso2022_jp": "iso2022_jp_ext",
    "iso8859-1": "cp1252",
    "shift_jis": "cp932",
}
_ALIASES = {"windows-31j": "cp932", "x-sjis": "cp932", "windows-874": "cp874"}
# Python's other codecs, such as punycode and unicode-escape, are not charsets.
_CHARSET = re.compile(r"utf-(8|16|32)|ascii|big5|cp\d|euc|gb|iso|koi8|mac|shift|tis")
_COMMON = ("cp932", "euc_jis_2004", "cp1252")
_CANDIDATES = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("iso2022_jp_2", "iso2022_jp_ext", *_COMMON, "gb18030", "big5hkscs", "cp949", "cp874"),
    *("cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
)
# chardet's scores compare only with each other: a right guess at a table often gets 0.03. It also
# rates a list of Japanese names in EUC-JP higher as Chinese, hence the weight.
_COMMON_WEIGHT = 3
_MIN_LEAD = 1.5
_MIN_SCORE = 0.015
_ADVICE = "Save it as UTF-8, or name its charset, as in 'text/csv;charset=shift_jis'."
_SAMPLE_BYTES = 256 << 10
_BLOCK_BYTES = 4096
_WIDE_MARKS = {
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
}


def encoding_of(data: bytes, charset: str, name: str) -> Steps[str | None]:
    """An encoding in which the whole file is valid, or None if it is binary."""
    label = f"File '{name[:100]}'"
    if charset:
        known: str | None = _declared(charset, label)
    else:
        known = _detected((yield from _sample(data)), label)
    # chardet calls a log full of colours binary
    encoding = known if known and known != "ascii" else "utf-8"
    if encoding in _WIDE_MARKS and not data.startswith(_WIDE_MARKS[encoding]):
        encoding += "-le"
    pieces, end = decode(data, encoding), 0
    try:
        while True:
            end = min(len(data), end + STEP_BYTES)
            if (text := next(pieces, None)) is None:
                return encoding
            if not known and "\0" in text:
                return None
            yield
    except UnicodeError as error:
        if not known:
            return None
        if isinstance(error, UnicodeDecodeError):
            end += error.start - len(error.object)
        message = f"{label} is not valid {charset or known} at byte {end}. {_ADVICE}"
        raise invalid("input", message) from None


def decode(data: bytes, encoding: str) -> Iterator[str]:
    """The file's text, a step at a time."""
    decoder = codecs.getincrementaldecoder(encoding)()
    for start in range(0, len(data), STEP_BYTES):
        text = decoder.decode(data[start : start + STEP_BYTES], start + STEP_BYTES >= len(data))
        yield text if start else text.removeprefix("\ufeff")


def _sample(data: bytes) -> Steps[bytes]:
    """A small file whole. Of a large one, the first blocks that are not plain ASCII."""
    if len(data) <= _SAMPLE_BYTES:
        return data
    sample, follows_kept = bytearray(), True
    for start in range(0, len(data), _BLOCK_BYTES):
        block = data[start : start + _BLOCK_BYTES]
        is_telling = not block.isascii() or b"\x1b" in block or b"\0" in block
        if is_telling or follows_kept:  # a character may reach into the next block
            sample += block
        if len(sample) > _SAMPLE_BYTES:
            break
        follows_kept = is_telling
        yield
    return bytes(sample)


def _declared(charset: str, label: str) -> str:
    try:
        encoding = codecs.lookup(_ALIASES.get(charset, charset)).name
    except LookupError:
        encoding = ""
    if not _CHARSET.match(encoding):
        raise invalid("input", f"{label} has the unknown charset '{charset}'. {_ADVICE}")
    return _SUPERSETS.get(encoding, encoding)


def _detected(data: bytes, label: str) -> str | None:
    import chardet  # its models take time and memory that most gateways never need

    guesses = chardet.detect_all(
        data,
        ignore_threshold=True,
        max_bytes=_SAMPLE_BYTES,  # so that it expects a longer sample to end inside a character
        compat_names=False,
        include_encodings=_CANDIDATES,
        no_match_encoding=None,
    )
    scores = {
        guess["encoding"]: guess["confidence"]
        * (_COMMON_WEIGHT if guess["encoding"] in _COMMON else 1)
        for guess in guesses
    }
    best = max(scores, key=scores.__getitem__)
    score = scores.pop(best)
    if best and score < max(_MIN_SCORE, _MIN_LEAD * max(scores.values(), default=0)):
        raise invalid("input", f"{label} is not UTF-8, and its encoding is uncertain. {_ADVICE}")
    return best
