"""A model for a site that took no part in a run, from its file."""

import numpy as np

from data.arrays import Json
from data.errors import FedkinError, at_site, listing
from data.partitions import by_column
from data.sites import Site
from data.splits import Split, Use
from data.table import Table
from data.targets import Classes
from fedkin.stored import Stored
from models.base import Trainable
from server_app.folder import RunFolder
from server_app.outline import fits_of
from strategies.contract import Fit, Job, Pick
from strategies.direct import carry_out
from strategies.registry import choose_methods
from strategies.scoring import site_scores
from strategies.settings import Settings


def admit(site: str, result: Json, stored: Stored) -> Job:
    if result.get("exported"):
        raise FedkinError("This folder is one site's export. Join the run that it came from.")
    if not stored.description["welcome"]:
        raise FedkinError(
            f"A run of {next(iter(fits_of(result)))} has no common model for a new site to take. "
            f"Run it again with {site!r} among the sites, or use strategy=ifca."
        )
    if not site.strip():
        raise FedkinError("The new site has no name. Give it one.")
    if site in result["sites"]:
        raise FedkinError(f"The run already has a site {site!r}. Choose another name.")
    assert isinstance(stored.model, Trainable)
    auto = result["auto"]
    chosen = auto["settings"] | {"strategy": auto["strategy"]} if auto else {}
    settings = Settings.load(result["settings"] | chosen | {"baselines": ""})
    return Job(settings, stored.schema, (site,), stored.model)


def add(folder: RunFolder, result: Json, stored: Stored, job: Job, table: Table) -> None:
    (site,), host = job.sites, _as_fit(result, stored)
    with at_site(site):
        own = _own_rows(table, site, stored.site_column(table))
    fit, entry = _receive(job, own, host)
    parameters = stored.parameters
    if len(fit.weights.options) > len(host.weights.options):
        parameters = stored.model.unpack(fit.weights.options)
    sites = stored.rows | {site: int(fit.weights.index[-1])}
    folder.replace_models(stored.description | {"sites": sites}, parameters)
    folder.write_result(result | {"sites": result["sites"] | {site: entry}})


def _as_fit(result: Json, stored: Stored) -> Fit:
    count = max(map(len, stored.parameters.values()))
    stacks = {k: np.broadcast_to(x, (count, *x.shape[1:])) for k, x in stored.parameters.items()}
    index = np.array([stored.rows.get(site, -1) for site in result["sites"]])
    groups = np.array([-1 if x["group"] is None else x["group"] for x in result["sites"].values()])
    return Fit(
        stored.model,
        Pick(stored.model.pack(stacks), index),
        result["rounds"],
        result["converged"],
        groups=groups if groups.max() >= 0 else None,
        welcome=stored.description["welcome"],
    )


def _own_rows(table: Table, site: str, column: str) -> Table:
    """A file that names several sites gives only this one's rows."""
    parts = by_column(table, column) if column in table.columns else {}
    if len(parts) > 1 and site not in parts:
        raise FedkinError(
            f"{table.origin} holds the rows of {listing(parts, 4)}, and none of its own. "
            "Give one of these names, or a file of one site."
        )
    return table.take(parts[site]) if site in parts else table


def _receive(job: Job, table: Table, host: Fit) -> tuple[Fit, Json]:
    """Return the fit with the job's one site as its last, and that site's entry in result.json."""
    (name,), target = job.sites, job.schema.target.name
    with at_site(name):
        site = _with_rows_to_fit(job, table)
    method = choose_methods(job.settings)[1][0]
    with np.errstate(over="ignore", invalid="ignore"):
        fit = host.joined(carry_out(method.receive(job, host), [site]))
        scores = site_scores(job.model, fit.weights[-1], site)
    with at_site(name):
        if not np.isfinite([x for part in scores.values() for x in part.values() if x]).all():
            raise FedkinError(f"the loss on {table.origin} overflows. Look for huge values in it.")
        if not fit.site_details[name]["placed_by"]:
            places = ", or its coordinates" if host.welcome and host.welcome.get("places") else ""
            table.require(target, f"A site's labels decide its model. Add the column{places}.")
            raise FedkinError(f"no row of {table.origin} has a {target!r}. Add some{places}.")
    group = None if fit.groups is None else int(fit.groups[-1])
    return fit, {"group": group, **scores, **fit.site_details[name], "joined": True}


def _with_rows_to_fit(job: Job, table: Table) -> Site:
    """Split as the run did. If that cannot be done, or leaves nothing to fit, use all rows."""
    (name,), schema, target = job.sites, job.schema, job.schema.target
    if not len(table):
        raise FedkinError(f"{table.origin} has no rows. Add some.")
    # Without labels no row is encoded, so the features may be missing too.
    plain = [x.name for x in schema.features if x.kind not in ("image", "vector")]
    unneeded = [] if target.name in table.columns else [target.name, *plain]
    site = Site(name, table.with_blanks(unneeded), schema)
    needed = {schema.split.column, schema.split.order_by} - {""}
    if needed - table.columns.keys() or not len(site.fitting):
        whole = schema.model_copy(update={"split": Split(seed=schema.split.seed)})
        site = Site(name, site.table, whole)
    if isinstance(target, Classes):
        fitted = site.schema.split.uses(name, site.table) != Use.TEST
        if (unknown := fitted & (target.encode(site.table) < 0)).any():
            known = listing(target.labels, 10)
            remedy = "Correct it, or run again with it."
            table.refuse(target.name, unknown, f"is not among the run's classes, {known}. {remedy}")
    return site
