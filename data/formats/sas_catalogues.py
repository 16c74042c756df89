"""SAS keeps its value labels in catalogues, under the names of the formats that columns have."""

from pathlib import Path
from typing import Any

from base.errors import FedkinError


def sas_labels(path: Path, formats: dict[str, str]) -> dict[str, dict[Any, str]]:
    """Return each column's labels, from the catalogues beside the file. Its own comes last."""
    import pyreadstat

    known, own = dict[str, dict[Any, str]](), path.name.partition(".")[0].lower()
    # One that is named after another file is that file's.
    others = {
        x.name.partition(".")[0].lower() for x in path.parent.glob("*") if not _is_catalogue(x)
    }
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
    return sorted(filter(_is_catalogue, folder.glob("*")))


def _name(shown_as: str) -> str:
    """Return a format's name without any width: that of `RACEF8.` is `RACEF`."""
    return shown_as.upper().rstrip("0123456789.")


def _is_catalogue(path: Path) -> bool:
    return path.suffix.lower() == ".sas7bcat" and not path.name.startswith(".")
