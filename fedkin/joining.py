"""A model for a site that took no part in a run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from data.arrays import Array, Json
from data.errors import FedkinError, listing
from data.partitions import by_column
from data.sites import Site
from data.splits import Split, Use
from data.table import Table
from data.targets import Classes
from strategies.contract import Job, Welcome
from strategies.finetuning.site import fine_tune
from strategies.ifca.maths.clarity import doubts
from strategies.scoring import site_scores


@dataclass(frozen=True)
class Newcomer:
    model: int
    """The run's model of the lowest loss."""
    tuned: Array | None
    """Its own weights, if the run's sites were fine-tuned."""
    entry: Json
    """For result.json."""


def admit(site: str, result: Json, welcome: Json | None) -> Welcome:
    """Return the run's terms for a new site, if this one may join."""
    if not welcome:
        raise FedkinError(
            f"A run of {result['strategy']} has no common model for a new site to take. "
            f"Run it again with {site!r} among the sites, or use strategy=ifca."
        )
    if not site.strip():
        raise FedkinError("The new site has no name. Give it one.")
    if site in result["sites"]:
        raise FedkinError(f"The run already has a site {site!r}. Choose another name.")
    return Welcome(**welcome)


def own_rows(table: Table, site: str, column: str) -> Table:
    """A file that names several sites gives only this one's rows."""
    parts = by_column(table, column) if column in table.columns else {}
    if len(parts) > 1 and site not in parts:
        raise FedkinError(
            f"{table.origin} holds the rows of {listing(parts, 4)}, and none of its own. "
            "Give one of these names, or a file of one site."
        )
    return table.take(parts[site]) if site in parts else table


def receive(job: Job, site: Site, models: Sequence[Array], welcome: Welcome) -> Newcomer:
    """Do what the run's sites did last: choose, perhaps fine-tune, and score the test rows."""
    site = _with_rows_to_fit(site)
    with np.errstate(over="ignore", invalid="ignore"):
        losses = np.array([[trial.loss for trial in job.model.trials(models, site.fitting)]])
    if not np.isfinite(losses).all():
        raise FedkinError(f"the loss on {site.table.origin} overflows. Look for huge values in it.")
    best, tuned = int(losses.argmin()), None
    if welcome.steps:
        tuned = fine_tune(job, site, models[best], welcome.steps, welcome.rate)
    scores = site_scores(job.model, models[best] if tuned is None else tuned, site)
    return Newcomer(best, tuned, scores | (doubts(losses)[0] if len(models) > 1 else {}))


def _with_rows_to_fit(site: Site) -> Site:
    """Split as the run did. If that cannot be done, or leaves nothing to fit, use all rows."""
    schema, target = site.schema, site.schema.target
    site.table.require(target.name, "A site's labels decide its model. Add the column.")
    needed = {schema.split.column, schema.split.order_by} - {""}
    if needed - site.table.columns.keys() or not len(site.fitting):
        whole = schema.model_copy(update={"split": Split(seed=schema.split.seed)})
        site = Site(site.name, site.table, whole)
    if not len(site.fitting):
        raise FedkinError(f"no row of {site.table.origin} has a {target.name!r}. Add some.")
    if isinstance(target, Classes) and (site.fitting.y < 0).any():
        fitted = site.schema.split.uses(site.name, site.table) != Use.TEST
        known = listing(target.labels, 10)
        complaint = f"is not among the run's classes, {known}. Correct it, or run again with it."
        site.table.refuse(target.name, fitted & (target.encode(site.table) < 0), complaint)
    return site
