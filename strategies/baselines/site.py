"""Local training at a site."""

from collections.abc import Iterator, Sequence

import numpy as np

from base.arrays import Array
from data.sites import Site
from models.sgd.spec import Start
from strategies.engine import Given, Job, Part, batch_step, declare
from strategies.engine.parallel import in_stacks
from strategies.shared.search import rank
from strategies.shared.training import learning_rates, local_training, seed_in, train_sites


@declare("baselines.train_alone", own="weights[parameters], rows, gradient_norm")
@batch_step
def train_alone(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Take all rounds' steps in one exchange. The first round settles a site's learning rate.

    Reveals a model of this site's rows alone, the row count, and the gradient's length.
    """

    def one_round(weights: dict[int, Array], round: int, lr: float) -> dict[int, Array]:
        some = [sites[at] for at in weights]
        pairs = zip(weights.values(), some, strict=True)
        starts = [Start(w, site.fitting, seed_in(job, round, site)) for w, site in pairs]
        descents = train_sites(job, some, starts, local_training(job, round, lr))
        return dict(zip(weights, map(Start.after, starts, descents), strict=True))

    def objective(at: int, weights: Array) -> tuple[float, Array]:
        return job.model.objective(weights, sites[at].fitting)

    def work(stack: range) -> list[Part]:
        begun, parts = dict.fromkeys(stack, common["weights"].astype(job.model.dtype)), {}
        firsts = [one_round(begun, 1, lr) for lr in learning_rates(job)]
        best = {at: rank([objective(at, first[at])[0] for first in firsts])[0] for at in stack}
        for choice, lr in enumerate(learning_rates(job)):
            weights = {at: firsts[choice][at] for at in stack if best[at] == choice}
            for round in range(2, common["rounds"] + 1) if weights else ():
                weights = one_round(weights, round, lr)
            for at, w in weights.items():
                norm, rows = float(np.linalg.norm(objective(at, w)[1])), len(sites[at].fitting)
                parts[at] = Part({"weights": w, "rows": rows, "gradient_norm": norm})
        return [parts[at] for at in stack]

    return in_stacks(job, sites, work)
