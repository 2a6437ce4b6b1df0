"""Finds the declared tool that an upstream means by a name."""

import bisect
import functools

from respgate.codec.json import fold_case
from respgate.codec.pure.tools import Origin, flat_name


class ToolNames:
    """The request's tools, under the flat names that the upstream was given."""

    def __init__(self, origins: dict[str, Origin]) -> None:
        self.origins = origins

    def resolve(self, name: str) -> str | None:
        """The flat name of the one tool that fits, if exactly one does."""
        if name in self.origins:
            return name
        name = name.strip(" \t\r\n").removeprefix("functions.")
        namespace, dot, bare = name.rpartition(".")
        spellings = (name, flat_name(namespace, bare) if dot else name)
        for spelling in spellings:
            if spelling in self.origins:
                return spelling
        return self._aliases.get(fold_case(name)) or self._aliases.get(fold_case(spellings[1]))

    def origin(self, name: str) -> Origin:
        """The tool as the client declared it. An undeclared name passes as it is."""
        flat = self.resolve(name)
        return self.origins[flat] if flat else Origin("function", "", name)

    def is_prefix(self, name: str) -> bool:
        """Whether a longer declared name starts with this one."""
        position = bisect.bisect_right(self._sorted, name)
        return position < len(self._sorted) and self._sorted[position].startswith(name)

    @functools.cached_property
    def _sorted(self) -> list[str]:
        return sorted(self.origins)

    @functools.cached_property
    def _aliases(self) -> dict[str, str | None]:
        """Flat and bare names in lower case; None where two tools share one."""
        aliases: dict[str, str | None] = {}
        for flat, origin in self.origins.items():
            for alias in {fold_case(flat), fold_case(origin.name)}:
                aliases[alias] = None if alias in aliases else flat
        return aliases
