"""One set-up with one seed. Each trial returns test accuracies, as means over the sites."""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans

import fedkin
from base.arrays import Array, dense
from benchmarks.encoders.setups import Columns, dealt, settings
from models.clustering.model import directions
from models.clustering.scores import match_clusters


def cluster(name: str, size: int, encoded: bool, seed: int) -> dict[str, float]:
    """k-means gets the rows as FMTC does. Pooled, it has a cluster for each class of any site."""
    sites = dealt(name, size, seed)
    classes = [set(rows["label"].tolist()) for rows in sites.values()]
    k, everywhere = max(map(len, classes)), len(set.union(*classes))
    config = settings(name, encoded) | {"strategy": "fmtc", "fmtc.clusters": k, "seed": seed}
    with tempfile.TemporaryDirectory() as folder:
        run = fedkin.run(config, sites=sites, out=Path(folder, "run"), quiet=True)
        found = {"FMTC": [run.predict(rows, site) for site, rows in sites.items()]}
        inputs = [
            dense(directions(run.encode(rows, site), run.parameters(site)["centre"]))
            for site, rows in sites.items()
        ]
    training = [x[rows["use"] == "train"] for x, rows in zip(inputs, sites.values(), strict=True)]
    found["k-means alone"] = [
        KMeans(k, n_init=10, random_state=seed).fit(own).predict(x)
        for own, x in zip(training, inputs, strict=True)
    ]
    pooled = KMeans(everywhere, n_init=10, random_state=seed).fit(np.vstack(training))
    found["k-means pooled"] = [*map(pooled.predict, inputs)]
    return {way: float(np.mean([*map(_matched, sites.values(), x)])) for way, x in found.items()}


def _matched(rows: Columns, found: Array) -> float:
    """A site's training rows match its clusters to its classes."""
    true, training = np.unique(rows["label"], return_inverse=True)[1], rows["use"] == "train"
    matching = match_clusters(found[training], true[training])
    right = np.array([matching.get(cluster, -1) for cluster in found.tolist()]) == true
    return float(right[~training].mean())


def classify(name: str, size: int, encoded: bool, seed: int) -> dict[str, float]:
    """Every second site has exchanged the labels of the first two classes."""
    sites = dealt(name, size, seed)
    first, second = sorted({x for rows in sites.values() for x in rows["label"].tolist()})[:2]
    for rows in [*sites.values()][1::2]:
        other = {first: second, second: first}
        rows["label"] = np.array([other.get(x, x) for x in rows["label"].tolist()])
    config = {"strategy": "ifca", "baselines": "local,fedavg", "model.name": "linear", "seed": seed}
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        run = fedkin.run(settings(name, encoded), config, sites=sites, out=out, quiet=True)
        means = run.scores["accuracy"].groupby("strategy").mean()
    return {"IFCA": means["ifca"], "alone": means["local"], "FedAvg": means["fedavg"]}
