"""From bytes to text."""

import codecs
import io
from functools import partial
from typing import IO, NamedTuple

from base.errors import FedkinError

BLOCK = 2**22
_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
    codecs.BOM_UTF8: "UTF-8",
}


class Text(NamedTuple):
    file: io.TextIOWrapper
    encoding: str
    breaks: int
    """No fewer than its line breaks."""


def open_text(file: IO[bytes], origin: str, fallback: str = "") -> Text:
    """Unicode shows itself. Any other file is in the `fallback`: a guess would garble names."""
    start = file.read(256)
    candidates = [name for mark, name in _MARKS.items() if start.startswith(mark)][:1]
    if not candidates and 4 * start.count(0) > len(start):
        candidates = ["UTF-16-LE" if start[1::2].count(0) > start[::2].count(0) else "UTF-16-BE"]
    for encoding in candidates or ["UTF-8", fallback or "cp1252"]:
        codec = "utf-8-sig" if encoding == "UTF-8" else encoding
        lines, sound = _count_lines(file, codec, origin)
        if sound:
            file.seek(0)
            return Text(io.TextIOWrapper(file, codec, newline=""), encoding, lines)
    raise FedkinError(
        f"{origin}, line {lines + 1} is not {encoding} text. Save the file as UTF-8"
        + ("." if candidates else ", or name its encoding in data.encoding.")
    )


def _count_lines(file: IO[bytes], codec: str, origin: str) -> tuple[int, bool]:
    """Return the line breaks before the first fault, and whether there was no fault."""
    file.seek(0)
    decoder, lines = codecs.getincrementaldecoder(codec)(), 0
    try:
        for block in iter(partial(file.read, BLOCK), b""):
            text = decoder.decode(block)
            sound, zero, _ = text.partition("\0")
            lines += sound.count("\n") + sound.count("\r") - sound.count("\r\n")
            if zero:
                raise FedkinError(
                    f"{origin}, line {lines + 1} holds a zero byte, which no text has. "
                    "Export the file again, and check that its name ends as its format asks."
                )
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return lines + error.object[: error.start].count(b"\n"), False
    return lines, True
