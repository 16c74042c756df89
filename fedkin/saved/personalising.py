"""Personalising: adapting a run's linear model to each site's rows, where they are kept."""

from pathlib import Path

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError, at_site, listing
from data.newcomers import as_newcomer
from data.schema.splits import Use
from data.sites import Rows
from data.sources.partitions import by_column
from data.tables.table import Table
from fedkin.saved.exporting import new_folder, stripped
from models.linear.model import Linear
from server_app.result import Result
from server_app.run_folder.stored import Stored
from strategies.linear.folds import FOLDS
from strategies.mixed.personalising import personalise as refine
from strategies.selection.comparison.maths import Paired, judge
from strategies.selection.comparison.server import Compared, Gains
from strategies.selection.on_sums.site import Shared, own_pairs
from strategies.shared.scoring import means


def personalise(
    result: Result, stored: Stored, tables: dict[str, Table], out: Path, corrected: list[str]
) -> None:
    """Adapt the run's model to each site's table, and write the models and scores to `out`.

    `corrected` has the kinds of correction that the tables' owner has made.
    """
    model, schema = stored.model, stored.schema.forgetting(*tables)
    if not isinstance(model, Linear):
        raise FedkinError(
            "personalise refines a linear model or trees, and this run has neither. Run again with "
            "model.name=linear."
        )
    models, entries, pairs = [], dict[str, Json](), dict[str, Paired]()
    welcome = stored.description.welcome or {}
    for name, table in tables.items():
        with at_site(name):
            table.require(schema.target.name, "A site's labels refine its model. Add the column.")
            site = as_newcomer(name, table, schema)
            parts = {"train": site.fitting, "test": site.rows(Use.TEST)}
        centre = _centre(stored, model, name, site.fitting)
        try:
            weights, shared = refine(model, site.fitting, centre, _variances(stored, model))
        except (ZeroDivisionError, np.linalg.LinAlgError):
            raise FedkinError(
                f"No model fits the rows of {name!r}, as the loss overflows. Look for huge values "
                f"in {table.origin}, and correct them or add them to data.missing."
            ) from None
        models.append(weights)
        if "covariance" in welcome:
            variances = (
                np.zeros(model.size) if (known := _variances(stored, model, 0)) is None else known
            )
            fit = Shared(centre, variances, np.array(welcome["covariance"]) * (name in stored.rows))
            pairs[name] = own_pairs(model, site, [fit] * (FOLDS + 1), welcome["ridge_alone"])
        entry = entries[name] = {"group": None, "shared": shared, "train": {}, "test": {}}
        entry["rows"] = {part: len(rows) for part, rows in parts.items()}
        for part, rows in parts.items():
            if len(rows):
                outputs = model.outputs(weights, rows.x)
                entry[part] = model.family.scores(outputs, rows.y, site.target, rows.weights)
    if not any(x["rows"]["train"] for x in entries.values()):
        raise FedkinError(
            f"No row to fit at {listing(tables, 4)} has a value of {schema.target.name!r}. Add "
            "some, or predict with the run itself."
        )
    folder, sites = new_folder(out), {name: at for at, name in enumerate(tables)}
    changed: Json = {"sites": sites, "welcome": None, "encoding": schema}
    changed["corrected"] = {x: corrected or stored.description.corrected.get(x, []) for x in tables}
    description = stored.description.model_copy(update=changed)
    folder.write_new_models(description, model.unpack(np.array(models)))
    scores = {part: means([x[part] for x in entries.values()]) for part in ("train", "test")}
    personal = stripped(result, entries, scores | {"personalised": True})
    if pairs:
        noise = np.zeros(len(pairs))
        judged = judge(Paired(*np.hstack([*pairs.values()])), model.family.dispersed, noise)
        gains = Gains(judged.overall, dict(zip(pairs, judged.sites, strict=True)), *judged[2:])
        personal.comparison = Compared(result.lead, model.family.loss, {result.lead: gains}, FOLDS)
        personal.strategy = result.lead
    folder.write_result(personal)


def by_site(stored: Stored, table: Table, site: str | None, file: str) -> dict[str, Table]:
    """Return the rows of each site to personalise for, which is only `site` if that is given.

    Otherwise the site column decides. Without one, the rows belong to the site that their `file`
    is named after, or to the run's only site.
    """
    if site is None:
        column = stored.site_column(table)
        if column in table.columns and (parts := by_column(table, column)):
            return {name: table.take(rows) for name, rows in parts.items()}
        if len(stored.rows) > 1 and file not in stored.rows:
            raise FedkinError(
                f"Nothing says whose rows {table.origin} holds. Name the site with --site."
            )
        site = file if file in stored.rows else next(iter(stored.rows))
    return {str(site): rows_of_site(stored, table, str(site))}


def rows_of_site(stored: Stored, table: Table, site: str) -> Table:
    """Return this site's rows if the table names several sites, and otherwise all its rows."""
    column = stored.site_column(table)
    parts = by_column(table, column) if column in table.columns else {}
    if len(parts) > 1 and site not in parts:
        raise FedkinError(
            f"{table.origin} holds the rows of {listing(parts, 4)}, and none of {site!r}. "
            "Give one of these names, or a file of one site."
        )
    return table.take(parts[site]) if site in parts else table


def _centre(stored: Stored, model: Linear, site: str, rows: Rows) -> Array:
    """Return the weights that a site's model is shrunk towards.

    These are a mixed model's common weights, or else the site's own in the run. A new site gets
    those of the run's models that has the lowest loss on its rows.
    """
    if "variances" in (stored.description.welcome or {}):
        return model.pack({name: stack[0] for name, stack in stored.parameters.items()})
    if site in stored.rows:
        return stored.weights_of(site)
    each = {row: name for name, row in stored.rows.items()}.values()
    return min(map(stored.weights_of, each), key=lambda weights: model.loss(weights, rows))


def _variances(stored: Stored, model: Linear, fixed: float = 1e-12) -> Array | None:
    """Return the variance between sites of each weight, if the run was a mixed model."""
    if not (known := (stored.description.welcome or {}).get("variances")):
        return None
    variances, inputs = np.full(model.size, fixed, float), len(known) // model.columns - 1
    variances[np.sort(model.places[:, [*range(inputs), -1]].ravel())] = known
    return variances
