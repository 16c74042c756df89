"""Adding a site to a completed run: the plan that gives it a model, and what is then stored."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from base.arrays import Json
from base.errors import FedkinError
from models.base import Trainable
from models.torch.network import Network
from server_app.result import fits_of
from server_app.run_folder.folder import RunFolder
from server_app.run_folder.stored import Stored
from strategies.engine.contract import Fit, Job, Pick, Plan, Request, ask
from strategies.registry import choose_methods
from strategies.settings import Settings
from strategies.shared.scoring import offer, score


class Newcomer(NamedTuple):
    fit: Fit
    """The run's, with this site as its last."""
    entry: Json
    """For result.json."""


def admit(site: str, result: Json, stored: Stored, more: Json | None = None) -> Job:
    """Return the job of the one new site, under the run's settings and any `more`."""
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
    model, auto = stored.model, result["auto"]
    assert isinstance(model, Trainable)
    chosen = auto["settings"] | {"strategy": auto["strategy"]} if auto else {}
    if isinstance(model, Network) and model.plugin:
        chosen["model.name"] = model.blueprint.source  # the folder's own copy
    settings = Settings.load(result["settings"] | chosen | {"baselines": ""} | (more or {}))
    return Job(settings, stored.schema, (site,), model, joining=True)


def welcome(job: Job, result: Json, stored: Stored) -> Plan[Newcomer]:
    (name,), host = job.sites, _as_fit(result, stored)
    method = choose_methods(job.settings)[1][0]
    fit = host.joined((yield from method.receive(job, host)))
    own = replace(fit, weights=Pick(fit.weights.options, fit.weights.index[-1:]))
    request = Request(score, **offer(own), attendance="all", kind="evaluate")
    (scores,) = (yield from ask(job, request)).notes
    group = None if fit.groups is None else int(fit.groups[-1])
    return Newcomer(fit, {"group": group, **scores, **fit.site_details[name], "joined": True})


def record(folder: RunFolder, result: Json, stored: Stored, site: str, new: Newcomer) -> None:
    options, parameters = new.fit.weights.options, stored.parameters
    if len(options) > _count(stored):
        parameters = stored.model.unpack(options)
    sites = stored.rows | {site: int(new.fit.weights.index[-1])}
    folder.replace_models(stored.description | {"sites": sites}, parameters)
    folder.write_result(result | {"sites": result["sites"] | {site: new.entry}})


def _count(stored: Stored) -> int:
    return max(map(len, stored.parameters.values()))


def _as_fit(result: Json, stored: Stored) -> Fit:
    count = _count(stored)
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
