"""Fine-tuning on the server."""

from dataclasses import replace

import numpy as np

from base.arrays import Json
from strategies.engine.contract import Fit, Job, Pick, Plan, Request, Welcome, ask
from strategies.shared.averaging.models import Models
from strategies.shared.finetuning import site


def choose_steps(job: Job, models: Models, rate: float) -> Plan[tuple[int, list[Json]]]:
    """Return the steps of the lowest validation loss, and all candidates' losses.

    The models must not have seen validation rows. All sites' rows decide together: one site's
    are too few.
    """
    request = Request(
        site.try_tuning,
        shared={"trunk": models.trunk},
        each={"head": Pick(models.heads, models.placed().choices)},
        options={"rate": rate},
        own={"losses": (len(site.STEPS),), "rows": ()},
    )
    own = (yield from ask(job, request)).own
    losses = own["rows"] @ own["losses"] / max(own["rows"].sum(), 1)
    evidence = [{"steps": n, "loss": x} for n, x in zip(site.STEPS, losses.tolist(), strict=True)]
    return site.STEPS[int(losses.argmin())], evidence


def fine_tuned(job: Job, fit: Fit, steps: int, rate: float) -> Plan[Fit]:
    """Give each site a model of its own. The groups' models stay, for absent sites and new ones."""
    if not steps:
        return fit
    request = Request(
        site.tune,
        shared={"trunk": fit.trunk},
        each={"head": fit.weights},
        options={"steps": steps, "rate": rate},
        own={"weights": (job.model.size,)},
    )
    replies = yield from ask(job, request)
    common = [np.concatenate([fit.trunk, head]) for head in fit.weights.options]
    index = fit.weights.index.copy()
    index[replies.index] = len(common) + np.arange(len(replies.index))
    return replace(
        fit,
        weights=Pick(np.concatenate([common, replies.own["weights"]]), index),
        trunk=np.empty(0),
        welcome=Welcome(len(common), steps, rate)._asdict(),
    )
