"""IFCA at a site. Its training rounds are those of `shared.averaging`."""

from collections.abc import Iterator, Sequence

import numpy as np

from base.arrays import Array
from data.sites import Rows, Site
from strategies.engine import Given, Inputs, Job, Part, batch_step, declare
from strategies.engine.inputs import Size
from strategies.engine.parallel import in_parallel, site_by_site
from strategies.shared.averaging.site import (
    OFFER,
    OWN,
    ROUND,
    UPDATES,
    Round,
    local_rounds,
    offered,
    search_rows,
)
from strategies.shared.sketch import sketch


@declare(
    "ifca.sketch_gradients",
    Inputs("weights[parameters]", options={"length": Size}),
    own="sketches[classes, length], counts[classes]",
)
@in_parallel
def sketch_gradients(job: Job, site: Site, given: Given) -> Part:
    """Sketch the gradient of the common model, class by class.

    Reveals, for each class, its summed gradient in up to 256 numbers, and its training rows. For a
    small linear model this comes close to the class's mean row.
    """
    groups = [*map(site.holdout[0].take, _by_class(job, site.holdout[0]))]
    gradients = (len(rows) * job.model.objective(given["weights"], rows)[1] for rows in groups)
    sketches = [sketch(gradient, job.settings.seed) for gradient in gradients]
    return Part({"sketches": np.array(sketches), "counts": np.array([*map(len, groups)])})


@declare(
    "ifca.train_and_validate",
    OFFER | ROUND,
    own=f"{OWN}, losses[models], counts[classes], sums[classes, models], products[models, models]",
    sums=UPDATES,
)
@batch_step
def train_and_validate(
    job: Job, sites: Sequence[Site], common: Given, each: Given
) -> Iterator[Part]:
    """Train for a round, and validate every model.

    Reveals what `averaging.train_models` does; each model's training loss; and the validation rows
    of each class, which may be one, with the sums and products of their losses' roots.
    """
    return local_rounds(job, sites, common, each, _validate)


def _validate(job: Job, done: Round) -> dict[str, Array]:
    """Return the fields of `maths.pruning.Evidence`."""
    rows = search_rows(job, done.site)[1]
    roots = np.sqrt([trial.losses for trial in done.offer.trials(job, rows)], dtype=np.float64)
    members, people = _by_class(job, rows), rows.by_person(roots.T)
    return {
        "losses": np.array(done.losses),
        "counts": members.sum(axis=1),
        "sums": members @ roots.T,
        "products": people.T @ people,
    }


@declare("ifca.choose", OFFER, own="losses[models], counts[classes], leads[classes], error")
@batch_step
def choose(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Try every model on the site's rows, so that the server can assign it to a group.

    Reveals each model's loss; the rows of each class; the best model's lead over the runner-up in
    each class, and its standard error.
    """
    offers = offered(common, each)

    def answer(at: int) -> Part:
        rows = sites[at].fitting
        trials = offers[at].trials(job, rows)
        losses = np.array([trial.loss for trial in trials])
        best, second = (trials[j].losses for j in np.argsort(losses, kind="stable")[:2])
        members = _by_class(job, rows)
        counts, leads = members.sum(axis=1), members @ (second - best).astype(np.float64)
        misses = second - best - (leads / np.maximum(counts, 1)) @ members
        misses = rows.by_person(misses)
        error = np.sqrt(misses @ misses / max(len(rows) * (len(rows) - (counts > 0).sum()), 1))
        return Part({"losses": losses, "counts": counts, "leads": leads, "error": error})

    return site_by_site(job, sites, answer)


def _by_class(job: Job, rows: Rows) -> Array:
    """Return a mask of each class's rows. Regression counts as one class."""
    if not job.model.classes:
        return np.ones((1, len(rows)), dtype=bool)
    return np.asarray(rows.y == np.arange(job.model.classes)[:, None])
