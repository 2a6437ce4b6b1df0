"""Takes a request's text out of an error message, so that a trace can keep the rest.

Messages are compared word by word, which no quoting, escaping or shortening hides. Where the
request is not at hand, only the usual words of error messages are trusted.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from importlib.resources import files

REMOVED = "[redacted]"
MAX_MESSAGE = 1000
MAX_COMPARED = 1 << 20  # bytes of a request: each word of a message may take a pass over them

_RUN = 4  # usual words in a row, which a request does not share with a message by chance
_USUAL = frozenset(files(__package__).joinpath("error_words.txt").read_text("ascii").split())
_ESCAPE = r"\\+[uUx][0-9a-fA-F]+|%[89A-Fa-f][0-9A-Fa-f]|&#\w+;"
_WORD = re.compile(rf"(?:{_ESCAPE}|[0-9A-Za-z]|[^\x00-\x7f\s‘’“”…—])+")
_ENCODED = re.compile(rf"{_ESCAPE}|[\xc2-\xf4][\x80-\xbf]")  # the last is UTF-8, read as Latin-1
_ESCAPED_SPACE = re.compile(r"\\[nrt]|%[02-7][0-9A-F]")
_UNSPACED = re.compile(r"[^\W_](?:\S*[^\W_])?")
_OPENING = re.compile(r"""(?:(?<!\w)|(?<=\bb))['"`]""")
_QUOTED = re.compile(rf"""(?={_OPENING.pattern})(?:'[^']*'|"[^"]*"|`[^`]*`)(?!\w)""")
# Where servers start to quote the model's output, which is in no request.
_OUTPUT = re.compile(r"(\braw=|failed_generation\W+(?=:)|at pos \d+:).+", re.DOTALL)
_SETTING = re.compile(
    rb'"(?:max_\w{0,20}tokens|budget_tokens|temperature|top_[pk]|dimensions)": ?(-?[\d.]{1,20})'
)
_NAMED = "model ", "upstream ", "key ", "team "  # what a trace names anyway
_OWN_NAME = re.compile(r"respgate \w+|[a-z]+[_-][0-9a-f]{32}")
_PATH = re.compile(r"[\w.\[\]$-]{0,200}", re.ASCII)
_WORDS_ONLY = bytes(n if n > 127 or chr(n).isalnum() else 32 for n in range(256)).lower()

Span = tuple[int, int]
Test = Callable[[int, int], bool]  # of a span


def _plain(text: bytes) -> bytes:
    """Its words in lower case, with one space between them."""
    if not text.isascii():
        text = text.decode(errors="replace").casefold().encode()
    return b" ".join(text.translate(_WORDS_ONLY).split())


def _unescaped(body: bytes) -> bytes:
    """A call's arguments are JSON inside JSON, so their backslashes are doubled."""
    body = body.replace(b"\\\\", b"\\").replace(b'":', b" 0 ")  # a name and its value are no phrase
    for space in (b"\\n", b"\\r", b"\\t"):
        body = body.replace(space, b" ")
    if b"\\u" not in body:
        return body
    escaped = body.decode(errors="replace").encode("raw_unicode_escape")
    halves = escaped.decode("raw_unicode_escape", "ignore").encode("utf-16", "surrogatepass")
    return halves.decode("utf-16", "replace").encode()


def _is_usual(word: str) -> bool:
    word = word.lower()
    stems = (word.removesuffix(ending) for ending in ("s", "d", "ed", "ing", "ly", ""))
    return not _USUAL.isdisjoint(stems) or word.isdigit() and len(word) < 4


def _found_in(body: bytes, message: str, words: list[Span], known: set[str]) -> Iterator[Span]:
    """The parts of the message that the body has too."""
    text = _plain(_unescaped(body))
    known = known | set(_WORD.findall(b" ".join(_SETTING.findall(body)[:16]).decode()))

    def has(start: int, stop: int) -> bool:
        return _plain(message[start:stop].encode(errors="replace")) in text

    def is_echo(start: int, stop: int) -> bool:
        word = message[start:stop]
        if _ENCODED.search(word):
            return True
        if word.isascii():
            return not (_is_usual(word) or word in known) and has(start, stop)
        # A script without spaces has whole sentences for words.
        pairs = range(start, max(stop - 1, start + 1))
        return any(has(n, min(n + 2, stop)) for n in pairs)

    yield from _extended(message, words, is_echo, has)
    chunks = [found.span() for found in _UNSPACED.finditer(message)]
    runs = ((first[0], last[1]) for first, last in zip(chunks, chunks[_RUN - 1 :], strict=False))
    yield from (run for run in runs if has(*run))
    yield from (span for span in _quoted_phrases(message) if has(*span))


def _suspected(message: str, words: list[Span], known: set[str]) -> Iterator[Span]:
    """With no body: from the first clause that has an unusual word or a quotation, to the last."""

    def is_unusual(start: int, stop: int) -> bool:
        word = message[start:stop]
        return not (_is_usual(word) or word in known or word.isdigit() and len(word) < 8)

    def is_one_clause(start: int, stop: int) -> bool:
        return not re.search(r"""[:;.=] |["'`=(\[{]""", message[start:stop])

    spans = [*_extended(message, words, is_unusual, is_one_clause), *_quoted_phrases(message)]
    spans += (found.span() for found in re.finditer(r"\d{2,7}(?:[ /-]\d{2,7})+", message))
    if spans:
        yield min(start for start, _ in spans), max(stop for _, stop in spans)


def _extended(
    message: str, words: list[Span], is_echo: Test, belong_together: Test
) -> Iterator[Span]:
    """Each word that `is_echo`, with its neighbours for as long as pairs `belong_together`."""

    def joins(start: int, stop: int) -> bool:
        is_shortened = "..." in message[start:stop] or "…" in message[start:stop]
        return is_shortened or belong_together(start, stop)

    taken = 0
    for position, word in enumerate(words):
        if position >= taken and is_echo(*word):
            first = last = position
            while first > taken and joins(words[first - 1][0], words[first][1]):
                first -= 1
            while last + 1 < len(words) and joins(words[last][0], words[last + 1][1]):
                last += 1
            taken = last + 1
            yield words[first][0], words[last][1]


def _quoted_phrases(message: str) -> Iterator[Span]:
    for found in _QUOTED.finditer(message):
        if len(found[0].split()) > 1 and _WORD.search(found[0]):
            yield found.start() + 1, found.end() - 1


def _without(message: str, spans: Iterable[Span]) -> str:
    pieces: list[str] = []
    done = 0
    for start, stop in sorted(spans):
        if not pieces or _WORD.search(message[done:start]):
            pieces += message[done:start], REMOVED
        done = max(done, stop)
    return "".join((*pieces, message[done:]))[:MAX_MESSAGE]


def without_echoes(message: str, body: bytes | None, model: str = "") -> str:
    """An upstream's message, less what it repeats of the `body` that was sent to `model`."""
    message = _ESCAPED_SPACE.sub(" ", message[:MAX_MESSAGE].replace("\\\\", "\\"))
    message = _OUTPUT.sub(rf"\1{REMOVED}", message)
    words, known = [found.span() for found in _WORD.finditer(message)], set(_WORD.findall(model))
    if body is None or len(body) > MAX_COMPARED:
        return _without(message, _suspected(message, words, known))
    return _without(message, _found_in(body, message, words, known))


def without_values(message: str, *names: str | None) -> str:
    """One of the gateway's messages, which put quotes around what they take from a request.

    `names` may stay. A value may hold quotes itself, so all is removed up to the last one.
    """
    message = message[:MAX_MESSAGE]
    position = 0
    while opening := _OPENING.search(message, position):
        found = _QUOTED.match(message, opening.start())
        value = found[0][1:-1] if found else " "
        is_setting = re.fullmatch(r"[\w./\[\]-]+", value) and all(
            map(_is_usual, _WORD.findall(value))
        )
        is_name = message[: opening.start()].lower().endswith(_NAMED)
        if not (found and (is_setting or is_name or value in names or _OWN_NAME.fullmatch(value))):
            last = message.rfind(opening[0], opening.end())
            return f"{message[: opening.end()]}{REMOVED}{message[last:] if last > 0 else ''}"
        position = found.end()
    return message


def field_path(param: str | None) -> str | None:
    """An error's `param`, up to any name in it that could be a caller's prose."""
    return (param and (path := _PATH.match(param)) and path[0]) or None
