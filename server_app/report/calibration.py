"""Whether predicted probabilities come true."""

from server_app.report.axes import Plot, Scale
from server_app.report.formatting import ROWS, figure
from server_app.report.markup import Html, folded, note, section, table, tag
from server_app.report.style import COLOURS
from server_app.result import Result


def calibration_section(result: Result) -> Html:
    if not (result.calibration and result.data):
        return Html()
    classes, part = result.data.classes, result.parts[0]
    what = f"{classes[1]!r}" if len(classes) == 2 else "the likeliest class"
    points = [(predicted, observed) for _, predicted, observed in result.calibration]
    ends = 0.0, max(map(max, points))
    across, up = (Scale.over(ends, x) for x in ("predicted probability", "observed share"))
    plot = Plot.inside(across, up, 280, 280)
    marks = [plot.curve(zip(ends, ends, strict=True), "#aab2bd"), plot.curve(points)]
    marks += [plot.dot(*point, 4, COLOURS[0]) for point in points]
    brier = getattr(result, part).get("brier")
    rows = [(round(rows), *rest) for rows, *rest in result.calibration]
    return section(
        "Calibration",
        note(
            f"The {ROWS[part]} of all sites, grouped by {result.lead}'s probability of {what}. On "
            "the diagonal, probabilities come true as often as they say. The sites' mean Brier "
            f"score, which is the probabilities' squared error, is {figure(brier)}."
        ),
        tag("figure", plot.draw("Calibration plot", marks)),
        folded("The groups", table(["rows", "predicted", "observed"], rows, words=0)),
    )
