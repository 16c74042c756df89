"""Cross-validating whole fits at the sites: `auto`'s candidates, or one method's settings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError
from data.schema.splits import Use
from data.sites import Site
from strategies.engine import Fit, Given, Inputs, Job, Part, Plan, Request, ask, declare, together
from strategies.engine.federation import Federation
from strategies.engine.inputs import Count
from strategies.shared.method import Method
from strategies.shared.scoring import SCORED, held_out_errors, offer, offered
from strategies.shared.search import evidence, rank
from strategies.shared.training import SAME_LOSS

#: A site with so many validation rows counts half as much as a large one. Rule of thumb.
_FEW = 3


class Validated(NamedTuple):
    losses: Array
    """Each candidate's, as the headline score."""
    folds: int
    rows: int


def cross_validate(
    federation: Federation, job: Job, candidates: Sequence[tuple[type[Method], Json]], folds: int
) -> Plan[Validated | None]:
    """Fit each method under its settings, side by side. Return None if no fold has rows.

    All sites' rows make one choice together: a site's own would mostly choose noise.
    """
    sizes = (yield from ask(job, Request(count_rows, options={"folds": folds}))).own["rows"]
    if not (usable := np.flatnonzero(sizes.sum(axis=0).all(axis=1)).tolist()):
        return None

    def on_fold(kind: type[Method], settings: Json, fold: int) -> Plan[Array]:
        varied = job.varied({"settings": settings, "fold": fold})
        fit = yield from kind(replace(federation, muted=True), varied).fit()
        replies = yield from ask(varied, Request(validate, **offer(fit)))
        return np.array([replies.over(name, np.zeros(len(job.sites))) for name in ("loss", "rows")])

    plans = [on_fold(*candidate, fold) for candidate in candidates for fold in usable]
    ends = yield from together(job, "cross-validate", plans)
    totals, rows = np.reshape(ends, (-1, len(usable), 2, len(job.sites))).sum(axis=1).swapaxes(0, 1)
    # A site that missed an exchange must not flatter the candidates that it did not score.
    counts = np.where((rows == rows[0]).all(axis=0), rows[0], 0)
    if not counts.any():
        raise FedkinError("No site answered for all candidates of the cross-validation. Run again.")
    scores = job.model.family.as_headline(totals / np.maximum(counts, 1))
    losses = np.average(scores, axis=1, weights=counts / (counts + _FEW))
    return Validated(losses, len(usable), int(counts.sum()))


def tuned(method: Method, key: str, values: Sequence[Any]) -> Plan[Fit]:
    """Fit with the value that validation rows favour for the setting `key`; else with the first."""
    federation, job, kind = method.federation, method.job, type(method)
    found = yield from cross_validate(federation, job, [(kind, {key: x}) for x in values], 1)
    if found is None:
        method.warn(f"Too few labelled rows are left to choose {key} by, so it is {values[0]}.")
    losses, name = found.losses.tolist() if found else [], key.rpartition(".")[2]
    best = rank(losses, SAME_LOSS)[0] if found else 0
    fit = yield from kind(federation, job.varied({"settings": {key: values[best]}})).fit()
    rows = [{name: x, "validation_loss": loss} for x, loss in zip(values, losses, strict=False)]
    reading = f"The values of {key}. The lowest validation loss wins."
    said = evidence(rows, best, f"{key}={values[best]}", reading, by="validation_loss")
    return replace(fit, details=fit.details | said)


@declare("auto.count_rows", Inputs(options={"folds": Count}), own="rows[folds, 2]")
def count_rows(job: Job, site: Site, given: Given) -> Part:
    """Reveals, for each fold, the labelled rows that a search would train on, and the fold's."""
    folds = (job.varied({"settings": {}, "fold": fold}) for fold in range(given["folds"]))
    views = [site.under(fold.schema) for fold in folds]
    return Part({"rows": np.array([[len(x.holdout[0]), len(x.rows(Use.TEST))] for x in views])})


@declare("auto.validate", SCORED, own="loss, rows")
def validate(job: Job, site: Site, given: Given) -> Part:
    """Score a candidate on a fold. A site without a model is scored with the initial weights.

    Reveals each candidate's summed loss on each fold, which may be one row, and the fold's count.
    """
    model, weights = offered(given)
    errors = held_out_errors(site, model, job.initial_weights() if weights is None else weights)
    return Part({"loss": errors.sum(), "rows": len(errors)})
