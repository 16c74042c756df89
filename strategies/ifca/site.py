"""IFCA at a site. Its training rounds are those of `strategies.shared.averaging`."""

from collections.abc import Iterator, Sequence

import numpy as np

from base.arrays import Array
from data.sites import Rows, Site
from strategies.engine.contract import Job, Part
from strategies.engine.parallel import site_by_site
from strategies.engine.steps import Given, batch_step, declare
from strategies.shared.averaging.site import Turn, menus, searching, take_turns
from strategies.shared.sketch import sketch


@declare("ifca.sketch_gradients")
@batch_step
def sketch_gradients(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Sketch each class's summed gradient."""

    def answer(at: int) -> Part:
        rows = sites[at].holdout[0]
        groups = [rows.take(members) for members in _by_class(job, rows)]
        gradients = (len(own) * job.model.objective(common["weights"], own)[1] for own in groups)
        sketches = [sketch(gradient, job.settings.seed) for gradient in gradients]
        return Part({"sketches": np.array(sketches), "counts": np.array([*map(len, groups)])})

    return site_by_site(job, sites, answer)


@declare("ifca.train_and_validate")
@batch_step
def train_and_validate(
    job: Job, sites: Sequence[Site], common: Given, each: Given
) -> Iterator[Part]:
    return take_turns(job, sites, common, each, _validate)


def _validate(job: Job, turn: Turn) -> dict[str, Array]:
    """Return the fields of `maths.pruning.Evidence`."""
    rows = searching(job, turn.site)[1]
    roots = np.sqrt([trial.losses for trial in turn.menu.trials(job, rows)], dtype=np.float64)
    members = _by_class(job, rows)
    return {
        "losses": np.array(turn.losses),
        "counts": members.sum(axis=1),
        "sums": members @ roots.T,
        "products": roots @ roots.T,
    }


@declare("ifca.choose")
@batch_step
def choose(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Report each model's loss, and the best one's lead as `maths.clarity.spread` needs it."""
    offered = menus(common, each)

    def answer(at: int) -> Part:
        rows = sites[at].fitting
        trials = offered[at].trials(job, rows)
        losses = np.array([trial.loss for trial in trials])
        best, second = (trials[j].losses for j in np.argsort(losses, kind="stable")[:2])
        members = _by_class(job, rows)
        counts, leads = members.sum(axis=1), members @ (second - best).astype(np.float64)
        misses = second - best - (leads / np.maximum(counts, 1)) @ members
        error = np.sqrt(misses @ misses / max(len(rows) * (len(rows) - (counts > 0).sum()), 1))
        return Part({"losses": losses, "counts": counts, "leads": leads, "error": float(error)})

    return site_by_site(job, sites, answer)


def _by_class(job: Job, rows: Rows) -> Array:
    """Return a mask of each class's rows. Regression counts as one class."""
    if not job.model.classes:
        return np.ones((1, len(rows)), dtype=bool)
    return np.asarray(rows.y == np.arange(job.model.classes)[:, None])
