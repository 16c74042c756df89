"""The calibration plot."""

from collections.abc import Iterator

from base.arrays import Json
from server_app.report.figures.chart import Chart
from server_app.report.style import GREY
from server_app.result import Result


def calibration_plot(result: Result, history: list[Json]) -> Iterator[Chart]:
    """Plot the observed proportion against the mean predicted probability, in bins of rows."""
    if not result.calibration:
        return
    _, predicted, observed = zip(*result.calibration, strict=True)
    chart = Chart("calibration", "Calibration plot", 220, 220)
    diagonal = 0, max(predicted + observed)
    chart.ax.plot(diagonal, diagonal, "--", color=GREY)
    chart.ax.plot(predicted, observed, "o-")
    chart.ax.set(xlabel="predicted probability", ylabel="observed proportion")
    yield chart
