"""`Run`, which gives the results and models of a completed run from its folder alone."""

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
from base.files import must_be
from base.spreadsheets import write_csv
from data.checks import new_rows
from data.formats.registry import stem
from data.selecting import selected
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
from fedkin.saved.owners_reading import OwnersReading
from server_app.joining import Joining
from server_app.report.summary import summary
from server_app.report.tables import effect_rows, tables
from server_app.run_folder.folder import HISTORY, REPORT, RunFolder
from server_app.run_folder.stored import Stored

if TYPE_CHECKING:
    import pandas as pd
    import torch
    from matplotlib.figure import Figure


class Run:
    """A completed run, with its results and each site's model. `fedkin.load` opens one.

    Where a method takes `rows`, they are a file, a folder of images, a DataFrame, a dict of
    columns, an array or a Dataset. Its further keywords (`settings`) say how to read a file, as in
    `decimal="comma"`. At a site, its `site.toml` applies too: see `load`. In a notebook, a run
    shows its report.

        run = fedkin.load("first")
        run.scores.loc["basel"]
        run.predict("new_patients.csv", site="basel")
    """

    def __init__(self, path: Path, kit: Path | None = None) -> None:
        self.path = path.expanduser().absolute()
        self._kit = kit and kit.expanduser().absolute()
        self._read()

    def _read(self) -> None:
        self._result = RunFolder(self.path).result()
        if self._result.status != "completed":
            error = self._result.error
            raise FedkinError(f"The run in {self.path} failed, and has no models. {error}")
        RunFolder(self.path).history(self._result)  # refuses a damaged file
        self.result: Json = RunFolder(self.path).written()
        """The content of result.json."""
        self._models = Stored(self.path) if self._result.fits else None
        if self._models:
            self._encoder = encoders.encoder_of(self.path, self._result, self._models.schema)

    @property
    def _stored(self) -> Stored:
        if not self._models:
            raise FedkinError(f"The run in {self.path} has no models. Run it with a `strategy`.")
        return self._models

    def __repr__(self) -> str:
        return f"fedkin.load({str(self.path)!r})"

    def _repr_html_(self) -> str:
        """Show the report in a notebook."""
        page = html.escape(self.report().read_text("utf-8"))
        return f'<iframe srcdoc="{page}" style="width:100%;height:700px;border:0"></iframe>'

    @property
    def sites(self) -> list[str]:
        """The names of the sites that have a model."""
        return list(self._models.rows) if self._models else []

    @property
    def groups(self) -> dict[str, int | None]:
        """Each site's group (its cluster of clients), or None if it is in no group."""
        return {name: site.group for name, site in self._result.sites.items()}

    @property
    def scores(self) -> "pd.DataFrame":
        """The test scores, as a DataFrame that is indexed by site and strategy."""
        return dataframes.scores(self._result)

    @property
    def comparison(self) -> "pd.DataFrame":
        """Each strategy's gain over learning alone, as a DataFrame indexed by site and strategy.

        It has the number of `rows` that were scored, the loss `alone`, the estimated `gain` in the
        loss's units, its 95% interval from `low` to `high`, the `verdict`, and the gain that was
        `observed` on the site's own rows. `alone` is an estimate too, which agrees with the `gain`,
        and so it differs a little between the strategies.
        """
        return dataframes.comparison(self._result)

    @property
    def effects(self) -> "pd.DataFrame":
        """The effects with their 95% intervals, as a DataFrame, after `study`, `pooled` or `mixed`.

        It has a row for each term's common effect, whose `site` is empty, and one for each site's.
        `attrs["notes"]` says which rows and assumptions they rest on.
        """
        for warning in (found := effects.effects_of(self._result)).warnings:
            warnings.warn(warning, stacklevel=2)
        table = dataframes.frame([*effect_rows(found)])
        table.attrs["notes"] = effects.notes(self._result)
        return table

    @property
    def covariance(self) -> "pd.DataFrame":
        """The common effects' covariance matrix, as a DataFrame with the terms on both axes."""
        if not effects.effects_of(self._result).covariance:
            raise FedkinError(
                "The effects have no covariance: they lack intervals, or are over 400."
            )
        return self.tables["covariance"].set_index("(term)").rename_axis(None)

    @property
    def tables(self) -> "dict[str, pd.DataFrame]":
        """The tables of the cohort and the effects, as DataFrames by name, as `tables/` has them.

        Which there are depends on the run: "cohort", "table1", "statistics", "survival", "effects",
        "tests", "site_effects", "meta_analysis", "splines" and "covariance".

            fedkin.describe(sites=patients, site_column="clinic", by="arm").tables["table1"]
        """
        return {name: dataframes.frame(rows) for name, rows in tables(self._result).items()}

    @property
    def history(self) -> "pd.DataFrame":
        """The course of the run, as a DataFrame with a row for each exchange with the sites."""
        return dataframes.history(self.path / HISTORY)

    def summary(self, warnings: bool = True) -> str:
        """Return the groups, scores and verdict that `fedkin run` prints, with any `warnings`."""
        return summary(self._result, self.path / REPORT, warned=not warnings)

    def report(self, again: bool = False) -> Path:
        """Return the path of report.html. Write it first if it is missing, or if `again` is set."""
        if again or not (self.path / REPORT).exists():
            RunFolder(self.path).write_report(self._result)
        return self.path / REPORT

    def figures(self) -> "dict[str, Figure]":
        """Return the run's figures by name, as matplotlib figures that you can change and save.

        Which there are depends on the run: "gains", "effects", "effect TERM", "spline TERM",
        "survival", "survival by site", "calibration", "groups", "convergence STRATEGY" and
        "search STRATEGY".

            run.figures()["gains"].savefig("gains.pdf")
        """
        from server_app.report.figures.registry import draw

        history = RunFolder(self.path).history(self._result)
        return {x.name: x for _, x in draw(self._result, history)}

    def write_figures(
        self, out: str | PathLike[str] | None = None, format: str = "svg"
    ) -> list[Path]:
        """Write each figure to a numbered file, such as 01-gains.svg, and return the paths.

        `out` is the folder, by default `figures` inside the run's. Files of the same names are
        replaced. `format` is "svg", "pdf" or "png".
        """
        if format not in ("svg", "pdf", "png"):
            raise FedkinError(f"A figure cannot be written as {format!r}. Choose svg, pdf or png.")
        if not (figures := self.figures()):
            raise FedkinError(
                f"The run in {self.path} has no figures. A run of `fedkin compare` has several."
            )
        folder, paths = Path(out or self.path / "figures").expanduser(), []
        with must_be("written", folder, "Choose another folder."):
            folder.mkdir(parents=True, exist_ok=True)
            for number, (name, figure) in enumerate(figures.items(), start=1):
                paths.append(folder / f"{number:02}-{_file_name(name)[:60]}.{format}")
                figure.savefig(paths[-1])
        return paths

    def write_effects(self, out: str | PathLike[str] | TextIO) -> list[str]:
        """Write `effects` as CSV that is safe to open in a spreadsheet, and return its notes.

        `out` is the path of a new file, or an open text file.
        """
        rows = [*effect_rows(found := effects.effects_of(self._result))]
        with output.opened(out) as file:
            write_csv([*rows[0]], (row.values() for row in rows), file)
        for warning in found.warnings:
            warnings.warn(warning, stacklevel=2)
        return effects.notes(self._result)

    def parameters(self, site: str) -> dict[str, Array]:
        """Return the parameters of `site`'s model as arrays by name. They act on encoded rows."""
        return self._stored.model.unpack(self._stored.weights_of(site))

    def module(self, site: str) -> "torch.nn.Module":
        """Return `site`'s supervised model as a torch module.

        It acts on encoded rows:

        run.module("basel")(torch.tensor(run.encode(rows)))
        """
        return self._stored.model.module(self._stored.weights_of(site))

    def encode(self, rows: Rows, site: str = "", **settings: Any) -> Any:
        """Return `rows` as the models' design matrix, which is sparse if there is text.

        `site` matters only if the sites have different columns.
        """
        return self._stored.schema.encode(self._tables(rows, site, settings)[1], str(site))

    def predict(self, rows: Rows, site: str | None = None, **settings: Any) -> Array:
        """Predict the target for each of `rows`.

        `site` says whose model to use. Without it, each row gets the model of the site that is
        named in the run's site column.

        Returns an array, which holds labels as you gave them, numbers in your units, expected
        counts, log relative hazards or clusters, depending on the task.

            run.predict("new_patients.csv", site="basel", decimal="comma")
        """
        return self._predict(rows, site, settings)[1].values

    def probabilities(self, rows: Rows, site: str | None = None, **settings: Any) -> "pd.DataFrame":
        """Predict the probability of each class for each of `rows`. `site` is as for `predict`.

        Returns a DataFrame with a column for each class.

            run.probabilities(patients, site="basel")["ill"]
        """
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
        """Predict the probability that each of `rows` has had no event by each of the `times`.

        The baseline hazard is estimated from `baseline`, which holds the site's own past rows with
        their outcomes. By default, `rows` serve for that too. `site` is as for `predict`.

        Returns a DataFrame with a column for each time. A time after the end of follow-up is NaN.

            run.survival(patients, [90, 365], site="basel", baseline="basel.csv")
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
        """Write `rows` with their predictions, as CSV that is safe to open in a spreadsheet.

        `out` is the path of a new file, or an open text file. `site` is as for `predict`, and
        `times` and `baseline` add the columns of `survival`.

            run.write_predictions("new_patients.csv", "predictions.csv", site="basel")
        """
        table, predictions = self._predict(rows, site, settings, times, baseline)
        with output.opened(out) as file:
            output.write_predictions(table, predictions, file)

    def join(
        self,
        rows: Rows | None,
        site: str,
        runtime: str = "",
        *,
        again: bool = False,
        **settings: Any,
    ) -> int | None:
        """Fit a model for a new site named `site`, and add it to the run. No other model changes.

        `rows` are the site's labelled rows, or hold its coordinates. If the site has a node in a
        deployment, pass None and name the deployment as `runtime`. After a run of `mixed` you may
        give neither, and the site then gets the common weights.

        With `again`, a site that is already in the run gets its group or neighbours and its model
        anew, from these rows. `result["sites"][site]["earlier"]` says where it was, and `export`
        can still write its earlier models.

        Returns the site's group, or None if the run has no groups.

            run.join("geneva.csv", "geneva")
        """
        folder, site, stored = RunFolder(self.path), self._stored.known_as(site), self._stored
        if rows is not None and runtime:
            raise FedkinError(joining.EITHER)
        if runtime:
            # The node applies the corrections that are given here, and then the run's own.
            given, own = file_settings(settings).lists(), stored.description.corrections
            both = {f"data.{k.replace('_', '-')}": (*given[k], *x) for k, x in own.lists().items()}
            joining.through_node(folder, site, runtime, file_overrides(settings) | both, again)
        else:
            with folder.locked():
                new = Joining(folder, site, {}, again)
                places = new.job.settings.data.coordinates
                table = None if rows is None else self._labelled(rows, site, settings, *places)
                if table is not None:
                    new.corrected = [*self._owner(rows, settings).layout.corrections]
                joining.with_file(new, stored, table)
        self._read()
        return self.groups[site]

    def export(self, site: str, out: str | PathLike[str] | None = None, earlier: int = 0) -> "Run":
        """Write a folder that holds only the model of `site`, to hand to that site.

        `out` is the new folder, by default RUN-SITE beside the run. Returns it as a `Run`. With
        `earlier=1`, it has the model that the site had before it was last placed again.

            run.export("basel").predict("new_patients.csv")
        """
        site = self._stored.known_as(site)
        beside = self.path.with_name(f"{self.path.name}-{_file_name(site)}")
        path = Path(out).expanduser() if out else beside
        with encoders.taken_along(self._encoder, self._stored.schema, path):
            exporting.export(self.path, self._result, self._stored, site, path, earlier)
        return Run(path, self._kit)

    def personalise(
        self, rows: Rows, out: str | PathLike[str], site: str | None = None, **settings: Any
    ) -> "Run":
        """Adapt the run's linear model to each site's labelled `rows`, on this machine.

        Nothing is sent, and no privacy budget is spent. A site that does better alone keeps its own
        model. `site` limits this to one site. Returns the new folder `out` as a `Run`.

            run.personalise("basel.csv", "basel-model", site="basel").predict("new_patients.csv")
        """
        table = self._labelled(rows, site, settings)
        sites = personalising.by_site(self._stored, table, site, _stem(rows))
        path = Path(out).expanduser()
        with encoders.taken_along(self._encoder, self._stored.schema, path):
            corrected = [*self._owner(rows, settings).layout.corrections]
            personalising.personalise(self._result, self._stored, sites, path, corrected)
        return Run(path, self._kit)

    def _owner(self, rows: Rows, settings: Json) -> OwnersReading:
        return OwnersReading.find(self._kit, rows, self.path, file_overrides(settings))

    def _tables(
        self, rows: Rows, site: str | None, settings: Json, *more: str
    ) -> tuple[Table, Table]:
        """Read the rows, and return them as written and as cleaned. `more` are further columns."""
        stored, given, owner = self._stored, file_settings(settings), self._owner(rows, settings)
        reading = given.settle(
            stored.reading(*more), _stem(rows), "" if site is None else str(site)
        )
        reading = owner.layout.overruling(reading)
        texts = (x.name for x in stored.schema.embeddings if x.modality == "text")
        reading = replace(
            reading,
            names=(*reading.names, *filter(None, [given.site_column])),
            verbatim=(*reading.verbatim, *texts),
            site_column=given.site_column,
            corrections=(given, *reading.corrections),
        )
        table = as_table(rows, reading, stored.schema.target.name)
        cleaned = replace(stored.cleaned(table, reading), encoder=self._encoder)
        owner.confirm(stored, cleaned, site)
        return table, cleaned

    def _labelled(self, rows: Rows, site: str | None, settings: Json, *more: str) -> Table:
        """Return the cleaned rows to fit a model on, and warn of columns that look misread."""
        table = self._selected(self._tables(rows, site, settings, *more)[1], site)
        for warning in new_rows.on_file(self._stored.schema, table, labelled=True):
            warnings.warn(warning, stacklevel=3)
        return table

    def _selected(self, table: Table, site: str | None) -> Table:
        """Apply the run's `data.where` and `data.frequency` to rows that a model learns from."""
        said = self._stored.description
        return selected(table, site or "", said.where, said.frequency, said.site_column)

    def _predict(
        self,
        rows: Rows,
        site: str | None,
        settings: Json,
        times: str | Sequence[float] | None = None,
        baseline: Rows | None = None,
    ) -> tuple[Table, predicting.Predictions]:
        """Return the rows as they were written, and their predictions. Issue any warnings."""
        written, table = self._tables(rows, site, settings)
        if times is None and baseline is None:
            predictions = predicting.predict(self._stored, table, site)
        else:
            past = table if baseline is None else self._tables(baseline, site, settings)[1]
            predictions = survival.with_survival(
                self._stored, table, self._selected(past, site), site, survival.read_times(times)
            )
        misread = new_rows.on_file(self._stored.schema, table, labelled=False)
        for warning in *predictions.warnings, *misread, *predicting.on_gaps(table):
            warnings.warn(warning, stacklevel=3)
        return written, predictions


def _stem(rows: Rows) -> str:
    """Return the name of the rows' file without its suffix, or "" if they are not a file."""
    return stem(Path(rows)) if isinstance(rows, str | PathLike) else ""


def _file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text)
