"""The tools that the API defines and the client runs, as functions that any model can call.

Both engines read them from here. `shapes.json` says which arguments make a valid call item.
"""

from msgspec import Struct

from respgate.codec.json import Object, encode


class BuiltInTool(Struct, frozen=True):
    """Changing its text invalidates the upstream prompt cache of each conversation that has it."""

    id_prefix: str
    member: str  # the one that holds the arguments in its call item
    description: str
    parameters: str  # a JSON Schema


def _parameters(required: list[str], **properties: Object) -> str:
    schema = {"type": "object", "properties": properties, "required": required}
    return encode(schema | {"additionalProperties": False}).decode()


def _strings(description: str) -> Object:
    return {"type": "array", "items": {"type": "string"}, "description": description}


_TIMEOUT = {"type": "integer", "description": "The time limit, in milliseconds."}
_APPLY_PATCH = """\
Creates, changes or deletes one file. To edit several files, make one call for each.

create_file: `diff` is the whole file, with + before every line, blank ones too:
+def greet():
+    print("hi")

update_file: `diff` is one or more hunks, in the order in which they occur in the file. \
A hunk starts with the line @@. To say where it is, add a space and the text of a line above it, \
such as its function's first line. Each line after that starts with a space (unchanged), \
- (removed) or + (added):
@@ def greet():
     name = ask()
-    print("hi")
+    print("hi", name)
     return name
Give about three unchanged lines before and after each change. Unchanged and removed lines must \
match the file exactly, so read it first. Write no line numbers, no --- or +++ headers, \
and no *** Begin Patch.

delete_file: give no `diff`."""

BUILT_IN_TOOLS = {
    "shell": BuiltInTool(
        "sh",
        "action",
        "Runs shell commands on the user's machine, and returns each one's output and exit code. "
        "They cannot read from a terminal.",
        _parameters(
            ["commands"],
            commands=_strings('Whole command lines, such as ["ls -l src", "git status"].'),
            timeout_ms=_TIMEOUT,
            max_output_length={
                "type": "integer",
                "description": "The most characters of output to return.",
            },
        ),
    ),
    "local_shell": BuiltInTool(
        "lsh",
        "action",
        "Runs one program on the user's machine, and returns its output. "
        'For pipes, globs or redirection, run a shell: ["bash", "-c", "ls | wc -l"].',
        _parameters(
            ["command"],
            command=_strings('The program, then each argument, such as ["ls", "-l", "src"].'),
            working_directory={"type": "string"},
            env={
                "type": "object",
                "additionalProperties": {"type": "string"},
                "description": "Environment variables to set.",
            },
            timeout_ms=_TIMEOUT,
        ),
    ),
    "apply_patch": BuiltInTool(
        "apc",
        "operation",
        _APPLY_PATCH,
        _parameters(
            ["type", "path"],
            type={"type": "string", "enum": ["create_file", "update_file", "delete_file"]},
            path={"type": "string", "description": "The file, relative to the workspace."},
            diff={"type": "string", "description": "Required, except to delete."},
        ),
    ),
}
