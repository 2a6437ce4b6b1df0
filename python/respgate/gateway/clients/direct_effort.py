"""Fits a direct request's reasoning settings to its model. What the model takes stays as it is."""

from respgate.codec.dialect import Effort, Quirks
from respgate.codec.json import Object, count_of, text_of
from respgate.gateway.clients.direct import Splice
from respgate.gateway.clients.request import ClientRequest, is_given
from respgate.profiles import effort_for_budget

_OWN_SWITCHES = ("thinking", "enable_thinking", "reasoning")
_OFF = ("disabled", "between_tools")


def _forced_call(request: ClientRequest) -> str:
    """In either protocol's words: "any" tool, a "named" one, or an empty string."""
    choice = request.setting("tool_choice")
    kind = choice if isinstance(choice, str) else text_of(choice, "type")
    return {"required": "any", "any": "any", "function": "named", "tool": "named"}.get(kind, "")


def refuses_tool_choice(request: ClientRequest, quirks: Quirks) -> bool:
    """Whether the call that it forces has to be asked for in some other way."""
    if quirks.forced_tools != "no" and quirks.named_choice:
        return False
    forced = _forced_call(request)
    return forced == "named" or bool(forced) and quirks.forced_tools == "no"


def _must_not_think(request: ClientRequest, quirks: Quirks) -> bool:
    return quirks.forced_tools == "without_thinking" and bool(_forced_call(request))


def _report(effort: Effort, edit: Splice, name: str) -> None:
    if effort.note == "dropped":
        edit.drop(name)
    elif effort.note:
        edit.repaired.append("effort_clamped")


def fit_chat(request: ClientRequest, edit: Splice) -> None:
    """Spells `reasoning_effort` the provider's way, unless the client uses that way itself."""
    dialect, members = edit.dialect, edit.members
    asked = request.setting("reasoning_effort") or ""
    if not isinstance(asked, str) or asked not in dialect.efforts:
        return
    effort, off = dialect.efforts[asked], dialect.efforts["none"]
    spelled = effort.fields | off.fields
    if not any(name in members for name in _OWN_SWITCHES if name in spelled):
        if effort.thinks and _must_not_think(request, dialect.quirks):
            edit.drop("reasoning_effort")
            effort = off
        if (asked or effort is off) and "reasoning_effort" not in dialect.quirks.rejects:
            _report(effort, edit, "reasoning_effort")
            members.pop("reasoning_effort", None)
            members |= effort.fields
    for name in effort.rejects:
        if name in members and is_given(members.pop(name)):
            edit.drop(name)


def fit_messages(request: ClientRequest, edit: Splice) -> None:
    """Respells a `thinking` or an `output_config.effort` that the model is known to refuse."""
    dialect, quirks = edit.dialect, edit.dialect.quirks
    if not (quirks.efforts or quirks.thinks_by_default):
        return
    thinking = {} if "thinking" in edit.dropped else request.setting("thinking")
    kind, off = text_of(thinking, "type"), dialect.efforts["none"]
    level = asked = text_of(request.setting("output_config"), "effort")
    refuses_budget = quirks.thinking == "adaptive" and "thinking.budget_tokens" in quirks.rejects
    if kind not in _OFF and off.fields and _must_not_think(request, quirks):
        edit.drop("thinking")
        edit.members |= off.fields
        level = ""
    elif kind in _OFF and off.fields and kind != text_of(off.fields["thinking"], "type"):
        _report(off, edit, "thinking")
        edit.members |= off.fields
        level = off.level
    elif kind == "enabled" and refuses_budget:
        edit.drop("thinking.budget_tokens")
        level = asked or effort_for_budget(count_of(thinking, "budget_tokens") or 0)
        others = {name: value for name, value in thinking.items() if name != "budget_tokens"}
        adaptive = dialect.efforts["high"].fields["thinking"]
        edit.members["thinking"] = adaptive | others | {"type": "adaptive"}
    if level and (effort := dialect.efforts.get(level)) and effort.level:
        _report(effort, edit, "output_config.effort")
        level = effort.level
    if level != asked:
        config = request.field("output_config", Object) or {}
        config.pop("effort", None)
        edit.members["output_config"] = config | ({"effort": level} if level else {})
