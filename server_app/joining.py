"""Adding a site to a completed run: the plan that gives it a model, and what is then stored."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from flwr.serverapp import Grid

from base.arrays import Array, Json
from base.errors import FedkinError
from models.base import Trainable
from server_app.result import SiteResult
from server_app.run_folder.folder import RunFolder
from server_app.run_folder.stored import Stored
from strategies.engine import Fit, Job, Pick, Plan, Request, ask
from strategies.engine.contract import common
from strategies.engine.federation import Federation
from strategies.engine.journal import Journal
from strategies.engine.procedure import Procedure
from strategies.gtv.server.method import GTVMin
from strategies.mixed.server import Mixed
from strategies.registry import STUDY, choose_methods
from strategies.settings import Settings
from strategies.shared.scoring import offer, score


class Joining(Procedure[tuple[Fit, SiteResult]]):
    """Its job is that of the one new site, under the run's settings and any `more`.

    A site that comes `again` is placed as a new one is. Its earlier weights and entry are kept.
    """

    name = "joining"
    progress_label = "Fitting the new site's model"

    def __init__(self, folder: RunFolder, site: str, more: Json, again: bool = False) -> None:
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
        if site in result.sites and not again:
            raise FedkinError(
                f"The run already has a site {site!r}. Choose another name or, to place it anew "
                "by these rows, add --again (in Python, again=True)."
            )
        if again:
            self._stored.weights_of(site)  # refuses a misspelt name
        self._before = result.sites.get(site)
        assert isinstance(model, Trainable)
        self._models = max(map(len, self._stored.parameters.values()))
        """The number of distinct models that the run has."""
        chosen = result.auto.settings | {"strategy": result.lead} if result.auto else {}
        if model.plugin:
            chosen["model.name"] = model.plugin.address  # the folder's own copy
        settings = Settings.load(result.settings | chosen | {"baselines": ""} | more)
        self._method = Mixed if result.lead == STUDY else choose_methods(settings)[1][0]
        job = Job(settings, self._stored.schema.forgetting(site), (site,), model, joining=True)
        super().__init__(Federation({}, Journal(None, 0)), job)

    def add(self, grid: Grid, node: int, remote: bool, remedy: str) -> bool:
        """Store the site that `node` hosts. Return false if nothing in its rows places it."""
        nodes = {self.job.sites[0]: node}
        self.federation = replace(self.federation, nodes=nodes, remote=remote, remedy=remedy)
        fit, entry = self.outcome_on(grid)
        if not entry.placed_by or (self._before and entry.placed_by == "common"):
            return False
        row, offered = int(fit.weights.index[-1]), len(self._host.weights.options)
        if row >= offered:
            models = np.concatenate([self._all_models(), fit.weights.options[offered:]])
            self._stored.parameters = self._stored.model.unpack(models)
            row += self._models - offered
        self._store(entry, row)
        return True

    @property
    def needs_rows(self) -> bool:
        return bool(self._before) or self._result.lead not in (Mixed.name, STUDY)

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
        stored.description.encoding = self.job.schema
        self._folder.replace_models(stored.description, stored.parameters)
        self._folder.write_result(self._result)

    def plan(self) -> Plan[tuple[Fit, SiteResult]]:
        job, host = self.job, self._host
        fit = host.joined((yield from self._method.receive(job, host)))
        group = None if fit.groups is None else int(fit.groups[-1])
        (site,), entry = job.sites, (yield from self._scores(fit.weights[-1]))
        entry |= {"group": group, "joined": True, **fit.site_details[site]}
        if self._before:
            # It stays among the sites that the run's mean scores are of, or are not of.
            entry |= self._before.model_dump(include={"joined", "held_out"})
            old: Json = self._before.as_json() | {"row": self._stored.rows[site]}
            old["retest"] = (yield from self._scores(self._stored.weights_of(site)))["test"]
            if wild := self._stored.schema.wild.get(site):
                old["wild"] = wild
            entry["earlier"] = [*old.pop("earlier", ()), old]
        return fit, SiteResult(**entry)

    def _scores(self, weights: Array) -> Plan[Json]:
        alone = Fit(self._stored.model, common(self.job, weights), 0, True)
        request = Request(score, **offer(alone), attendance="all", kind="evaluate")
        return dict((yield from ask(self.job, request)).notes[0])

    def _all_models(self) -> Array:
        stacks = self._stored.parameters.items()
        return self._stored.model.pack(
            {name: np.resize(x, (self._models, *x.shape[1:])) for name, x in stacks}
        )

    @cached_property
    def _host(self) -> Fit:
        """Return the run as the fit that receives the site."""
        result, stored, models = self._result, self._stored, self._all_models()
        sites, welcome = [*result.sites], dict(stored.description.welcome or {})
        index = np.array([stored.rows.get(site, -1) for site in sites])
        if issubclass(self._method, GTVMin):
            # The possible neighbours are the other fitted sites, with their present models.
            kept = [at for at, x in enumerate(welcome["sites"]) if x not in self.job.sites] or [0]
            welcome |= {
                k: [welcome[k][at] for at in kept] for k in ("sites", "places") if welcome[k]
            }
            sites, index = welcome["sites"], np.arange(len(kept))
            models = models[[stored.rows[site] for site in sites]]
        groups = np.array([-1 if (x := result.sites[site].group) is None else x for site in sites])
        return Fit(
            stored.model,
            Pick(models, index),
            result.rounds,
            result.converged,
            groups=groups if groups.max() >= 0 else None,
            welcome=welcome,
        )
