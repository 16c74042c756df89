"""FedAvg and fine-tuning as the server can work them out on quadratics: plain full-batch steps."""

import numpy as np

from base.arrays import Array
from strategies.engine import Job
from strategies.linear.quadratics import Quadratic
from strategies.linear.summaries import WARM_ROUNDS, Holdout
from strategies.shared.search import rank
from strategies.shared.training import learning_rates


def averaged(job: Job, sites: Quadratic, start: Array, lr: float | Array, tuned: bool) -> Array:
    """Return each site's weights after FedAvg from `start` and, if `tuned`, a round of its own.

    Several learning rates, of shape (rates, 1, 1), give weights for each.
    """
    objectives = sites.ridged(job.model.ridge * job.model.penalised).per_row()
    # A site halves a learning rate at which its steps would diverge.
    steepest = np.linalg.eigvalsh(objectives.hessian)[:, -1:]
    rates = lr / 2 ** np.ceil(np.log2(np.maximum(lr * steepest / 2, 1)))
    shares, models = sites.rows / max(sites.rows.sum(), 1), np.tile(start, rates.shape)
    for _ in range(job.settings.rounds_or(WARM_ROUNDS) + 1):
        models[:] = common = start + shares[None] @ (models - start)
        for _ in range(job.settings.train.steps):
            models -= rates * objectives.gradients(models)
    return models if tuned else np.tile(common, (len(shares), 1))


def best_rate(job: Job, holdout: Holdout, tuned: bool) -> float:
    rates, start = learning_rates(job), holdout.pooled(job, training=True)
    fits = averaged(job, holdout.training, start, np.reshape(rates, (-1, 1, 1)), tuned)
    return rates[rank([abs(holdout.validation.at(models).sum()) for models in fits], 1e-6)[0]]
