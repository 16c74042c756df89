"""Files to tables: the format by a file's name, and any compression around it."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeAlias
from zipfile import BadZipFile, ZipFile

from base.errors import FedkinError, listing
from data.formats import by_cell
from data.formats.bundles import read_leaf, read_npz
from data.formats.delimited import is_delimited, read_delimited
from data.formats.frames import read_parquet
from data.formats.image_folders import is_image, read_images
from data.formats.json_lines import read_json_lines
from data.formats.statistical import PROGRAMS, read_statistical
from data.formats.workbooks import read_workbook
from data.reading import Reading
from data.tables.labels import site_name
from data.tables.limits import check_bytes
from data.tables.table import Table

Reader: TypeAlias = Callable[[IO[bytes], str, Reading], Table]

_DELIMITED = ".csv", ".tsv", ".tab", ".psv", ".txt"
#: By suffix: a format's usual reader, and its reader for a private run.
_READERS: dict[str, tuple[Reader, Reader]] = {
    **dict.fromkeys(_DELIMITED, (read_delimited, by_cell.read_delimited)),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), (read_workbook, by_cell.read_workbook)),
    **dict.fromkeys((".parquet", ".pq"), (read_parquet, by_cell.read_parquet)),
    **dict.fromkeys((".jsonl", ".ndjson"), (read_json_lines, by_cell.read_json_lines)),
    **{x: (partial(read_statistical, x), partial(by_cell.read_statistical, x)) for x in PROGRAMS},
    ".json": (read_leaf, by_cell.read_leaf),
    ".npz": (read_npz, by_cell.read_npz),
}
#: The others jump about in a file, which a compressed stream does slowly.
_STREAMING = read_delimited, read_json_lines, read_leaf
_OPENERS: dict[str, Callable[..., Any]] = {".bz2": bz2.open, ".gz": gzip.open, ".xz": lzma.open}
_ZIP = ".zip"
_BLOCK = 2**22
FORMATS = (
    ".csv, .tsv, .xlsx, .parquet, .dta, .sav, .sas7bdat, .xpt, .jsonl or .npz, "
    "plain or compressed (.gz, .bz2, .xz, .zip)"
)


def read_table(path: Path, reading: Reading | None = None) -> Table:
    """Return the cells as they were written. `clean` makes sense of them."""
    if path.is_dir() or is_image(path):
        return read_images(path)
    with _opened(path) as (suffix, file):
        if suffix not in _READERS:
            raise FedkinError(f"{path} is not in a format that fedkin reads. Save it as {FORMATS}.")
        usual, private = _READERS[suffix]
        if usual not in _STREAMING and _suffixes(path)[1]:
            file = io.BytesIO(file.read())
        reading = reading or Reading()
        return (private if reading.by_cell else usual)(file, str(path), reading)


def holds_site(path: Path, reading: Reading) -> bool:
    """Say whether a file in a folder is one site's. A `.txt` file may be a note."""
    suffix, compression = _suffixes(path)
    if suffix != ".txt":
        return (suffix in _READERS or compression == _ZIP) and not is_leaf(path)
    with _opened(path) as (_, file):
        return (by_cell.is_delimited if reading.by_cell else is_delimited)(file, str(path), reading)


def is_leaf(path: Path) -> bool:
    return _suffixes(path)[0] == ".json"


def stem(path: Path) -> str:
    """Return the file's name without its format and compression: `a.b.csv.gz` is `a.b`."""
    return site_name(path.name[: len(path.name) - len("".join(_suffixes(path)))])


def _suffixes(path: Path) -> tuple[str, str]:
    last, inner = path.suffix.lower(), Path(path.stem).suffix.lower()
    return (inner if inner in _READERS else "", last) if last in (*_OPENERS, _ZIP) else (last, "")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the content's suffix and its unpacked bytes, once their size is known to be allowed."""
    suffix, compression = _suffixes(path)
    try:
        with ExitStack() as stack:
            check_bytes(path.stat().st_size, str(path))
            file: IO[bytes] = stack.enter_context(path.open("rb"))
            if compression == _ZIP:
                suffix, file = _only_member(stack.enter_context(ZipFile(file)), path)
            elif compression:
                file = stack.enter_context(_OPENERS[compression](file))
                while file.read(_BLOCK):
                    check_bytes(file.tell(), str(path))
                file.seek(0)
            yield suffix, file
    except FileNotFoundError:
        raise FedkinError(f"There is no file {path.absolute()}. Check the path.") from None
    except (OSError, EOFError, BadZipFile, lzma.LZMAError, zlib.error) as error:
        raise FedkinError(
            f"{path} cannot be read ({error}). Check that it is whole and that you may read it."
        ) from None


def _only_member(archive: ZipFile, path: Path) -> tuple[str, IO[bytes]]:
    members = [x for x in archive.infolist() if not (x.is_dir() or Path(x.filename).match(".*"))]
    if len(members) != 1:
        names = listing(member.filename for member in members)
        raise FedkinError(f"{path} holds {names or 'nothing'}, and not one file. Unpack it first.")
    check_bytes(members[0].file_size, str(path))
    try:
        return Path(members[0].filename).suffix.lower(), archive.open(members[0])
    except RuntimeError as error:
        raise FedkinError(f"{path} cannot be opened ({error}). Unpack it first.") from None
