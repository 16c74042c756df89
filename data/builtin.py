"""The built-in data sets. Each is a table of a `label` column, and an `image` or a `text` one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from data.arrays import Array
from data.cells import TEXT
from data.errors import FedkinError
from data.readers import read_table
from data.settings import DOCUMENT, LABEL
from data.table import Table

IMAGE = "image"


def load_builtin(name: str, home: Path) -> Table:
    return replace(_SETS[name](home), origin=f"the set {name!r}")


def _table(column: str, cells: Array, labels: Array) -> Table:
    columns = {column: cells, LABEL: labels.ravel().astype(TEXT)}
    return Table("", columns, np.arange(1, len(labels) + 1))


def _digits(home: Path) -> Table:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return _table(IMAGE, digits.images.astype(np.uint8), digits.target)


def _images(name: str, x: str, y: str, side: int, home: Path) -> Table:
    path = home / f"{name}.npz"
    try:
        with np.load(path) as arrays:
            return _table(IMAGE, arrays[x].reshape(-1, side, side), arrays[y])
    except (OSError, EOFError, KeyError, ValueError, BadZipFile):
        raise FedkinError(
            f"The set {name!r} needs {path}, with {side} x {side} images in the array {x} and "
            f"labels in {y}. Put the file there, or set data.home to the folder that holds it."
        ) from None


def writers(name: str, home: Path) -> Array:
    """Return who made each row. Only MNIST knows, from QMNIST's records."""
    if name == "mnist":
        with np.load(home / "mnist.npz") as arrays:
            if "writer_train" in arrays:
                return np.strings.add("writer-", arrays["writer_train"].astype(TEXT))
    raise FedkinError(
        "Of the built-in sets, data.partition=natural suits only `mnist`, and needs each image's "
        "writer in the array writer_train of mnist.npz. Add that, or choose another partition."
    )


def _newsgroups(home: Path) -> Table:
    path = home / "newsgroups.jsonl.xz"
    if path.is_file():
        return read_table(path)
    from sklearn.datasets import fetch_20newsgroups

    try:
        posts = fetch_20newsgroups(data_home=home, subset="test", shuffle=False, n_retries=1)
    except OSError as error:
        raise FedkinError(
            f"The set 'newsgroups' is not in {home}, and cannot be downloaded ({error}). Connect "
            f"to the internet, or set data.home to a folder that holds {path.name}."
        ) from None
    texts = np.array([_subject_and_body(post) for post in posts.data], dtype=TEXT)
    return _table(DOCUMENT, texts, np.array(posts.target_names)[posts.target])


def _subject_and_body(post: str) -> str:
    """Drop the other headers: senders and hosts give a group away."""
    headers, _, body = post.partition("\n\n")
    subjects = [line[9:] for line in headers.splitlines() if line.startswith("Subject: ")]
    return "\n".join([*subjects, body])


_SETS: dict[str, Callable[[Path], Table]] = {
    "digits": _digits,
    "mnist": partial(_images, "mnist", "x_train", "y_train", 28),
    "newsgroups": _newsgroups,
    "yale": partial(_images, "yale", "x", "y", 32),
}
