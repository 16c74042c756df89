"""Detecting the encoding of a file's bytes."""

import chardet

from data.tables.limits import MOST_BYTES

_UNICODE = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"


def encoding_of(data: bytes, code_page: str = "") -> str | None:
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
