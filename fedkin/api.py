"""The Python API. `fedkin` exports it."""

import logging
import sys
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from data.errors import FedkinError
from fedkin.config import merge
from fedkin.runtimes import RUNTIMES
from fedkin.saved import Run
from server_app.folder import RunFolder
from server_app.logs import log, logging_to
from server_app.run import prepare
from strategies.baselines.server import FedAvg, FineTune, Local
from strategies.fmtc.server.method import FMTC
from strategies.gtv.server.method import GTVMin
from strategies.ifca.server.method import IFCA
from strategies.oneshot.server import OneShot
from strategies.sattler.server import Sattler

__all__ = [
    "FMTC",
    "IFCA",
    "FedAvg",
    "FedkinError",
    "FineTune",
    "GTVMin",
    "Local",
    "OneShot",
    "Run",
    "Sattler",
    "load",
    "run",
]


def run(
    *configs: str | PathLike[str] | Mapping[str, Any],
    runtime: str = "embedded",
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Carry out a run and return it. A run that fails raises `FedkinError`.

    Each of `configs` is a TOML file or a mapping of settings, with dotted or nested keys. Later
    ones win, and keywords come last. Progress goes to stderr unless `quiet`.

        fedkin.run({"data.path": "sites/", "data.target": "outcome"}, strategy="gtv")
    """
    if runtime not in RUNTIMES:
        raise FedkinError(f"There is no runtime {runtime!r}. Choose {' or '.join(RUNTIMES)}.")
    prepared = prepare(merge(*configs, settings))
    with logging_to(logging.NullHandler() if quiet else logging.StreamHandler(sys.stderr)):
        if RunFolder(Path(prepared.out)).completed:
            log.info("The run in %s is already complete.", prepared.out)
        else:
            RUNTIMES[runtime](prepared)
    return load(prepared.out)


def load(path: str | PathLike[str]) -> Run:
    """Open the folder of a completed run."""
    return Run(Path(path))
