"""Fine-tuning on the server."""

from dataclasses import replace

import numpy as np

from base.arrays import Json
from strategies.engine import Fit, Job, Pick, Plan, Request, ask
from strategies.shared.averaging.models import JoinTerms, Models
from strategies.shared.finetuning import site
from strategies.shared.search import rank


def choose_steps(job: Job, models: Models, lr: float) -> Plan[tuple[int, list[Json]]]:
    """Return the steps of the lowest validation loss, and all candidates' losses.

    The models must not have seen validation rows. All sites' rows decide together: one site's
    are too few.
    """
    heads = Pick(models.heads, models.placed().choices)
    request = Request(site.try_tuning, {"trunk": models.trunk}, {"head": heads}, {"lr": lr})
    own = (yield from ask(job, request)).own
    losses = own["rows"] @ own["losses"] / max(own["rows"].sum(), 1)
    evidence = [{"steps": n, "loss": x} for n, x in zip(site.STEPS, losses.tolist(), strict=True)]
    return site.STEPS[rank(losses)[0]], evidence


def fine_tuned(job: Job, fit: Fit, steps: int, lr: float) -> Plan[Fit]:
    """Give each site a model of its own. The groups' models stay, for absent sites and new ones."""
    if not steps:
        return fit
    options = {"steps": steps, "lr": lr}
    request = Request(site.tune, {"trunk": fit.trunk}, {"head": fit.weights}, options)
    replies = yield from ask(job, request)
    common = [np.concatenate([fit.trunk, head]) for head in fit.weights.options]
    index = fit.weights.index.copy()
    index[replies.index] = len(common) + np.arange(len(replies.index))
    return replace(
        fit,
        weights=Pick(np.concatenate([common, replies.own["weights"]]), index),
        trunk=np.empty(0),
        welcome=JoinTerms(len(common), steps, lr)._asdict(),
    )
