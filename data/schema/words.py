"""Free text to words, in any script."""

import re
import unicodedata
from itertools import pairwise

import regex

#: Scripts that put no space between words or, as Hangul does, none before their endings.
_UNSPACED = (
    r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
)
_SPACED = rf"[\p{{L}}--[{_UNSPACED}]]"
# Vowel signs are marks, not letters.
_WORD = regex.compile(rf"(?V1){_SPACED}[{_SPACED}\p{{M}}]+")
_RUN = regex.compile(rf"(?V1)(?:([\p{{L}}&&[{_UNSPACED}]]\p{{M}}*))+")
_ASCII_WORD = re.compile("[a-z]{2,}")
_INVISIBLE = regex.compile("[\u00ad\u200c\u200d\u2060]")


def words(text: str) -> list[str]:
    """Return the words in lower case. Where no spaces mark them, pairs of characters stand in.

    A word is two or more letters of any script, after NFKC normalisation.
    """
    if text.isascii():  # the same words, four times as fast
        return _ASCII_WORD.findall(text.lower())
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).lower()
    found = _WORD.findall(text)
    for run in _RUN.finditer(text):
        characters = run.captures(1)
        found += [first + second for first, second in pairwise(characters)] or characters
    return found
