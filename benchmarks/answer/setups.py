"""The federations on which `strategy=auto` is judged."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.datasets import need
from benchmarks.gtv.setups import name, write

Settings = dict[str, Any]


def regressions(folder: Path, weights: np.ndarray, rows: int, seed: int) -> Settings:
    """Standard normal features, and noise of 1."""
    rng = np.random.default_rng([seed, 1])
    x = rng.normal(size=(len(weights), rows, weights.shape[1]))
    y = np.matvec(x, weights) + rng.normal(size=x.shape[:2])
    header = ["site", "y", *(f"x{column}" for column in range(x.shape[2]))]
    lines = ([name(i), y[i, j], *x[i, j]] for i, j in np.ndindex(y.shape))
    return {
        "path": write(folder / "sites.csv", header, lines),
        "site-column": "site",
        "target": "y",
    }


def _planted(groups: int) -> Callable[[Path, int], Settings]:
    def settings(folder: Path, seed: int) -> Settings:
        weights = 0.5 * np.random.default_rng(seed).normal(size=(groups, 10))
        return regressions(folder, weights[np.arange(24) % groups], 40, seed)

    return settings


def _real(file: str, site: str, target: str, **more: str) -> Callable[[Path, int], Settings]:
    return lambda *_: {"path": need(file), "site-column": site, "target": target} | more


SETUPS = {
    "heart": _real("heart_4_hospitals.csv", "hospital", "num", positive=">0", missing="chol:0"),
    "Sacramento": _real("sacramento.csv", "zip", "price", features="beds,baths,sq__ft,type"),
    "FMI": _real("fmi_next_day.csv", "station", "tmax_next", coordinates="lat,lon", ignore="day"),
    "FMI by day": _real(
        "fmi_next_day.csv", "station", "tmax_next", coordinates="lat,lon", order_by="day"
    ),
    "3 planted groups": _planted(3),
    "identical sites": _planted(1),
}
