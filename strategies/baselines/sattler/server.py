"""Recursive splitting on the server."""

from dataclasses import replace

import numpy as np

from base.arrays import Array, unit_rows
from data.schema.targets import SUPERVISED
from strategies.baselines.sattler import site
from strategies.engine import Fit, Plan, Replies, Request, State
from strategies.shared.averaging.models import NONE, Models
from strategies.shared.averaging.server import Averaging, run
from strategies.shared.method import Method
from strategies.shared.sketch import LONG, sketch_length

#: Two sites' updates always point apart once their mean is zero.
_FEWEST_SITES = 3


class Splitting(Averaging):
    """Averaging, after which any group whose sites pull apart is cut in two."""

    def request(self, state: State) -> Request:
        request, length = super().request(state), sketch_length(self.job.model.size, LONG)
        options = request.options | {"length": length}
        return replace(request, step=site.train_and_sketch, options=options)

    def update(self, state: State, replies: Replies) -> State:
        new, limits = super().update(state, replies), self.job.settings.sattler
        fitted = replies.own["rows"] > 0
        sites, rows = replies.index[fitted], replies.own["rows"][fitted]
        updates = replies.own["sketch"][fitted]
        lengths = np.linalg.norm(updates, axis=1)
        unit = state.info.get("unit") or (float(np.median(lengths)) if len(sites) else 0)
        heads, choices, splits = list(new["heads"]), new["choices"].copy(), []
        for group, head in enumerate(new["heads"]):
            members = new["choices"][sites] == group
            if members.sum() < _FEWEST_SITES or lengths[members].max() <= limits.apart * unit:
                continue
            mean = np.average(updates[members], axis=0, weights=rows[members])
            if np.linalg.norm(mean) >= limits.stationary * unit:
                continue
            second, cosine = bipartition(updates[members])
            if cosine <= limits.cosine:
                choices[choices == group] = NONE  # those not asked will choose a half by loss
                choices[sites[members]] = np.where(second, len(heads), group)
                heads.append(head)
                sizes = np.bincount(second).tolist()
                splits.append({"round": state.round + 1, "sites": sizes, "cosine": cosine})
        return replace(
            new,
            arrays=Models(new["trunk"], np.array(heads), choices).arrays,
            info=new.info | {"unit": unit, "splits": [*state.info.get("splits", []), *splits]},
            converged=new.converged and not splits,
        )


class Sattler(Method):
    """FedAvg, in groups that are split for as long as their sites disagree."""

    name, tasks = "sattler", SUPERVISED

    def fit(self) -> Plan[Fit]:
        job = self.job
        trained = yield from run(Splitting(job, Models.single(job)))
        models = trained.models.in_use()
        details = {"clusters": len(models), "splits": trained.state.info["splits"]}
        return models.as_fit(job, trained.state, details | trained.details)


def bipartition(updates: Array) -> tuple[Array, float]:
    """Cut the sites in two so that the largest cosine across the cut is least.

    Return a mask of one part, and that cosine.
    """
    from scipy.cluster.hierarchy import cut_tree, single
    from scipy.spatial.distance import squareform

    directions = unit_rows(updates)
    tree = single(np.maximum(squareform(1 - directions @ directions.T, checks=False), 0))
    return cut_tree(tree, 2)[:, 0] > 0, float(1 - tree[-1, 2])
