"""Planted clusters with no graph given: the graph learners, and the groups."""

import tempfile
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.gtv.setups import name, write
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import completed, print_table
from strategies.gtv.server.learning import LEARNERS

_VALIDATION, _TEST = 5, 200


class Planted(NamedTuple):
    """Orthogonal weights of length 2, standard normal features, and noise of 0.5."""

    inputs: int = 5
    rows: int = 10
    sizes: tuple[int, ...] = (20, 20, 20)
    shift: bool = False
    """Give each site's features a mean of their own."""


SETUPS = {
    "d = 5, 10 rows": Planted(),
    "d = 5, 30 rows, shifted": Planted(rows=30, shift=True),
    "d = 20, 10 rows": Planted(inputs=20),
}
OTHERS = {
    "1 cluster of 60": Planted(sizes=(60,)),
    "3 of 4": Planted(sizes=(4, 4, 4)),
    "5 of 8": Planted(sizes=(8,) * 5),
    "40, 10, 3": Planted(sizes=(40, 10, 3)),
    "3 of 150": Planted(sizes=(150,) * 3),
}


class Trial(NamedTuple):
    error: float
    best: float
    """That of least squares on each true cluster's rows."""
    purity: float
    agreement: float


def trial(setup: Planted, graph: str, penalty: str, seed: int) -> Trial:
    rng, groups = np.random.default_rng(seed), np.repeat(range(len(setup.sizes)), setup.sizes)
    truth = 2 * np.linalg.qr(rng.normal(size=(setup.inputs, setup.inputs)))[0][groups]
    uses = np.repeat(["train", "validation", "test"], [setup.rows, _VALIDATION, _TEST])
    x = rng.normal(size=(len(groups), len(uses), setup.inputs))
    x += setup.shift * rng.normal(size=(len(groups), 1, setup.inputs))
    y = np.matvec(x, truth) + 0.5 * rng.normal(size=x.shape[:2])

    design, test, errors = np.dstack([x, np.ones(y.shape)]), uses == "test", []
    for own in groups == np.unique(groups)[:, None]:
        weights = np.linalg.lstsq(np.vstack([*design[own][:, ~test]]), y[own][:, ~test].ravel())[0]
        errors += np.mean((design[own][:, test] @ weights - y[own][:, test]) ** 2, axis=1).tolist()

    header = ["site", "use", "y", *(f"x{column}" for column in range(setup.inputs))]
    rows = ([name(i), uses[j], y[i, j], *x[i, j]] for i, j in np.ndindex(y.shape))
    with tempfile.TemporaryDirectory() as folder:
        data = {"path": write(Path(folder, "sites.csv"), header, rows), "target": "y"}
        data |= {"site-column": "site", "split-column": "use"}
        gtv = {"graph": graph, "penalty": penalty}
        with completed({"strategy": "gtv", "data": data, "gtv": gtv, "seed": seed}) as run:
            edges, found = run.result["details"]["edges"], list(run.groups.values())
            inside = [groups[int(a[1:])] == groups[int(b[1:])] for a, b, _ in edges]
            purity = fmean(inside, [weight for *_, weight in edges])
            agreement = adjusted_rand_score(groups, found)
            return Trial(run.result["test"]["mse"], fmean(errors), purity, agreement)


def learners(plan: Plan) -> None:
    _compare("Graph learners", SETUPS, [(graph, "l2") for graph in LEARNERS], plan)


def shapes(plan: Plan) -> None:
    _compare("Other clusters", OTHERS, [("models", "l2"), ("models", "squared")], plan)


def _compare(
    title: str, setups: dict[str, Planted], ways: list[tuple[str, str]], plan: Plan
) -> None:
    seeds = plan.seeds(10)
    cases = [(setup, *way, seed) for setup, way, seed in product(setups.values(), ways, seeds)]
    trials, rows = on_all_cores(trial, cases), []
    for (label, setup), (graph, penalty) in product(setups.items(), ways):
        own = np.array([trials[setup, graph, penalty, seed] for seed in seeds])
        mean = Trial(*own.mean(axis=0))
        rows.append(
            {
                "set-up": label,
                "graph": graph,
                "penalty": penalty,
                "weight inside": f"{mean.purity:.2f}",
                "test error": f"{mean.error:.3f}",
                "over true clusters'": f"{mean.error / mean.best:.2f}",
                "exact groups": int((own[:, -1] == 1).sum()),
                "ARI": f"{mean.agreement:.2f}",
            }
        )
    print_table(f"{title}, over {len(seeds)} seeds", rows)
