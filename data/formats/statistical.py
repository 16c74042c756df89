"""Stata's, SPSS's and SAS's own files. What they declare as missing, pyreadstat makes missing."""

import io
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from data.cleaning.missing_codes import among_numbers
from data.formats.frames import from_columns
from data.formats.sas_catalogues import may_be_coded, sas_labels
from data.formats.statistical_times import as_times
from data.formats.text_files import open_text
from data.reading import Reading
from data.tables.labels import agree_labels, side_of
from data.tables.limits import check_shape
from data.tables.table import Suspicion, Table

#: By suffix, the program and pyreadstat's function.
PROGRAMS = {
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}
_STATA_IN_UNICODE = b"<stata_dta><header><release>118"


class Stored(NamedTuple):
    """A file's codes and its description of them, each by column."""

    program: str
    columns: dict[str, Any]
    kinds: dict[str, str]
    formats: dict[str, str]
    labels: dict[str, dict[Any, str]]


def is_unstated(suffix: str, file: IO[bytes]) -> bool:
    """Whether the file does not state its encoding."""
    return suffix == ".xpt" or (suffix == ".dta" and file.read(31) < _STATA_IN_UNICODE)


def read_stored(suffix: str, file: IO[bytes], origin: str, encoding: str | None) -> Stored:
    import pyreadstat

    program, function = PROGRAMS[suffix]

    def read(**options: Any) -> Any:
        file.seek(0)
        options |= {"encoding": encoding, "disable_datetime_conversion": True}
        return getattr(pyreadstat, function)(file, **options)

    try:
        meta = read(metadataonly=True)[1]
        check_shape(meta.number_rows or 0, meta.number_columns, origin)
        columns, meta = read(output_format="dict")
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        OverflowError,
        ValueError,
    ) as error:
        raise FedkinError(
            f"{origin} is not a file of {program} that can be opened ({error}). Save it again, or "
            "if its text is at fault, name its encoding in data.encoding."
        ) from None
    formats = {name: x or "" for name, x in meta.original_variable_types.items()}
    labels = sas_labels(Path(origin), formats) if program == "SAS" else meta.variable_value_labels
    return Stored(program, columns, meta.readstat_variable_types, formats, labels)


def read_statistical(suffix: str, file: IO[bytes], origin: str, reading: Reading) -> Table:
    unstated = is_unstated(suffix, file)
    # Latin-1 keeps every byte until the encoding is known.
    found = read_stored(suffix, file, origin, "latin1" if unstated else None)
    if unstated and not (text := _all_text(found)).isascii():
        encoding = open_text(io.BytesIO(text.encode("latin1")), origin, reading.encoding).encoding
        found = read_stored(suffix, file, origin, encoding)
    program, columns, kinds, formats, labels = found
    suspicions = {}
    for name, cells in columns.items():
        named, held = labels.get(name, {}), {x for x in cells if x == x and x not in (None, "")}
        if held and held <= named.keys():
            if suspicion := _on_labels(cells, named):
                suspicions[name] = suspicion
            columns[name] = [named.get(cell) for cell in cells]
            continue
        # A missing code among them shows by itself, and has a remedy of its own.
        if (some := held & named.keys()) and some - {*map(float, among_numbers(_codes(cells)))}:
            suspicions[name] = Suspicion("partly labelled")
        if (stored := kinds[name]) == "string":
            continue
        if (times := as_times(cells, program, formats[name])) is not None:
            columns[name] = times
        elif program == "SAS" and not named and may_be_coded(formats[name], held):
            suspicions[name] = Suspicion("no catalogue")
        elif stored == "float":
            columns[name] = np.array(cells, np.float32)  # 26.4, and not 26.399999618
    return replace(from_columns(columns, origin), form=program, suspicions=suspicions)


def _on_labels(cells: list[Any], labels: dict[Any, str]) -> Suspicion | None:
    """Say what the codes show, which are lost once the labels take their place."""
    codes = _codes(cells)
    if missing := among_numbers(codes):
        return Suspicion("missing code", tuple(labels[float(code)] for code in missing))
    if {*codes.tolist()} == {0, 1} and min(map(side_of, pair := (labels[0], labels[1]))) < 0:
        in_order = agree_labels([pair])[0] == pair[0]
        return None if in_order else Suspicion("reversed labels", pair[1:])
    return None


def _codes(cells: list[Any]) -> Array:
    return np.array([x for x in cells if isinstance(x, int | float) and x == x], float)


def _all_text(stored: Stored) -> str:
    """Return the file's own text. SAS's labels come from another file."""
    columns, own = stored.columns, {} if stored.program == "SAS" else stored.labels
    labels = (named.values() for named in own.values())
    return "\n".join(
        x for cells in (columns, *columns.values(), *labels) for x in cells if isinstance(x, str)
    )
