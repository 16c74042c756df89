"""Opening a file as text."""

import io
from functools import lru_cache
from typing import IO, NamedTuple

from base.errors import FedkinError
from data.formats.encodings import encoding_of

_EXPORT_AGAIN = "Export the file again, and check that its name ends as its format asks."


class Text(NamedTuple):
    file: io.TextIOWrapper
    encoding: str
    """Its name for the user, to whom plain ASCII is UTF-8 too."""
    breaks: int
    """The number of line breaks, which bounds the number of rows."""


def open_text(file: IO[bytes], origin: str, code_page: str = "") -> Text:
    """Open a file in its encoding, and refuse one that is not text from start to end."""
    data = file.read()
    encoding = encoding_of(data, code_page)
    if encoding is None:
        raise FedkinError(f"{origin} holds binary data, and not text. {_EXPORT_AGAIN}")
    try:
        text, zero, _ = data.decode(encoding).partition("\0")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FedkinError(
            f"{origin}, line {line} is not {encoding} text. Save the file as UTF-8, or name its "
            "encoding in data.encoding."
        ) from None
    breaks = text.count("\n") + text.count("\r") - text.count("\r\n")
    if zero:
        raise FedkinError(
            f"{origin}, line {breaks + 1} holds a zero byte, which no text has. {_EXPORT_AGAIN}"
        )
    file.seek(0)
    name = "UTF-8" if encoding in ("ascii", "utf-8", "utf-8-sig") else encoding
    return Text(io.TextIOWrapper(file, encoding, newline=""), name, breaks)


@lru_cache(maxsize=2**16)
def decoded(part: str, code_page: str = "") -> str:
    """Decode one cell or line of a private run by itself, given its bytes as Latin-1.

    It never fails, since an error would depend on one person's row.
    """
    if part.isascii() or max(part) > "\xff":
        return part
    data = part.encode("latin1")
    encoding = encoding_of(data, code_page)
    return data.decode(encoding, "replace") if encoding else part
