"""Forest plots of the external validation."""

from collections.abc import Iterator

from base.arrays import Json
from server_app.report.external import NAMES, cell, summaries
from server_app.report.figures.chart import Chart
from server_app.report.figures.forests import Row, _forest
from server_app.report.style import COLOURS
from server_app.result import Result

#: Where each measure's line is drawn: at chance, or at perfect calibration.
_LINES = {"auc": 0.5, "concordance": 0.5, "slope": 1, "o_e": 1, "o_minus_e": 0}


def validation_plots(result: Result, history: list[Json]) -> Iterator[Chart]:
    """Plot each measure at the left-out sites, above its random-effects summary."""
    for key, name in NAMES.items():
        rows = [
            _row(x["site"], x[key], x[f"{key}_low"], x[f"{key}_high"], COLOURS[0])
            for x in result.external
            if x["strategy"] == result.strategy and x.get(key) is not None
        ]
        if mean := summaries(result, result.strategy).get(key):
            rows.append(_row("random-effects mean", mean["estimate"], mean["low"], mean["high"]))
        if rows:
            chart = _forest(f"external {key}", f"{name} at the left-out sites", rows, _LINES[key])
            chart.ax.set_xlabel(f"{name} (95% interval)")
            yield chart


def _row(
    name: str, estimate: float, low: float | None, high: float | None, colour: str = ""
) -> Row:
    return Row(name, (low, estimate, high), colour, [cell(estimate, low, high)])
