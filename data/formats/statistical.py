"""Stata's, SPSS's and SAS's own files. What they declare as missing, pyreadstat makes missing."""

import io
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from base.errors import FedkinError
from data.formats.encodings import open_text
from data.formats.frames import from_columns
from data.reading import Reading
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
#: SAS keeps its value labels in a file of their own.
CATALOGUE = ".sas7bcat"
_STATA_IN_UNICODE = b"<stata_dta><header><release>118"


def read_statistical(suffix: str, file: IO[bytes], origin: str, reading: Reading) -> Table:
    import pyreadstat

    program, function = PROGRAMS[suffix]
    # The other formats state their encoding. Latin-1 keeps every byte until it is known.
    unstated = suffix == ".xpt" or (suffix == ".dta" and file.read(31) < _STATA_IN_UNICODE)
    encoding = "latin1" if unstated else None

    def read(**options: Any) -> Any:
        file.seek(0)
        return getattr(pyreadstat, function)(file, encoding=encoding, **options)

    try:
        meta = read(metadataonly=True)[1]
        check_shape(meta.number_rows or 0, meta.number_columns, origin)
        columns, meta = read(output_format="dict")
        if unstated and not (text := _all_text(columns, meta)).isascii():
            encoding = open_text(
                io.BytesIO(text.encode("latin1")), origin, reading.encoding
            ).encoding
            columns, meta = read(output_format="dict")
        labels = meta.variable_value_labels
        for catalogue in _catalogues(Path(origin)) if program == "SAS" else ():
            known = pyreadstat.read_sas7bcat(catalogue)[1].value_labels
            labels |= {k: known[x] for k, x in meta.variable_to_label.items() if x in known}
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
    suspicions = {}
    for name, cells in columns.items():
        named, held = labels.get(name, {}), {x for x in cells if x == x and x not in (None, "")}
        if held and held <= named.keys():
            columns[name] = [named.get(cell) for cell in cells]
            continue
        if held & named.keys():
            suspicions[name] = Suspicion("partly labelled")
        if meta.readstat_variable_types[name] == "float" and {*map(type, held)} <= {float}:
            columns[name] = np.array(cells, np.float32)  # 26.4, and not 26.399999618
    return replace(from_columns(columns, origin), form=program, suspicions=suspicions)


def _all_text(columns: dict[str, list[Any]], meta: Any) -> str:
    labels = (named.values() for named in meta.variable_value_labels.values())
    return "\n".join(
        x for cells in (columns, *columns.values(), *labels) for x in cells if isinstance(x, str)
    )


def _catalogues(path: Path) -> list[Path]:
    """The file's own has the last word."""
    names = "formats", path.name.partition(".")[0]
    return [x for name in names if (x := path.with_name(name + CATALOGUE)).is_file()]
