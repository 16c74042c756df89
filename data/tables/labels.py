"""When two spellings are one name: of a column, a category or a class."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from unicodedata import normalize

import numpy as np

from base.arrays import Array
from data.tables.cells import TEXT, parse_numbers, per_value

_WHOLE = re.compile(r"^(-?\d+)[.,]0+$")
_WIDE = re.compile("[\u3000\uff01-\uffee]+")
#: Soft hyphens, spaces of no width and byte-order marks come along when text is pasted.
_INVISIBLE = dict.fromkeys(map(ord, "\xad\u200b\u2060\ufeff"))
#: The usual ways to write the two sides of an outcome.
_NO = "0", "no", "false", "negative", "n", "neg", "f", "unchecked", "absent"
_YES = "1", "yes", "true", "positive", "y", "pos", "t", "checked", "present"
_NO_ABROAD = "nein", "non", "nee", "nej", "não", "falsch", "faux"
_YES_ABROAD = "ja", "j", "oui", "sí", "si", "sì", "sim", "wahr", "vrai"
_SIDES = dict.fromkeys(_NO + _NO_ABROAD, 0) | dict.fromkeys(_YES + _YES_ABROAD, 1)
#: Words that say which of two classes is the event, without being a yes or a no.
_EVENT = re.compile(
    r"cases?|events?|dead|died|death|deceased|diseased?|ill|sick|malignant|relapsed?"
)
_NO_EVENT = re.compile(
    r"controls?|alive|living|surviv(ed|or)|censored|healthy|benign|normal|none|(no|not|non)[ _-].*"
    r"|non.{3,}|.*[ _-]free"
)
#: Those that can mean nothing else, and so give nobody away.
PLAIN_SIDES = *_NO[:4], *_YES[:4]
#: As in `1 - Yes`.
_CODE_IN_FRONT = re.compile(r"^\d\W+(?=[^\W\d])")


def narrow(text: str) -> str:
    """Give full-width and half-width characters their usual form. NFKC alone would make 10² 102."""
    if text.isascii():
        return text
    return _WIDE.sub(lambda x: normalize("NFKC", x[0]), text.translate(_INVISIBLE))


def site_name(name: object) -> str:
    """Compose a name's accents, which some systems store apart. The name seeds the site's split."""
    return normalize("NFC", str(name))


def label_key(cell: str, any_width: bool = True) -> str:
    """Return what identifies a label: programs that save 1 as 1.0 do not make a new class."""
    return _WHOLE.sub(r"\1", normalize("NFC", narrow(cell) if any_width else cell))


def loose_key(name: str, any_width: bool = True) -> str:
    """Return what is left of a name without its case and stray spaces."""
    return " ".join(label_key(name, any_width).casefold().split())


def side_of(label: str) -> int:
    """Return 0 for a no, 1 for a yes, and otherwise -1."""
    return _SIDES.get(_CODE_IN_FRONT.sub("", loose_key(label)), -1)


def in_order(labels: Sequence[str], declared: Sequence[str]) -> tuple[str, ...]:
    """Put labels into the order that a file has `declared`, and numbers into that of their size."""
    values, words = parse_numbers(np.array(labels, TEXT))
    if not words.any():
        labels = [labels[at] for at in np.argsort(values, kind="stable")]
    position = finder(declared)
    return tuple(sorted(labels, key=lambda label: position(label) % (len(declared) + 1)))


def declared_order(cells: Iterable[str], declared: Sequence[str]) -> tuple[str, ...]:
    """Return the `declared` levels that some of these cells hold."""
    held = {*map(finder(declared), cells)}
    return tuple(level for at, level in enumerate(declared) if at in held)


def event_last(classes: Sequence[str]) -> tuple[str, ...]:
    """Put a yes after a no, and a case after a control. The second of two classes is the event."""

    def rank(label: str) -> float:
        key = _CODE_IN_FRONT.sub("", loose_key(label))
        if key in _SIDES and key != "1":  # beside a 2, a 1 is no yes
            return _SIDES[key]
        return 0 if _NO_EVENT.fullmatch(key) else 1 if _EVENT.fullmatch(key) else 0.5

    return tuple(sorted(classes, key=rank) if len(classes) == 2 else classes)


def agree_labels(sites: Iterable[Iterable[str]]) -> list[str]:
    """Return one spelling of each label, in an order that no spelling changes.

    Case and spaces tell labels apart only if one site uses both, as with `Aa` and `aa`.
    """
    spellings: dict[str, dict[str, str]] = {}
    apart = set()
    for site in set(map(frozenset, sites)):
        seen: dict[str, str] = {}
        for label in site:
            loose, key = loose_key(label), label_key(label)
            if seen.setdefault(loose, key) != key:
                apart.add(loose)
            known = spellings.setdefault(loose, {})
            known[key] = min(known.get(key, label), label, key=_plainness)
    kept = (sorted(spellings[loose].values(), key=_plainness) for loose in sorted(spellings))
    return [x for forms in kept for x in (forms if loose_key(forms[0]) in apart else forms[:1])]


def _plainness(label: str) -> tuple[int, str]:
    return len(label), label.swapcase()


def finder(labels: Sequence[str]) -> Callable[[str], int]:
    """Return a function that gives a spelling's position among `labels`, or -1."""
    # A stored run may have labels that differ only in their width.
    keys = partial(label_key, any_width=False), label_key, loose_key
    places = [(key, {key(label): at for at, label in enumerate(labels)}) for key in keys]
    return lambda cell: next((at[known] for key, at in places if (known := key(cell)) in at), -1)


def label_codes(cells: Array, labels: Sequence[str]) -> Array:
    """Return each cell's position among `labels`, or -1."""
    return per_value(cells, finder(labels), np.int64)


def labels_in(cells: Array) -> tuple[str, ...]:
    """Return one spelling of each label in these cells."""
    return tuple(agree_labels([set(cells.tolist()) - {""}]))


def respelling(names: Iterable[str], wanted: Iterable[str]) -> dict[str, str]:
    """Map each of `names` to the one of `wanted` that it stands for, or else to itself."""
    spelt, wanted = {name: name for name in names}, set(wanted)
    if lacking := sorted(wanted - spelt.keys()):
        spare = {loose_key(name): name for name in spelt if name not in wanted}
        spelt |= {spare.pop(loose_key(x)): x for x in lacking if loose_key(x) in spare}
    return spelt
