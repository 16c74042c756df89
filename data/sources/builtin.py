"""The built-in data sets. Each is a table of a `label` column, and an `image` or a `text` one."""

import gzip
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from data.formats.image_folders import IMAGE
from data.formats.registry import read_table
from data.settings import DOCUMENT, LABEL
from data.sources.download import download, provide
from data.tables.cells import TEXT
from data.tables.table import Table

MNIST_URL = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/mnist.npz"
MNIST_SHA256 = "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1"
_QMNIST_FILE = "qmnist-train-labels-idx2-int.gz"
QMNIST_URL = f"https://raw.githubusercontent.com/facebookresearch/qmnist/master/{_QMNIST_FILE}"
YALE_URL = (
    "https://raw.githubusercontent.com/jundongl/scikit-feature/"
    "28e1f6a46fb2ad59d81269596b0d4c55b9335602/skfeature/data/Yale.mat"
)


def load_builtin(name: str, home: Path) -> Table:
    return replace(_SETS[name](home), origin=f"the set {name!r}")


def _table(column: str, cells: Array, labels: Array) -> Table:
    columns = {column: cells, LABEL: labels.ravel().astype(TEXT)}
    return Table("", columns, np.arange(1, len(labels) + 1))


def _digits(home: Path) -> Table:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return _table(IMAGE, digits.images.astype(np.uint8), digits.target)


def _images(path: Path, x: str, y: str, side: int, how: str) -> Table:
    try:
        with np.load(path) as arrays:
            return _table(IMAGE, arrays[x].reshape(-1, side, side), arrays[y])
    except (OSError, EOFError, KeyError, ValueError, BadZipFile):
        raise FedkinError(
            f"The set {path.stem!r} needs {path}, with {side} x {side} images in the array {x} and "
            f"labels in {y}. Put the file there, or set data.home to the folder that holds it. "
            f"{how}"
        ) from None


def _mnist(home: Path) -> Table:
    fetch = partial(download, MNIST_URL, MNIST_SHA256)
    path = provide(home / "mnist.npz", fetch, "Or set data.home to a folder that holds it.")
    return _images(path, "x_train", "y_train", 28, f"It is at {MNIST_URL}.")


def _yale(home: Path) -> Table:
    how = f"The arrays are X and Y of {YALE_URL}, which scipy.io.loadmat reads."
    return _images(home / "yale.npz", "x", "y", 32, how)


def writers(name: str, home: Path) -> Array:
    """Return who made each row. Only MNIST knows, from QMNIST's records."""
    if name != "mnist":
        raise FedkinError(
            "Of the built-in sets, data.partition=natural suits only `mnist`, whose writers are "
            "known. Choose another partition."
        )
    with np.load(home / "mnist.npz") as arrays:
        stored = "writer_train" in arrays
        numbers = arrays["writer_train"] if stored else _fetched_writers(home, arrays["y_train"])
    return np.strings.add("writer-", numbers.astype(TEXT))


def _fetched_writers(home: Path, labels: Array) -> Array:
    path = provide(home / _QMNIST_FILE, partial(download, QMNIST_URL))
    try:
        return qmnist_writers(path.read_bytes(), labels)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise FedkinError(
            f"{path} does not give the writers of mnist.npz ({error}). Remove it to fetch it again "
            f"from {QMNIST_URL}, or put each image's writer in the array writer_train of mnist.npz."
        ) from None


def qmnist_writers(packed: bytes, labels: Array) -> Array:
    """Read each image's writer from QMNIST's records, and check that their digits match.

    After 12 bytes of header, an image has 8 integers: its digit first, and its writer third.
    """
    records = np.frombuffer(gzip.decompress(packed), ">i4", offset=12).reshape(-1, 8)
    if not np.array_equal(records[:, 0], labels.ravel()):
        raise ValueError("QMNIST lists other digits, or lists them in another order")
    return records[:, 2].astype(np.int16)


def _newsgroups(home: Path) -> Table:
    path = home / "newsgroups.jsonl.xz"
    if path.is_file():
        return read_table(path)
    try:
        return fetch_newsgroups(home)
    except OSError as error:
        raise FedkinError(
            f"The set 'newsgroups' is not in {home}, and cannot be downloaded ({error}). Connect "
            f"to the internet, or set data.home to a folder that holds {path.name}."
        ) from None


def fetch_newsgroups(cache: Path) -> Table:
    from sklearn.datasets import fetch_20newsgroups

    posts = fetch_20newsgroups(data_home=cache, subset="test", shuffle=False, n_retries=1)
    texts = np.array([_subject_and_body(post) for post in posts.data], dtype=TEXT)
    return _table(DOCUMENT, texts, np.array(posts.target_names)[posts.target])


def _subject_and_body(post: str) -> str:
    """Drop the other headers: senders and hosts give a group away."""
    headers, _, body = post.partition("\n\n")
    subjects = [line[9:] for line in headers.splitlines() if line.startswith("Subject: ")]
    return "\n".join([*subjects, body])


_SETS = {"digits": _digits, "mnist": _mnist, "newsgroups": _newsgroups, "yale": _yale}
