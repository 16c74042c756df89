"""IFCA on the server."""

import numpy as np

from data.arrays import Array
from strategies.contract import Fit, Job, Phase, Pick, Plan, Replies, Request, State, ask
from strategies.ifca import site
from strategies.ifca.maths import first_groups, in_order_of_use
from strategies.method import Method
from strategies.sketch import sketch_length
from strategies.training import ROUNDS, SETTLED, relative_change

#: The choice of a site that has made none.
_NONE = -1


class ClusterAveraging(Phase):
    """Sites pick a model and train it; each model becomes the mean of its sites' results."""

    def __init__(self, job: Job, models: Array, assigned: Array | None) -> None:
        """If groups are `assigned`, they take the place of the first round's choices."""
        super().__init__(job, job.settings.rounds_or(ROUNDS))
        self._models = models
        self._assigned = assigned

    def begin(self) -> State:
        return State({"models": self._models, "choices": np.full(len(self.job.sites), _NONE)})

    def request(self, state: State) -> Request:
        assigned = None if state.round else self._assigned
        return Request(
            site.choose_and_train,
            shared={"models": state["models"]},
            each={} if assigned is None else {"assigned": assigned},
            own={"choice": (), "loss": (), "rows": ()},
            sums={f"model {j}": model.shape for j, model in enumerate(state["models"])},
            # A group missing from a sample would lose its start.
            attendance="sample" if assigned is None else "quorum",
        )

    def update(self, state: State, replies: Replies) -> State:
        models = state["models"].copy()
        rows = np.bincount(replies.own["choice"], replies.own["rows"], len(models))
        for j in np.flatnonzero(rows):  # a model that no site picked stays as it is
            models[j] = replies.sums[f"model {j}"] / rows[j]
        choices = replies.over("choice", state["choices"])
        moved = int(((choices != state["choices"]) & (state["choices"] != _NONE)).sum())
        change = relative_change(models, state["models"])
        everyone = len(replies.index) == len(self.job.sites)
        return State(
            {"models": models, "choices": choices},
            metrics={"loss": replies.mean("loss"), "change": change, "moved": moved},
            converged=change < SETTLED and not moved and everyone,
        )


class IFCA(Method):
    """One model per group of sites, with the groups found along the way."""

    name = "ifca"

    def fit(self) -> Plan[Fit]:
        job = self.job
        clusters = min(job.settings.ifca.clusters, len(job.sites))
        if job.settings.ifca.start == "random":
            models = np.array(
                [job.model.random(job.rng("start", round=j)) for j in range(clusters)]
            )
            assigned = None
        else:
            models = np.tile(job.initial_weights(), (clusters, 1))
            assigned = yield from self._sketch_groups(clusters)
        state = yield ClusterAveraging(job, models, assigned)
        used, groups = in_order_of_use((yield from self._final_choices(state)))
        if len(used) < job.settings.ifca.clusters:
            self.federation.warn(
                f"IFCA's sites use {len(used)} of the {job.settings.ifca.clusters} models that "
                "ifca.clusters asks for. The others are left out."
            )
        weights = Pick(state["models"][used], groups)
        return Fit(
            job.model, weights, state.round, state.converged, groups, {"clusters": len(used)}
        )

    def _sketch_groups(self, clusters: int) -> Plan[Array]:
        job = self.job
        classes = max(job.model.classes, 1)
        request = Request(
            site.sketch_gradients,
            shared={"weights": job.initial_weights()},
            own={"sketches": (classes, sketch_length(job.model.size)), "counts": (classes,)},
            attendance="all",
        )
        replies = yield from ask(job, request)
        counts = replies.own["counts"]
        labelled = counts.any(axis=1)
        groups = np.zeros(len(job.sites), dtype=int)
        groups[labelled] = first_groups(
            replies.own["sketches"][labelled], counts[labelled], min(clusters, int(labelled.sum()))
        )
        return groups

    def _final_choices(self, state: State) -> Plan[Array]:
        """Let sites choose among the final models. One that cannot joins the largest group."""
        request = Request(site.choose, {"models": state["models"]}, own={"choice": (), "rows": ()})
        replies = yield from ask(self.job, request)
        choices = replies.over("choice", state["choices"])
        choices[replies.index[replies.own["rows"] == 0]] = _NONE
        largest = np.bincount(choices[choices != _NONE], minlength=1).argmax()
        return np.where(choices == _NONE, largest, choices)
