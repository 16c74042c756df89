"""Pairing two models' losses row by row, which only the site can do."""

from typing import NamedTuple

import numpy as np

from base.arrays import Array
from data.schema.moments import Moments
from data.schema.splits import Use
from data.sites import Rows, Site
from models.base import Model, Trainable
from models.linear.model import Linear
from models.registry import AnyModel
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Count
from strategies.selection.comparison.maths import p_value
from strategies.shared.scoring import offered

#: A new row's residual may be so many times the largest seen. Tuned, on skewed noise.
_UNSEEN = 3
#: Outputs are equal within this share of their spread, or within so many units in the last place.
_EQUAL, _ULPS = 1e-5, 100


class _Tested(NamedTuple):
    outputs: Array
    losses: Array
    by_class: Array
    """Each row's loss, had it been of each class."""


@declare(
    "comparison.contrast",
    Inputs(
        "*/trunk[...]",
        "*/weights[...], */fitted",
        {"*/model": AnyModel, "labels": list[str], "methods": Count, "fits": Count},
    ),
    own="gains[methods, 3], p[methods, 2], squares[fits], alone, one_class",
)
def contrast(job: Job, site: Site, given: Given) -> Part:
    """Reveals, on the test rows: the moments of each method's gain over `local`, which is offered
    first, and its p-values for helped and hurt; the spread of each fit's losses; the loss under
    `local`; and whether all have one class, or no event.
    """
    rows = site.rows(Use.TEST)
    alone, *others = (_tested(site, *offered(given, label)) for label in given["labels"])
    gains, p = np.zeros((len(others), 3)), np.ones((len(others), 2))
    others = [alone if alone and x and _equal(alone.outputs, x.outputs) else x for x in others]
    for at, other in enumerate(others):
        if alone and other:
            gains[at] = Moments.of(_of_people(rows, alone.losses - other.losses))
            p[at] = _p_of_beating(rows, other, alone), _p_of_beating(rows, alone, other)
    losses = [
        Moments.of(_of_people(rows, x.losses) if x else np.empty(0)) for x in (alone, *others)
    ]
    one_class = bool(job.model.classes) and len(np.unique(rows.y)) == 1
    if job.schema.events:  # nor do a few rows without events say much
        one_class = not rows.y[:, 0].any()
    own = {"gains": gains, "p": p, "squares": np.array([x.squares for x in losses])}
    return Part({**own, "alone": losses[0].mean, "one_class": one_class})


def _tested(site: Site, model: Model, weights: Array | None) -> _Tested | None:
    rows = site.rows(Use.TEST)
    if weights is None or not len(rows):
        return None
    assert isinstance(model, Trainable)
    # A linear model that is compared with one on rules does not take those.
    x = rows.x[:, : model.inputs] if isinstance(model, Linear) else rows.x
    outputs, labels = model.outputs(weights, x), range(model.classes)
    targets = rows.y, *(np.full(len(rows), label) for label in labels)
    terms = site.target, rows.weights / rows.weights.mean()
    losses = np.array([model.family.errors(outputs, y, *terms) for y in targets], float)
    return _Tested(outputs, losses[0], losses[1:])


def _of_people(rows: Rows, losses: Array) -> Array:
    """Return a value for each person. These have the rows' mean, and its cluster-robust error."""
    if rows.person is None and rows.weight is None:
        return losses
    shares, mean = rows.by_person(rows.weights / rows.weights.mean()), losses.mean()
    return np.asarray(mean + (rows.by_person(losses) - shares * mean) / shares.mean())


def _equal(first: Array, second: Array) -> bool:
    """Whether two models' outputs differ only by rounding, which could otherwise get a verdict."""
    if first.shape != second.shape:
        return False
    unit = max(float(np.finfo(x.dtype).eps) for x in (first, second))
    slack = _EQUAL * first.std() + _ULPS * unit * abs(first).max()
    return bool(abs(first - second).max() <= slack)


def _p_of_beating(rows: Rows, one: _Tested, rival: _Tested) -> float:
    """Return the p-value for `one` having the lower loss.

    The test allows for the worst row that could come: one of another class, or one that lies far
    out on the rival's side.
    """
    if len(one.by_class):
        worst = (one.by_class - rival.by_class).max()
    else:
        residuals, rivals = np.sqrt(one.losses), np.sqrt(rival.losses)
        far, apart = _UNSEEN * residuals.max(), np.sqrt(np.mean((residuals - rivals) ** 2))
        worst = far**2 - max(far - apart, 0) ** 2
    return p_value(_of_people(rows, rival.losses - one.losses), float(worst))
