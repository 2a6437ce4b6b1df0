"""A usage report as CSV or as a table. Callers choose some of its names, and those stay text."""

import codecs
import csv
import functools
import io
import re
import unicodedata
from decimal import Decimal

from respgate.store.usage import SUMS
from respgate.telemetry.usage_report import Report

# Where a formula could begin. A spreadsheet may also split cells at a semicolon, a tab or a line.
_FORMULA = re.compile(r'(?:^|(?<=[;\t\n]))(?=[\s"]*[-+=@\uff0d\uff0b\uff1d\uff20].)', re.DOTALL)
_INVISIBLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_HEADINGS = ("requests", "errors", "input", "cached", "cache write", "output", "reasoning", "cost")


def _visible(text: str, keep: str = "") -> str:
    """With escapes in place of the characters that a terminal would act on, or hide."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _INVISIBLE and char not in keep else char
        for char in text
    )


def _money(billionths: int) -> Decimal:
    return Decimal(billionths).scaleb(-9).normalize()


def as_csv(report: Report) -> bytes:
    """It has no line for the total, which a spreadsheet would add to its own sum."""
    cell = functools.cache(lambda name: _FORMULA.sub("'", _visible(name, keep="\t\n")))
    writer = csv.writer(file := io.StringIO())
    writer.writerow((*report.query.group_by, *SUMS))
    for names, (*counts, cost) in report.lines:
        writer.writerow((*map(cell, names), *counts, f"{_money(cost):f}"))
    data = file.getvalue().encode()
    # Without the mark, Excel reads the file in the system's old code page.
    return data if data.isascii() else codecs.BOM_UTF8 + data


def _width(text: str) -> int:
    spacing = (char for char in text if unicodedata.category(char) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)


def as_table(report: Report) -> str:
    """For a terminal. Costs have the decimals that the smallest needs to show two digits."""
    groups = report.query.group_by
    smallest = min(filter(None, (line.sums[-1] for line in report.lines)), default=10**9)
    decimals = min(max(1 - _money(smallest).adjusted(), 2), 9)
    lines = [*report.lines, (("total", *[" "] * (len(groups) - 1)), report.total)]
    rows = [[*groups, *_HEADINGS]]
    for names, (*counts, cost) in lines if groups else report.lines:
        shown = (_visible(name) or "(none)" for name in names)
        rows.append([*shown, *(f"{count:,}" for count in counts), f"{_money(cost):,.{decimals}f}"])
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(position: int, text: str) -> str:
        gap = " " * (widths[position] - _width(text))
        return text + gap if position < len(groups) else gap + text

    return "\n".join("  ".join(padded(*cell) for cell in enumerate(row)) for row in rows)
