"""One way of clustering, on one set-up, with one seed."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import fedkin
from base.arrays import Array, dense
from benchmarks.fmtc.rivals import RIVALS
from benchmarks.fmtc.setups import SETUPS, Setup
from fedkin.config import parse_word
from models.clustering.model import directions
from models.clustering.scores import match_clusters


class Trial(NamedTuple):
    setup: str
    way: str
    """A rival's name, or settings as `fedkin run` takes them."""
    seed: int


def carry_out(trial: Trial) -> dict[str, Any]:
    """Return the `train` and `test` accuracies, as means over sites, and what else was found."""
    setup = SETUPS[trial.setup](np.random.default_rng(trial.seed))
    changes = ["rounds=1", "fmtc.map=linear"] if trial.way in RIVALS else trial.way.split()
    if "fmtc.ids=common" in changes:  # k then counts the clusters of all sites
        changes.append(f"fmtc.clusters={pd.concat(setup.sites)['label'].nunique()}")
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        settings = [setup.write(Path(folder, "sites")), *map(parse_word, changes)]
        try:
            run = fedkin.run(*settings, seed=trial.seed, out=Path(folder, "run"), quiet=True)
        except fedkin.FedkinError as error:
            if "collapsed" not in str(error):
                raise
            return {"train": np.nan, "test": np.nan}
        if trial.way in RIVALS:
            return _rival(trial, setup, run)
        result = run.result
        figures = {
            "train": result["train"]["accuracy"],
            "test": result["test"]["accuracy"],
            "nmi": result["train"]["nmi"],
            "rand": result["train"]["rand"],
            "clusters": result["details"]["clusters"],
            "true clusters": setup.clusters,
            "alone": list(run.groups.values()).count(None),
            "keeping": sum((x["transfer"] or 0) < 0 for x in result["sites"].values()),
            "groups": len(set(run.groups.values()) - {None}),
        }
        if result["details"]["common"]:  # then one matching must serve all sites
            rows = pd.concat(setup.sites)
            found = np.concatenate(list(map(run.predict, setup.sites, run.sites)))
            figures |= _accuracies(rows, found)
        return figures


def _rival(trial: Trial, setup: Setup, run: fedkin.Run) -> dict[str, Any]:
    sites = [
        dense(directions(run.encode(rows, name), run.parameters(name)["centre"]))
        for name, rows in zip(run.sites, setup.sites, strict=True)
    ]
    training = [(rows["use"] == "train").to_numpy() for rows in setup.sites]
    fits = RIVALS[trial.way](
        [x[own] for x, own in zip(sites, training, strict=True)], setup.clusters, trial.seed
    )
    figures = []
    for rows, x, own, (labels, predict) in zip(setup.sites, sites, training, fits, strict=True):
        found = predict(x)
        found[own] = labels
        figures.append(_accuracies(rows, found))
    return dict(pd.DataFrame(figures).mean())


def _accuracies(rows: pd.DataFrame, found: Array) -> dict[str, float]:
    true, training = pd.factorize(rows["label"])[0], (rows["use"] == "train").to_numpy()
    matching = match_clusters(found[training], true[training])
    right = np.array([matching.get(cluster, -1) for cluster in found.tolist()]) == true
    return {"train": right[training].mean(), "test": right[~training].mean()}
