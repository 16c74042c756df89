"""A folder of image files as a table. The first subfolder on an image's path is its class."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from base.errors import FedkinError, count
from base.files import file_digest, must_be
from data.pictures import SUFFIXES, Picture, as_column
from data.settings import LABEL
from data.tables.cells import TEXT
from data.tables.table import GIVEN_SPLIT, Table

IMAGE = "image"
#: Beside `train`. The first of these that a folder has holds its test rows.
_HELD_OUT = "test", "validation", "valid", "val"


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def entries(folder: Path) -> list[Path]:
    """List a folder, without what is hidden or what systems leave behind. A file has none."""
    with must_be("read", folder):
        paths = sorted(folder.iterdir()) if folder.is_dir() else []
    return [x for x in paths if not x.name.startswith((".", "~$", "__MACOSX", "Thumbs.db"))]


def _walk(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:  # a link may lead in a circle
        for entry in entries(path):
            yield from _walk(entry, (*above, real))


def images_in(path: Path) -> Iterator[Path]:
    return filter(is_image, _walk(path))


def held_out_folder(folder: Path) -> str:
    """Name the subfolder of test rows, if the images come split."""
    names = {x.name for x in entries(folder) if any(images_in(x))}
    split = "train" in names and names <= {"train", *_HELD_OUT}
    return next((name for name in _HELD_OUT if split and name in names), "")


def read_images(path: Path, labelled: bool = True) -> Table:
    """Take a folder or one image. Rows are in the order of their paths."""
    files, test = [*_walk(path)], held_out_folder(path)
    root = path if path.is_dir() else path.parent
    if not (images := [*filter(is_image, files)]):
        raise FedkinError(
            f"{path} is a folder with no images ({', '.join(SUFFIXES)}). Name one file in it."
        )
    # Where a name is not UTF-8, Python has put in characters that no text can hold.
    names = [
        os.fsencode(x.relative_to(root).as_posix()).decode(errors="backslashreplace")
        for x in images
    ]
    folders = [name.split("/")[:-1] for name in names]
    pictures = [Picture(x, name, file_digest(x)) for x, name in zip(images, names, strict=True)]
    columns = {IMAGE: as_column(pictures)}
    if labelled:
        columns[LABEL] = np.array(["".join(x[1:2] if test else x[:1]) for x in folders], TEXT)
    if test:
        columns[GIVEN_SPLIT] = np.array(
            ["test" if x[0] == test else "train" for x in folders], TEXT
        )
    form = "image files"
    if others := len(files) - len(images):
        form += f", and {count(others, 'other file')} passed over"
    return Table(str(path), columns, np.arange(1, len(images) + 1), form)
