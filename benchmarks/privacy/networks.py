"""DP-SGD against FedAvg without noise."""

import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np
from sklearn.datasets import load_digits

import fedkin
from base.arrays import Json
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import print_table

_WAYS: dict[str, Json] = {
    "no noise": {},
    "epsilon 4, shared": {"privacy.epsilon": 4, "privacy.noise": "shared"},
    "epsilon 4": {"privacy.epsilon": 4},
    "epsilon 1, shared": {"privacy.epsilon": 1, "privacy.noise": "shared"},
}
_SITES, _TESTED = 5, 400


def trial(way: str, seed: int) -> float:
    digits = load_digits()
    tested, fitted = np.split(
        np.random.default_rng(seed).permutation(len(digits.target)), [_TESTED]
    )
    images, labels = digits.images, digits.target
    sites = {at: (images[x], labels[x]) for at, x in enumerate(np.array_split(fitted, _SITES))}
    with tempfile.TemporaryDirectory() as folder:
        book = Path(folder, "codebook.csv")
        book.write_text(f"column,low,high,levels\nx,0,16,\ny,,,{'|'.join('0123456789')}\n")
        settings = {"strategy": "fedavg", "model.hidden": 16, "data.test": 0, "seed": seed}
        settings |= _WAYS[way] and _WAYS[way] | {"data.codebook": book}
        run = fedkin.run(settings, sites=sites, out=Path(folder, "run"), quiet=True)
        return float(np.mean(run.predict(images[tested]).astype(int) == labels[tested]))


def digits(plan: Plan) -> None:
    seeds = plan.seeds(3)
    trials = on_all_cores(trial, [(way, seed) for way in _WAYS for seed in seeds])
    means = {way: f"{fmean(trials[way, seed] for seed in seeds):.3f}" for way in _WAYS}
    print_table(f"An MLP's accuracy on digits at {_SITES} sites, over {len(seeds)} seeds", [means])
