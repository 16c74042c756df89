"""The folder of data files."""

import os
from functools import partial
from pathlib import Path

from base.errors import FedkinError, listing
from benchmarks.datasets.sources import SOURCES, Source
from data.sources.download import download, provide

HOME = Path(os.environ.get("FEDKIN_DATA") or "~/.cache/fedkin").expanduser()


def need(name: str) -> Path:
    """Return the file of this name in `HOME`, fetching it first if it is absent."""
    if name not in SOURCES:
        raise FedkinError(f"No data file is named {name!r}. Choose from {listing(SOURCES, 20)}.")
    source = SOURCES[name]
    return provide(HOME / name, partial(_converted, name, source), source.how)


def _converted(name: str, source: Source) -> bytes:
    if source.convert is None:
        raise FedkinError(f"{name} has no automatic download.")
    contents = [download(url, sha256) for url, sha256 in source.urls.items()]
    try:
        return source.convert(*contents)
    except Exception as error:  # Each reader of a format has errors of its own.
        origin = " and ".join(source.urls) or "its publisher's files"
        raise FedkinError(f"{name} cannot be made from {origin} ({error!r}).") from error
