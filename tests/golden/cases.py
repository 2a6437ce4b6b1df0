"""Reads the golden files, and writes their expected halves. README.md describes the format."""

import json
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support.wire import sse

FOLDER = Path(__file__).parent
_DIVIDER = "--- # expected\n"
_WIDTH = 100


@dataclass(frozen=True)
class Case:
    """One file, at `<client protocol>-to-<upstream protocol>/<requests or replies>/<name>.yaml`."""

    path: Path

    @property
    def name(self):
        return self.path.relative_to(FOLDER).with_suffix("").as_posix()

    @property
    def client_protocol(self):
        return self.name.partition("-to-")[0]

    @property
    def upstream_protocol(self):
        return self.path.parent.parent.name.partition("-to-")[2]

    @property
    def is_reply(self):
        return self.path.parent.name == "replies"

    @property
    def given(self):
        return yaml.safe_load(self._halves()[0])

    @property
    def route(self):
        return {"profile": "generic", "model": "upstream-model"} | self.given.get("route", {})

    @property
    def expected(self):
        return self._halves()[1]

    def rewrite(self, expected):
        self.path.write_text(self._halves()[0] + _DIVIDER + expected, "utf-8")

    def _halves(self):
        given, _, expected = self.path.read_text("utf-8").partition(_DIVIDER)
        return given, expected


CASES = [Case(path) for path in sorted(FOLDER.glob("*-to-*/*/*.yaml"))]


def reply_bytes(reply):
    """A case's upstream reply as it is sent: a list is an event stream, a mapping a JSON body."""
    if isinstance(reply, dict):
        return json.dumps(reply, ensure_ascii=False).encode()
    names = (e.get("type") if isinstance(e, dict) else None for e in reply)
    return b"".join(
        (f"event: {name}\n".encode() if name else b"")
        + sse(event if isinstance(event, str) else json.dumps(event, ensure_ascii=False))
        for name, event in zip(names, reply, strict=True)
    )


class _Dumper(yaml.SafeDumper):
    """Keeps short values on one line, and writes text with line breaks as JSON does."""

    def ignore_aliases(self, data):
        return True

    def represent_data(self, data):
        node = super().represent_data(data)
        if isinstance(data, str) and ("\n" in data or data.startswith("'")):
            node.style = '"'
        elif isinstance(data, dict | list):
            node.flow_style = len(json.dumps(data).replace('"', "")) <= _WIDTH - 12
        return node


def render(result):
    """A result as the text of a file's expected half, with members in their order on the wire."""
    root = _Dumper(None, sort_keys=False).represent_data(result)
    root.flow_style = False
    for name, node in root.value:
        for event in node.value if name.value == "events" else ():
            event.flow_style = False  # so that each starts its line with its type
    return yaml.serialize(root, allow_unicode=True, width=1000)
