"""A sweep's results: a table of all fits, their means over seeds, and a plot of those."""

import io
from collections import defaultdict
from collections.abc import Mapping
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from base.arrays import Array
from base.files import write_whole
from base.spreadsheets import write_csv
from models.families.base import Scores
from server_app.report.figures.chart import Chart, house_style, label, plain_log_ticks, width_of
from server_app.report.figures.learning import curve, plot_curves, score_of
from server_app.report.formatting import aligned, as_words, display_name, format_number
from server_app.report.style import COLOURS
from server_app.run_folder.folder import RunFolder
from strategies.settings import Settings

_CAUTION = (
    "These are test scores, so the best of them is optimistic. "
    "strategy=auto chooses without the test rows."
)
#: A setting whose largest value is so many times its smallest gets a logarithmic axis.
_LOG_RANGE = 30


class Tally(NamedTuple):
    table: pd.DataFrame
    summary: str
    """The table of mean scores, and the paths of the files."""
    failures: str


def write_tally(
    out: Path, varied: list[str], runs: Mapping[Path, Settings], errors: dict[Path, str]
) -> Tally:
    """Write sweep.csv and, if there are test scores, the plots as SVG, PDF and PNG.

    `errors` has the message of each run that failed.
    """
    rows, headline, failures = [], None, ""
    scores: Scores = {}
    curves = defaultdict[str, defaultdict[str, list[Array]]](lambda: defaultdict(list))
    for path, settings in runs.items():
        point = {key: settings.flat()[key] for key in varied}
        if path in errors:
            rows.append(point | {"error": errors[path], "run": path.name})
            failures = (
                failures or f"{len(errors)} of {len(runs)} runs failed. The first: {errors[path]}"
            )
            continue
        result = RunFolder(path).result()
        if result.test:
            scores |= result.test
            headline = headline or result.headline
        history = RunFolder(path).history(result) if result.settings.get("curves") else []
        for name, fit in result.fits.items():
            if history and result.test:
                line = as_words({key: x for key, x in point.items() if key != "seed"})
                line = f"{line} {name}".strip() if len(result.fits) > 1 or not line else line
                curves[score_of(result)][line].append(curve(result, history, name))
            counts = {"groups": len(fit.groups)} | result.costs[name]
            rows.append({**point, "fit": name, **fit.test, **counts, "error": "", "run": path.name})
    table, text, csv = pd.DataFrame(rows), io.StringIO(), out / "sweep.csv"
    write_csv(list(table), table.astype(object).where(table.notna(), None).to_numpy(), text)
    write_whole(csv, text.getvalue().encode())
    if not headline:
        return Tally(table, str(csv), failures)

    # Means are taken over seeds, for each combination of the other settings and each baseline.
    completed, keys = table[table["error"] == ""], [key for key in varied if key != "seed"]
    if completed["run"].duplicated().any() or not keys:
        keys.append("fit")
    with house_style():
        charts = [_plot(completed.dropna(subset=headline), keys, headline)]
        for score, lines in islice(curves.items(), 1):
            charts += plot_curves(lines, score)
    paths = [out / chart.name.replace(" ", "-") for chart in charts]
    for (chart, path), kind in product(zip(charts, paths, strict=True), ("svg", "pdf", "png")):
        write_whole(path.with_suffix(f".{kind}"), chart.as_bytes(kind))
    shown = [*scores, *({"ARI"} & {*table})]
    means = [
        [*map(str, values), *(_mean_and_sd(seeds[name]) for name in shown), str(len(seeds))]
        for values, seeds in completed.groupby(keys, sort=False)
    ]
    heading = "Test scores, mean ± standard deviation over seeds"
    text_lines = (
        heading,
        *aligned([[*keys, *shown, "runs"], *means]),
        "",
        _CAUTION,
        csv,
        *(path.with_suffix(".png") for path in paths),
    )
    return Tally(table, "\n".join(map(str, text_lines)), failures)


def _plot(rows: pd.DataFrame, keys: list[str], score: str) -> Chart:
    """Plot a score against the setting with the most values. The other settings are lines."""
    across = max(keys, key=lambda key: rows[key].nunique())
    values, others = rows[across], [key for key in keys if key != across]
    numeric = pd.api.types.is_any_real_numeric_dtype(values)
    places, categories = (values, []) if numeric else values.factorize()
    lines = rows.assign(place=places).groupby(others or (lambda _: ""), sort=False)
    names = [label(as_words({key: x[key].iloc[0] for key in others}), 60) for _, x in lines]
    named = others and len(names) <= len(COLOURS)

    title = f"Test {display_name(score)}, mean ± SD over seeds"
    chart = Chart("sweep", title, 400, 230, right=width_of(names) + 60 if named else 16)
    ax, style = chart.ax, "o-" if numeric else "o"
    for number, (_, line) in enumerate(lines):
        scores = line.groupby("place")[score]
        # Categories are not joined by a line, and their points stand side by side.
        shift = 0 if numeric else 0.3 * (number - (len(names) - 1) / 2) / len(names)
        means = scores.mean()
        ax.errorbar(
            means.index + shift, means, scores.std().fillna(0), fmt=style, label=names[number]
        )
    ax.set(title=title, xlabel=across)
    if named:
        chart.legend_beside()
    if not numeric:
        ax.set_xticks(range(len(categories)), [label(str(x), 20) for x in categories])
        ax.set_xlim(-0.5, len(categories) - 0.5)
    elif values.max() >= _LOG_RANGE * values.min() > 0:
        ax.set_xscale("log")
        plain_log_ticks(ax.xaxis)
    return chart


def _mean_and_sd(values: pd.Series) -> str:
    mean = format_number(values.mean() if values.count() else None)
    return f"{mean} ± {format_number(values.std())}" if values.count() > 1 else mean
