"""What a reader is told about a file, and the settings that settle what the file leaves open."""

import codecs
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import model_validator

from base.errors import FedkinError
from base.section import Names, Section
from data.tables.labels import loose_key

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}
_CHOICES = {
    "separator": tuple(SEPARATORS),
    "decimal": ("point", "comma"),
    "dates": ("day-first", "month-first"),
}
_SIGNS = {";": "semicolon", "|": "pipe", ".": "point", ",": "comma"}


@dataclass(frozen=True)
class Reading:
    names: tuple[str, ...] = ()
    """Columns that the file may have. They show where its header is, and give their spelling."""
    labels: tuple[str, ...] = ()
    """Columns in which a number may be a name, so that its spelling is kept."""
    verbatim: tuple[str, ...] = ()
    """Columns that hold neither numbers nor marks of a missing value."""
    missing: tuple[str, ...] = ()
    separator: str = ""
    decimal: str = ""
    dates: str = ""
    encoding: str = ""
    header: str = ""
    sheet: str = ""


class FileSettings(Section):
    separator: Names
    """`comma`, `semicolon`, `tab` or `pipe`, for a file that fits several. Here and in the next
    five, `zurich:tab` is for the file or site `zurich` alone."""
    decimal: Names
    """`point` or `comma`: the decimal mark of a file that does not show what `1,234` means."""
    dates: Names
    """`day-first` or `month-first`, for a file that does not show what `01/02/2026` means."""
    encoding: Names
    """The encoding of a file that is not Unicode, such as `cp1250`. By default, `cp1252`."""
    header: Names
    """The number of the line that names the columns. By default it is found."""
    sheet: Names
    """The sheet to read, of a workbook in which several could hold the rows."""

    def settle(self, reading: Reading, *names: str) -> Reading:
        """Add what the settings say of a file, whose stem or site has one of these names."""
        said, wanted = dict[str, Any](), (*filter(None, map(loose_key, names)), "")
        for key in FileSettings.model_fields:
            values = {loose_key(name): value for name, value in map(_entry, getattr(self, key))}
            said[key] = next((values[name] for name in wanted if name in values), "")
        return replace(reading, **said)

    @model_validator(mode="after")
    def _check_entries(self) -> Self:
        for key in FileSettings.model_fields:
            for _, value in map(_entry, getattr(self, key)):
                if wanted := _wanted_instead(key, value):
                    raise FedkinError(
                        f"The setting data.{key} cannot be {value!r}. Give {wanted}, "
                        "with `SITE:` in front if it is for one site."
                    )
        return self


class Layout(Section):
    """What decides which cells are names, and so are sent. A site's owner sets it."""

    separator: str = ""
    encoding: str = ""
    header: str = ""
    sheet: str = ""

    @property
    def layout(self) -> dict[str, str]:
        return {key: _SIGNS.get(x := getattr(self, key), x) for key in Layout.model_fields}

    def reading(self) -> Reading:
        said: dict[str, Any] = self.layout
        return Reading(**said)

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        for key, value in self.layout.items():
            if value and (wanted := _wanted_instead(key, value)):
                raise FedkinError(f"A site's `{key}` cannot be {value!r}. Give {wanted}.")
        return self


def _entry(item: str) -> tuple[str, str]:
    file, _, value = item.rpartition(":")
    return file, _SIGNS.get(value, value)


def _wanted_instead(key: str, value: str) -> str:
    if key in _CHOICES:
        return "" if value in _CHOICES[key] else " or ".join(_CHOICES[key])
    if key == "header":
        return "" if value.isdecimal() and int(value) else "a line's number, from 1"
    if key == "encoding":
        try:
            codecs.getincrementaldecoder(value)
            b"a".decode(value, errors="ignore")
        except (LookupError, ValueError):
            return "an encoding's name, such as cp1250"
    return ""
