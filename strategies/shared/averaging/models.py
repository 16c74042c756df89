"""A set of models, and which site uses which."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from base.arrays import Array, Json
from strategies.engine import Fit, Job, Pick, State
from strategies.shared.convergence import levelled

#: The choice of a site that has made none.
NONE = -1


class JoinTerms(NamedTuple):
    """How a new site gets its model: the best of the first `models`, after so many steps."""

    models: int
    steps: int = 0
    rate: float = 0.0
    """The learning rate of those steps."""


@dataclass(frozen=True)
class Models:
    """Several models with a common trunk, and each site's choice among them."""

    trunk: Array
    """The leading weights, which all models share. It may be empty."""
    heads: Array
    """The rest of each model."""
    choices: Array
    """Each site's model, or `NONE`."""

    @classmethod
    def of(cls, state: State) -> Self:
        return cls(state["trunk"], state["heads"], state["choices"])

    @classmethod
    def copies(cls, weights: Array, choices: Array, shared: int = 0) -> Self:
        """Start every group from the same weights."""
        count = max(choices.max(), 0) + 1
        return cls(weights[:shared], np.tile(weights[shared:], (count, 1)), choices)

    @classmethod
    def single(cls, job: Job) -> Self:
        """Return the initial model, chosen by all sites."""
        return cls.copies(job.initial_weights(), np.zeros(len(job.sites), dtype=int))

    @property
    def arrays(self) -> dict[str, Array]:
        """These models as the arrays of a `State`."""
        return dict(vars(self))

    def __len__(self) -> int:
        return len(self.heads)

    def weights(self, model: int) -> Array:
        return np.concatenate([self.trunk, self.heads[model]])

    def only(self, kept: Array) -> Self:
        """Keep these models, in this order. The sites of the others have no choice."""
        numbers = np.full(len(self) + 1, NONE)  # the spare last entry maps NONE to itself
        numbers[kept] = np.arange(len(kept))
        return replace(self, heads=self.heads[kept], choices=numbers[self.choices])

    @property
    def used(self) -> Array:
        """The models that sites have chosen, in the order of their first sites."""
        models, first = np.unique(self.choices[self.choices != NONE], return_index=True)
        return models[np.argsort(first)]

    def placed(self) -> Self:
        """Put the sites that have no choice in the largest group."""
        largest = np.bincount(self.choices[self.choices != NONE], minlength=1).argmax()
        return replace(self, choices=np.where(self.choices == NONE, largest, self.choices))

    def in_use(self) -> Self:
        """Place every site, and keep only the models in use."""
        placed = self.placed()
        return placed.only(placed.used)

    def offer(self, everything: Array | bool = False) -> dict[str, Any]:
        """Return a request's arrays. A site gets its own model, or all if it is to choose."""
        choosing = everything | (self.choices == NONE)
        offered = np.where(choosing[:, None], np.arange(len(self)), self.choices[:, None])
        each = {"heads": Pick(self.heads, offered), "numbers": Pick(np.arange(len(self)), offered)}
        return {"shared": {"trunk": self.trunk}, "each": each}

    def as_fit(self, job: Job, state: State, details: Json) -> Fit:
        """Return these models as a method's result, given the last state of their training."""
        losses, norms = (state.info.get(name, []) for name in ("losses", "norms"))
        noisy = bool(state.info.get("absent") or job.settings.train.batch)
        return Fit(
            job.model,
            Pick(self.heads, self.choices),
            state.round,
            state.converged or levelled(job, losses, norms, noisy),
            groups=self.choices,
            details=details,
            trunk=self.trunk,
            welcome=JoinTerms(len(self))._asdict(),
        )


def clarities(losses: Array) -> list[Json]:
    """Describe each site's choice. Its clarity is 1 - best / next best loss: 0 is a tie."""
    described = []
    for row in losses.tolist():
        best, second = np.argsort(row, kind="stable")[:2].tolist()
        clarity = 1 - row[best] / row[second] if row[second] else 0.0
        described.append({"clarity": clarity, "runner_up": second, "losses": row})
    return described
