"""SAS keeps its value labels in catalogues, under the names of the formats that columns have."""

import re
from pathlib import Path
from typing import Any

from base.errors import FedkinError

#: SAS's own formats for amounts.
_OF_AMOUNTS = re.compile(r"|[DEFZ]|(BEST|COMMA|DOLLAR|EURO|NEGPAREN|NL|NUMX|PERCENT|PVALUE)\w*")
_MOST_CODES = 50


def sas_labels(path: Path, formats: dict[str, str]) -> dict[str, dict[Any, str]]:
    """Return each column's labels, from the catalogues beside the file. Its own comes last."""
    import pyreadstat

    known, own = dict[str, dict[Any, str]](), path.name.partition(".")[0].lower()
    # One that is named after another file is that file's.
    others = {x.name.partition(".")[0].lower() for x in path.parent.glob("*") if not _is_one(x)}
    for catalogue in sorted(catalogues_in(path.parent), key=lambda x: x.stem.lower() == own):
        if catalogue.stem.lower() in others - {own}:
            continue
        try:
            found = pyreadstat.read_sas7bcat(catalogue)[1].value_labels
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError) as error:
            raise FedkinError(
                f"{catalogue} is not a catalogue of SAS that can be opened ({error}). "
                "Copy it again, or remove it."
            ) from None
        known |= {_name(key): labels for key, labels in found.items()}
    return {column: known.get(_name(shown_as), {}) for column, shown_as in formats.items()}


def catalogues_in(folder: Path) -> list[Path]:
    return sorted(filter(_is_one, folder.glob("*")))


def may_be_coded(shown_as: str, values: set[float]) -> bool:
    few = len(values) <= _MOST_CODES and not any(x % 1 for x in values)
    return few and not _OF_AMOUNTS.fullmatch(_name(shown_as))


def _name(shown_as: str) -> str:
    """A format may be given with a width, as in `RACEF8.`."""
    return shown_as.upper().rstrip("0123456789.")


def _is_one(path: Path) -> bool:
    return path.suffix.lower() == ".sas7bcat" and not path.name.startswith(".")
