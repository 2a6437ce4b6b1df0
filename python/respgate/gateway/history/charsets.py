"""Turns a text file's bytes into text."""

import codecs
import re

from respgate.errors import invalid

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


def decode(data: bytes, charset: str, name: str) -> str | None:
    """The file's text, or None if it is binary. This blocks, so it belongs on a thread."""
    label = f"File {name[:100]}"
    encoding = _declared(charset, label) if charset else _detected(data, label)
    try:
        text = data.decode(encoding or "utf-8")  # chardet calls a log full of colours binary
    except UnicodeDecodeError as error:
        if not encoding:
            return None
        message = f"{label} is not valid {charset or encoding} at byte {error.start}. {_ADVICE}"
        raise invalid("input", message) from None
    return None if not encoding and "\0" in text else text.removeprefix("\ufeff")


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
        max_bytes=len(data) or 1,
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
