"""A sweep's results: a table of all fits, their means over seeds, and a plot."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from resvg_py import svg_to_bytes

from base.arrays import Json
from base.files import write_whole
from fedkin.saved.output import write_csv
from server_app.report.axes import Scale, error_bars
from server_app.report.formatting import aligned, as_words, figure
from server_app.result import Result
from server_app.run_folder.folder import RunFolder
from strategies.settings import Settings

TABLE, PLOT, DRAWING = "sweep.csv", "sweep.png", "sweep.svg"
_CAUTION = "The best of these was picked on test rows; strategy=auto picks without them."


class Tally:
    def __init__(
        self, out: Path, varied: list[str], runs: Mapping[Path, Settings], errors: dict[Path, str]
    ) -> None:
        self._out, self._varied = out, varied
        results = {path: RunFolder(path).result() for path in runs if not errors.get(path)}
        self.table = pd.DataFrame(
            {key: settings.flat()[key] for key in varied} | row | {"run": path.name}
            for path, settings in runs.items()
            for row in (_rows(results[path]) if path in results else [{"error": errors[path]}])
        )
        self._scores = list(dict.fromkeys(name for x in results.values() for name in x.test))
        self._main = next((result.headline for result in results.values() if result.test), None)
        failed = [error for error in errors.values() if error]
        self.failures = (
            f"{len(failed)} of {len(runs)} runs failed. The first: {failed[0]}" if failed else ""
        )

    def write(self) -> None:
        text, cells = io.StringIO(), self.table.astype(object).where(self.table.notna(), None)
        write_csv(list(self.table), cells.itertuples(index=False), text)
        write_whole(self._out / TABLE, text.getvalue().encode())
        if self._main:
            write_whole(self._out / DRAWING, (drawing := self._plot(self._main)).encode())
            write_whole(self._out / PLOT, svg_to_bytes(drawing, background="white", zoom=1.5))

    def summary(self) -> str:
        lines = []
        if self._main:
            keys = self._keys
            rows = [
                [*map(str, point), *(_spread(runs[name]) for name in self._scores), str(len(runs))]
                for point, runs in self._completed.groupby(keys, sort=False)
            ]
            lines += ["Test scores, mean ± standard deviation over seeds"]
            lines += [*aligned([[*keys, *self._scores, "runs"], *rows]), ""]
            lines += [_CAUTION]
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

    def _plot(self, score: str) -> str:
        """The setting with the most values goes across, and the others make the lines."""
        rows, keys = self._completed.dropna(subset=score), self._keys
        across = max(keys, key=lambda key: rows[key].nunique())
        values, others = rows[across], [key for key in keys if key != across]
        if not (numeric := pd.api.types.is_any_real_numeric_dtype(values)):
            places, names = values.factorize()
            scale = Scale(-0.5, len(names) - 0.5, dict(enumerate(map(str, names))), across)
        elif values.max() >= 30 * values.min() > 0:
            scale = Scale.of_powers([*(places := np.log10(values))], across)
        else:
            scale = Scale.over([*(places := values)], across)
        grouped = rows.assign(place=places).groupby(others or (lambda _: ""), sort=False)
        lines = {
            as_words({key: line[key].iloc[0] for key in others}): [
                (at, x.mean(), np.nan_to_num(x.std())) for at, x in line.groupby("place")[score]
            ]
            for _, line in grouped
        }
        return error_bars(lines, scale, f"test {score}, mean ± sd over seeds", joined=numeric)


def _rows(result: Result) -> Iterator[Json]:
    for name, fit in result.fits.items():
        groups = len(fit.groups)
        yield {"fit": name, **fit.test, "groups": groups, "rounds": fit.rounds, "error": ""}


def _spread(values: pd.Series) -> str:
    if not values.count():
        return figure(None)
    return figure(values.mean()) + (f" ± {figure(values.std())}" if values.count() > 1 else "")
