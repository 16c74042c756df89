"""The theorem's bound and the actual clustering error, against the number of edges."""

from itertools import product

import numpy as np

from benchmarks.gtv.pooled import Pooled
from benchmarks.gtv.setups import as_settings, models_of
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import completed, print_table
from strategies.gtv.maths.graph import Graph
from strategies.gtv.maths.theorem import terms

_SITES, _ALPHA = 100, 10
_EDGES = 300, 400, 600, 1000, 1400, 2000


def trial(count: int, seed: int) -> tuple[float, float]:
    """One cluster on a random graph. A site sees the common weight once, with noise of 0.5."""
    rng = np.random.default_rng(seed)
    pairs = rng.permutation(np.column_stack(np.triu_indices(_SITES, 1)))[:count]
    y = 1 + 0.5 * rng.normal(size=_SITES)
    sites = [(np.empty((1, 0)), own) for own in y[:, None]]
    problem = Pooled(sites, np.column_stack([pairs, np.ones(count)]), "squared", _ALPHA, ridge=0)
    with as_settings(problem) as settings, completed(settings, {"gtv.solver": "newton"}) as run:
        models = models_of(run)
    graph, together = Graph(_SITES, pairs, np.ones(count)), np.zeros(_SITES, int)
    found = terms(graph, _ALPHA, models, together, np.ones((1, 1)), (y - 1) ** 2)
    return found.error.item(), found.bound.item()


def measure(plan: Plan) -> None:
    seeds = plan.seeds(20)
    trials = on_all_cores(trial, product(_EDGES, seeds))
    values = np.array(list(trials.values())).reshape(len(_EDGES), len(seeds), 2)
    errors, bounds = np.median(values, axis=1).T
    rows = [
        {"edges": count, "error": f"{error:.1e}", "bound": f"{bound:.2g}"}
        for count, error, bound in zip(_EDGES, errors, bounds, strict=True)
    ]
    print_table(f"The bound, medians of {len(seeds)} seeds", rows)
    print(f"\nThe error is at most {(values[..., 0] / values[..., 1]).max():.3f} of the bound.")
