"""From bytes to text."""

import codecs
import io
from functools import lru_cache
from typing import IO, NamedTuple

import chardet

from base.errors import FedkinError

#: Only these show themselves. A guess among code pages would garble names.
_UNICODE = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"
#: To chardet, a few of these make a file binary. Old programs end their text with Ctrl-Z.
_CONTROLS = bytes.maketrans(b"\x1a\x1b", b"  ")
_SAID = {"ASCII": "UTF-8", "UTF-8-SIG": "UTF-8"}


class Text(NamedTuple):
    file: io.TextIOWrapper
    encoding: str
    breaks: int
    """No fewer than its line breaks."""


def open_text(file: IO[bytes], origin: str, code_page: str = "") -> Text:
    found = _unicode(data := file.read())
    codec = found or code_page or "cp1252"
    encoding = _SAID.get(found.upper(), found.upper()) if found else codec
    try:
        text, zero, _ = data.decode(codec).partition("\0")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise FedkinError(
            f"{origin}, line {line} is not {encoding} text. Save the file as UTF-8"
            + ("." if found else ", or name its encoding in data.encoding.")
        ) from None
    breaks = text.count("\n") + text.count("\r") - text.count("\r\n")
    if zero:
        raise FedkinError(
            f"{origin}, line {breaks + 1} holds a zero byte, which no text has. "
            "Export the file again, and check that its name ends as its format asks."
        )
    file.seek(0)
    return Text(io.TextIOWrapper(file, codec, newline=""), encoding, breaks)


@lru_cache(maxsize=2**16)
def decoded(part: str, code_page: str = "") -> str:
    """Decode a cell or a line by itself, given its bytes as Latin-1. It never fails."""
    if part.isascii() or max(part) > "\xff":
        return part
    data = part.encode("latin1")
    return data.decode(_unicode(data, _UNICODE[:3]) or code_page or "cp1252", "replace")


def _unicode(data: bytes, among: tuple[str, ...] = _UNICODE) -> str | None:
    """Return the form of Unicode that the bytes are in, if any."""
    # chardet takes a last accent for a UTF-8 character that was cut short, unless more follows;
    # and a header that starts as a binary format does, such as `PAR1`, for no text.
    verdict = chardet.detect(
        (data + data[:4]).translate(_CONTROLS),
        include_encodings=among,
        no_match_encoding=None,
        max_bytes=len(data) + 4,
    )
    marked = verdict["confidence"] or data.startswith(codecs.BOM_UTF8)
    return verdict["encoding"] or ("utf-8" if marked else None)
