"""A cell's value as its number format shows it. Dates go in ISO 8601, which reads only one way."""

import datetime
import decimal
import functools
import re
from typing import Any, NamedTuple

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|[#0?.][#0?,.]*(?:[eE][+-]0+)?|.', re.DOTALL)
_DIGITS = re.compile(r"([#0?,]*?)(?:\.([#0?]*))?(,*)([eE][+-]0+)?")
_ROUNDING = decimal.Context(prec=400, rounding=decimal.ROUND_HALF_UP)


class _Section(NamedTuple):
    """The part of a format that is for positive numbers, negative ones or zero."""

    before: str
    digits: str
    after: str
    percents: int


def shown(value: Any, number_format: str | None) -> str:
    """A format that is not understood gives the plain number."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, number_format or "")
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    return str(value)


def _literal(token: str) -> str:
    if token[0] == "[":  # a colour or a locale, which may name a currency
        return token[2:-1].partition("-")[0] if token[1] == "$" else ""
    return "" if token[0] in "_*" else token.strip('"').removeprefix("\\")


@functools.lru_cache(1024)
def _sections(number_format: str) -> list[_Section | None]:
    """None for one with no single run of digits, such as a fraction or a dash for zero."""
    groups: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format):
        if token.startswith(("[<", "[>", "[=")):
            return [None]
        if token == ";":
            groups.append([])
        else:
            groups[-1].append(token)
    return [*map(_section, groups)]


def _section(tokens: list[str]) -> _Section | None:
    runs = [n for n, token in enumerate(tokens) if "0" in token or "#" in token]
    runs = [n for n in runs if _DIGITS.fullmatch(tokens[n])]
    if len(runs) != 1 or "/" in tokens:
        return None
    before, after = tokens[: runs[0]], tokens[runs[0] + 1 :]
    texts = "".join(map(_literal, before)), "".join(map(_literal, after))
    return _Section(texts[0], tokens[runs[0]], texts[1], tokens.count("%"))


def _number(value: float, number_format: str) -> str:
    plain = str(value) if isinstance(value, int) else f"{value:.15g}"  # Excel's own precision
    if re.fullmatch(r"0+(\\?[- ]0+)+", number_format) and plain.isdigit():  # a postal code
        digits = iter(plain.zfill(number_format.count("0")))
        if len(plain) <= number_format.count("0"):
            return re.sub("0", lambda _: next(digits), number_format.replace("\\", ""))
    sections = _sections(number_format)
    position = 1 if value < 0 else 2 if value == 0 else 0
    if not (section := sections[position if position < len(sections) else 0]):
        return plain
    # A section may mark a loss only by its colour, which text does not have.
    is_marked = len(sections) > 1 and any(mark in section.before + section.after for mark in "-(▲△")
    sign = "-" if value < 0 and not is_marked else ""
    size = abs(decimal.Decimal(plain)) * 100**section.percents
    return f"{sign}{section.before}{_with_digits(size, section.digits)}{section.after}".strip()


def _with_digits(size: decimal.Decimal, pattern: str) -> str:
    found = _DIGITS.fullmatch(pattern)
    assert found
    whole, fraction, thousands, exponent = found.groups("")
    if exponent:
        return f"{float(size):.{len(fraction)}E}"
    step = decimal.Decimal(1).scaleb(-len(fraction))
    size = _ROUNDING.quantize(size.scaleb(-3 * len(thousands)), step)
    units, _, decimals = format(size, ",f" if "," in whole else "f").partition(".")
    decimals = decimals.rstrip("0").ljust(fraction.count("0"), "0")
    return units.zfill(whole.count("0")) + (f".{decimals}" if decimals else "")
