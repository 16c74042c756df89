"""A sweep's results: a table of all fits, their means over seeds, and a plot."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from base.arrays import Json
from base.files import write_whole
from fedkin.saved.output import write_csv
from server_app.report.formatting import aligned, figure
from server_app.result import fits_of, main_score
from server_app.run_folder.folder import RunFolder
from strategies.settings import Settings

TABLE, PLOT = "sweep.csv", "sweep.png"
_MOST_IN_LEGEND = 12


class Tally:
    def __init__(
        self,
        out: Path,
        varied: list[str],
        runs: Mapping[Path, Settings],
        errors: Mapping[Path, str],
    ) -> None:
        self._out, self._varied = out, varied
        results = {path: RunFolder(path).result() for path in runs}
        self.table = pd.DataFrame(
            {key: runs[path].flat()[key] for key in varied} | row | {"run": path.name}
            for path, result in results.items()
            for row in _rows(result, errors.get(path, ""))
        )
        done = [result for result in results.values() if result.get("status") == "completed"]
        self._scores = list(dict.fromkeys(name for result in done for name in result["test"]))
        self._main = next((main_score(result) for result in done if result["test"]), None)
        failed = [error for error in errors.values() if error]
        self.failures = (
            f"{len(failed)} of {len(runs)} runs failed. The first: {failed[0]}" if failed else ""
        )

    def write(self) -> None:
        text, cells = io.StringIO(), self.table.astype(object).where(self.table.notna(), None)
        write_csv(list(self.table), cells.itertuples(index=False), text)
        write_whole(self._out / TABLE, text.getvalue().encode())
        if self._main:
            self._plot().savefig(picture := io.BytesIO(), format="png", dpi=120)
            write_whole(self._out / PLOT, picture.getvalue())

    def summary(self) -> str:
        lines = []
        if self._main:
            keys = self._keys
            rows = [
                [*map(str, point), *(_spread(own[name]) for name in self._scores), str(len(own))]
                for point, own in self._completed.groupby(keys, sort=False)
            ]
            lines += ["Test scores, mean ± standard deviation over seeds"]
            lines += [*aligned([[*keys, *self._scores, "runs"], *rows]), ""]
            lines += [
                "The best of these was picked on test rows; strategy=auto picks without them."
            ]
        files = [self._out / TABLE, *[self._out / PLOT] * bool(self._main)]
        return "\n".join([*lines, *map(str, files)])

    @property
    def _completed(self) -> pd.DataFrame:
        return self.table[self.table["error"] == ""]

    @property
    def _keys(self) -> list[str]:
        """The columns that tell the means apart."""
        keys = [key for key in self._varied if key != "seed"]
        several = self._completed["run"].duplicated().any()
        return [*keys, "fit"] if several or not keys else keys

    def _plot(self) -> Figure:
        """The setting with the most values goes across, and the others make the lines."""
        rows, keys = self._completed, self._keys
        across = max(keys, key=lambda key: rows[key].nunique())
        others = [key for key in keys if key != across]
        numeric = pd.api.types.is_any_real_numeric_dtype(rows[across])
        places = {value: at for at, value in enumerate(rows[across].unique())}
        picture = Figure(figsize=(7, 4), layout="constrained")
        axes = picture.subplots()
        lines = list(rows.groupby(others, sort=False)) if others else [((), rows)]
        for number, (point, own) in enumerate(lines):
            scores = own.groupby(across, sort=numeric)[self._main].agg(["mean", "std"])
            shift = 0.3 * (number - (len(lines) - 1) / 2) / len(lines)
            x = scores.index if numeric else scores.index.map(places) + shift
            label = _literal(", ".join(f"{k}={v}" for k, v in zip(others, point, strict=True)))
            style = "o-" if numeric else "o"
            axes.errorbar(x, scores["mean"], scores["std"], fmt=style, capsize=3, label=label)
        if not numeric:
            axes.set_xticks(range(len(places)), [_literal(str(value)) for value in places])
        elif rows[across].max() >= 30 * rows[across].min() > 0:
            axes.set_xscale("log")
        axes.set(xlabel=across, ylabel=f"test {self._main}, mean ± sd over seeds")
        if 1 < len(lines) <= _MOST_IN_LEGEND:
            axes.legend(frameon=False, fontsize="small")
        return picture


def _rows(result: Json, error: str) -> Iterator[Json]:
    if error:
        yield {"error": error}
        return
    for name, fit in fits_of(result).items():
        groups = len({site["group"] for site in fit["sites"].values()} - {None})
        yield {"fit": name, **fit["test"], "groups": groups, "rounds": fit["rounds"], "error": ""}


def _spread(values: pd.Series) -> str:
    if not values.count():
        return figure(None)
    return figure(values.mean()) + (f" ± {figure(values.std())}" if values.count() > 1 else "")


def _literal(text: str) -> str:
    """Matplotlib would typeset what stands between dollar signs."""
    return text.replace("$", r"\$")
