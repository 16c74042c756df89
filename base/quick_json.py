"""JSON with an entry for each of thousands of sites, on which Python's own module is slow.

Pydantic's is several times as fast, but refuses a name that is not Unicode, as a file's may be.
"""

import json
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json


def dumps(content: Any, indent: int | None = None, ensure_ascii: bool = True) -> str:
    """NaN and the infinities are written as Python writes them."""
    with suppress(ValueError):
        text = to_json(content, indent=indent, inf_nan_mode="constants").decode()
        if text.isascii() or not ensure_ascii:
            return text
    return json.dumps(content, indent=indent, ensure_ascii=ensure_ascii)


def loads(text: str | bytes) -> Any:
    try:
        return from_json(text)
    except (TypeError, ValueError):
        return json.loads(text)


def is_finite(content: Any) -> bool:
    """Say whether all its numbers are. The words for those that are not may also be in a text."""
    if "NaN" in (text := dumps(content)) or "Infinity" in text:
        try:
            json.dumps(content, allow_nan=False)
        except ValueError:
            return False
    return True
