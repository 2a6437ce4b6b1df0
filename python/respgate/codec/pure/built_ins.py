"""The arguments and results of `shell`, `local_shell` and `apply_patch`."""

from typing import Any

from msgspec import Struct

from respgate.codec.fields import check_shape, for_each_item, required, unsupported, within_param
from respgate.codec.json import Object, object_of, text_of
from respgate.codec.prompts import Prompts
from respgate.codec.pure.shapes import SHAPES, coerce

_QUOTED_CHARS = 64


class WireShell(Struct):
    """The `shell` tool as the client sends it."""

    environment: Object | None = None


class Environment(Struct):
    """Where a `shell` runs."""

    type: str | None = None
    skills: list[Any] | None = None


class Skill(Struct):
    """A folder of instructions on the client's machine."""

    name: str | None = None
    description: str | None = None
    path: str | None = None


class CommandOutput(Struct):
    """One entry of a `shell_call_output`."""

    stdout: str | None = None
    stderr: str | None = None
    outcome: Object | None = None


def describe_skills(tool: Object, prompts: Prompts) -> str:
    """What a tool's description says of its skills. One that runs in a container is refused."""
    given = check_shape(tool, WireShell).environment
    if given is None:
        return ""
    environment = within_param("environment", lambda: check_shape(given, Environment))
    if environment.type != "local":
        raise unsupported("environment", "must be 'local', since this model has no containers")
    lines: list[str] = []

    def describe(value: Any) -> None:
        skill = check_shape(value, Skill)
        name, path = required(skill.name, "name"), required(skill.path, "path")
        lines.append(f"\n- {name} ({path}): {skill.description or ''}")

    for_each_item(environment.skills or [], "environment.skills", describe)
    return prompts.skills + "".join(lines) if lines else ""


def fit(tool: str, arguments: Object | None) -> Object | str:
    """The `action` or `operation` that says just what the arguments do, or else why none can."""
    if arguments is None:
        return "its arguments are not a JSON object"
    shape = SHAPES.built_in[tool]
    variant = shape.variants.get(text_of(arguments, "type"))
    properties = shape.properties | (variant.properties if variant else {})
    fitted: Object = {}
    for name, inner in properties.items():
        given = arguments.get(name)
        if not inner.type:  # it means nothing in this variant
            continue
        if given is None and not inner.required:
            if inner.default is not None:
                fitted[name] = inner.default
        elif coerce(given, inner) is None or shape.properties[name].required and not given:
            return f"'{name}' is missing or not valid"
        else:
            fitted[name] = given
    for name, given in arguments.items():
        if name not in properties and given is not None:
            return f"'{name[:_QUOTED_CHARS]}' is not one of its parameters"
    return fitted


def shell_result(entries: list[Any], prompts: Prompts) -> str:
    """Each command's output, and how it ended."""
    texts: list[str] = []

    def describe(value: Any) -> None:
        entry = check_shape(value, CommandOutput)
        outcome = object_of(value, "outcome")
        lines = [entry.stdout, entry.stderr and prompts.stderr + entry.stderr]
        if text_of(outcome, "type") == "timeout":
            lines.append(prompts.timed_out)
        elif type(outcome.get("exit_code")) is int:
            lines.append(f"[{prompts.exit_code}{outcome['exit_code']}]")
        texts.append("\n".join(line.removesuffix("\n") for line in lines if line))

    for_each_item(entries, "output", describe)
    return "\n\n".join(texts)
