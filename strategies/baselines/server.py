"""The baselines on the server."""

from dataclasses import replace

import numpy as np

from base.arrays import Array
from data.schema.targets import SUPERVISED
from models.linear.model import Linear
from strategies.baselines import site
from strategies.baselines.on_summaries import averaged, best_rate
from strategies.engine import Fit, Job, Newcomers, Plan, Request, ask, personal
from strategies.linear.summaries import WARM_ROUNDS, Holdout
from strategies.shared.averaging.models import Models
from strategies.shared.averaging.server import Averaging, Regime, federated_average, run
from strategies.shared.convergence import levelled_alone
from strategies.shared.finetuning.server import fine_tuned
from strategies.shared.method import Method
from strategies.shared.training import ROUNDS

#: A network has converged where the gradient is shorter than this, as in SciPy's L-BFGS-B.
_FLAT = 1e-5


class FedAvg(Method):
    """One model for all sites."""

    name, tasks = "fedavg", SUPERVISED
    _tuned = False

    def fit(self) -> Plan[Fit]:
        job = self.job
        if self.warm_start:  # `auto` has found the pooled model, and a learning rate
            holdout, choices = self.warm_start.holdout(), np.zeros(len(job.sites), int)
            start, lr = (
                Models.copies(holdout.pooled(job), choices),
                best_rate(job, holdout, self._tuned),
            )
            trained = yield from run(
                Averaging(job, start, job.settings.rounds_or(WARM_ROUNDS), Regime(lr))
            )
        else:
            trained = yield from federated_average(job, job.settings.rounds_or(ROUNDS))
        return replace(trained.models.as_fit(job, trained.state, trained.details), groups=None)

    def on_summaries(self, holdout: Holdout) -> Plan[Array]:
        yield from ()
        lr = best_rate(self.job, holdout, self._tuned)
        return averaged(self.job, holdout.whole, holdout.pooled(self.job), lr, self._tuned)


class FineTune(FedAvg):
    """FedAvg, then one round of steps at each site."""

    name = "finetune"
    _tuned = True

    def fit(self) -> Plan[Fit]:
        fit = yield from super().fit()
        steps = self.job.settings.train.steps
        return (yield from fine_tuned(self.job, fit, steps, fit.details["lr"]))


class Local(Method):
    """Each site alone: a linear model to convergence, a network for as many steps as in FedAvg."""

    name, tasks = "local", SUPERVISED
    pools = False

    def fit(self) -> Plan[Fit]:
        return _alone(self.job)

    @staticmethod
    def receive(job: Job, host: Fit) -> Plan[Newcomers]:
        new = (yield from _alone(job)).weights
        rows = np.where(new.index < 0, -1, len(host.weights.options) + new.index)
        return Newcomers(rows, new.options, None, {})


def _alone(job: Job) -> Plan[Fit]:
    exact = isinstance(job.model, Linear)
    rounds = 1 if exact else job.settings.rounds_or(ROUNDS)
    start = {} if exact else {"weights": job.initial_weights()}
    request = Request(site.train_alone, start, {}, {"rounds": rounds, "exact": exact})
    replies = yield from ask(job, request)
    labelled = np.flatnonzero(replies.own["rows"])
    weights = personal(job, replies.index[labelled], replies.own["weights"][labelled])
    converged = replies.own["converged"] if exact else replies.own["gradient_norm"] < _FLAT
    return Fit(job.model, weights, rounds, bool(converged.all()) or levelled_alone(job, replies))
