"""A model for a site that took no part, from a run that has a few common ones."""

import numpy as np

from base.errors import FedkinError
from data.sites import Site
from strategies.engine import Fit, Given, Inputs, Job, Newcomers, Part, Plan, Request, ask, declare
from strategies.engine.inputs import Amount, Count
from strategies.shared.averaging.models import JoinTerms, clarities
from strategies.shared.finetuning.site import fine_tune


def choose_among(job: Job, host: Fit) -> Plan[Newcomers]:
    """Do what the run's sites did last: take the model of the lowest loss, and perhaps tune it."""
    if host.welcome is None:
        raise FedkinError(
            "The strategy gives no model to a site that took no part. Unset data.test-sites."
        )
    terms, options = JoinTerms(**host.welcome), host.weights.options
    shared = {"trunk": host.trunk, "heads": options[: terms.models]}
    # A newcomer that has no labelled rows joins the largest group.
    usual = 0 if host.groups is None else np.bincount(host.groups[host.groups >= 0]).argmax()
    tuning = {"steps": terms.steps, "lr": terms.rate, "usual": int(usual)}
    request = Request(choose_model, shared, options=tuning, attendance="all")
    own = (yield from ask(job, request)).own
    details = {
        site: {"placed_by": "rows" if rows else None}
        | (clarities(losses[None])[0] if rows and terms.models > 1 else {})
        for site, rows, losses in zip(job.sites, own["rows"], own["losses"], strict=True)
    }
    groups = None if host.groups is None else own["choice"]
    if not terms.steps:
        return Newcomers(own["choice"], options[:0], groups, details)
    return Newcomers(len(options) + np.arange(len(job.sites)), own["weights"], groups, details)


@declare(
    "newcomers.choose_model",
    Inputs(
        "trunk[trunk], heads[models, head]", options={"steps": Count, "lr": Amount, "usual": Count}
    ),
    own="losses[heads], choice, rows, weights[parameters] if steps",
)
def choose_model(job: Job, site: Site, given: Given) -> Part:
    """Reveals each model's loss, the best one, the row count, and any fine-tuned model."""
    rows, heads = site.fitting, given["heads"]
    models = [np.concatenate([given["trunk"], head], dtype=heads.dtype) for head in heads]
    losses = np.array([trial.loss for trial in job.model.trials(models, rows)])
    choice = int(losses.argmin()) if len(rows) else given["usual"]
    own = {"losses": losses, "choice": choice, "rows": len(rows)}
    if not np.isfinite(losses).all():
        raise FedkinError(f"the loss on {site.table.origin} overflows. Look for huge values in it.")
    if not given["steps"]:
        return Part(own)
    tuned = fine_tune(job, site, models[choice], given["steps"], given["lr"])
    return Part(own | {"weights": tuned})
