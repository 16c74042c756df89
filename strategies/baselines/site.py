"""Local training at a site."""

from collections.abc import Iterator, Sequence

import numpy as np

from base.arrays import Array
from data.sites import Site
from models.linear.model import Linear
from models.linear.solving import solve_alone
from models.sgd.spec import Start
from strategies.engine import Given, Inputs, Job, Part, batch_step, declare
from strategies.engine.inputs import Count, Flag
from strategies.engine.parallel import in_stacks, site_by_site
from strategies.shared.search import rank
from strategies.shared.training import learning_rates, local_training, seed_in, train_sites


@declare(
    "baselines.train_alone",
    Inputs("weights?[parameters]", options={"exact": Flag, "rounds": Count}),
    own="weights[parameters], rows, gradient_norm, converged if exact",
    note="losses",
)
@batch_step
def train_alone(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Solve a linear model. A network takes all rounds' steps, and the first settles its rate.

    Reveals a model of this site's rows alone, the row count, how near that is to the optimum, and
    a network's loss in each round.
    """
    losses: list[dict[int, float]] = [{} for _ in sites]

    def solve(at: int) -> Part:
        assert isinstance(job.model, Linear)
        weights, converged = solve_alone(job.model, sites[at].fitting)
        return Part(described(at, weights) | {"converged": float(converged)})

    def described(at: int, weights: Array) -> dict[str, Array | float]:
        norm = float(np.linalg.norm(objective(at, weights)[1]))
        return {"weights": weights, "rows": len(sites[at].fitting), "gradient_norm": norm}

    def one_round(weights: dict[int, Array], round: int, lr: float) -> dict[int, Array]:
        some = [sites[at] for at in weights]
        pairs = zip(weights.values(), some, strict=True)
        starts = [Start(w, site.fitting, seed_in(job, round, site)) for w, site in pairs]
        descents = train_sites(job, some, starts, local_training(job, round, lr))
        for at, descent in zip(weights, descents, strict=True):
            losses[at][round] = float(descent.before)
        return dict(zip(weights, map(Start.after, starts, descents), strict=True))

    def objective(at: int, weights: Array) -> tuple[float, Array]:
        return job.model.objective(weights, sites[at].fitting)

    def work(stack: range) -> list[Part]:
        begun = dict.fromkeys(stack, common["weights"].astype(job.model.dtype))
        parts: dict[int, Part] = {}
        firsts = [one_round(begun, 1, lr) for lr in learning_rates(job)]
        best = {at: rank([objective(at, first[at])[0] for first in firsts])[0] for at in stack}
        for choice, lr in enumerate(learning_rates(job)):
            weights = {at: firsts[choice][at] for at in stack if best[at] == choice}
            for round in range(2, common["rounds"] + 1) if weights else ():
                weights = one_round(weights, round, lr)
            for at, w in weights.items():
                parts[at] = Part(described(at, w), note={"losses": [*losses[at].values()]})
        return [parts[at] for at in stack]

    return site_by_site(job, sites, solve) if common["exact"] else in_stacks(job, sites, work)
