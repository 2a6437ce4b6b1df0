"""The items of a native request, with each call paired to one result.

An upstream refuses the whole request for one unpaired item, and so every later request too.
"""

from collections import deque
from typing import Any

from msgspec import Struct

from respgate.codec.dialect import Dialect
from respgate.codec.fields import Notes
from respgate.codec.json import Object, encode, is_object, text_of
from respgate.codec.pure.tools import digest

_MAX_CALL_ID = 64


def user_message(text: str, *parts: Any) -> Object:
    """A user's message that starts with this text."""
    content = [{"type": "input_text", "text": text}, *parts]
    return {"type": "message", "role": "user", "content": content}


def as_text(value: Any) -> str:
    """A string as it is, nothing for null, and any other value as JSON."""
    return value if type(value) is str else "" if value is None else encode(value).decode()


class NativeCall(Struct):
    """A call in the history. Those that the model made together share a `batch`."""

    call_id: str
    result_type: str
    batch: int
    is_async: bool  # its result may come in any later turn
    answered: bool = False


class NativeHistory:
    """Collects items in order, and repairs the pairs among them."""

    def __init__(self, dialect: Dialect, notes: Notes) -> None:
        self._prompts = dialect.prompts
        self._notes = notes
        self._strict = dialect.quirks.strict_pairing
        self._rows: list[list[Object]] = []  # each item, then the results that go after it
        self._batch_ends: list[int] = []  # the row of each batch's last call
        self._in_batch = False
        self._calls: list[NativeCall] = []
        self._waiting: dict[str, deque[NativeCall]] = {}
        self._answered: dict[str, NativeCall] = {}
        self._built_in: set[str] = set()

    def add(self, item: Object, from_model: bool) -> None:
        """Adds anything but a call to a function or custom tool, or its result."""
        self._in_batch &= from_model
        self._rows.append([item])

    def add_built_in(self, item: Object) -> None:
        """Codex answers some built-in calls with a `function_call_output`."""
        is_call = text_of(item, "type").endswith("_call")
        if is_call and (call_id := text_of(item, "call_id")):
            self._built_in.add(call_id)
        self.add(item, is_call)

    def add_call(self, item: Object) -> None:
        """Adds a call to a function or custom tool."""
        kind, given = item["type"], text_of(item, "call_id")
        call_id = given
        if not 0 < len(given.encode()) <= _MAX_CALL_ID or given in self._waiting:
            self._notes.repair("call_id")
            call_id = f"call_{digest(f'{given}#{len(self._calls)}')[:9]}"
            item = item | {"call_id": call_id}
        if kind == "function_call":
            arguments = as_text(item.get("arguments"))
            if self._strict and not is_object(arguments):
                arguments = "{}"
            if arguments != item.get("arguments"):
                self._notes.repair("bad_arguments")
                item = item | {"arguments": arguments}
        if not self._in_batch:
            self._batch_ends.append(0)
        self._in_batch, self._batch_ends[-1] = True, len(self._rows)
        self._rows.append([item])
        call = NativeCall(
            call_id, f"{kind}_output", len(self._batch_ends) - 1, item.get("async") is True
        )
        self._calls.append(call)
        waiting = self._waiting.setdefault(given, deque())
        if waiting and waiting[0].batch != call.batch:
            waiting.clear()  # the id was reused, so the earlier call never got its result
        waiting.append(call)

    def add_result(self, item: Object) -> None:
        """Adds the result of a function or custom tool."""
        self._in_batch = False
        given, output = text_of(item, "call_id"), item.get("output")
        if type(output) not in (str, list):
            self._notes.repair("bad_result")
            item = item | {"output": as_text(output)}
        if waiting := self._waiting.get(given):
            self._answered[given] = waiting.popleft()
        call = self._answered.get(given)
        if call and not (call.answered and self._strict):
            call.answered = True
            item = item | {"type": call.result_type, "call_id": call.call_id}
            if self._strict and not call.is_async:
                self._rows[self._batch_ends[call.batch]].append(item)
                return
        elif given not in self._built_in and (self._strict or not _is_standalone(item)):
            self._notes.repair("stray_result")
            output = item["output"]
            parts = output if type(output) is list else [{"type": "input_text", "text": output}]
            item = user_message(self._prompts.stray_result, *parts)
        self._rows.append([item])

    def finish(self) -> list[Object]:
        """The items, with a result for each call that had none."""
        for call in self._calls:
            if not call.answered and (self._strict or not call.is_async):
                self._notes.repair("missing_result")
                self._rows[self._batch_ends[call.batch]].append(
                    {
                        "type": call.result_type,
                        "call_id": call.call_id,
                        "output": self._prompts.aborted,
                    }
                )
        return [item for row in self._rows for item in row]


def _is_standalone(result: Object) -> bool:
    """OpenAI takes a function's output with no call, as Codex sends for an automation."""
    return result["type"] == "function_call_output" and result.get("call_id") is None
