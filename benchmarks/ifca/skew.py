"""Heavy label skew: how well any method could place the sites, and IFCA beside FedAvg."""

from itertools import product

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.ifca.setups import LIMITS, planted
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import completed, mnist, print_table, result_of
from strategies.engine import Fit
from strategies.engine import Plan as Steps
from strategies.ifca.server.account import assign
from strategies.registry import register
from strategies.shared.averaging.models import Models
from strategies.shared.averaging.server import Averaging, Regime, run
from strategies.shared.method import Method
from strategies.shared.training import ROUNDS

_SEEDS = 10
_SKEWED = "4 rotations, Dirichlet(0.1)", "4 label swaps, Dirichlet(0.5)"
_NO_GROUPS = {"data.partition": "dirichlet", "data.skew": 0.1, "data.sites": 20, "data.rows": 200}


class TrueGroups(Method):
    """FedAvg within each planted group. Then every site chooses among the groups' models."""

    def fit(self) -> Steps[Fit]:
        job = self.job
        groups = np.unique([*map(planted, job.sites)], return_inverse=True)[1]
        start = Models.copies(job.initial_weights(), groups)
        trained = yield from run(Averaging(job, start, ROUNDS, Regime()))
        return (yield from assign(job, trained))


def ceiling_trial(name: str, seed: int) -> list[float]:
    """Return the ARI of the sites that trained the models, and of as many that did not."""
    settings = LIMITS[name].settings
    twice = {"data.sites": 2 * settings["data.sites"], "data.test-sites": 0.5, "seed": seed}
    with completed(settings, twice, {"strategy": register(TrueGroups)}) as saved:
        sites = result_of(saved).sites
    halves = ([x for x in sites if bool(sites[x].held_out) == held] for held in (False, True))
    return [adjusted_rand_score([*map(planted, x)], [sites[s].group for s in x]) for x in halves]


def ceiling(plan: Plan) -> None:
    names, seeds, rows = plan.cases(_SKEWED), plan.seeds(_SEEDS), []
    done = on_all_cores(ceiling_trial, product(names, seeds))
    for name in names:
        scores = np.array([done[name, seed] for seed in seeds]).T
        cells = [f"{x.mean():.2f}, exact in {(x == 1).sum()}" for x in scores]
        rows.append({"set-up": name, "sites that trained them": cells[0], "others": cells[1]})
    print_table(f"ceiling: mean ARI under the true groups' models, of {len(seeds)} seeds", rows)


def lead_trial(seed: int) -> tuple[float, float, int]:
    with completed(mnist(), _NO_GROUPS, {"baselines": "fedavg", "seed": seed}) as saved:
        result = saved.result
    ours, theirs = (100 * x["test"]["accuracy"] for x in (result, result["baselines"]["fedavg"]))
    return ours, theirs, result["details"]["clusters"]


def against_fedavg(plan: Plan) -> None:
    done = on_all_cores(lead_trial, product(plan.seeds(_SEEDS)))
    ours, theirs, groups = np.array([*done.values()]).T
    row = {"`ifca`": f"{ours.mean():.1f}", "`fedavg`": f"{theirs.mean():.1f}"}
    row |= {"IFCA's least lead": f"{(ours - theirs).min():.1f}", "one group": str(sum(groups == 1))}
    print_table(f"fedavg: test accuracy in % with no groups, of {len(done)} seeds", [row])
