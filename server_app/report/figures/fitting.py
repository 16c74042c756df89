"""Plots of how each fit converged, and of the candidates that its search compared."""

import math
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from base.arrays import Json
from server_app.report.figures.chart import Chart, label, plain_log_ticks
from server_app.report.formatting import display_name
from server_app.result import Result
from strategies.engine.lanes import of_plan

#: The columns of the history that are not a phase's metrics.
_BOOKKEEPING = {"exchange", "strategy", "phase", "round", "sites", "bytes_down", "bytes_up"}
_SCORES = "test_", "adjusted_rand"
#: Metrics that fall to 0 as a fit converges. They are drawn together, on a logarithmic axis.
_RESIDUALS = "gap", "residual", "primal", "dual", "change"


def convergence_plots(result: Result, history: list[Json]) -> Iterator[Chart]:
    """Plot each fit's residuals by round or, if it has none, its first metric."""
    for name in result.fits:
        curves = _curves(of_plan(history, name))
        residuals = {
            metric: positive
            for metric, points in curves.items()
            if metric in _RESIDUALS and (positive := [(x, y) for x, y in points if y > 0])
        }
        if not (shown := list(residuals.items()) or list(curves.items())[:1]):
            continue
        chart = Chart(f"convergence {name}", f"Convergence of {name}")
        ax = chart.ax
        for metric, points in shown:
            ax.plot(*zip(*points, strict=True), "o-", markevery=[-1], ms=4, label=label(metric))
        ax.set(title=label(name, 28), xlabel="round")
        ax.locator_params("x", integer=True, min_n_ticks=1)
        ax.legend(loc="upper right")
        if residuals:
            ax.set_yscale("log")
            plain_log_ticks(ax.yaxis)
        yield chart


def search_plots(result: Result, history: list[Json]) -> Iterator[Chart]:
    """Plot the criterion of each search against its candidates, and mark the one it chose."""
    for name, fit in result.fits.items():
        choice, rows = fit.details.choice, fit.details.evidence
        if not (choice and choice.by and len(rows) > 1):
            continue
        setting, criterion = next(iter(rows[0])), display_name(choice.by)
        chart = Chart(f"search {name}", f"The {criterion} of each candidate of {name}", 180)
        values = np.array([row[choice.by] for row in rows], float)
        chart.ax.plot(values)
        if choice.row is not None:
            chart.ax.plot(choice.row, values[choice.row], "o")
        places = range(0, len(rows), math.ceil(len(rows) / 4))
        candidates = (rows[place][setting] for place in places)
        ticks = [label(f"{x:g}" if isinstance(x, float) else str(x), 10) for x in candidates]
        chart.ax.set_xticks(places, ticks)
        chart.ax.set(title=label(criterion), xlabel=label(setting))
        yield chart


def _curves(rows: list[Json]) -> dict[str, list[tuple[int, float]]]:
    """Return each metric's finite values by round, in the last phase that has any metrics."""
    rows = [{k: x for k, x in row.items() if not k.startswith(_SCORES)} for row in rows]
    rows = [row for row in rows if any(row[name] for name in row.keys() - _BOOKKEEPING)]
    phases = [list(phase) for _, phase in groupby(rows, lambda row: row["phase"])]
    curves: dict[str, list[tuple[int, float]]] = {}
    for row in phases[-1] if phases else ():
        for metric, cell in row.items():
            if metric not in _BOOKKEEPING and cell and math.isfinite(float(cell)):
                curves.setdefault(metric, []).append((int(row["round"]), float(cell)))
    return curves
