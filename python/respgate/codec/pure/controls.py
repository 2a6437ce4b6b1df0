"""Decides what Chat and Messages share: effort, forced tools, output format and output limit."""

from typing import Any

from msgspec import Raw, Struct

from respgate.codec.dialect import Plan
from respgate.codec.fields import Notes, check_shape, required, unknown, unsupported, within_param
from respgate.codec.json import Object, encode, object_of
from respgate.codec.pure.content import Part
from respgate.codec.pure.dialect import Target
from respgate.codec.pure.history import History, Turn
from respgate.codec.pure.request import ReasoningOptions, Request
from respgate.codec.pure.tools import sanitise
from respgate.codec.vocabulary import NEEDS_RESPONSES

_MAX_REPORTED = 32
_MAX_TOP_LOGPROBS = 20


class Format(Struct):
    """A `text.format`."""

    type: str | None = None
    name: str | None = None
    description: str | None = None
    strict: bool | None = None
    schema: Any = None


class Controls:
    """A request's settings, reduced to what the route can honour."""

    def __init__(
        self, request: Request, history: History, target: Target, plan: Plan, notes: Notes
    ) -> None:
        self._repair = plan.repair
        self._history = history
        self.notes = notes
        self.dialect = dialect = target.dialect
        if (history.effort or "") not in dialect.efforts:
            raise unknown("reasoning.effort", history.effort or "")
        self.effort = dialect.efforts[history.effort or ""]
        if self.effort.note == "dropped":
            notes.drop("reasoning.effort")
        elif self.effort.note:
            notes.repair("effort_clamped")
        self._choose(request)
        self.format = None
        if history.format is not None and not request.compacts:
            self.format = within_param("text.format", lambda: self._format(history.format))
        self._report_untranslated(request)
        self.top_logprobs = self._top_logprobs(request, plan.stream or dialect.quirks.always_stream)
        reasoning = request.fields.reasoning or ReasoningOptions()
        reasons = reasoning.summary is not None or history.effort not in (None, "none")
        needs_room = request.compacts or reasons or self.effort.thinks or history.tools.declared
        default = None if needs_room else dialect.default_max_tokens
        if dialect.traits.requires_output_limit:
            default = default or dialect.quirks.max_tokens
            default = min(default, plan.output_room or default)
        # The client's limit is for its answer, not for a summary that it did not ask for.
        self.max_tokens = (None if plan.checkpoint else request.max_output_tokens) or default
        notes.output_limit = self.max_tokens

    def _rejects(self, name: str) -> bool:
        return name in self.dialect.quirks.rejects or name in self.effort.rejects

    def allow_or_drop(self, name: str) -> bool:
        """Whether the upstream takes this field. If not, it is reported as dropped."""
        if self._rejects(name):
            self.notes.drop(name)
            return False
        return True

    def passed_fields(self, request: Request) -> Object:
        """The fields that the route forwards though the API does not define them."""
        root = request.root
        return {n: root[n] for n in self.dialect.quirks.passes if root.get(n) is not None}

    def disable_thinking(self) -> None:
        """Turns reasoning off, and reports the effort as dropped."""
        self.notes.drop("reasoning.effort")
        self.effort = self.dialect.efforts["none"]

    def _choose(self, request: Request) -> None:
        tools, quirks = self._history.tools, self.dialect.quirks
        tools.choose(request.fields.tool_choice)
        if request.compacts:
            tools.choice, tools.named = "none", ""
        self._admit_tools()
        if tools.choice == "required" and quirks.forced_tools == "no" and quirks.bound_signatures:
            self._ask_for_call()
        forced = tools.choice == "required"
        if tools.named and (not quirks.named_choice or quirks.forced_tools == "no"):
            tools.narrow([tools.named])
            tools.named = ""
        if forced and quirks.forced_tools == "no":
            self.notes.drop("tool_choice")
            self._history.system.append(Part("text", self.dialect.prompts.must_call))
            tools.choice = "auto"
        elif forced and quirks.forced_tools == "without_thinking" and self.effort.thinks:
            self.disable_thinking()
        tools.repair_schemas(self.dialect.quirks.strict_tools, self._repair)

    def _admit_tools(self) -> None:
        support = self.dialect.quirks.takes_tools
        if support == "yes" or not self._history.tools.enabled():
            return
        if support == "no":
            raise unsupported("tools", NEEDS_RESPONSES)
        if self.effort.thinks:
            self.notes.drop("reasoning.effort")
        self.effort = self.dialect.efforts["none"]

    def _ask_for_call(self) -> None:
        """In a last message, since a change to `system` or `tools` would void earlier reasoning."""
        tools, prompts, notes = self._history.tools, self.dialect.prompts, self.notes
        notes.drop("tool_choice")
        named = tools.named and prompts.must_call_named + tools.named
        notes.instruction = named or prompts.must_call
        self._history.turns.append(Turn("user", [Part("text", notes.instruction)]))
        tools.choice, tools.named = "auto", ""

    def _format(self, value: Object | None) -> Format | None:
        """The format that the upstream enforces; what it cannot is asked for in the prompt."""
        wanted = check_shape(value, Format)
        dialect, repair = self.dialect, self._repair
        support, prompt = dialect.quirks.structured_output, dialect.prompts.json_prompt
        has_json_mode = support != "prompt" and dialect.traits.has_json_mode
        match required(wanted.type, "type"):
            case "text":
                return None
            case "json_object" if has_json_mode:
                return wanted
            case "json_object":
                pass
            case "json_schema":
                schema, enforced = encode(required(wanted.schema, "schema")), True
                prompt += dialect.prompts.schema_prompt + schema.decode()
                if repair and dialect.traits.restricts_output_schema:
                    schema, enforced = repair(schema, True)
                if enforced and support == "json_schema":
                    wanted.schema = Raw(schema)
                    return wanted
            case other:
                raise unknown("type", other)
        self.notes.repair("format_prompted")
        self._history.system.append(Part("text", prompt))
        return Format("json_object") if has_json_mode else None

    def _top_logprobs(self, request: Request, stream: bool) -> int | None:
        """The alternatives to give for each token. None if no log probabilities are to be read."""
        top = request.fields.top_logprobs or 0
        is_included = "message.output_text.logprobs" in (request.fields.include or [])
        if not (top or is_included) or request.compacts:
            return None
        streams_tools = stream and self._history.tools.enabled()
        if (
            self.dialect.traits.has_logprobs
            and not any(map(self._rejects, ("include.logprobs", "logprobs")))
            and not (streams_tools and self._rejects("include.logprobs.streamed_tools"))
        ):
            if not 0 <= top <= _MAX_TOP_LOGPROBS:
                raise unsupported("top_logprobs", f"must be from 0 to {_MAX_TOP_LOGPROBS}")
            return top if not top or self.allow_or_drop("top_logprobs") else 0
        if top:
            self.notes.drop("top_logprobs")
        if is_included:
            self.notes.drop("include.logprobs")
        return None

    def _report_untranslated(self, request: Request) -> None:
        reports_left = _MAX_REPORTED
        for parent, translated in self.dialect.vocabulary.translated.items():
            members = object_of(request.root, parent) if parent else request.root
            known = translated if parent else translated + self.dialect.quirks.passes
            for name, value in members.items():
                if name not in known and value is not None and reports_left >= 0:
                    # The client chose the name, and it goes in a header.
                    path = f"{parent}.{sanitise(name[:64])}".lstrip(".") or "_"
                    self.notes.drop(path if reports_left else "...")
                    reports_left -= 1
        if request.fields.truncation not in (None, "auto", "disabled"):
            self.notes.drop("truncation")
        reasoning = request.fields.reasoning or ReasoningOptions()
        if reasoning.context not in (None, "auto", "all_turns"):
            self.notes.drop("reasoning.context")
