"""Reads `profiles.toml`: which quirks a route has, and how it is sent each reasoning effort."""

import functools
import re
import tomllib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from respgate.codec.dialect import Effort, Quirks
from respgate.config import UpstreamSettings
from respgate.protocols import Protocol

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra")
_BUDGETS = (0, 1024, 2048, 8192, 16384, 24576, 32768, 32768)
_SWITCHES = ("switch", "flag", "together")
# Without `display`, newer Claude models return thinking blocks with no text.
_ADAPTIVE = {"thinking": {"type": "adaptive", "display": "summarized"}}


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


def best_protocol(base_url: str) -> Protocol:
    """The protocol that the URL's path names, else the one that serves its provider best."""
    try:
        url = urlsplit(base_url.strip())
    except ValueError:
        return "chat"  # the configuration's check says what is wrong
    if "anthropic" in url.path.split("/"):
        return "messages"
    best = table()["profiles"].get(by_host(url.hostname or ""), {}).get("best", {})
    return next((best[path] for path in best if re.search(path, url.path)), "chat")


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
    """The first rule of each group that matches the model, with the group's `source`."""
    profile = _for_model(profile, model)
    for group in table()["models"]:
        if protocol in group["protocols"] and profile in group.get("profiles", [profile]):
            matching = (r for r in group["rules"] if re.search(r["match"], model, re.IGNORECASE))
            if rule := next(matching, None):
                yield group | rule


def is_known(model: str) -> bool:
    """Whether some rule is about this model."""
    patterns = (rule["match"] for group in table()["models"] for rule in group["rules"])
    return any(pattern and re.search(pattern, model, re.IGNORECASE) for pattern in patterns)


def quirk_names(protocol: Protocol, profile: str, model: str) -> list[str]:
    """A route's quirks, in the order in which they apply."""
    found = [*table()["profiles"][_for_model(profile, model)].get("quirks", ())]
    # Profiles describe Chat endpoints; on the others the protocol's own shape has the last word.
    found += table()["protocols"][protocol]
    for rule in _rules(protocol, profile, model):
        found += rule["quirks"]
    return list(dict.fromkeys(reversed(found)))[::-1]  # one that comes twice applies last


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


def efforts(quirks: Quirks, protocol: Protocol) -> dict[str, Effort]:
    """What each `reasoning.effort` becomes upstream. The empty name is a request with none."""
    unasked = Effort(thinks=quirks.thinks_by_default)
    if quirks.thinking == "adaptive" and quirks.thinks_by_default:
        unasked = Effort(_ADAPTIVE, thinks=True)
    found = {"": unasked} | {name: _effort(name, quirks, protocol) for name in EFFORTS}
    return {
        name: replace(effort, rejects=quirks.rejects_while_thinking) if effort.thinks else effort
        for name, effort in found.items()
    }


def offered_efforts(quirks: Quirks, protocol: Protocol) -> list[str]:
    """The efforts that reach the model unchanged; the usual three if it is not known which do."""
    if quirks.thinking == "none":
        return []
    are_known = quirks.efforts or quirks.thinking in _SWITCHES and protocol != "responses"
    candidates = EFFORTS if are_known else ("low", "medium", "high")
    return [name for name in candidates if not _effort(name, quirks, protocol).note]


def effort_for_budget(tokens: int) -> str:
    """The lowest of the usual efforts whose thinking budget is at least `tokens`."""
    return next((e for e in ("low", "medium") if tokens <= _BUDGETS[EFFORTS.index(e)]), "high")


def stated_output_limit(named: list[str]) -> int | None:
    """The model's own `max_tokens`, if one of these quirks gives it."""
    stated = (table()["quirks"][name]["set"].get("max_tokens") for name in reversed(named))
    return next(filter(None, stated), None)


def nearest_effort(name: str, offered: tuple[str, ...]) -> str:
    """The next effort up that is offered, else the highest."""
    rank = EFFORTS.index(name)
    ascending = [effort for effort in EFFORTS if effort in offered]
    return next(
        (e for e in ascending if EFFORTS.index(e) >= rank), ascending[-1] if ascending else name
    )


def _effort(name: str, quirks: Quirks, protocol: Protocol) -> Effort:
    style, is_always_on = quirks.thinking, quirks.thinking_off == "always"
    has_off_switch = style not in ("effort", "openrouter") and not is_always_on
    level = "none" if name == "none" and has_off_switch else nearest_effort(name, quirks.efforts)
    on = level != "none"
    if style == "none":
        is_met = name == "none" and not quirks.thinks_by_default
        return Effort(thinks=quirks.thinks_by_default, note="" if is_met else "dropped")
    if not on and (name != "none" or is_always_on):  # the model's default is the nearest
        return Effort(thinks=quirks.thinks_by_default, note="dropped")
    if on and style in _SWITCHES and not quirks.efforts and protocol != "responses":
        level = "high"  # the one level of a model that is only on or off
    effort = Effort(thinks=on, note="" if level == name else "clamped")
    if protocol == "responses":
        return replace(effort, level=level)
    graded = {"reasoning_effort": level} if on and quirks.efforts else {}
    match style:
        case "effort":
            return replace(effort, fields={"reasoning_effort": level})
        case "openrouter":
            return replace(effort, fields={"reasoning": {"effort": level}})
        case "switch":
            switch = {"type": "enabled" if on else "disabled"}
            return replace(effort, fields={"thinking": switch, **graded})
        case "flag":
            return replace(effort, fields={"enable_thinking": on, **graded})
        case "together":
            return replace(effort, fields={"reasoning": {"enabled": on}, **graded})
        case "budget" if on:
            budget = _BUDGETS[EFFORTS.index(name)] or _BUDGETS[1]
            return replace(effort, budget=budget, level=level if graded else "")
        case "adaptive" if on:
            return replace(effort, fields=_ADAPTIVE, level=level)
        case "budget" | "adaptive":
            off = quirks.thinking_off or ("disabled" if quirks.thinks_by_default else "")
            return Effort({"thinking": {"type": off}} if off else {})
