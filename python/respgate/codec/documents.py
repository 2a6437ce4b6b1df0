"""The forms in which Chat servers take a document."""

from typing import Any


def file_value(file_part: str, name: Any, url: Any) -> Any:
    """What a part of the type `file_part` holds, under that same name."""
    if file_part == "file":
        return {"filename": name, "file_data": url}
    return {"url": url} if file_part == "image_url" else url
