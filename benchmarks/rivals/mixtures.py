"""Sites whose rows are a mixture of groups, as in FedEM's paper."""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from scipy.special import expit

from base.arrays import Array
from benchmarks.datasets import need
from benchmarks.ifca.setups import as_npz
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import completed, print_table

_ROWS, _INPUTS, _CONCENTRATION = 200, 20, 0.4
_SPLIT = {"data.test": 0.7, "data.validation": 0.06}
_WAYS = "fedem", "ifca", "fedavg", "finetune", "local"


def _components(sites: int, count: int, rng: np.random.Generator) -> Array:
    """Return each row's component."""
    proportions = rng.dirichlet([_CONCENTRATION] * count, sites)
    return np.array([rng.choice(count, _ROWS, p=own) for own in proportions])


def _logistic(sites: int, rng: np.random.Generator) -> tuple[Array, Array]:
    x, weights = rng.normal(size=(sites, _ROWS, _INPUTS)), rng.normal(size=(3, _INPUTS))
    logits = np.vecdot(x, weights[_components(sites, 3, rng)])
    return x, (rng.random(logits.shape) < expit(logits)).astype(int)


def _shifted_digits(sites: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """At half the resolution. The second component gives a digit the next one's label."""
    with np.load(need("mnist.npz")) as arrays:
        rows = rng.permutation(len(arrays["y_train"]))[: sites * _ROWS].reshape(sites, _ROWS)
        x, y = arrays["x_train"][rows], arrays["y_train"][rows]
    small = x.reshape(sites, _ROWS, 14, 2, 14, 2).mean(axis=(3, 5)).astype(np.uint8)
    return small, (y + _components(sites, 2, rng)) % 10


_SET_UPS = {"3 logistic models": _logistic, "MNIST, 2 labellings": _shifted_digits}


def trial(way: str, name: str, sites: int, seed: int) -> tuple[float, float, int | None]:
    x, y = _SET_UPS[name](sites, np.random.default_rng(seed))
    with tempfile.TemporaryDirectory() as folder:
        files = as_npz(x, y, np.zeros(sites, int), Path(folder))
        with completed(files, _SPLIT, {"strategy": way, "seed": seed}) as run:
            test = run.result["test"]
            return test["accuracy"], test["log_loss"], run.result["details"].get("components")


def measure(plan: Plan) -> None:
    sites, seeds, names = 8 if plan.quick else 40, plan.seeds(3), plan.cases(_SET_UPS)
    done, rows = on_all_cores(trial, product(_WAYS, names, [sites], seeds)), []
    for name in names:
        row = {"set-up": name}
        for way in _WAYS:
            accuracies, losses, _ = zip(*(done[way, name, sites, x] for x in seeds), strict=True)
            row[f"`{way}`"] = f"{100 * np.mean(accuracies):.1f} / {np.mean(losses):.2f}"
        found = [str(done["fedem", name, sites, seed][2]) for seed in seeds]
        rows.append(row | {"components": " ".join(found)})
    print_table(f"mixtures: test accuracy in % / log loss, {len(seeds)} seeds", rows)
