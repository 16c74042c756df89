"""Private clustering of text, against FMTC without noise and against each site alone."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import fedkin
from base.arrays import Json
from benchmarks.datasets import need
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import print_table

_SHARED: Json = {"strategy": "fmtc", "privacy.noise": "shared"}
_WAYS: dict[str, Json] = {
    "alone": {"strategy": "local", "task": "clustering"},
    "no noise": {"strategy": "fmtc"},
    "epsilon 8, shared": _SHARED | {"privacy.epsilon": 8},
    "epsilon 4, shared": _SHARED | {"privacy.epsilon": 4},
    "epsilon 8": {"strategy": "fmtc", "privacy.epsilon": 8},
}
#: Each corpus, with the number of its largest topics that are taken.
_CORPORA, _SITES = {"bbc": 5, "newsgroups": 5}, 20


def trial(corpus: str, way: str, seed: int) -> float:
    """Return the sites' mean accuracy on their own rows, each with its best matching."""
    rows, k = pd.read_json(need(f"{corpus}.jsonl.xz"), lines=True), _CORPORA[corpus]
    rows = rows[rows["label"].isin(rows["label"].value_counts().index[:k])]
    rows = rows.sample(frac=1, random_state=seed)
    sites = {str(at): rows[at::_SITES] for at in range(_SITES)}
    settings = {"data.text": "text", "data.test": 0, "fmtc.clusters": k, "seed": seed}
    with tempfile.TemporaryDirectory() as folder:
        texts, out = {site: x[["text"]] for site, x in sites.items()}, Path(folder, "run")
        run = fedkin.run(settings, _WAYS[way], sites=texts, out=out, quiet=True)
        tables = [
            pd.crosstab(run.predict(x, at), x["label"].array).values for at, x in sites.items()
        ]
    return float(np.mean([x[linear_sum_assignment(-x)].sum() / x.sum() for x in tables]))


def topics(plan: Plan) -> None:
    corpora, seeds, rows = plan.cases(_CORPORA), plan.seeds(3), []
    trials = on_all_cores(trial, [(x, way, at) for x in corpora for way in _WAYS for at in seeds])
    for corpus in corpora:
        each = {way: [trials[corpus, way, seed] for seed in seeds] for way in _WAYS}
        rows.append(
            {"corpus": corpus} | {k: f"{np.mean(x):.2f} ± {np.std(x):.2f}" for k, x in each.items()}
        )
    print_table(f"Clustering accuracy at {_SITES} sites, over {len(seeds)} seeds", rows)
