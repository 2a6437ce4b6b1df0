"""A workbook's cells as a table for each sheet, through openpyxl."""

import functools
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

import openpyxl
from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import from_excel

from respgate.documents import Lines, table_row
from respgate.documents.cell_formats import shown

_LOST = {"xl/media/": "images", "xl/charts/": "images", "xl/comments": "comments"}
# Programs that cannot calculate set this, and some then store 0 as each formula's result.
_UNCALCULATED = re.compile(rb'fullCalcOnLoad="(1|true)"')
# Built-in formats such as 2027年1月4日, which openpyxl takes for plain numbers.
_EAST_ASIAN_DATES = {*range(27, 37), *range(50, 59)}
_LAST_DAY = 2_957_003  # within the year 9999, from either epoch


def read(data: bytes, lost: set[str]) -> Lines:
    """Rows and columns keep their names, since formulas use them. Empty ones are left out."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    names = archive.namelist()
    lost.update(loss for start, loss in _LOST.items() if any(n.startswith(start) for n in names))
    drawings = (name for name in names if name.startswith("xl/drawings/drawing"))
    if any(b"txBody" in archive.read(name) for name in drawings):
        lost.add("text_boxes")
    distrusts_zero = bool(_UNCALCULATED.search(archive.read("xl/workbook.xml")))

    @functools.cache
    def book(data_only: bool) -> Any:
        file = io.BytesIO(data)
        return openpyxl.load_workbook(file, read_only=True, data_only=data_only, keep_links=False)

    held: list[str] = []
    for sheet in book(False).worksheets:
        rows = dict(_filled_rows(book, sheet.title, distrusts_zero))
        hidden = "" if sheet.sheet_state == "visible" else ", hidden"
        held.append(f"[Sheet {sheet.title}{hidden}{'' if rows else ': empty'}]")
        if rows:
            yield from (*held, *_table(rows))
            held.clear()
    if len(held) < len(book(False).worksheets):
        yield from held


def _rows(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs claim A1:A1, or the whole grid
    return enumerate(sheet.rows, 1)


def _filled_rows(
    book: Callable[[bool], Any], title: str, distrusts_zero: bool
) -> Iterator[tuple[int, dict[int, str]]]:
    """openpyxl gives formulas or their results, so a sheet with formulas is read twice."""
    result_rows = None
    for number, row in _rows(book(False)[title]):
        cells, results = {}, None
        for cell in row:
            if cell.value is None:
                continue
            if cell.data_type == "f":
                result_rows = result_rows or _rows(book(True)[title])
                results = results or next(found for n, found in result_rows if n == number)
                text = _result(cell.value, results[cell.column - 1], distrusts_zero)
            else:
                text = _text(cell)
            if text.strip():
                cells[cell.column] = text
        if cells:
            yield number, cells


def _result(formula: Any, cell: Any, distrusts_zero: bool) -> str:
    """The stored result, or else the formula itself."""
    if cell.value is None and cell.data_type == "str":
        return ""
    if cell.value is None or distrusts_zero and cell.value == 0:
        return formula if isinstance(formula, str) else getattr(formula, "text", "")
    return _text(cell)


def _text(cell: Any) -> str:
    value = cell.value
    is_serial = type(value) in (int, float) and 0 <= value <= _LAST_DAY
    if is_serial and cell.style_array.numFmtId in _EAST_ASIAN_DATES:
        value = from_excel(value, cell.parent.parent.epoch)
    return shown(value, cell.number_format)


def _table(rows: dict[int, dict[int, str]]) -> Lines:
    columns = sorted({column for cells in rows.values() for column in cells})
    yield table_row(["", *map(get_column_letter, columns)])
    for number, cells in rows.items():
        last = max(cells)
        yield table_row([str(number), *(cells.get(n, "") for n in columns if n <= last)])
