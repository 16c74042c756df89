"""Two large sites: the whole of `fedkin run`, against scikit-learn's spectral clustering alone."""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import SpectralClustering
from sklearn.datasets import make_blobs

import fedkin
from benchmarks.plan import Plan
from benchmarks.tools import cost_of_command
from models.clustering.scores import match_clusters

_ROWS, _COLUMNS, _CLUSTERS = 20_000, 50, 10


def measure(plan: Plan) -> None:
    size, seed = 2 * _ROWS // (10 if plan.quick else 1), plan.first_seed
    x, y = make_blobs(size, _COLUMNS, centers=_CLUSTERS, cluster_std=4, random_state=seed)
    sites = list(zip(np.split(x.round(4), 2), np.split(y, 2), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        for number, (rows, labels) in enumerate(sites):
            frame = pd.DataFrame(rows).add_prefix("x").assign(label=labels)
            frame.to_csv(Path(folder, f"{number}.csv"), index=False)
        ours, gigabytes, accuracy = _fedkin(Path(folder))
    print(f"\nscale: fedkin {ours:.1f} s, {gigabytes:.2f} GB, accuracy {accuracy:.3f}")
    for solver in ("arpack", "lobpcg"):  # its default, and its fastest
        model = SpectralClustering(
            _CLUSTERS, affinity="nearest_neighbors", eigen_solver=solver, random_state=0
        )
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            found = [model.fit_predict(rows) for rows, _ in sites]
        seconds = time.perf_counter() - start
        right = [
            np.vectorize(match_clusters(own, labels).get)(own) == labels
            for own, (_, labels) in zip(found, sites, strict=True)
        ]
        print(
            f"  scikit-learn with {solver}: {seconds:.1f} s, accuracy {np.mean(right):.3f}; "
            f"fedkin takes {ours / seconds:.2f} times as long",
            flush=True,
        )


def _fedkin(folder: Path) -> tuple[float, float, float]:
    """Return the seconds, peak memory and accuracy of a process that starts from the files."""
    settings = f"strategy=fmtc fmtc.clusters={_CLUSTERS} data.target=label data.test=0".split()
    cost = cost_of_command([*settings, f"data.path={folder}", f"out={folder / 'run'}"])
    return *cost, fedkin.load(folder / "run").result["train"]["accuracy"]
