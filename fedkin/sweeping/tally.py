"""A sweep's results: a table of all fits, their means over seeds, and a plot of those."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from base.arrays import Json
from base.files import write_whole
from fedkin.saved.output import write_csv
from server_app.report.figures.chart import Chart, house_style, label, plain_log_ticks, width_of
from server_app.report.formatting import aligned, as_words, display_name, format_number
from server_app.report.style import COLOURS
from server_app.result import Result
from server_app.run_folder.folder import RunFolder
from strategies.settings import Settings

_CAUTION = (
    "These are test scores, so the best of them is optimistic. "
    "strategy=auto chooses without the test rows."
)
#: A setting whose largest value is so many times its smallest gets a logarithmic axis.
_LOG_RANGE = 30


class Tally:
    """The results of a sweep's runs. `errors` has the message of each run that failed."""

    def __init__(
        self, out: Path, varied: list[str], runs: Mapping[Path, Settings], errors: dict[Path, str]
    ) -> None:
        self._out = out
        results = {path: RunFolder(path).result() for path in runs if path not in errors}
        self.table = pd.DataFrame(
            {key: settings.flat()[key] for key in varied} | row | {"run": path.name}
            for path, settings in runs.items()
            for row in (_rows(results[path]) if path in results else [{"error": errors[path]}])
        )
        self._completed = self.table[self.table["error"] == ""]
        self._scores = list(dict.fromkeys(name for x in results.values() for name in x.test))
        self._headline = next((x.headline for x in results.values() if x.test), None)
        # Means are taken over seeds, for each combination of the other settings and each baseline.
        self._keys = [key for key in varied if key != "seed"]
        if self._completed["run"].duplicated().any() or not self._keys:
            self._keys.append("fit")
        self.failures = ""
        if errors:
            first = next(iter(errors.values()))
            self.failures = f"{len(errors)} of {len(runs)} runs failed. The first: {first}"

    def write(self) -> None:
        """Write sweep.csv and, if there are test scores, the plot as SVG, PDF and PNG."""
        text, cells = io.StringIO(), self.table.astype(object).where(self.table.notna(), None)
        write_csv(list(self.table), cells.itertuples(index=False), text)
        write_whole(self._out / "sweep.csv", text.getvalue().encode())
        if self._headline:
            with house_style():
                chart = self._plot(self._headline)
            for kind in "svg", "pdf", "png":
                write_whole(self._out / f"sweep.{kind}", chart.as_bytes(kind))

    def summary(self) -> str:
        """Return the table of mean scores, and the paths of the files."""
        if not self._headline:
            return str(self._out / "sweep.csv")
        rows = [
            [*map(str, point), *(_mean_and_sd(runs[name]) for name in self._scores), str(len(runs))]
            for point, runs in self._completed.groupby(self._keys, sort=False)
        ]
        table = aligned([[*self._keys, *self._scores, "runs"], *rows])
        files = (str(self._out / name) for name in ("sweep.csv", "sweep.png"))
        heading = "Test scores, mean ± standard deviation over seeds"
        return "\n".join([heading, *table, "", _CAUTION, *files])

    def _plot(self, score: str) -> Chart:
        """Plot a score against the setting with the most values. The other settings are lines."""
        rows = self._completed.dropna(subset=score)
        across = max(self._keys, key=lambda key: rows[key].nunique())
        values, others = rows[across], [key for key in self._keys if key != across]
        numeric = pd.api.types.is_any_real_numeric_dtype(values)
        places, categories = (values, []) if numeric else values.factorize()
        lines = rows.assign(place=places).groupby(others or (lambda _: ""), sort=False)
        names = [label(as_words({key: x[key].iloc[0] for key in others}), 60) for _, x in lines]
        named = others and len(names) <= len(COLOURS)

        title = f"Test {display_name(score)}, mean ± SD over seeds"
        chart = Chart("sweep", title, 400, 230, right=width_of(names) + 60 if named else 16)
        ax = chart.ax
        for number, (_, line) in enumerate(lines):
            scores = line.groupby("place")[score].agg(["mean", "std"])
            # Categories are not joined by a line, and their points stand side by side.
            shift = 0 if numeric else 0.3 * (number - (len(names) - 1) / 2) / len(names)
            look: Json = {"fmt": "o-" if numeric else "o", "label": names[number]}
            ax.errorbar(scores.index + shift, scores["mean"], scores["std"].fillna(0), **look)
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


def _rows(result: Result) -> Iterator[Json]:
    for name, fit in result.fits.items():
        groups = len(fit.groups)
        yield {"fit": name, **fit.test, "groups": groups, "rounds": fit.rounds, "error": ""}


def _mean_and_sd(values: pd.Series) -> str:
    mean = format_number(values.mean() if values.count() else None)
    return f"{mean} ± {format_number(values.std())}" if values.count() > 1 else mean
