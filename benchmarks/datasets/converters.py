"""From the publishers' bytes to those of the benchmarks' files."""

import csv
import io
import json
import lzma
import re
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import numpy as np

from data.sources.builtin import fetch_newsgroups, qmnist_writers

HOSPITALS = "cleveland", "hungarian", "switzerland", "va"
HEART_HEADER = (
    "hospital,age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
)
HOUSE_COLUMNS = (
    *("zip", "beds", "baths", "sq__ft", "type", "price"),
    *("latitude", "longitude", "price_normalized"),
)
_WEATHER_COLUMNS = "station", "lat", "lon", "day", "tmax", "tmin"


def mnist(images: bytes, records: bytes) -> bytes:
    with np.load(io.BytesIO(images)) as arrays:
        return _npz(**arrays, writer_train=qmnist_writers(records, arrays["y_train"]))


def fmi(daily: bytes) -> bytes:
    """Keep the stations that have every day. The last day has no next one."""
    rows = _columns(daily, _WEATHER_COLUMNS)
    days = len({row[3] for row in rows})
    stations = [list(own) for _, own in groupby(rows, itemgetter(0))]
    pairs = [pair for own in stations if len(own) == days for pair in pairwise(own)]
    return _csv([*_WEATHER_COLUMNS, "tmax_next"], [[*day, after[4]] for day, after in pairs])


def sacramento(sales: bytes) -> bytes:
    return _csv(HOUSE_COLUMNS, _columns(sales, HOUSE_COLUMNS))


def heart(*files: bytes) -> bytes:
    # The hospitals spell numbers differently, as in 63.0 and .7.
    rows = [
        [hospital, *("" if cell == "?" else f"{float(cell):g}" for cell in line.split(","))]
        for hospital, file in zip(HOSPITALS, files, strict=True)
        for line in file.decode().split()
    ]
    return _csv(HEART_HEADER.split(","), rows)


def bbc(archive: bytes) -> bytes:
    with ZipFile(io.BytesIO(archive)) as files:
        found = [re.fullmatch(r"bbc/(\w+)/\d+\.txt", name) for name in sorted(files.namelist())]
        return _documents((x[1], _article(files.read(x[0]))) for x in found if x)


def _article(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:  # One article has its pound sign in Latin-1.
        return content.decode("latin-1")


def newsgroups() -> bytes:
    with TemporaryDirectory() as cache:
        posts = fetch_newsgroups(Path(cache))
    return _documents(zip(posts["label"].tolist(), posts["text"].tolist(), strict=True))


def reuters(*files: bytes) -> bytes:
    return _documents(line.split("\t") for file in files for line in file.decode().splitlines())


def yale(faces: bytes) -> bytes:
    from scipy.io import loadmat

    arrays = loadmat(io.BytesIO(faces))
    return _npz(x=arrays["X"].astype(np.uint8), y=arrays["Y"].ravel().astype(np.uint8))


def _columns(table: bytes, names: Sequence[str]) -> list[list[str]]:
    return [[row[name] for name in names] for row in csv.DictReader(table.decode().splitlines())]


def _csv(header: Sequence[str], rows: Sequence[Sequence[str]]) -> bytes:
    if not rows:
        raise ValueError("no rows")
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows([header, *rows])
    return file.getvalue().encode()


def _documents(rows: Iterable[Sequence[str]]) -> bytes:
    lines = [json.dumps({"label": label, "text": text}) + "\n" for label, text in rows]
    if not lines:
        raise ValueError("no documents")
    return lzma.compress("".join(lines).encode())


def _npz(**arrays: Any) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()
