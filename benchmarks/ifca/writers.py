"""MNIST by its real writers. Groups share all layers but the last."""

from itertools import product

import numpy as np

from base.arrays import Json
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import completed, mnist, print_table

_SHARED: Json = {"ifca.head": 1, "ifca.pretrain": 15, "rounds": 15}
_KEPT = _SHARED | {"ifca.prune": False}
_WAYS: dict[str, Json] = {
    "`ifca`, k = 2": _KEPT | {"ifca.clusters": 2},
    "`ifca`, k = 3": _KEPT | {"ifca.clusters": 3},
    "`oneshot`, k = 2": _SHARED | {"strategy": "oneshot", "ifca.clusters": 2},
    "`oneshot`, k = 3": _SHARED | {"strategy": "oneshot", "ifca.clusters": 3},
    "`fedavg`": {"strategy": "fedavg"},
    "`local`": {"strategy": "local"},
    "`finetune`": {"strategy": "finetune"},
    "`ifca`, k = 2, fine-tuned": _KEPT | {"ifca.clusters": 2, "ifca.finetune": True},
    "`ifca`, own k": _SHARED,
    "`ifca`, defaults": {},
}


def trial(way: str, sites: int, seed: int) -> tuple[float, int]:
    data = {"data.partition": "natural", "data.sites": sites, "data.rows": 100}
    with completed(mnist(), data, _WAYS[way], {"seed": seed}) as run:
        return run.result["test"]["accuracy"], run.result["details"].get("clusters", "")


def measure(plan: Plan) -> None:
    sites, seeds, rows = 8 if plan.quick else 80, plan.seeds(3), []
    done = on_all_cores(trial, product(_WAYS, [sites], seeds))
    for way in _WAYS:
        scores, clusters = zip(*(done[way, sites, seed] for seed in seeds), strict=True)
        mean, spread = 100 * np.mean(scores), 100 * np.std(scores, ddof=len(seeds) > 1)
        groups = " ".join(map(str, clusters)).strip()
        rows.append({"": way, "accuracy, %": f"{mean:.1f} ± {spread:.1f}", "groups": groups})
    print_table(f"writers: {sites} writers, {len(seeds)} seeds", rows)
