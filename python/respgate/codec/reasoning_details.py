"""OpenRouter's `reasoning_details`, which other Chat servers have adopted."""

from respgate.codec.json import GrowingText, Object, encode, text_of


def merge_detail(details: list[Object], fragment: Object) -> None:
    """OpenRouter wants whole blocks back, and streams the readable ones in fragments."""
    last, kind = details[-1] if details else {}, text_of(fragment, "type")
    if not (
        kind in ("reasoning.text", "reasoning.summary")
        and kind == text_of(last, "type")
        and encode(fragment.get("index")) == encode(last.get("index"))
    ):
        details.append(fragment)
        return
    for key, value in fragment.items():
        if key in ("text", "summary") and type(value) is str:
            if type(last.get(key)) is not GrowingText:
                last[key] = GrowingText(text_of(last, key))
            last[key].extend(value)
        elif value is not None and value != "":
            last[key] = value
