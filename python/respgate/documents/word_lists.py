"""The numbers that Word shows before list items and clauses. A file holds only their rules."""

import re
from typing import Any

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_ROMAN_VALUES = (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1)
_ROMAN_DIGITS = ("m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i")


def value_of(element: Any, *path: str) -> str:
    """The `val` of a descendant, or an empty string."""
    found = None if element is None else element.find("/".join(W + name for name in path))
    return "" if found is None else str(found.get(W + "val", ""))


def _by_id(roots: list[Any], name: str, attribute: str) -> dict[str, Any]:
    return {each.get(W + attribute): each for root in roots for each in root.findall(W + name)}


def _spelled(number: int, form: str) -> str:
    text = str(number)
    if form.endswith("Letter"):
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif form.endswith("Roman"):
        text = ""
        for value, digits in zip(_ROMAN_VALUES, _ROMAN_DIGITS, strict=True):
            count, number = divmod(number, value)
            text += digits * count
    return text.upper() if form.startswith("upper") else text


class Lists:
    """Counts a document's numbered paragraphs, which must be given in order."""

    def __init__(self, styles: list[Any], numbering: list[Any]) -> None:
        self._styles = _by_id(styles, "style", "styleId")
        self._lists = _by_id(numbering, "num", "numId")
        self._rules = _by_id(numbering, "abstractNum", "abstractNumId")
        self._counts: dict[str, dict[int, int]] = {}  # by the rules' id, and then by level
        self._begun: set[tuple[str, int]] = set()

    def label(self, paragraph: Any) -> str:
        """What goes before its text: `#` for each level of a heading, and its bullet or number."""
        holders, style = [paragraph], value_of(paragraph, "pPr", "pStyle")
        while style in self._styles and self._styles[style] not in holders:
            holders.append(self._styles[style])
            style = value_of(holders[-1], "basedOn")

        def inherited(*path: str) -> str:
            return next(filter(None, (value_of(each, "pPr", *path) for each in holders)), "")

        outline = int(inherited("outlineLvl") or 9)
        heading = "#" * (outline + 1) + " " if outline < 9 else ""
        if (list_id := inherited("numPr", "numId")) not in self._lists:
            return heading
        level = int(inherited("numPr", "ilvl") or 0)
        return f"{heading or '  ' * level}{self._next_number(list_id, level)} "

    def _next_number(self, list_id: str, level: int) -> str:
        own = self._lists[list_id]
        rules_id = value_of(own, "abstractNumId")
        levels = _by_id([self._rules[rules_id]], "lvl", "ilvl") if rules_id in self._rules else {}
        overrides = _by_id([own], "lvlOverride", "ilvl")
        levels |= _by_id([*overrides.values()], "lvl", "ilvl")
        rule = levels.get(str(level))
        if value_of(rule, "numFmt") == "bullet":
            return "-"

        def start(depth: int) -> int:
            return int(value_of(levels.get(str(depth)), "start") or 1)

        counts = {n: c for n, c in self._counts.get(rules_id, {}).items() if n <= level}
        counts[level] = counts[level] + 1 if level in counts else start(level)
        restart = value_of(overrides.get(str(level)), "startOverride")
        if restart and (list_id, level) not in self._begun:
            counts[level] = int(restart)
        self._begun.add((list_id, level))
        self._counts[rules_id] = counts

        def number(found: re.Match[str]) -> str:
            depth = int(found[1]) - 1
            form = value_of(levels.get(str(depth)), "numFmt")
            return _spelled(counts.get(depth, start(depth)), form)

        return re.sub(r"%(\d)", number, value_of(rule, "lvlText"))
