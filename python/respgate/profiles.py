"""Reads `profiles.toml`: which quirks a route has, and how it is sent each reasoning effort."""

import functools
import itertools
import re
import tomllib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from importlib.resources import files
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec

from respgate.codec.dialect import Effort, Quirks
from respgate.config import UpstreamSettings
from respgate.protocols import Protocol

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra")
_BUDGETS = (0, 1024, 2048, 8192, 16384, 24576, 32768, 32768)


@functools.cache
def table() -> dict[str, Any]:
    """The parsed `profiles.toml`."""
    return tomllib.loads(files("respgate").joinpath("profiles.toml").read_text("utf-8"))


def names() -> list[str]:
    """Every profile's name."""
    return list(table()["profiles"])


def by_host(host: str) -> str:
    """The profile whose domain this host is in, or an empty string."""
    for name, profile in table()["profiles"].items():
        if any(fnmatchcase(f".{host}", f"*.{suffix}") for suffix in profile.get("hosts", ())):
            return str(name)
    return ""


def by_owners(owners: set[str]) -> str:
    """The profile that a model list's `owned_by` values point to, or an empty string."""
    profiles = table()["profiles"].items()
    return next((str(name) for name, p in profiles if owners & set(p.get("owners", ()))), "")


def reports_cost(upstream: UpstreamSettings) -> bool:
    """Whether its replies say what they cost, so that a budget holds without a `price`."""
    if upstream.reports_cost is not None:
        return upstream.reports_cost
    profile = upstream.profile or by_host(urlsplit(upstream.base_url).hostname or "")
    return bool(table()["profiles"].get(profile, {}).get("reports_cost"))


class Endpoint(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How a provider serves one protocol, whatever the model."""

    key_header: str = ""  # the only one that may hold a key; in `authorization`, as a bearer token
    may_lack_list: bool = False  # so a missing or forbidden /models is no sign of a mistake
    raw_predict: bool = False  # Vertex's form of Messages


def endpoint(profile: str, protocol: Protocol) -> Endpoint:
    """The defaults, for a profile that is unknown."""
    known = table()["profiles"].get(profile, {}).get("endpoints", {})
    return msgspec.convert(known.get("all", {}) | known.get(protocol, {}), Endpoint)


def _for_model(profile: str, model: str) -> str:
    """The profile that has a model's quirks. On a cloud it may be that of the model's maker."""
    like = table()["profiles"][profile].get("like", {})
    return next((like[match] for match in like if re.search(match, model, re.IGNORECASE)), profile)


def _rules(protocol: Protocol, profile: str, model: str) -> Iterator[dict[str, Any]]:
    """The first rule of each group that matches the model."""
    profile = _for_model(profile, model)
    for group in table()["models"]:
        if protocol in group["protocols"] and profile in group.get("profiles", [profile]):
            matching = (r for r in group["rules"] if re.search(r["match"], model, re.IGNORECASE))
            yield from itertools.islice(matching, 1)


def quirk_names(protocol: Protocol, profile: str, model: str) -> list[str]:
    """A route's quirks, in the order in which they apply."""
    found = [*table()["profiles"][_for_model(profile, model)].get("quirks", ())]
    # Profiles describe Chat endpoints; on the others the protocol's own shape has the last word.
    found += table()["protocols"][protocol]
    for rule in _rules(protocol, profile, model):
        found += rule["quirks"]
    return list(dict.fromkeys(found))


def sources(protocol: Protocol, profile: str, model: str) -> dict[str, str]:
    """Where a route's profile, model rules and quirks come from."""
    entries = {f"profile {profile}": table()["profiles"][profile]}
    entries |= {f"models {rule['match']}": rule for rule in _rules(protocol, profile, model)}
    entries |= {name: table()["quirks"][name] for name in quirk_names(protocol, profile, model)}
    return {name: entry["source"] for name, entry in entries.items() if "source" in entry}


def resolve(named: list[str], overrides: dict[str, Any]) -> Quirks:
    """The settings that these quirks add up to, with the user's overrides on top."""
    settings: dict[str, Any] = {}
    rejects: list[str] = []
    for name in named:
        settings |= table()["quirks"][name]["set"]
        rejects += settings.pop("rejects", [])
    return msgspec.convert(settings | {"rejects": rejects} | overrides, Quirks)


def efforts(quirks: Quirks) -> dict[str, Effort]:
    """What each `reasoning.effort` becomes upstream. The empty name is a request with none."""
    unasked = Effort(thinks=quirks.thinks_by_default)
    if quirks.thinking == "adaptive" and quirks.thinks_by_default:
        unasked = Effort(_ADAPTIVE, thinks=True)
    return {"": unasked} | {name: _effort(name, quirks, unasked) for name in _EFFORTS}


# Without `display`, newer Claude models return thinking blocks with no text.
_ADAPTIVE = {"thinking": {"type": "adaptive", "display": "summarized"}}


def effort_for_budget(tokens: int) -> str:
    """The lowest of the usual efforts whose thinking budget is at least `tokens`."""
    return next((e for e in ("low", "medium") if tokens <= _BUDGETS[_EFFORTS.index(e)]), "high")


def stated_output_limit(named: list[str]) -> int | None:
    """The model's own `max_tokens`, if one of these quirks gives it."""
    stated = (table()["quirks"][name]["set"].get("max_tokens") for name in reversed(named))
    return next(filter(None, stated), None)


def nearest_effort(name: str, offered: tuple[str, ...]) -> str:
    """The next effort up that is offered, else the highest."""
    rank = _EFFORTS.index(name)
    ascending = [effort for effort in _EFFORTS if effort in offered]
    return next(
        (e for e in ascending if _EFFORTS.index(e) >= rank), ascending[-1] if ascending else name
    )


def _effort(name: str, quirks: Quirks, unasked: Effort) -> Effort:
    level, on = nearest_effort(name, quirks.efforts), name != "none"
    note: Literal["", "clamped"] = "" if level == name else "clamped"
    match quirks.thinking:
        case "effort":
            return Effort({"reasoning_effort": level}, thinks=level != "none", note=note)
        case "openrouter":
            return Effort({"reasoning": {"effort": level}}, thinks=level != "none", note=note)
        case "switch" if on:
            fields = {"reasoning_effort": level} if quirks.efforts else {}
            return Effort({"thinking": {"type": "enabled"}, **fields}, thinks=True, note=note)
        case "switch":
            return Effort({"thinking": {"type": "disabled"}})
        case "flag":
            return Effort({"enable_thinking": on}, thinks=on)
        case "budget":
            return Effort(budget=_BUDGETS[_EFFORTS.index(name)], thinks=on)
        case "adaptive" if on or quirks.thinking_off == "always":
            return Effort(_ADAPTIVE, level=level, thinks=True, note=note)
        case "adaptive":
            return Effort(
                {"thinking": {"type": quirks.thinking_off}} if quirks.thinking_off else {}
            )
        case "none":
            return Effort(thinks=unasked.thinks, note="dropped" if on else "")
