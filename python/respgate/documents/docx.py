"""A Word file's text in reading order.

python-docx opens the package. Its own `text` skips tracked insertions, content controls and text
boxes, so the elements are walked here.
"""

import io
from collections.abc import Iterator
from typing import Any

from docx.oxml import parse_xml
from docx.package import Package

from respgate.documents import Lines, table_row
from respgate.documents.word_lists import Lists, W, value_of

_NOTES = {"footnotes": "Footnote", "endnotes": "Endnote", "comments": "Comment"}
_REFERENCES = {f"{part[:-1]}Reference": label for part, label in _NOTES.items()}
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# `Fallback` repeats a text box for older programs, and `rt` is the reading above a kanji.
_SKIPPED = ("del", "moveFrom", "Fallback", "rt", "pPr", "rPr", "sdtPr")
_PICTURES = ("blip", "imagedata", "chart", "relIds", "altChunk")
# Flattened, an equation would say something else: x² would be x2.
_MATH = {"sup": "^({})", "sub": "_({})", "num": "({})", "den": "/({})", "rad": "√({})", "d": "({})"}


def read(data: bytes, lost: set[str]) -> Lines:
    """Headers, the body, footers, and then the notes."""
    main = Package.open(io.BytesIO(data)).main_document_part
    parts: dict[str, list[Any]] = {}
    links = {}
    for name, relation in main.rels.items():
        kind = relation.reltype.rpartition("/")[2]
        if relation.is_external:
            links[name] = relation.target_ref
        elif kind in ("header", "footer", "styles", "numbering", *_NOTES):
            parts.setdefault(kind, []).append(_root(relation.target_part))
    lists = Lists(parts.get("styles", []), parts.get("numbering", []))
    outside = _Reader(lists, {}, lost)
    yield from outside.margins("Header", parts.get("header", []))
    yield from _Reader(lists, links, lost).blocks(_root(main))
    yield from outside.margins("Footer", parts.get("footer", []))
    for kind, label in _NOTES.items():
        for note in (note for root in parts.get(kind, []) for note in root):
            if text := "\n".join(outside.blocks(note)).strip():
                yield f"[{label} {note.get(W + 'id')}: {text}]"


def _root(part: Any) -> Any:
    return part.element if hasattr(part, "element") else parse_xml(part.blob)


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def _within(parent: Any, name: str) -> Iterator[Any]:
    """A table's rows or a row's cells, which content controls may wrap."""
    for child in parent:
        if _name(child) == name:
            yield child
        elif _name(child) not in _SKIPPED:
            yield from _within(child, name)


class _Reader:
    """Turns elements into lines, with tracked changes accepted."""

    def __init__(self, lists: Lists, links: dict[str, str], lost: set[str]) -> None:
        self._lists = lists
        self._links = links
        self._lost = lost

    def margins(self, label: str, roots: list[Any]) -> Lines:
        """Each different header or footer, once."""
        texts = ("\n".join(self.blocks(root)).strip() for root in roots)
        return (f"[{label}: {text}]" for text in dict.fromkeys(texts) if text)

    def blocks(self, parent: Any) -> Lines:
        for child in parent:
            name = _name(child)
            if name == "p":
                if (text := self._inline(child)).strip():
                    yield self._lists.label(child) + text
            elif name == "tbl":
                yield from self._table(child)
            elif name in _PICTURES:
                self._lost.add("images")
            elif name not in _SKIPPED:
                yield from self.blocks(child)

    def _table(self, table: Any) -> Lines:
        for row in _within(table, "tr"):
            if row.find(f"{W}trPr/{W}del") is not None:
                continue
            cells = [""] * int(value_of(row, "trPr", "gridBefore") or 0)
            for cell in _within(row, "tc"):
                cells.append("\n".join(self.blocks(cell)))
                cells += [""] * (int(value_of(cell, "tcPr", "gridSpan") or 1) - 1)
            if any(cells):
                yield table_row(cells)
        yield ""

    def _inline(self, parent: Any) -> str:
        return "".join(map(self._piece, parent))

    def _piece(self, element: Any) -> str:
        name = _name(element)
        if name == "t":
            return element.text or ""
        if name in _SKIPPED:
            return ""
        if name in _CHARACTERS:
            return _CHARACTERS[name]
        if name in _REFERENCES:
            return f"[{_REFERENCES[name]} {element.get(W + 'id')}]"
        if name == "txbxContent":
            text = "\n".join(self.blocks(element))
            return text and f"[Text box: {text}]"
        if name in _PICTURES:
            self._lost.add("images")
        text = self._inline(element)
        if name == "hyperlink":
            url = next((self._links[id_] for id_ in element.values() if id_ in self._links), text)
            return text if url == text else f"{text} ({url})"
        if name == "r" and text and value_of(element, "rPr", "vertAlign") == "superscript":
            return f"^{text}" if text.lstrip("-−").isdigit() else text
        return _MATH[name].format(text) if text and name in _MATH else text
