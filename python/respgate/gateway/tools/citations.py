"""Annotates the places where a model's text links to a page that a search found."""

import re
from collections.abc import Mapping

from respgate.codec.json import Object, array_of, text_of

_MOST = 500  # in one text
# A URL may hold brackets if they are paired, as Wikipedia's do.
_URL = r"https?://(?:[A-Za-z0-9%s]|\([^\s()]{0,200}\))++"
_MARKS = r"\-._~:/?#@!$&'*+,;=%"
_LINK = re.compile(
    r"\[[^\[\]\n]{0,300}\]\(<?(" + _URL % rf"\w{_MARKS}" + r")>?\)|(" + _URL % _MARKS + ")"
)


def key_of(url: str) -> str:
    """The same for the spellings that models give one URL."""
    return url.partition("#")[0].rstrip("/")


def citations(text: str, sources: Mapping[str, Object]) -> list[Object]:
    """For Markdown links and bare URLs. Offsets count code points."""
    found = []
    for link in _LINK.finditer(text):
        url = link[1] or link[2].rstrip(".,;:!?'*_")
        if source := sources.get(key_of(url)):
            end = link.end() if link[1] else link.start() + len(url)
            page = {"url": source["url"], "title": source["title"]}
            found.append(
                {"type": "url_citation", **page, "start_index": link.start(), "end_index": end}
            )
    return found[:_MOST]


def annotate(part: Object, sources: Mapping[str, Object]) -> None:
    """Gives a message's part its citations, unless the upstream has given it some."""
    if text_of(part, "type") == "output_text" and not array_of(part, "annotations"):
        part["annotations"] = citations(text_of(part, "text"), sources)
