"""The search for groups on quadratics. Each group's model is solved, in place of trained."""

from dataclasses import replace

import numpy as np

from base.arrays import Array, group_sums, solve_each
from strategies.engine import Job
from strategies.ifca.maths.grouping import first_groups
from strategies.ifca.maths.pruning import Centred, Verdict, prune, weakest
from strategies.ifca.server.search import Found, bounds, is_crowded, sizes_to_try, split_by_shares
from strategies.linear.quadratics import Quadratic
from strategies.linear.summaries import Holdout, paired
from strategies.shared.averaging.models import NONE, Models
from strategies.shared.averaging.site import UNSEEN

#: So many rows like all others' draw a small group's model to the pooled one. Rule of thumb.
_PRIOR_ROWS = 1.0
#: Rounds of choosing and solving before any model is judged, and the most in all. Budgets.
_WARM_UP, _ROUNDS = 2, 60
#: The share of the models that a round keeps at least. Tuned.
_KEPT = 0.8


def search(job: Job, holdout: Holdout) -> Found:
    """Cut the sites into too many groups by their own models, and prune these."""
    if job.settings.ifca.clusters == 1 or len(job.sites) == 1:
        return Found(_refitted(job, holdout, np.zeros(len(job.sites), int)))
    labelled, offsets = holdout.training.rows > 0, _class_shares(job, holdout.counts)
    training, validation = (
        x.shifted(offsets)[labelled] for x in (holdout.training, holdout.validation)
    )
    pooled = replace(holdout, training=training, validation=validation).pooled(job, training=True)
    own = _solved(job, training, np.arange(labelled.sum()), pooled) - pooled
    # Models are compared by their outputs, so that the inputs' units do not matter.
    sizes, axes = np.linalg.eigh(training.sum().hessian)
    points = (own @ axes * np.maximum(sizes, 0) ** 0.5)[:, None]
    for models in sizes_to_try(job):
        choices = first_groups(points, np.ones((len(own), 1)), models)
        found = _pruned(job, training, validation, choices, pooled)
        if not found.crowded:
            break
    choices = np.full(len(job.sites), NONE)
    choices[labelled] = found.models.choices
    found = found._replace(models=replace(found.models, choices=choices))
    found = split_by_shares(job, found, holdout.counts)
    return found._replace(models=_refitted(job, holdout, found.models.choices))


def _refitted(job: Job, holdout: Holdout, choices: Array) -> Models:
    """Solve each group's model on all its rows. A site without a group chooses one first."""
    whole, pooled, placed = holdout.whole, holdout.pooled(job), choices != NONE
    choices = choices.copy()
    choices[placed] = np.unique(choices[placed], return_inverse=True)[1]
    heads = _solved(job, whole[placed], choices[placed], pooled, prior_rows=1e-6)
    late = ~placed & (whole.rows > 0)
    choices[late] = _losses(whole[late], heads).argmin(axis=1)
    return Models(np.empty(0), heads, choices)


def _pruned(
    job: Job, training: Quadratic, validation: Quadratic, choices: Array, pooled: Array
) -> Found:
    """Alternate solving the models and choosing among them, and drop those that are not needed."""
    tried, dropped, least_needed = choices.max() + 1, list[Verdict](), None
    for round in range(_ROUNDS):
        heads = _solved(job, training, choices, pooled)
        losses, kept = _losses(training, heads), list(range(len(heads)))
        if round >= _WARM_UP:
            each = np.broadcast_to(heads, (len(losses), *heads.shape))
            sums, covariances = paired(job, validation, each, losses.argmin(axis=1))
            evidence = Centred(losses, validation.rows[:, None], sums[:, None], covariances)
            # Few at a time, so that the models left are solved again before they are judged.
            limits = np.maximum(bounds(job, tried), int(_KEPT * len(heads)))
            kept, verdicts = prune(evidence, *limits)
            dropped += verdicts
            least_needed = weakest(evidence, kept)
        used, after = np.unique(losses[:, kept].argmin(axis=1), return_inverse=True)
        same = len(used) == len(heads) and (after == choices).all()
        heads, choices = heads[kept][used], after
        if same and round >= _WARM_UP:
            break
    models = Models(np.empty(0), heads, choices)
    crowded = is_crowded(job, models, tried)
    return Found(models, len(heads) + len(dropped), dropped, least_needed, crowded)


def _solved(
    job: Job, sites: Quadratic, groups: Array, pooled: Array, prior_rows: float = _PRIOR_ROWS
) -> Array:
    """Return each group's model, by one Newton step from the pooled one."""
    totals = Quadratic(*(group_sums(x, groups) for x in vars(sites).values()))
    totals = totals.ridged(job.model.ridge * job.model.penalised)
    typical = totals.sum().per_row().hessian
    diagonal = np.where(typical.diagonal() > 0, typical.diagonal(), 1)
    hessians = totals.hessian + prior_rows * typical + 1e-7 * np.diag(diagonal)
    return pooled - solve_each(hessians, totals.gradients(pooled))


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
