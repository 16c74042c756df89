"""IFCA's two kinds of round: those of the fit, and those that also drop models."""

import math
from dataclasses import replace

import numpy as np

from base.arrays import Array
from strategies.engine import Job, Replies, Request, State
from strategies.engine.plans import sample_size
from strategies.ifca import site
from strategies.ifca.maths.pruning import Evidence, prune, weakest
from strategies.shared.averaging.models import NONE, Models
from strategies.shared.averaging.server import Averaging, Regime

#: A choice is stable once a site has made it so many times in a row. Rule of thumb.
_STABLE = 3
_PRUNING_ROUNDS = 5  # a budget
#: Where rounds are sampled, a search hears up to so many sites before it judges. A budget.
_HEARD = 128


def search_regime(job: Job, regime: Regime) -> Regime:
    """Return the regime for a search. Sampled sites take turns, so that it soon hears them all."""
    return replace(regime, attendance="turns" if job.settings.answering < 1 else "quorum")


def rounds_to_hear(job: Job) -> int:
    """Count the rounds in which enough sites have had their turn."""
    return math.ceil(min(len(job.sites), _HEARD) / sample_size(job))


class Choosing(Averaging):
    """Rounds in which a site chooses anew until its choice is stable, and then now and again."""

    name = "train"

    def begin(self) -> State:
        state = super().begin()
        # The search's choices count as stable.
        streaks = np.where(state["choices"] == NONE, 0, _STABLE)
        fresh = {"streaks": streaks, "checked": np.ones_like(streaks)}
        return replace(state, arrays=fresh | state.arrays)

    def choosing(self, state: State) -> Array:
        due = state.round + 1 - state["checked"] >= self.job.settings.ifca.recheck
        # Before the fit may end, every site gets the chance to move.
        return np.asarray(due | (state["streaks"] < _STABLE) | state.info.get("settled", False))

    def update(self, state: State, replies: Replies) -> State:
        new = super().update(state, replies)
        chose = np.zeros(len(self.job.sites), dtype=bool)
        chose[replies.index] = self.choosing(state)[replies.index]
        streaks = np.where(new["choices"] == state["choices"], state["streaks"] + chose, 1)
        checked = np.where(chose, state.round + 1, state["checked"])
        return replace(
            new,
            arrays=new.arrays | {"streaks": streaks, "checked": checked},
            info=new.info | {"settled": new.converged},
            converged=new.converged and (bool(chose.all()) or len(state["heads"]) == 1),
        )


class Pruning(Averaging):
    """Rounds in which sites choose and validate, and models that none needs are dropped.

    With sampled rounds, the evidence of several is gathered for each pruning.
    """

    name = "prune"

    def __init__(self, job: Job, models: Models, regime: Regime, bounds: tuple[int, int]) -> None:
        each = rounds_to_hear(job)
        super().__init__(job, models, math.ceil(_PRUNING_ROUNDS / each) * each, regime)
        self._bounds = bounds

    def ended(self, state: State) -> bool:
        return super().ended(state) or len(state["heads"]) == 1

    def choosing(self, state: State) -> bool:
        return True

    def request(self, state: State) -> Request:
        return replace(super().request(state), step=site.train_and_validate)

    def update(self, state: State, replies: Replies) -> State:
        new, fitted = super().update(state, replies), replies.own["rows"] > 0
        heard = {name: replies.own[name][fitted] for name in Evidence._fields}
        heard["sites"] = replies.index[fitted]
        if "sites" in state.arrays:  # a site that has a second turn counts once
            again = np.isin(state["sites"], heard["sites"])
            heard = {k: np.concatenate([state[k][~again], x]) for k, x in heard.items()}
        if (state.round + 1) % rounds_to_hear(self.job) or not len(heard["sites"]):
            return State(new.arrays | heard, state.info | new.info, new.metrics)
        sites, evidence = heard.pop("sites"), Evidence(**heard)
        kept, dropped = prune(evidence, *self._bounds)
        models = Models.of(new).only(np.array(kept))
        models.choices[sites] = evidence.losses[:, kept].argmin(axis=1)
        info = {
            "dropped": [*state.info.get("dropped", []), *dropped],
            "weakest": weakest(evidence, kept),
        }
        metrics = {"loss": new.metrics["loss"], "models": len(kept)}
        return State(models.arrays, new.info | info, metrics)
