"""FedEM on the server."""

from dataclasses import replace

import numpy as np

from base.arrays import Array
from models.mixture import Mixture
from strategies.engine import Fit, Job, Newcomers, Pick, Plan, Replies, Request, State, ask, common
from strategies.fedem import site
from strategies.ifca.server.search import first_choices, sketched
from strategies.shared.averaging.models import Models
from strategies.shared.averaging.server import Averaging, run
from strategies.shared.method import Method
from strategies.shared.training import ROUNDS
from strategies.shared.validation import tuned

#: The rounds in which each component trains on one group of sites. EM would be slow to tell random
#: models apart. Rule of thumb.
_WARM_UP = 5


class FedEM(Method):
    """Each site's rows come from a few common models, in proportions of its own."""

    name, tasks = "fedem", ("regression", "classification", "count")

    def fit(self) -> Plan[Fit]:
        job, components = self.job, self.job.settings.fedem.components
        if components == "auto":
            return (yield from tuned(self, "fedem.components", (1, 2, 3, 4, 6)))
        weights, rounds = job.initial_weights(), job.settings.rounds_or(ROUNDS)
        sketches, counts = yield from sketched(job, weights)
        start = Models.copies(weights, first_choices(sketches, counts, components))
        trained = yield from run(Averaging(job, start, min(_WARM_UP, (rounds + 1) // 2)))
        # If there are fewer sites than components, the spare ones start at random.
        spare = [job.model.random(job.rng("start", round=j)) for j in range(len(start), components)]
        arrays = trained.state.arrays | {"heads": np.array([*trained.models.heads, *spare])}
        warm = replace(trained.state, arrays=arrays, converged=False)
        state = yield EM(job, start).variant(trained.lr, rounds, warm)

        dispersion = _dispersion(job, state)
        proportions, rows = yield from _proportions(job, state["heads"], dispersion)
        # A site without labels, and one that joins without any, gets the proportions of all rows.
        overall = np.average(proportions, axis=0, weights=rows) if rows.any() else proportions[0]
        options = np.array([overall, *proportions], state["heads"].dtype)
        own = Pick(options, np.where(rows > 0, 1 + np.arange(len(rows)), 0))
        details = {"components": components, "proportions": overall.tolist()} | trained.details
        return replace(
            Models.of(state).as_fit(job, state, details),
            model=Mixture.of(job.model, components),
            weights=own,
            groups=options[own.index].argmax(axis=1),
            site_details={x: {"proportions": own[at].tolist()} for at, x in enumerate(job.sites)},
            trunk=state["heads"].ravel(),
            welcome={"dispersion": dispersion, "components": components},
        )

    @staticmethod
    def unadapted(job: Job, host: Fit) -> Plan[Pick | None]:
        """Give the components in the proportions of all fitted rows."""
        yield from ()
        return common(job, host.weights.options[0])

    @staticmethod
    def receive(job: Job, host: Fit) -> Plan[Newcomers]:
        assert host.welcome
        options, count = host.weights.options, host.welcome["components"]
        first = np.concatenate([host.trunk, options[0]], dtype=options.dtype)
        found, rows = yield from _proportions(
            job, first[:-count].reshape(count, -1), host.welcome["dispersion"]
        )
        added = np.repeat(options[:1], len(rows), axis=0)
        added[rows > 0, -count:] = found[rows > 0]
        details = {
            name: {"placed_by": "rows" if labelled else None, "proportions": own[-count:].tolist()}
            for name, labelled, own in zip(job.sites, rows, added, strict=True)
        }
        places = len(options) + np.arange(len(rows))
        return Newcomers(places, added, added[:, -count:].argmax(axis=1), details)


class EM(Averaging):
    """Rounds in which each component becomes the mean of all sites' results.

    A site's weight is the number of its rows that the component explains.
    """

    name = "train"

    def request(self, state: State) -> Request:
        heads, dispersion = state["heads"], _dispersion(self.job, state)
        options = {"lr": self.regime.lr, "dispersion": dispersion, "models": len(heads)}
        return Request(
            site.train_components, {"components": heads}, {}, options, attendance="sample"
        )

    def update(self, state: State, replies: Replies) -> State:
        heads, counts = state["heads"].copy(), replies.own["counts"].sum(axis=0)
        for j in np.flatnonzero(counts):
            heads[j] += replies.sums[f"component.{j}"] / counts[j]
        return self.next_state(state, replies, replace(Models.of(state), heads=heads))


def _dispersion(job: Job, state: State) -> float:
    """Return what divides a loss to give a negative log-likelihood: for squares, 2 variances."""
    return 1.0 if job.model.classes else 2 * max(state.metrics["loss"], 1e-12)


def _proportions(job: Job, components: Array, dispersion: float) -> Plan[tuple[Array, Array]]:
    """Return each site's proportions and labelled rows; an absent site has none of the latter."""
    options = {"dispersion": dispersion}
    replies = yield from ask(
        job, Request(site.find_proportions, {"components": components}, {}, options)
    )
    even = np.full((len(job.sites), len(components)), 1 / len(components))
    return replies.over("proportions", even), replies.over("rows", np.zeros(len(job.sites)))
