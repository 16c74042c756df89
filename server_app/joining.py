"""Adding a site to a completed run: the plan that gives it a model, and what is then stored."""

from dataclasses import replace

import numpy as np
from flwr.serverapp import Grid

from base.arrays import Json
from base.errors import FedkinError
from models.base import Trainable
from server_app.result import SiteResult
from server_app.run_folder.folder import RunFolder
from server_app.run_folder.stored import Stored
from strategies.engine import Fit, Job, Pick, Plan, Request, ask
from strategies.engine.federation import Federation
from strategies.engine.journal import Journal
from strategies.engine.procedure import Procedure
from strategies.mixed.server import Mixed
from strategies.registry import STUDY, choose_methods
from strategies.settings import Settings
from strategies.shared.scoring import offer, score


class Joining(Procedure[tuple[Fit, SiteResult]]):
    """Its job is that of the one new site, under the run's settings and any `more`."""

    name = "joining"
    progress_label = "Fitting the new site's model"

    def __init__(self, folder: RunFolder, site: str, more: Json) -> None:
        self._folder, self._result, self._stored = folder, folder.result(), Stored(folder.path)
        result, model = self._result, self._stored.model
        if result.exported:
            raise FedkinError("This folder is one site's export. Join the run that it came from.")
        if result.private or result.summed:
            raise FedkinError(
                "Joining sends a site's own model, which this run's privacy forbids. Give the site "
                "the run folder, for `fedkin personalise`."
            )
        if not self._stored.description.welcome:
            raise FedkinError(
                f"A run of {result.lead} has no common model for a new site to take. "
                f"Run it again with {site!r} among the sites, or use strategy=ifca."
            )
        if not site.strip():
            raise FedkinError("The new site has no name. Give it one.")
        if site in result.sites:
            raise FedkinError(f"The run already has a site {site!r}. Choose another name.")
        assert isinstance(model, Trainable)
        self._models = max(map(len, self._stored.parameters.values()))
        """The number of distinct models that the run has."""
        chosen = result.auto.settings | {"strategy": result.lead} if result.auto else {}
        if model.plugin:
            chosen["model.name"] = model.plugin.address  # the folder's own copy
        settings = Settings.load(result.settings | chosen | {"baselines": ""} | more)
        job = Job(settings, self._stored.schema, (site,), model, joining=True)
        super().__init__(Federation({}, Journal(None, 0)), job)

    def add(self, grid: Grid, node: int, remote: bool, remedy: str) -> bool:
        """Store the site that `node` hosts. Return false if nothing in its rows places it."""
        nodes = {self.job.sites[0]: node}
        self.federation = replace(self.federation, nodes=nodes, remote=remote, remedy=remedy)
        fit, entry = self.outcome_on(grid)
        if not entry.placed_by:
            return False
        if len(fit.weights.options) > self._models:
            self._stored.parameters = self._stored.model.unpack(fit.weights.options)
        self._store(entry, int(fit.weights.index[-1]))
        return True

    @property
    def needs_rows(self) -> bool:
        return self._result.lead not in (Mixed.name, STUDY)

    def add_common(self) -> None:
        """Give a site that has no rows yet the mixed model's common weights, which come first."""
        rows = {"train": 0, "test": 0}
        entry = SiteResult(
            group=None, rows=rows, train={}, test={}, placed_by="common", joined=True
        )
        self._store(entry, 0)

    def _store(self, entry: SiteResult, row: int) -> None:
        (site,), stored = self.job.sites, self._stored
        stored.rows[site], self._result.sites[site] = row, entry
        self._folder.replace_models(stored.description, stored.parameters)
        self._folder.write_result(self._result)

    def plan(self) -> Plan[tuple[Fit, SiteResult]]:
        job, host = self.job, self._host()
        method = Mixed if self._result.lead == STUDY else choose_methods(job.settings)[1][0]
        fit = host.joined((yield from method.receive(job, host)))
        alone = replace(fit, weights=Pick(fit.weights.options, fit.weights.index[-1:]))
        request = Request(score, **offer(alone), attendance="all", kind="evaluate")
        (scores,) = (yield from ask(job, request)).notes
        group = None if fit.groups is None else int(fit.groups[-1])
        return fit, SiteResult(group=group, **scores, **fit.site_details[job.sites[0]], joined=True)

    def _host(self) -> Fit:
        result, stored = self._result, self._stored
        stacks = {
            k: np.resize(x, (self._models, *x.shape[1:])) for k, x in stored.parameters.items()
        }
        index = np.array([stored.rows.get(site, -1) for site in result.sites])
        groups = np.array([-1 if x.group is None else x.group for x in result.sites.values()])
        return Fit(
            stored.model,
            Pick(stored.model.pack(stacks), index),
            result.rounds,
            result.converged,
            groups=groups if groups.max() >= 0 else None,
            welcome=stored.description.welcome,
        )
