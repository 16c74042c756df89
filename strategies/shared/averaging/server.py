"""A round on the server, and the search for the learning rate."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError
from models.sgd.descent import DIVERGED
from strategies.engine import Job, Phase, Plan, Replies, Request, State, together
from strategies.shared.averaging import site
from strategies.shared.averaging.models import NONE, Models
from strategies.shared.search import rank
from strategies.shared.training import ROUNDS, SAME_LOSS, TRIAL_ROUNDS, diverged, learning_rates

#: Averaging ends early when a round changes the weights by less than float32 can tell.
_SETTLED = 1e-7


@dataclass(frozen=True)
class Regime:
    """The options of the sites' local training in a phase."""

    lr: float | None = None
    """The learning rate. None leaves it to a search."""
    rows: Literal["all", "training", "search"] = "all"
    """`training` holds the validation rows out, and `search` also takes class shares as given."""
    gradients: bool = False
    """Average one gradient from each site, in place of the models after its steps."""
    attendance: Literal["quorum", "sample", "turns"] = "sample"
    proximal: float = 0.0
    """FedProx's mu."""


class Averaging(Phase):
    """Rounds in which each model becomes the mean of its sites' results, weighted by rows.

    A site keeps its model. One that has none yet takes that of the lowest loss.
    """

    name = "average"

    def __init__(
        self, job: Job, models: Models, rounds: int = 0, regime: Regime | None = None
    ) -> None:
        """By default, it has the run's `rounds`, and trains on all rows."""
        super().__init__(job, rounds or job.settings.rounds_or(ROUNDS))
        self.regime = regime or Regime()
        self._first = State(models.arrays)

    def begin(self) -> State:
        return self._first

    def variant(self, lr: float, rounds: int, first: State | None = None) -> Self:
        """Return this phase at another learning rate, going on from `first`."""
        other = copy(self)
        other.regime, other.rounds = replace(self.regime, lr=lr), rounds
        other._first = first or self._first
        return other

    def ended(self, state: State) -> bool:
        return super().ended(state) or has_diverged(state)

    def choosing(self, state: State) -> Array | bool:
        """Say which sites get all models, to choose among them anew."""
        return False

    def request(self, state: State) -> Request:
        models, regime = Models.of(state), self.regime
        assert regime.lr is not None
        return Request(
            site.train_models,
            **models.offer(self.choosing(state)),
            options={
                "lr": regime.lr * state.info.get("brake", 1),
                "rows": regime.rows,
                "gradients": regime.gradients,
                "models": len(models),
                "head": models.heads.shape[1],
                "proximal": regime.proximal,
            },
            attendance=regime.attendance,
        )

    def update(self, state: State, replies: Replies) -> State:
        old, own, regime = Models.of(state), replies.own, self.regime
        rows = np.bincount(own["choice"], own["rows"], len(old))
        trunk, heads = old.trunk.copy(), old.heads.copy()
        if rows.any():
            trunk += replies.sums["trunk"] / rows.sum()
        for j in np.flatnonzero(rows):  # a model that no site took stays as it is
            heads[j] += replies.sums[f"head.{j}"] / (rows.sum() if regime.gradients else rows[j])
        choices, fitted = old.choices.copy(), own["rows"] > 0
        choices[replies.index[fitted]] = own["choice"][fitted]
        return self.next_state(state, replies, Models(trunk, heads, choices))

    def next_state(self, state: State, replies: Replies, models: Models) -> State:
        """Return the state of these new models, with the round's metrics."""
        old, own, choices = Models.of(state), replies.own, models.choices
        before, after = (np.append(x.trunk, x.heads) for x in (old, models))
        fitted, everyone = own["rows"] > 0, len(replies.index) == len(choices)
        loss = replies.mean("loss")
        change = float(np.linalg.norm(after - before) / (np.linalg.norm(after) or 1))
        moved = int(((choices != old.choices) & (old.choices != NONE)).sum())
        length = float(np.linalg.norm(after)) / len(models) ** 0.5  # a split adds none
        info = {
            "lr_factor": float(np.median(own["lr_factor"][fitted])) if fitted.any() else 1.0,
            "losses": [*state.info.get("losses", []), loss],
            "norms": [*state.info.get("norms", []), length],
            "absent": state.info.get("absent", False) or not everyone,
        }
        metrics = {"loss": loss, "change": change}
        if len(old) > 1:
            metrics["moved"] = moved
        converged = change < _SETTLED and not moved and everyone
        new = State(models.arrays, info, metrics, converged)
        return self._with_backtracking(state, new, after - before) if self.regime.gradients else new

    def _with_backtracking(self, old: State, new: State, step: Array) -> State:
        """Halve the learning rate if steps along the mean gradient oscillate; note divergence.

        Such a step is the server's, so no site can guard it. `brake` is the factor on the rate.
        """
        loss, brake, last = new.metrics["loss"], old.info.get("brake", 1), old.arrays.get("step")
        first = old.info.get("first_loss", loss)
        # A step that more than undoes the last starts a growing oscillation, so backtrack.
        oscillates = last is not None and step @ last < -(last @ last)
        if oscillates and self.job.settings.train.lr == "auto":
            brake /= 2
        info = {"first_loss": first, "brake": brake, "diverged": loss > DIVERGED * max(first, 1)}
        return replace(new, arrays=new.arrays | {"step": step}, info=new.info | info)


def has_diverged(state: State) -> bool:
    return bool(state.info.get("diverged"))


def final_loss(state: State) -> float:
    return np.inf if has_diverged(state) else state.metrics["loss"]


@dataclass(frozen=True)
class Trained:
    """The end of a phase, with the learning rate that it used."""

    state: State
    lr: float
    lr_evidence: list[Json]
    """Each learning rate that was tried, with its loss."""

    @property
    def models(self) -> Models:
        return Models.of(self.state)

    @property
    def details(self) -> Json:
        return {"lr": self.lr} | ({"lr_evidence": self.lr_evidence} if self.lr_evidence else {})

    def sound(self, job: Job) -> Self:
        """Return this result, or raise if the training diverged."""
        if not has_diverged(self.state):
            return self
        when = f"round {self.state.round}"
        if job.settings.train.lr != "auto":
            raise FedkinError(f"Averaging gradients, {diverged(self.lr, when)}")
        raise FedkinError(
            f"Averaging gradients, training diverged in {when} with the learning rate {self.lr:g} "
            "that train.lr=auto found. Set a lower train.lr, or ifca.averaging=models."
        )


def run(phase: Averaging) -> Plan[Trained]:
    """Carry out a phase. Without a learning rate, the candidates share its first rounds."""
    job = phase.job
    candidates = learning_rates(job) if phase.regime.lr is None else (phase.regime.lr,)
    if len(candidates) == 1:
        return Trained((yield phase.variant(candidates[0], phase.rounds)), candidates[0], [])
    lanes = [_as_plan(phase.variant(lr, min(TRIAL_ROUNDS, phase.rounds))) for lr in candidates]
    states = yield from together(job, "try learning rates", lanes)
    best = rank([final_loss(state) for state in states], SAME_LOSS)[0]
    # Unscaled rows may need far smaller steps than any candidate, as the sites have found.
    lr = candidates[best] * states[best].info["lr_factor"]
    tried = [
        {"lr": candidate, "loss": None if has_diverged(state) else final_loss(state)}
        for candidate, state in sorted(zip(candidates, states, strict=True))
    ]
    return Trained((yield phase.variant(lr, phase.rounds, states[best])), lr, tried)


def federated_average(job: Job, rounds: int) -> Plan[Trained]:
    """Run FedAvg."""
    return run(Averaging(job, Models.single(job), rounds))


def _as_plan(phase: Phase) -> Plan[State]:
    return (yield phase)
