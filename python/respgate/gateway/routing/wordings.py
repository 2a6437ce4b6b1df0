"""Reads `wordings.toml`: what an upstream's error means, from its words."""

import functools
import re
import tomllib
from collections.abc import Collection
from importlib.resources import files
from typing import Any, Literal, NamedTuple

RouteFault = Literal["spent_credit", "bad_key", "capacity", "unknown_model"]

_ROUTE_FAULTS: tuple[RouteFault, ...] = ("spent_credit", "bad_key", "capacity", "unknown_model")
_QUOTES = str.maketrans("", "", "'\"`")
# What Bedrock puts before a model's own error, and pydantic before its first.
_PREAMBLE = re.compile(
    r"(The model returned the following errors: )?(\d+ validation errors?:\s+|(\{detail: ?)?\[)?"
)
_END_OF_LIST = re.compile(r"input:|[{}]")


class Unsupported(NamedTuple):
    """An error's complaint about one setting."""

    name: str  # as the upstream spells it, in snake case: `top_p`, `reasoning.effort`, `effort`
    is_value: bool = False  # other values may be taken
    offered: tuple[str, ...] = ()  # words that follow, among which are any values that it lists


@functools.cache
def table() -> dict[str, list[dict[str, Any]]]:
    """The parsed `wordings.toml`."""
    return tomllib.loads(files("respgate").joinpath("wordings.toml").read_text("utf-8"))


@functools.cache
def _patterns(kind: str) -> list[tuple[re.Pattern[str], dict[str, Any]]]:
    return [(re.compile(e["pattern"], re.IGNORECASE), e) for e in table()[kind] if "pattern" in e]


def mentions(kind: Literal["overflow", "bad_signature", "bad_part"], text: str) -> bool:
    """Whether one of this kind's wordings is anywhere in the text."""
    return any(pattern.search(text) for pattern, _ in _patterns(kind))


def route_fault(message: str, codes: Collection[str]) -> tuple[RouteFault | None, bool]:
    """The fault that an error reports, and whether it cannot be an echo of the caller's text."""
    for kind in _ROUTE_FAULTS:
        if any(entry.get("code") in codes for entry in table()[kind]):
            return kind, True
        for pattern, _ in _patterns(kind):
            # Validators write "field: complaint", and the caller chooses the field's name.
            if (found := pattern.match(message)) and ": " not in message[found.end() :]:
                return kind, found.end() == len(message)
    return None, False


def unsupported(message: str, codes: Collection[str] = (), param: str = "") -> Unsupported | None:
    """The setting that a 400 names as unsupported. Whether it was sent is not checked here."""
    text = message.translate(_QUOTES)
    text = _PREAMBLE.sub("", text, count=1)
    for kind in ("unsupported_setting", "unsupported_value"):
        for pattern, entry in _patterns(kind):
            found = pattern.match(text)
            if not found or not (name := found.groupdict().get("name") or entry.get("name", param)):
                continue
            name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).replace(" ", "").replace(",", ".")
            if kind == "unsupported_setting":
                return Unsupported(name.lower())
            listed = _END_OF_LIST.split(text[found.end() :], maxsplit=1)[0]
            return Unsupported(name.lower(), True, tuple(re.findall(r"\w+", listed)))
    is_coded = "unsupported_parameter" in codes or "unknown_parameter" in codes
    return Unsupported(param) if is_coded and param else None
