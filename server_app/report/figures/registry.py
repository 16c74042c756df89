"""Every figure of a run. To add one, write a function that yields it, and list the function here.

The figure then appears in the report, in `Run.figures` and among the files of `fedkin figures`.
"""

from collections.abc import Callable, Iterator
from itertools import islice

from base.arrays import Json
from server_app.report.figures import (
    calibration,
    curves,
    external,
    fitting,
    forests,
    groups,
    learning,
)
from server_app.report.figures.chart import Chart, house_style
from server_app.result import Result

#: Each function gets the result and the rows of history.csv, and yields nothing if it does not
#: apply to the run. Beside it stands the section of the report that shows its figures: "cohort",
#: "gains", "effects", "splines", "scores", "calibration", "groups", "convergence" or "selection".
FIGURES: dict[Callable[[Result, list[Json]], Iterator[Chart]], str] = {
    forests.gain_plot: "gains",
    forests.effect_plots: "effects",
    curves.spline_plots: "splines",
    curves.survival_plots: "cohort",
    learning.learning_plots: "scores",
    external.validation_plots: "external",
    calibration.calibration_plot: "calibration",
    groups.group_plot: "groups",
    fitting.convergence_plots: "convergence",
    fitting.search_plots: "selection",
}


def draw(result: Result, history: list[Json], most: int | None = None) -> list[tuple[str, Chart]]:
    """Return the run's figures with their sections, and at `most` so many from each function."""
    with house_style():
        return [
            (section, chart)
            for function, section in FIGURES.items()
            for chart in islice(function(result, history), most)
        ]
