"""FedEM at a site."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from data.sites import Rows, Site
from models.base import Trainable, Trial
from models.mixture import Mixture
from models.sgd.spec import Start
from strategies.engine import Given, Inputs, Job, Part, batch_step, declare
from strategies.engine.inputs import Amount, Count
from strategies.engine.parallel import in_stacks
from strategies.fedem.maths import expectation
from strategies.shared.training import local_training, seed_in, train_sites

#: A site leaves a component alone that has less than this share of its rows. Rule of thumb.
_NEGLIGIBLE = 0.01
#: Steps of EM on a site's proportions, in a round and at the end. Budgets.
_STEPS, _LAST_STEPS = 20, 200
_COMPONENTS = Inputs("components[models, weights]", options={"dispersion": Amount})


@declare(
    "fedem.train_components",
    _COMPONENTS | Inputs(options={"lr": Amount, "models": Count}),
    own="loss, rows, lr_factor, counts[models]",
    sums="component.{models}[parameters]",
)
@batch_step
def train_components(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Take an E-step, and train each component on the rows weighted by its responsibilities.

    Reveals, in every round, how many of the site's rows each component explains, its loss, its row
    count, how far it lowered the learning rate, and its update of each component.
    """
    training = local_training(job, common["round"], common["lr"])

    def e_step(site: Site) -> tuple[float, Array, dict[int, Start]]:
        """Return the site's loss, each component's share of its rows, and those to train."""
        rows, seed, starts = site.fitting, seed_in(job, common["round"], site), {}
        trials, _, responsibilities = _e_step(job.model, rows, common, _STEPS)
        responsibilities /= max(len(rows), 1)
        shares = responsibilities.sum(axis=1)
        shares[shares < _NEGLIGIBLE] = 0
        for j in np.flatnonzero(shares).tolist():
            # With a mean weight of 1, a component's steps are as long as they would be in IFCA.
            weighted = replace(
                rows, weight=rows.weights * responsibilities[j] * len(rows) / shares[j]
            )
            starts[j] = Start(common["components"][j], weighted, seed, first=trials[j].first)
        return np.sum(responsibilities * [trial.losses for trial in trials]), shares, starts

    def work(stack: range) -> Iterator[Part]:
        begun = {at: e_step(sites[at]) for at in stack}
        owners = [sites[at] for at, (*_, some) in begun.items() for _ in some]
        starts = [start for *_, some in begun.values() for start in some.values()]
        descents = iter(train_sites(job, owners, starts, training) if starts else ())
        for at, (loss, shares, some) in begun.items():
            done, rows = {j: next(descents) for j in some}, len(sites[at].fitting)
            factor = min((x.lr for x in done.values()), default=training.lr) / training.lr
            own = {"loss": loss, "rows": rows, "lr_factor": factor}
            sums = {f"component.{j}": float(shares[j]) * x.update for j, x in done.items()}
            yield Part({**own, "counts": rows * shares}, sums)

    return in_stacks(job, sites, work)


@declare("fedem.find_proportions", _COMPONENTS, own="proportions[components], rows")
def find_proportions(job: Job, site: Site, given: Given) -> Part:
    """Estimate the site's mixing proportions for fixed components.

    Reveals the site's mixing proportions, and its row count.
    """
    model = job.model.component if isinstance(job.model, Mixture) else job.model
    proportions = _e_step(model, site.fitting, given, _LAST_STEPS)[1]
    if not np.isfinite(proportions).all():
        raise FedkinError(f"the loss on {site.table.origin} overflows. Look for huge values in it.")
    return Part({"proportions": proportions, "rows": len(site.fitting)})


def _e_step(
    model: Trainable, rows: Rows, given: Given, steps: int
) -> tuple[list[Trial], Array, Array]:
    """Return each component's trial on the rows, the proportions, and the responsibilities."""
    trials = model.trials(given["components"], rows)
    losses = np.array([trial.losses for trial in trials], np.float64) / rows.weights
    return trials, *expectation(-losses / given["dispersion"], rows.weights, steps)
