"""The built-in data sets. Each is a table of an `image` column and a `label` column."""

from collections.abc import Callable
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from data.arrays import Array
from data.cells import TEXT
from data.errors import FedkinError
from data.settings import LABEL
from data.table import Table

IMAGE = "image"


def load_builtin(name: str, home: Path) -> Table:
    images, labels = _SETS[name](home)
    columns = {IMAGE: images, LABEL: labels.astype(TEXT)}
    return Table(f"the set {name!r}", columns, np.arange(1, len(labels) + 1))


def _digits(home: Path) -> tuple[Array, Array]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return digits.images.astype(np.uint8), digits.target


def _mnist(home: Path) -> tuple[Array, Array]:
    path = home / "mnist.npz"
    try:
        with np.load(path) as arrays:
            return arrays["x_train"].reshape(-1, 28, 28), arrays["y_train"]
    except (OSError, EOFError, KeyError, ValueError, BadZipFile):
        raise FedkinError(
            f"The set 'mnist' needs {path}, with the arrays x_train and y_train, as Keras "
            "publishes it. Put the file there, or set data.home to the folder that holds it."
        ) from None


_SETS: dict[str, Callable[[Path], tuple[Array, Array]]] = {"digits": _digits, "mnist": _mnist}
