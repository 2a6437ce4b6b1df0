"""Finds the declared tool that an upstream means by a name."""

import bisect
import functools

from respgate.codec.json import fold_case
from respgate.codec.pure.tools import ClientTool, flat_name


class ToolNames:
    """The request's tools, under the flat names that the upstream was given."""

    def __init__(self, client_tools: dict[str, ClientTool]) -> None:
        self.client_tools = client_tools

    def resolve(self, name: str) -> str | None:
        """The flat name of the one tool that fits, if exactly one does."""
        if name in self.client_tools:
            return name
        name = name.strip(" \t\r\n").removeprefix("functions.")
        namespace, dot, bare = name.rpartition(".")
        flat = flat_name(namespace, bare) if dot else name
        for spelling in (name, flat):
            if spelling in self.client_tools:
                return spelling
        return self._aliases.get(fold_case(name)) or self._aliases.get(fold_case(flat))

    def client_tool(self, name: str) -> ClientTool:
        """The tool as the client declared it. An undeclared name passes as it is."""
        flat = self.resolve(name)
        return self.client_tools[flat] if flat else ClientTool("function", "", name)

    def built_in(self, name: str) -> str | None:
        """The type of the built-in tool that this name means, if it means one."""
        client_tool = self.client_tool(name)
        return client_tool.name if client_tool.kind == "built_in" else None

    def is_prefix(self, name: str) -> bool:
        """Whether a longer declared name starts with this one."""
        position = bisect.bisect_right(self._sorted, name)
        return position < len(self._sorted) and self._sorted[position].startswith(name)

    @functools.cached_property
    def _sorted(self) -> list[str]:
        return sorted(self.client_tools)

    @functools.cached_property
    def _aliases(self) -> dict[str, str | None]:
        """Flat and bare names in lower case; None where two tools share one."""
        aliases: dict[str, str | None] = {}
        for flat, client_tool in self.client_tools.items():
            for alias in {fold_case(flat), fold_case(client_tool.name)}:
                aliases[alias] = None if alias in aliases else flat
        return aliases
