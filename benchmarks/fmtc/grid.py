"""Held-out accuracy over alpha and beta, as a picture."""

from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from strategies.settings import defaults

SETUPS = ["BBC", "WebKB4", "digits"]
_ALPHAS = [0.03, 0.1, 0.3, 1, 3]
_BETAS = [0, 0.04, 0.12, 0.36, 1, 3]
WAYS = [f"fmtc.alpha={alpha} fmtc.beta={beta}" for alpha, beta in product(_ALPHAS, _BETAS)]


def plot(setups: list[str], accuracy: Callable[[str, str], float], path: Path) -> None:
    """`accuracy(setup, way)` is NaN where a run collapsed."""
    figure = Figure(figsize=(11, 3.3), layout="constrained")
    usual = _BETAS.index(defaults()["fmtc.beta"]), _ALPHAS.index(defaults()["fmtc.alpha"])
    for axes, setup in zip(figure.subplots(1, len(setups), squeeze=False)[0], setups, strict=True):
        cells = 100 * np.reshape([accuracy(setup, way) for way in WAYS], (len(_ALPHAS), -1))
        axes.imshow(cells, cmap="Blues", vmin=55, vmax=125, origin="lower")
        for (row, column), cell in np.ndenumerate(cells):
            axes.text(
                column, row, "-" if np.isnan(cell) else f"{cell:.0f}", ha="center", va="center"
            )
        axes.add_patch(Rectangle((usual[0] - 0.5, usual[1] - 0.5), 1, 1, fill=False, linewidth=2))
        axes.set_xticks(range(len(_BETAS)), map(str, _BETAS))
        axes.set_yticks(range(len(_ALPHAS)), map(str, _ALPHAS))
        axes.set(title=setup, xlabel="beta", ylabel="alpha")
    figure.savefig(path, dpi=90)
