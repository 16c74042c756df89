"""Why the run chose as it did, and how its fits converged."""

import math
from collections.abc import Iterator
from itertools import groupby

from base.arrays import Json
from base.errors import count
from server_app.report.axes import Plot, Scale, key
from server_app.report.formatting import as_words, name_of
from server_app.report.markup import Html, folded, note, section, table, tag
from server_app.report.style import COLOURS
from server_app.result import Details, FitResult, Result
from strategies.engine.lanes import of_plan

_COUNTS = {"exchange", "strategy", "phase", "round", "sites", "bytes_down", "bytes_up"}
_SHRINKING = "gap", "residual", "primal", "dual", "change"


def choices(result: Result) -> Html:
    searches = (_search(name, fit.details) for name, fit in result.fits.items())
    return section("The evidence for each choice", _of_auto(result), searches)


def convergence(result: Result, history: list[Json]) -> Html:
    fits = result.fits
    charts = {name: _progress(name, fit, history) for name, fit in fits.items()}
    said = note("How far each fit still was from its end, round by round. A falling line is good.")
    drawn = (said, tag("div.charts", charts.values())) if any(charts.values()) else None
    others = [note(f"{name}: {_end(fits[name])}") for name, chart in charts.items() if not chart]
    return section("Convergence", drawn, others)


def _end(fit: FitResult) -> str:
    return f"{'converged in' if fit.converged else 'stopped after'} {count(fit.rounds, 'round')}"


def _of_auto(result: Result) -> Iterator[Html]:
    if not (auto := result.auto) or not auto.rows:
        return
    tried = [vars(row) | {"settings": as_words(row.settings)} for row in auto.evidence]
    best = {row["strategy"]: row for row in reversed(tried)}
    rows = [row for row in tried if best[row["strategy"]] is row]
    yield tag("h3", "The method")
    yield note(
        f"Each method's best settings, by the sites' {name_of(result.family.headline)} on "
        f"{count(auto.rows, 'validation row')} in {count(auto.folds, 'fold')}. "
        "No test row took part."
        + " A mixed model wins if it is within one standard error of the lowest."
        * ("mixed" in best)
    )
    yield _table(rows, words=2, chosen=0)
    if len(tried) > len(rows):
        yield folded("All candidates", _table(tried, words=2, chosen=0))


def _search(name: str, details: Details) -> Iterator[Html]:
    if name == "mixed" and (spread := details.between_sites):
        yield tag("h3", f"{name}: how far each weight varies between sites")
        yield note(
            "Standard deviations, in the target's units or on the log scale, per unit of the input."
        )
        yield table(["input", "standard deviation"], spread.items())
    if not (choice := details.choice):
        return
    rows, chosen, by = details.evidence, choice.row, choice.by
    yield tag("h3", f"{name}: {choice.text}")
    yield note(choice.reading)
    parts = [_table(rows, words=0, chosen=chosen)]
    if by and len(rows) > 1:
        first = next(iter(rows[0]))
        values, heights = ([row[column] for row in rows] for column in (first, by))
        ticks = [f"{x:g}" if isinstance(x, float) else str(x) for x in values]
        shown = dict[float, str]([*enumerate(ticks)][:: -math.ceil(len(ticks) / 4)])
        plot = Plot(Scale(-0.5, len(rows) - 0.5, shown, first), Scale.over(heights, name_of(by)))
        mark = None if chosen is None else plot.dot(chosen, heights[chosen], 5, COLOURS[1])
        parts.append(tag("figure", plot.draw(name_of(by), plot.curve(enumerate(heights)), mark)))
    yield tag("div.pair", parts)
    yield from map(note, details.notes)


def _progress(name: str, fit: FitResult, history: list[Json]) -> Html:
    """Plot the fit's last phase that reports on its rounds."""
    history = of_plan(history, name)
    reported = [row for row in history if any(x for k, x in row.items() if k not in _COUNTS)]
    phases = [list(rows) for _, rows in groupby(reported, lambda row: row["phase"])]
    rows = phases[-1] if phases else []
    metrics = [x for x in rows[0] if x not in _COUNTS and rows[0][x]] if rows else []
    shrinking = [x for x in metrics if x in _SHRINKING and any(float(row[x] or 0) for row in rows)]
    curves = {
        metric: [
            (int(row["round"]), math.log10(value) if shrinking else value)
            for row in rows
            if math.isfinite(value := float(row[metric] or "nan")) and (value > 0 or not shrinking)
        ]
        for metric in shrinking or metrics[:1]
    }
    if not (points := [point for curve in curves.values() for point in curve]):
        return Html()
    rounds, heights = zip(*points, strict=True)
    up = Scale.of_powers(heights, name) if shrinking else Scale.over(heights, name)
    plot, marks, keys = Plot(Scale.over(rounds, "round", step=1), up), [], []
    for (metric, curve), colour in zip(curves.items(), COLOURS, strict=False):
        marks += [plot.curve(curve, colour), plot.dot(*curve[-1], 3, colour)]
        keys.append(key(metric, colour))
    caption = tag("figcaption", keys, _end(fit))
    return tag("figure", plot.draw(f"Convergence of {name}", marks), caption)


def _table(rows: list[Json], words: int, chosen: int | None) -> Html:
    cells = [[f"{x:.4g}" if isinstance(x, float) else x for x in row.values()] for row in rows]
    return table([*map(name_of, rows[0])], cells, words, chosen)
