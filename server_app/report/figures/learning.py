"""Test curves: each fit's score against the rounds and the bytes that it had used so far."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from base.arrays import Array, Json
from server_app.report.figures.chart import Chart, label, plain_log_ticks, width_of
from server_app.report.formatting import display_name
from server_app.result import Result
from strategies.engine.lanes import of_plan

_AXES = {"rounds": "rounds, with searches", "bytes": "megabytes sent and received"}


def learning_plots(result: Result, history: list[Json]) -> Iterator[Chart]:
    if history and result.settings.get("curves"):
        curves = {name: [curve(result, history, name)] for name in result.fits}
        yield from plot_curves(curves, score_of(result))


def score_of(result: Result) -> str:
    """Name the score that the curves show."""
    return "accuracy" if "accuracy" in result.test else result.headline


def curve(result: Result, history: list[Json], name: str) -> Array:
    """Return rows of a fit's exchanges so far, their megabytes, and its test score by then."""
    rows, score = of_plan(history, name), score_of(result)
    scores = [row.get(f"test_{score}") or None for row in rows[:-1]]
    megabytes = np.cumsum([float(x["bytes_down"]) + float(x["bytes_up"]) for x in rows]) / 1e6
    points = np.array([*scores, result.fits[name].test.get(score)], float)
    table = np.column_stack([1 + np.arange(len(rows)), megabytes, points])
    return table.compress(~np.isnan(points), axis=0)


def plot_curves(lines: Mapping[str, Sequence[Array]], score: str) -> Iterator[Chart]:
    """Plot each line's `curve`s, one for each seed, as their mean and standard deviation.

    A seed keeps its last score until its next one, and a line starts once all seeds have one.
    """
    lines = {label(name, 60): x for name, x in lines.items() if all(map(len, x))}
    several = any(len(seeds) > 1 for seeds in lines.values())
    title = f"Test {display_name(score)}{', mean ± SD over seeds' if several else ''}"
    for column, (axis, words) in enumerate(_AXES.items() if lines else ()):
        right = width_of([*lines]) + 60
        chart = Chart(f"curves by {axis}", f"{title}, by {axis}", 260, 170, right=right)
        for name, seeds in lines.items():
            x = np.unique(np.concatenate([points[:, column] for points in seeds]))
            x = x[x >= max(points[0, column] for points in seeds)]
            y = np.array([z[z[:, column].searchsorted(x, "right") - 1, 2] for z in seeds])
            mean, sd = y.mean(axis=0), y.std(axis=0, ddof=min(len(y) - 1, 1))
            (line,) = chart.ax.plot(x, mean, "o-", markevery=[-1], ms=4, label=name)
            chart.ax.fill_between(x, mean - sd, mean + sd, color=line.get_color(), alpha=0.2, lw=0)
        chart.ax.set(title=title, xlabel=words)
        if axis == "bytes":
            chart.ax.set_xscale("log")
            plain_log_ticks(chart.ax.xaxis)
        chart.legend_beside()
        yield chart
