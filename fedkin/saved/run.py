"""Using a run from its folder alone."""

import html
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from base.arrays import Array, Json
from base.errors import FedkinError
from data.checks import new_rows
from data.formats.registry import stem
from data.tables.labels import site_name
from data.tables.table import Table
from fedkin.config import file_overrides, file_settings
from fedkin.given_rows import Rows, as_table
from fedkin.saved import (
    dataframes,
    effects,
    encoders,
    exporting,
    joining,
    output,
    personalising,
    predicting,
    survival,
)
from server_app.joining import Joining
from server_app.report.summary import summary
from server_app.run_folder.folder import HISTORY, REPORT, RunFolder
from server_app.run_folder.stored import Stored

if TYPE_CHECKING:
    import pandas as pd
    import torch


class Run:
    """A completed run: its result, and each site's model.

    Rows are a file, a folder of images, a DataFrame, a dict of columns or an array. Methods that
    take them also take the settings that settle a file, as keywords: `decimal="comma"`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self._read()

    def _read(self) -> None:
        self._result = RunFolder(self.path).result()
        if self._result.status != "completed":
            error = self._result.error
            raise FedkinError(f"The run in {self.path} failed, and has no models. {error}")
        self.result: Json = RunFolder(self.path).written()
        """The content of result.json."""
        self._stored = Stored(self.path)
        self._encoder = encoders.encoder_of(self.path, self._result, self._stored.schema)

    def __repr__(self) -> str:
        return f"fedkin.load({str(self.path)!r})"

    def _repr_html_(self) -> str:
        page = html.escape(self.report().read_text("utf-8"))
        return f'<iframe srcdoc="{page}" style="width:100%;height:700px;border:0"></iframe>'

    @property
    def sites(self) -> list[str]:
        """The sites that have a model."""
        return list(self._stored.rows)

    @property
    def groups(self) -> dict[str, int | None]:
        """Each site's group (its cluster), or None."""
        return {name: site.group for name, site in self._result.sites.items()}

    @property
    def scores(self) -> "pd.DataFrame":
        """A row for each site and fitted strategy, with its test scores."""
        return dataframes.scores(self._result)

    @property
    def comparison(self) -> "pd.DataFrame":
        """A row for each site and strategy: its gain over `local`, the interval and the verdict."""
        return dataframes.comparison(self._result)

    @property
    def effects(self) -> "pd.DataFrame":
        """A row for each term's common effect, whose `site` is empty, and for each site's.
        `attrs["notes"]` says what they rest on."""
        for warning in (found := effects.effects_of(self._result)).warnings:
            warnings.warn(warning, stacklevel=2)
        return dataframes.effects(effects.columns(found), effects.notes(self._result))

    @property
    def history(self) -> "pd.DataFrame":
        """A row for each exchange."""
        return dataframes.history(self.path / HISTORY)

    def summary(self) -> str:
        """Return the verdict, groups and scores as `fedkin run` prints them."""
        return summary(self._result, self.path / REPORT)

    def report(self, again: bool = False) -> Path:
        """Return the path of report.html, which is written again if it is missing."""
        if again or not (self.path / REPORT).exists():
            RunFolder(self.path).write_report(self._result)
        return self.path / REPORT

    def write_effects(self, out: str | PathLike[str] | TextIO) -> list[str]:
        """Write `effects` as CSV that is safe to open in a spreadsheet, and return the notes."""
        columns = effects.columns(found := effects.effects_of(self._result))
        with output.opened(out) as file:
            output.write_csv(list(columns), zip(*columns.values(), strict=True), file)
        for warning in found.warnings:
            warnings.warn(warning, stacklevel=2)
        return effects.notes(self._result)

    def parameters(self, site: str) -> dict[str, Array]:
        """Return a site's parameters by name. They act on encoded rows."""
        return self._stored.model.unpack(self._stored.weights_of(site))

    def module(self, site: str) -> "torch.nn.Module":
        """Return a site's supervised model as a torch module. It acts on encoded rows."""
        return self._stored.model.module(self._stored.weights_of(site))

    def encode(self, rows: Rows, site: str = "", **settings: Any) -> Any:
        """Return rows as the models take them: an array, which is sparse if there is text.

        `site` matters only if sites have different columns.
        """
        return self._stored.schema.encode(self._tables(rows, site, settings)[1], str(site))

    def predict(self, rows: Rows, site: str | None = None, **settings: Any) -> Array:
        """Return, for each row, a label as you gave it, a number in your units, an expected count,
        a log relative hazard, or a cluster.

        Each row gets the model of `site` or, without it, of the site in the run's site column.
        """
        return self._predict(rows, site, settings)[1].values

    def probabilities(self, rows: Rows, site: str | None = None, **settings: Any) -> "pd.DataFrame":
        """Return each row's probabilities, with a column for each class."""
        if self._result.task != "classification":
            raise FedkinError(f"A run of {self._result.task} has no classes. Use `predict`.")
        return dataframes.like(rows, self._predict(rows, site, settings)[1].probabilities)

    def survival(
        self,
        rows: Rows,
        times: Sequence[float],
        site: str | None = None,
        baseline: Rows | None = None,
        **settings: Any,
    ) -> "pd.DataFrame":
        """Return each row's chance of no event, with a column for each of the `times`.

        The baseline hazard comes from the site's own past rows: `baseline`, or else `rows`.
        """
        return dataframes.like(
            rows, self._predict(rows, site, settings, times, baseline)[1].survival
        )

    def write_predictions(
        self,
        rows: Rows,
        out: str | PathLike[str] | TextIO,
        site: str | None = None,
        *,
        times: str | Sequence[float] | None = None,
        baseline: Rows | None = None,
        **settings: Any,
    ) -> None:
        """Write the rows with their predictions, as CSV that is safe to open in a spreadsheet.

        `times` and `baseline` are as in `survival`.
        """
        table, predictions = self._predict(rows, site, settings, times, baseline)
        with output.opened(out) as file:
            output.write_predictions(table, predictions, file)

    def join(self, rows: Rows | None, site: str, runtime: str = "", **settings: Any) -> int | None:
        """Give a new site a model, by its labelled rows or its coordinates, and add it to the run.

        Return its group. No other site's model changes. In place of rows, `runtime` names a
        deployment in which the site has a node. A run of `mixed` needs neither, and then gives the
        common weights.
        """
        folder, site = RunFolder(self.path), site_name(site)
        if rows is not None and runtime:
            raise FedkinError(joining.EITHER)
        if runtime:
            given, own = file_settings(settings).lists(), self._stored.description.corrections
            both = {f"data.{k.replace('_', '-')}": (*given[k], *x) for k, x in own.lists().items()}
            joining.through_node(folder, site, runtime, file_overrides(settings) | both)
        else:
            with folder.locked():
                new = Joining(folder, site, {})
                places = new.job.settings.data.coordinates
                table = None if rows is None else self._labelled(rows, site, settings, *places)
                joining.with_file(new, self._stored, table)
        self._read()
        return self.groups[site]

    def export(self, site: str, out: str | PathLike[str] | None = None) -> "Run":
        """Write a folder with this site's model alone, by default beside the run, and return it."""
        site = self._stored.known_as(site)
        beside = self.path.with_name(self.path.name + "-" + re.sub(r"[^\w-]+", "_", site))
        path = Path(out).expanduser() if out else beside
        with encoders.taken_along(self._encoder, self._stored.schema, path):
            exporting.export(self.path, self._result, self._stored, site, path)
        return Run(path)

    def personalise(
        self, rows: Rows, out: str | PathLike[str], site: str | None = None, **settings: Any
    ) -> "Run":
        """Refine a linear model on the labelled rows of each site, or of `site`, where they lie.

        Write the models to the folder `out`, and return it. Nothing is sent, and no budget spent.
        A site that does better alone keeps its own model.
        """
        file = stem(Path(rows)) if isinstance(rows, str | PathLike) else ""
        table = self._labelled(rows, site, settings)
        tables = personalising.by_site(self._stored, table, site, file)
        path = Path(out).expanduser()
        with encoders.taken_along(self._encoder, self._stored.schema, path):
            personalising.personalise(self._result, self._stored, tables, path)
        return Run(path)

    def _tables(
        self, rows: Rows, site: str | None, settings: Json, *more: str
    ) -> tuple[Table, Table]:
        """Return the rows as they were written, and cleaned."""
        stored, given = self._stored, file_settings(settings)
        file = stem(Path(rows)) if isinstance(rows, str | PathLike) else ""
        reading = given.settle(stored.reading(*more), file, "" if site is None else str(site))
        texts = (x.name for x in stored.schema.embeddings if x.modality == "text")
        reading = replace(
            reading,
            names=(*reading.names, *filter(None, [given.site_column])),
            verbatim=(*reading.verbatim, *texts),
            site_column=given.site_column,
            corrections=(given, *reading.corrections),
        )
        table = as_table(rows, reading, stored.schema.target.name)
        return table, replace(stored.cleaned(table, reading), encoder=self._encoder)

    def _labelled(self, rows: Rows, site: str | None, settings: Json, *more: str) -> Table:
        table = self._tables(rows, site, settings, *more)[1]
        for warning in new_rows.on_file(self._stored.schema, table, labelled=True):
            warnings.warn(warning, stacklevel=3)
        return table

    def _predict(
        self,
        rows: Rows,
        site: str | None,
        settings: Json,
        times: str | Sequence[float] | None = None,
        baseline: Rows | None = None,
    ) -> tuple[Table, predicting.Predictions]:
        written, table = self._tables(rows, site, settings)
        if times is None and baseline is None:
            predictions = predicting.predict(self._stored, table, site)
        else:
            past = table if baseline is None else self._tables(baseline, site, settings)[1]
            predictions = survival.with_survival(
                self._stored, table, past, site, survival.read_times(times)
            )
        misread = new_rows.on_file(self._stored.schema, table, labelled=False)
        for warning in *predictions.warnings, *misread, *predicting.on_gaps(table):
            warnings.warn(warning, stacklevel=3)
        return written, predictions
