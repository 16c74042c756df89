"""The search for groups on quadratics. Each group's model is solved, in place of trained."""

from dataclasses import replace

import numpy as np

from base.arrays import Array
from strategies.engine import Job, State
from strategies.ifca.maths.grouping import first_groups
from strategies.ifca.maths.pruning import Centred, Evidence, Verdict, prune, weakest
from strategies.ifca.server.search import Found, bounds, is_crowded, sizes_to_try, split_by_shares
from strategies.linear.quadratics import Quadratic
from strategies.linear.summaries import Holdout, paired
from strategies.shared.averaging.models import NONE, Models
from strategies.shared.averaging.server import Trained
from strategies.shared.averaging.site import UNSEEN

#: So many rows like all others' draw a small group's model to the pooled one. Rule of thumb.
_PRIOR_ROWS = 1.0
#: Rounds of choosing and solving before any model is judged, and the most in all. Budgets.
_WARM_UP, _ROUNDS = 2, 60
#: The share of the models that a round keeps at least. Tuned.
_KEPT = 0.8


def search(job: Job, holdout: Holdout) -> Found:
    """Cut the sites into too many groups by their own models, and prune these."""
    labelled, offsets = holdout.training.rows > 0, _class_shares(job, holdout.counts)
    training, validation = (
        x.shifted(offsets)[labelled] for x in (holdout.training, holdout.validation)
    )
    blind = replace(holdout, training=training, validation=validation)
    pooled = blind.pooled(job, training=True)
    own = _solved(job, training, np.arange(labelled.sum()), pooled) - pooled
    # Models are compared by their outputs, so that the inputs' units do not matter.
    sizes, axes = np.linalg.eigh(training.sum().hessian)
    points = (own @ axes * np.maximum(sizes, 0) ** 0.5)[:, None]
    for models in sizes_to_try(job):
        found = _pruned(job, blind, first_groups(points, np.ones((len(own), 1)), models), pooled)
        if not found.crowded:
            break
    choices = np.full(len(job.sites), NONE)
    choices[labelled] = found.trained.models.choices
    found = split_by_shares(
        job, found.holding(replace(found.trained.models, choices=choices)), holdout.counts
    )
    return found.holding(refitted(job, holdout, found.trained.models.choices))


def refitted(job: Job, holdout: Holdout, choices: Array) -> Models:
    """Solve each group's model on all its rows. A site without a group chooses one first."""
    whole, pooled, placed = holdout.whole, holdout.pooled(job), choices != NONE
    choices = choices.copy()
    choices[placed] = np.unique(choices[placed], return_inverse=True)[1]
    heads = _solved(job, whole[placed], choices[placed], pooled, prior_rows=1e-6)
    late = ~placed & (whole.rows > 0)
    choices[late] = _losses(whole[late], heads).argmin(axis=1)
    return Models(np.empty(0), heads, choices)


def _pruned(job: Job, holdout: Holdout, choices: Array, pooled: Array) -> Found:
    tried, dropped, least_needed = choices.max() + 1, list[Verdict](), None
    for round in range(_ROUNDS):
        heads = _solved(job, holdout.training, choices, pooled)
        losses, kept = _losses(holdout.training, heads), list(range(len(heads)))
        if round >= _WARM_UP:
            evidence = _evidence(job, holdout.validation, heads, losses)
            # Few at a time, so that the models left are solved again before they are judged.
            (most, least), left = bounds(job, tried), int(_KEPT * len(heads))
            kept, verdicts = prune(evidence, max(most, left), max(least, left))
            dropped += verdicts
            least_needed = weakest(evidence, kept) if len(kept) > 1 else None
        used, after = np.unique(losses[:, kept].argmin(axis=1), return_inverse=True)
        same = len(used) == len(heads) and (after == choices).all()
        heads, choices = heads[kept][used], after
        if same and round >= _WARM_UP:
            break
    trained = Trained(State(dict(vars(Models(np.empty(0), heads, choices)))), 0, [])
    crowded = is_crowded(job, trained.models, tried)
    return Found(trained, len(heads) + len(dropped), dropped, least_needed, crowded)


def _evidence(job: Job, validation: Quadratic, heads: Array, losses: Array) -> Evidence:
    models = np.broadcast_to(heads, (len(losses), *heads.shape))
    sums, covariances = paired(job, validation, models, losses.argmin(axis=1))
    return Centred(losses, validation.rows[:, None], sums[:, None], covariances)


def _solved(
    job: Job, sites: Quadratic, groups: Array, pooled: Array, prior_rows: float = _PRIOR_ROWS
) -> Array:
    def grouped(array: Array) -> Array:
        totals = np.zeros((groups.max() + 1, *array.shape[1:]))
        np.add.at(totals, groups, array)
        return totals

    totals = Quadratic(*map(grouped, vars(sites).values())).ridged(
        job.model.ridge * job.model.penalised
    )
    typical = totals.sum().per_row().hessian
    diagonal = np.where(typical.diagonal() > 0, typical.diagonal(), 1)
    hessians = totals.hessian + prior_rows * typical + 1e-7 * np.diag(diagonal)
    return np.asarray(
        pooled - np.linalg.solve(hessians, totals.gradients(pooled)[..., None])[..., 0]
    )


def _losses(sites: Quadratic, heads: Array) -> Array:
    """Return each site's loss under each model, of shape (sites, models)."""
    return np.column_stack([sites.at(head) for head in heads])


def _class_shares(job: Job, counts: Array) -> Array:
    """Return the offsets that take each site's class shares as given, as the other search does."""
    offsets, columns = np.zeros((len(counts), job.model.size)), job.model.columns
    if job.model.classes:
        logs = np.log(counts + UNSEEN)
        offsets[:, -columns:] = np.diff(logs) if columns == 1 else logs
    return offsets
