"""The small federation on which a strategy is checked."""

from collections.abc import Mapping
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from flwr.serverapp import Grid

from base.arrays import Array, Json
from base.spreadsheets import write_csv
from fedkin import api
from fedkin.runtimes.embedded import EmbeddedGrid
from fedkin.saved.run import Run
from server_app.run_folder.folder import HISTORY, MODEL, WEIGHTS

_SIZES = 24, 32, 20, 28, 24, 16
_WEIGHTS = np.array([[2, -1, 0.5, 0], [-2, 1, 0.5, 1]])
_USUAL = {"data.site-column": "site", "data.target": "y", "data.split-column": "use", "rounds": 4}


class Case:
    """Two groups of three sites, with three numbers and a category."""

    def __init__(self, folder: Path, settings: Json) -> None:
        self._folder, self._numbers = folder, count()
        self.settings = _USUAL | {"report": False} | settings
        self.settings.pop("curves", None)  # they would put test scores into the history
        rng, sites = np.random.default_rng(0), np.repeat(range(len(_SIZES)), _SIZES)
        x = rng.normal(size=(len(sites), 3))
        y = np.vecdot(x, _WEIGHTS[sites % 2, :3]) + _WEIGHTS[sites % 2, 3]
        y += 0.1 * rng.normal(size=len(y))
        outcomes = _outcomes(str(settings.get("task")), y, rng)
        self.settings |= {"data.time": "days"} if "days" in outcomes else {}
        self.columns: dict[str, Array] = {f"x{at}": cells for at, cells in enumerate(x.T)} | {
            "kind": np.resize(["red", "green", "blue", "red", "red"], len(y)),
            "use": np.resize(["train", "test", "train", "validation"], len(y)),
            "site": np.array([f"s{site:02d}" for site in sites]),
            **outcomes,
        }

    @cached_property
    def plain(self) -> Run:
        """The undisturbed run, with which the checks compare theirs."""
        return self.run()

    def run(
        self, grid: Grid | None = None, columns: Mapping[str, Array] | None = None, **more: Any
    ) -> Run:
        """Run the strategy, on another grid, on other columns or with more settings if given."""
        number, columns = next(self._numbers), columns or self.columns
        path = self._folder / f"{number}.csv"
        with path.open("w", encoding="utf-8", newline="") as file:
            write_csv(list(columns), zip(*columns.values(), strict=True), file)
        paths = {"data.path": path, "out": self._folder / more.pop("out", str(number))}
        try:
            return api.run(self.settings, paths, more, runtime=grid or EmbeddedGrid(), quiet=True)
        finally:
            path.unlink()  # a saved run must not need it


def _outcomes(task: str, y: Array, rng: np.random.Generator) -> dict[str, Array]:
    """Turn a continuous `y` into the outcome columns of this task."""
    if task == "count":
        return {"y": rng.poisson(np.exp(y / 2))}
    if task == "survival":
        days = np.ceil(rng.exponential(30 * np.exp(-y / 2)))
        return {"y": rng.binomial(1, 0.8, len(y)), "days": days}
    classes = np.array(["low", "mid", "high"])[np.searchsorted([-1, 1], y)]
    return {"y": y if task == "regression" else classes}


def stored(run: Run) -> list[bytes]:
    """Return the bytes of a run's weights, model and history."""
    return [(run.path / name).read_bytes() for name in (WEIGHTS, MODEL, HISTORY)]


def outcome(run: Run) -> tuple[Json, list[bytes]]:
    """Return all that a run stores, except where and how it ran."""
    return {k: v for k, v in run.result.items() if k not in ("settings", "resumed_at")}, stored(run)


def weights_of(run: Run) -> Array:
    """Return every site's parameters as one row."""
    sites = (run.parameters(site).values() for site in run.sites)
    return np.array([np.concatenate([array.ravel() for array in site]) for site in sites])
