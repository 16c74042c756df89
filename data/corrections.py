"""The settings that correct a column as it is read, so that nobody has to edit an export."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from pydantic import model_validator

from base.errors import FedkinError
from base.section import Names, Section
from data.tables.labels import loose_key

#: One step of a conversion. A factor may stand alone.
STEP = re.compile(r"\s*([-+*/x]?)\s*(\d*\.?\d+(?:e[-+]?\d+)?)")
#: The sign in `<=5=low` that parts the old value from the new.
_BECOMES = re.compile(r"(?<![<>])=")
_FORMS = {
    "recode": (r".+:.*[^<>]=.*|.+:=.+", "COLUMN:OLD=NEW, as in sex:F=female"),
    "units": (
        rf".+:(?!.*/\s*[0.]+(?![\d.]))(?>{STEP.pattern})+",
        "COLUMN:STEPS, as in crp:x10, weight:/2.2046 or temp:-32/1.8",
    ),
    "latest_year": (r".+:\s*\d{4}", "COLUMN:YEAR, as in born:2020"),
}


class Entry(NamedTuple):
    """One way to read `SITE:COLUMN:RULE`, in which any part may have a colon of its own."""

    site: str
    column: str
    rule: str


class Corrections(Section):
    missing: Names = ()
    """Further marks of a missing value: `-999` in any column, `chol:0` in one. Here and in the next
    three, `zurich:chol:0` is for the file or site `zurich` alone."""
    recode: Names = ()
    """Values to replace, as `sex:F=female` or `crp:<0.5=0.25`."""
    units: Names = ()
    """Conversions of a column's numbers, from left to right: `crp:x10`, `temp:-32/1.8`."""
    latest_year: Names = ()
    """With `born:2020`, later dates in that column go back a century, as two-digit years may need.
    """
    fill: Names = ()
    """Columns whose empty cells take the person's last value above them, or else the first below.
    It needs `data.person`."""

    def entries(self, key: str) -> Iterator[Entry]:
        return (entry for text in getattr(self, key) for entry in ways_to_read(text))

    def lists(self, but: Iterable[str] = (), column: str = "") -> dict[str, tuple[str, ...]]:
        """Return each setting's entries, without those that name one of the sites in `but`.

        An entry that recodes the site `column` to such a site is left out too.
        """
        sites = set(map(loose_key, but))

        def kept(text: str) -> bool:
            entries = [*ways_to_read(text)]
            made = (old_and_new(x.rule)[1] for x in entries if x.column == loose_key(column))
            return not sites & {*(x.site for x in entries), *map(loose_key, made)}

        return {key: tuple(filter(kept, getattr(self, key))) for key in Corrections.model_fields}

    @model_validator(mode="after")
    def _check_forms(self) -> Self:
        for key, (pattern, form) in _FORMS.items():
            for text in getattr(self, key):
                if not re.fullmatch(pattern, text):
                    raise FedkinError(
                        f"data.{key.replace('_', '-')} cannot hold {text!r}. Write each as {form}, "
                        "with `SITE:` in front if it is for one site."
                    )
        return self


def ways_to_read(text: str) -> Iterator[Entry]:
    """Yield each way to cut an entry at its colons, since a name may hold one too."""
    parts = text.split(":")
    for end in range(1, len(parts)):
        for start in range(end):
            site, column = (loose_key(":".join(x)) for x in (parts[:start], parts[start:end]))
            yield Entry(site, column, ":".join(parts[end:]).strip())


def old_and_new(rule: str) -> tuple[str, str]:
    """Split a recoding such as `F=female` into its two values."""
    old, new = _BECOMES.split(rule, maxsplit=1) if _BECOMES.search(rule) else (rule, rule)
    return old.strip(), new.strip()
