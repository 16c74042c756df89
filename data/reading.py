"""What a reader is told about a file, and the settings that settle what the file leaves open."""

import codecs
import re
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import model_validator

from base.errors import FedkinError
from base.section import Names, Section
from data.corrections import Corrections
from data.tables.labels import loose_key

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
_CHOICES = {
    "separator": tuple(SEPARATORS),
    "decimal": ("point", "comma"),
    "dates": ("day-first", "month-first", "year-first"),
    "date_cells": ("stored", "swapped"),
}
_LAYOUT = "separator", "encoding", "header", "sheet"
_SIGNS = {";": "semicolon", "|": "pipe", ".": "point", ",": "comma"}


@dataclass(frozen=True)
class Reading:
    names: tuple[str, ...] = ()
    """Columns that the file may have. They show where its header is, and give their spelling."""
    labels: tuple[str, ...] = ()
    """Columns in which a number may be a name, so that its spelling is kept."""
    verbatim: tuple[str, ...] = ()
    """Columns that hold neither numbers nor marks of a missing value."""
    separator: str = ""
    decimal: str = ""
    dates: str = ""
    encoding: str = ""
    header: str = ""
    sheet: str = ""
    date_cells: str = ""
    target: str = ""
    person: str = ""
    site_column: str = ""
    sites: tuple[str, ...] = ()
    """The names by which a correction can mean this file."""
    corrections: tuple[Corrections, ...] = ()
    by_cell: bool = False
    """Whether no cell may decide how another is read, as a private run demands."""
    spelt: frozenset[str] | None = None
    """If set, the reader may give numbers for any column but those of these loose keys."""

    @property
    def corrected(self) -> set[str]:
        """The loose keys of the columns that a correction may name."""
        keys = Corrections.model_fields
        return {entry.column for x in self.corrections for key in keys for entry in x.entries(key)}

    def before_cleaning(self) -> Self:
        """Return the reading for a table that only `clean` sees, which needs few columns' text."""
        if any(re.search(r"\d[.,]|[.,]\d", mark) for x in self.corrections for mark in x.missing):
            return self  # such a mark must not count as evidence of the decimal mark
        named = map(loose_key, (*self.labels, *self.verbatim, self.target, self.site_column))
        return replace(self, spelt=frozenset({*named, *self.corrected}))


class FileSettings(Section):
    separator: Names
    """`comma`, `semicolon`, `tab`, `pipe` or `space`, for a file that fits several. Here and in
    the next six, `zurich:tab` is for the file or site `zurich` alone."""
    decimal: Names
    """`point` or `comma`: the decimal mark of a file that does not show what `1,234` means."""
    dates: Names
    """`day-first`, `month-first` or `year-first`, for a file that does not show what `01/02/2026`
    or `24-10-12` means."""
    encoding: Names
    """The encoding of a file that is not Unicode, such as `cp1250`. By default, `cp1252`."""
    header: Names
    """The number of the line that names the columns. By default it is found. With `1-3`, lines 2
    and 3 are further headers, and are passed over."""
    sheet: Names
    """The sheet to read, of a workbook in which several could hold the rows."""
    date_cells: Names
    """`swapped` exchanges day and month in a workbook's date cells, in a column that also has
    dates as text. `stored` says that they are right."""

    def settle(self, reading: Reading, *names: str) -> Reading:
        """Add what the settings say of a file, whose stem or site has one of these names."""
        said, wanted = dict[str, Any](), (*filter(None, map(loose_key, names)), "")
        for key in FileSettings.model_fields:
            values = {
                loose_key(name): value for name, value in map(file_and_value, getattr(self, key))
            }
            said[key] = next((values[name] for name in wanted if name in values), "")
        return replace(reading, sites=wanted[:-1], **said)

    @model_validator(mode="after")
    def _check_entries(self) -> Self:
        for key in FileSettings.model_fields:
            for _, value in map(file_and_value, getattr(self, key)):
                if wanted := _wanted_instead(key, value):
                    raise FedkinError(
                        f"The setting data.{key.replace('_', '-')} cannot be {value!r}. Give "
                        f"{wanted}, with `SITE:` in front if it is for one site."
                    )
        return self


class Layout(Corrections):
    """What a site's owner says of its file: any corrections, and the `FileSettings`."""

    separator: str = ""
    encoding: str = ""
    header: str = ""
    sheet: str = ""
    decimal: str = ""
    dates: str = ""
    date_cells: str = ""

    @property
    def file_settings(self) -> dict[str, str]:
        return {key: _SIGNS.get(x := getattr(self, key), x) for key in FileSettings.model_fields}

    @property
    def layout(self) -> dict[str, str]:
        """The settings that decide which cells are names, and so are sent. No run may set them."""
        return {key: self.file_settings[key] for key in _LAYOUT}

    @property
    def corrections(self) -> dict[str, str]:
        own = set(Corrections.model_fields)
        return self.model_dump(include=own, exclude_defaults=True, by_alias=True)

    def overruling(self, run: Reading) -> Reading:
        """Return a run's reading, with the owner's word first wherever there is one."""
        said: dict[str, Any] = {key: x for key, x in self.file_settings.items() if x}
        return replace(run, corrections=(self, *run.corrections), **said)

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        for key, value in self.file_settings.items():
            if value and (wanted := _wanted_instead(key, value)):
                key = key.replace("_", "-")
                raise FedkinError(f"A site's `{key}` cannot be {value!r}. Give {wanted}.")
        return self


def file_and_value(item: str) -> tuple[str, str]:
    """Split an entry of one of the `FileSettings`, such as `zurich:tab`."""
    file, _, value = item.rpartition(":")
    return file, _SIGNS.get(value, value)


def _wanted_instead(key: str, value: str) -> str:
    """Say what a file setting should hold, if this value will not do."""
    if key in _CHOICES:
        return "" if value in _CHOICES[key] else " or ".join(_CHOICES[key])
    if key == "header":
        lines = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", value)
        sound = lines and 0 < int(lines[1]) <= int(lines[2] or lines[1])
        return "" if sound else "a line's number, from 1, or a range such as 1-3"
    if key == "encoding":
        try:
            codecs.getincrementaldecoder(value)
            b"a".decode(value, errors="ignore")
        except (LookupError, ValueError):
            return "an encoding's name, such as cp1250"
    return ""
