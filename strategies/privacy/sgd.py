"""DP-SGD with full batches: in each round, one step along the sites' noisy mean gradient."""

from dataclasses import replace

import numpy as np

from data.schema.tensors import Image
from models.torch.network import Network
from strategies.engine import Fit, Job, Phase, Plan, Replies, Request, State, common
from strategies.privacy import site
from strategies.privacy.releases import PrivateMethod, asking, positive, received, released, scaled
from strategies.shared.training import ROUNDS

#: The shares of the budget for the columns' scales or, with images alone, for the count of people.
_SCALES, _COUNT = 0.1, 0.01
#: For gradients of length 1. Tuned.
_RATE, _MOMENTUM = 2.5, 0.8


class PrivateFedAvg(PrivateMethod):
    name = "fedavg"

    def release(self) -> Plan[tuple[Job, Fit]]:
        job = self.job
        if job.model.classes and all(isinstance(x, Image) for x in job.schema.features):
            sums, noise = yield from released(job, site.count, share := _COUNT, 1)
            people = int(np.ceil(positive(sums.sum(), noise * len(sums) ** 0.5)))
            counted = {"rows": people, "sites": len(job.sites)}
            job = replace(job, schema=job.schema.model_copy(update=counted))
        else:
            job = (yield from scaled(job, share := _SCALES, self.federation)).job
        rounds = job.settings.rounds_or(ROUNDS)
        state = yield _Descent(job, rounds, (1 - share) / rounds)
        # The budget is spent, so there is nothing to wait for.
        return job, Fit(job.model, common(job, state["weights"]), rounds, converged=True)


class _Descent(Phase):
    def __init__(self, job: Job, rounds: int, share: float) -> None:
        super().__init__(job, rounds)
        self._share = share

    def begin(self) -> State:
        weights = self.job.initial_weights()
        return State({"weights": weights, "velocity": np.zeros(len(weights))})

    def request(self, state: State) -> Request:
        job, weights = self.job, state["weights"]
        return asking(job, site.gradients, self._share, len(weights), weights=weights)

    def update(self, state: State, replies: Replies) -> State:
        model, settings, weights = self.job.model, self.job.settings, state["weights"]
        people = self.job.schema.rows * len(replies.index) / len(self.job.sites)
        sums, clip = received(self.job, self._share, replies).sums, settings.privacy.clip
        gradient = clip * sums.sum(axis=0) / people + 2 * model.ridge * model.penalised * weights
        if isinstance(model, Network):  # or the noise would move buffers and frozen layers
            gradient *= model.penalised
        velocity = _MOMENTUM * state["velocity"] + gradient
        rate = _RATE / clip if settings.train.lr == "auto" else settings.train.lr
        # A rate that falls to 0 lets the last rounds' noise average out.
        step = rate * (1 - state.round / self.rounds) * velocity
        return State({"weights": (weights - step).astype(weights.dtype), "velocity": velocity})
