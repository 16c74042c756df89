"""Opening a file as text."""

import io
from functools import lru_cache
from typing import IO, NamedTuple

import chardet

from base.errors import FedkinError
from data.tables.limits import MOST_BYTES

_UNICODE = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"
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
    encoding = _encoding_of(data, code_page)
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
    breaks = text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)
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
    encoding = _encoding_of(data, code_page)
    return data.decode(encoding, "replace") if encoding else part


def _encoding_of(data: bytes, code_page: str = "") -> str | None:
    """Return the form of Unicode that the bytes are in, or else the code page; None if binary.

    `code_page` is the setting `data.encoding`. It is the only candidate beside Unicode, because a
    table has too few words to tell code pages apart, and a wrong one would garble names.
    """
    code_page = code_page or "cp1252"
    return chardet.detect(
        data,
        include_encodings=[*_UNICODE, code_page],
        no_match_encoding=code_page,
        max_bytes=MOST_BYTES,
        compat_names=False,
    )["encoding"]
