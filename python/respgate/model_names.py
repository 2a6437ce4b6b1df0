"""Patterns in model names: one `*` stands for any text that is not empty."""

from collections.abc import Iterable

MAX_NAME = 256  # of a name that a pattern matches


def matched(pattern: str, name: str) -> str | None:
    """What the pattern's `*` stands for in `name`. None if it has none, or does not match."""
    start, star, end = pattern.partition("*")
    fits = star and len(pattern) <= len(name) <= MAX_NAME
    if fits and name.startswith(start) and name.endswith(end):
        return name[len(start) : len(name) - len(end)]
    return None


def carried(pattern: str, name: str, template: str) -> str:
    """`template`, with its `*` replaced by what `pattern` matched in `name`."""
    return template.replace("*", matched(pattern, name) or "*")


def longest_match(patterns: Iterable[str], name: str) -> str | None:
    """Of patterns that are equally long, the first."""
    return max((p for p in patterns if matched(p, name)), key=len, default=None)


def allows(allowed: list[str] | None, name: str) -> bool:
    """Whether a key's list of names and patterns has this name. No list allows all."""
    return allowed is None or name in allowed or any(matched(entry, name) for entry in allowed)


def overlap(one: str, other: str) -> bool:
    """Of two names or patterns: whether some name fits both."""
    if "*" not in one or "*" not in other:
        return allows([one], other) or allows([other], one)
    starts = sorted((one.partition("*")[0], other.partition("*")[0]), key=len)
    ends = sorted((one.partition("*")[2], other.partition("*")[2]), key=len)
    return starts[1].startswith(starts[0]) and ends[1].endswith(ends[0])
