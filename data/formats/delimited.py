"""CSV and its kin."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import IO, TextIO

from base.errors import FedkinError
from data.formats.grids import HEAD, Header, Record, assemble, filled, find_header, no_header
from data.formats.text_files import Text, open_text
from data.reading import SEPARATORS, Reading
from data.tables.limits import check_shape
from data.tables.notation import is_number
from data.tables.table import Table

#: Prose has spaces too, so they part cells only under a header such as R's `write.table` gives.
_QUOTED_NAMES, _BARE_NAMES = re.compile(r'"[^"]*"( "[^"]*")+'), re.compile(r"[\w.]+( [\w.]+)+")
#: From so many rows and cells on, pyarrow saves more time than it takes to start. Rules of thumb.
_MANY_ROWS, _MANY_CELLS = 5000, 500_000


def read_delimited(file: IO[bytes], origin: str, reading: Reading) -> Table:
    text = open_text(file, origin, reading.encoding)
    separator, header = _layout(text.file, origin, reading)
    table = _in_columns(text, separator, header, origin, reading) or assemble(
        records_in(text.file, separator, origin), header, text.breaks, origin, reading
    )
    several = len(header.names) > 1
    form = [f"{separator}-separated" if several else "one column", text.encoding]
    if header.line > 1:
        form.append(f"header in line {header.line}")
    if header.row_names:
        form.append("row names")
    return replace(table, form=", ".join(form), points=separator in ("comma", "space"))


def _in_columns(
    text: Text, separator: str, header: Header, origin: str, reading: Reading
) -> Table | None:
    """Read a large file by pyarrow, if it can. Our own rules check the first rows."""
    width = len(header.names)
    small = text.breaks < max(_MANY_ROWS, _MANY_CELLS / width)
    if small or reading.spelt is None or separator == "space":
        return None
    from data.formats.columnar import read_rows

    check_shape(text.breaks, width, origin)
    head = islice(records_in(text.file, separator, origin), header.last + 2 * HEAD)
    top = assemble(head, header, header.last + 2 * HEAD, origin, reading)
    text.file.seek(0)
    for _ in range(header.last):
        text.file.readline()
    return read_rows(text.file, SEPARATORS[separator], header, top, reading.spelt)


def is_delimited(file: IO[bytes], origin: str, reading: Reading) -> bool:
    """Say whether a `.txt` file is a table, and not a note.

    It must have a column that the settings name. If they name none, every row must fit the header,
    and the separator must not be the comma, which prose has too.
    """
    with suppress(FedkinError):
        text = open_text(file, origin, reading.encoding)
        separator, header = _layout(text.file, origin, reading)
        tabular = header.known if reading.names else header.fit == 1 and separator != "comma"
        return len(header.names) > 1 and header.regular and bool(tabular)
    return False


def _layout(file: TextIO, origin: str, reading: Reading) -> tuple[str, Header]:
    """Return the separator under which the top of the file looks most like the expected table."""
    found, empty = {}, True
    file.seek(0)
    top = file.readline().strip()
    spaced = reading.separator == "space" or _QUOTED_NAMES.fullmatch(top)
    for separator in (
        x for x in SEPARATORS if x != "space" or spaced or _BARE_NAMES.fullmatch(top)
    ):
        head = list(islice(filled(records_in(file, separator, origin, strict=False)), HEAD))
        check_shape(0, max((len(cells) for _, cells in head[:1]), default=0), origin)
        empty &= not head
        header = find_header(head, reading)
        if header and (separator != "space" or spaced or _is_beyond_doubt(header, head)):
            found[separator] = header
    if empty:
        raise FedkinError(f"{origin} is empty. Give it a header line and rows, or remove it.")
    if not found:
        raise no_header(origin)

    def merit(header: Header) -> tuple[int, bool, bool, int, float]:
        return header.known, len(header.names) > 1, header.regular, -header.line, header.fit

    best = max(map(merit, found.values()))
    first, *others = [name for name, header in found.items() if merit(header) == best]
    if reading.separator in found and merit(found[reading.separator])[:2] == best[:2]:
        first = reading.separator
    elif others and len(found[first].names) > 1:
        raise FedkinError(
            f"{origin}, line {found[first].line} can be split at each {first} or at each "
            f"{others[0]}. Set data.separator={first} or data.separator={others[0]}."
        )
    return first, found[first]


def _is_beyond_doubt(header: Header, head: list[Record]) -> bool:
    """Say whether spaces plainly separate the cells: all rows fit, and each has a number."""
    numbers = all(any(map(is_number, cells)) for _, cells in head[1:])
    return (header.line, header.fit) == (1, 1) and len(head) > 3 and numbers


def records_in(file: TextIO, separator: str, origin: str, strict: bool = True) -> Iterator[Record]:
    """Yield each row's cells, with the line on which the row starts."""
    file.seek(0)
    csv.field_size_limit(2**31 - 1)  # a cell may hold a whole document
    # Old programs end a file with Ctrl-Z.
    lines = (line for line in iter(file.readline, "") if line != "\x1a")
    r_quotes = (line.replace('\\"', '""') for line in lines)
    reader = csv.reader(
        r_quotes if separator == "space" else lines,
        delimiter=SEPARATORS[separator],
        skipinitialspace=True,
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise FedkinError(
            f"{origin}, line {line} cannot be split into cells ({error}). Check its quotes."
        ) from None
