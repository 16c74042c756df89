"""Stata's, SPSS's and SAS's own files. What they declare as missing, pyreadstat makes missing."""

import io
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from base.errors import FedkinError
from data.checks import value_labels
from data.formats.frames import from_columns
from data.formats.sas_catalogues import sas_labels
from data.formats.statistical_times import as_times
from data.formats.text_files import open_text
from data.reading import Reading
from data.tables.labels import label_key
from data.tables.limits import check_shape
from data.tables.table import Table

#: By suffix, the program and pyreadstat's function.
PROGRAMS = {
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}
_STATA_IN_UNICODE = re.compile(rb"<stata_dta><header><release>(?!117)")
_XPORT_MEMBER = re.compile(rb"HEADER RECORD\*{7}MEMB.{56}HEADER RECORD\*{7}DSC")


class Stored(NamedTuple):
    """A file's codes and its description of them, each by column."""

    program: str
    columns: dict[str, Any]
    kinds: dict[str, str]
    formats: dict[str, str]
    labels: dict[str, dict[Any, str]]
    encoding: str | None


def is_unstated(suffix: str, file: IO[bytes], origin: str, reading: Reading) -> bool:
    """Say whether the file's text is to be decoded as a text file's is, and not as it states.

    Some formats state nothing. In the others, `data.encoding` overrules a statement that the text
    contradicts, and cp1252, which is also what old files get that name no code page. In a private
    run no cell may decide that, so the setting always applies.
    """
    if suffix == ".xpt" or (suffix == ".dta" and not _STATA_IN_UNICODE.match(file.read(31))):
        return True
    if reading.by_cell or not reading.encoding:
        return bool(reading.encoding)
    try:
        return read_stored(suffix, file, origin, None).encoding in (None, "WINDOWS-1252")
    except FedkinError:
        return True


def read_stored(suffix: str, file: IO[bytes], origin: str, encoding: str | None) -> Stored:
    """Read the codes as they are stored, with their formats and labels."""
    import pyreadstat

    program, function = PROGRAMS[suffix]
    file.seek(0)
    # pyreadstat would take a second data set's bytes for rows of the first.
    if suffix == ".xpt" and len(_XPORT_MEMBER.findall(file.read())) > 1:
        raise FedkinError(
            f"{origin} holds several data sets. Export the one with the site's rows to a file of "
            "its own."
        )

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
    return Stored(
        program, columns, meta.readstat_variable_types, formats, labels, meta.file_encoding
    )


def read_statistical(suffix: str, file: IO[bytes], origin: str, reading: Reading) -> Table:
    """Read a file, with labels in place of codes wherever all of a column's values have one."""
    unstated = is_unstated(suffix, file, origin, reading)
    # Latin-1 keeps every byte until the encoding is known.
    found = read_stored(suffix, file, origin, "latin1" if unstated else None)
    if unstated and not (text := _all_text(found)).isascii():
        encoding = open_text(io.BytesIO(text.encode("latin1")), origin, reading.encoding).encoding
        found = read_stored(suffix, file, origin, encoding)
    program, columns, kinds, formats, labels, _ = found
    suspicions, levels = {}, {}
    for name, cells in columns.items():
        named = _distinct_labels(labels.get(name, {}))
        held = {cell for cell in cells if cell == cell and cell not in (None, "")}  # NaN is not NaN
        if held & named.keys():
            if suspicion := value_labels.check_labelled(cells, held, named):
                suspicions[name] = suspicion
            if held <= named.keys():
                columns[name] = [named.get(cell) for cell in cells]
                levels[name] = tuple(named.values())
                continue
        if kinds[name] == "string":
            continue
        if (times := as_times(cells, program, formats[name])) is not None:
            columns[name] = times
        elif program == "SAS" and not named and value_labels.lacks_catalogue(formats[name], held):
            suspicions[name] = value_labels.NO_CATALOGUE.found()
        elif kinds[name] == "float":
            columns[name] = np.array(cells, np.float32)  # 26.4, and not 26.399999618
    table = from_columns(columns, origin)
    return replace(table, form=program, suspicions=suspicions, levels=levels)


def _distinct_labels(labels: dict[Any, str]) -> dict[Any, str]:
    """Return a column's labels in the order of their codes, such that no two codes are merged.

    A scale whose inner points share a mere mark, such as "..", gets none and is read as numbers.
    Otherwise a label that is shared is followed by its code.
    """
    codes = sorted(labels, key=lambda code: (isinstance(code, str), code))
    uses = Counter(labels.values())
    shared = [uses[labels[code]] > 1 for code in codes]
    worded = any(uses[label] > 1 and any(map(str.isalpha, label)) for label in uses)
    if any(shared) and not (worded or shared[0] or shared[-1]):
        return {}
    return {
        code: f"{labels[code]} ({label_key(str(code))})" if twice else labels[code]
        for code, twice in zip(codes, shared, strict=True)
    }


def _all_text(stored: Stored) -> str:
    """Return the file's own text. SAS's labels come from another file."""
    columns, own = stored.columns, {} if stored.program == "SAS" else stored.labels
    labels = (named.values() for named in own.values())
    return "\n".join(
        x for cells in (columns, *columns.values(), *labels) for x in cells if isinstance(x, str)
    )
