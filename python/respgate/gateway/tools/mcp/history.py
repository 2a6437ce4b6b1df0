"""What a history's MCP items say: which calls were asked for, answered and made."""

from respgate.codec import json
from respgate.codec.json import Object, object_of, text_of
from respgate.codec.prompts import Prompts
from respgate.errors import invalid
from respgate.gateway.tools.tool import Exchange, FunctionNames

_DENIED = "The user did not approve this call, so it was not made."
_PROMPTS = Prompts()


class McpHistory:
    """The items come from the client, so any member may be missing or of another type."""

    def __init__(self, items: list[Object]) -> None:
        self._items = items
        self.listings: dict[str, Object] = {}  # the latest, by the server's label
        self._requests: dict[str, Object] = {}
        self._answers: dict[str, Object] = {}  # to requests that have no call
        called = set()
        for item in items:
            request_id = text_of(item, "approval_request_id")
            match item["type"]:
                case "mcp_list_tools":
                    self.listings[text_of(item, "server_label")] = item
                case "mcp_approval_request":
                    self._requests[text_of(item, "id")] = item
                case "mcp_call":
                    called.add(request_id)
                case "mcp_approval_response":
                    earlier = self._answers.get(request_id)
                    if not earlier or earlier.get("approve") is True:  # a denial is final
                        self._answers[request_id] = item
        for request_id in called - {""}:
            self._answers.pop(request_id, None)

    @property
    def has_approval(self) -> bool:
        """Whether a call is due, if `approved` raises nothing."""
        return any(answer.get("approve") is True for answer in self._answers.values())

    def approved(self) -> list[Object]:
        """The requests whose calls are due. Raises a 400 for an answer that makes no sense."""
        due = []
        for request_id, answer in self._answers.items():
            if type(answer.get("approve")) is not bool:
                raise invalid("input", "An mcp_approval_response needs 'approve': true or false.")
            if not (request := self._requests.get(request_id)):
                message = f"No mcp_approval_request in the history has the id '{request_id[:100]}'."
                raise invalid("input", message)
            if answer["approve"]:
                due.append(request)
        return due

    def replay(self, names: FunctionNames) -> list[Exchange | Object | None]:
        """A call shows where it ended, so an answer only ever adds to the model's history."""
        return [self._exchange(item, names) for item in self._items]

    def _exchange(self, item: Object, names: FunctionNames) -> Exchange | None:
        request_id = text_of(item, "approval_request_id")
        is_denial = item.get("approve") is False and self._answers.get(request_id) is item
        if item["type"] == "mcp_call":
            call, output = item, _output_of(item)
        elif is_denial and request_id in self._requests:
            reason = text_of(item, "reason")
            call, output = self._requests[request_id], _DENIED + (reason and f" Reason: {reason}")
        else:
            return None
        name = names.of(text_of(call, "server_label"), text_of(call, "name"))
        return Exchange(name, text_of(call, "arguments") or "{}", output)


def _output_of(call: Object) -> str:
    if not (error := call.get("error")):
        return text_of(call, "output") if call.get("output") is not None else _PROMPTS.aborted
    content = (object_of(call, "error") or {}).get("content")
    blocks = content if type(content) is list else []
    text = text_of(error, "message") or "\n".join(text_of(block, "text") for block in blocks)
    return f"{_PROMPTS.tool_failed}\n{text or json.encode(error).decode()}"
