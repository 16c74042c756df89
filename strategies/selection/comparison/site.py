"""Pairing two models' losses row by row, which only the site can do."""

from collections.abc import Sequence

import numpy as np

from base.arrays import Array, dots
from data.schema.splits import Use
from data.sites import Rows, Site
from models.base import Model, Trainable
from models.linear.model import Linear
from models.linear.solving import solve_alone
from models.registry import AnyModel
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Amount, Count
from strategies.linear.folds import FOLDS, in_folds
from strategies.linear.model import linear
from strategies.selection.comparison.maths import Paired
from strategies.shared.scoring import offered

#: Outputs are equal within this share of their spread, or within so many units in the last place.
_EQUAL, _ULPS = 1e-5, 100
_SUMS = len(Paired._fields)


@declare(
    "comparison.contrast",
    Inputs(
        "*/trunk[...]",
        "*/weights[...], */fitted",
        {"*/model": AnyModel, "labels": list[str], "methods": Count},
    ),
    own=f"paired[methods, {_SUMS}]",
)
def contrast(job: Job, site: Site, given: Given) -> Part:
    """Pair each method with `local`, which is offered first.

    Reveals, on the test rows: their number and weight; their loss under each model and under none;
    and for each method, its predictions' distance from `local`'s, with the sums of squares and
    products of that and its gain.
    """
    rows = site.rows(Use.TEST)
    alone, *others = (_outputs(rows, *offered(given, label)) for label in given["labels"])
    return Part({"paired": _paired(job, site, site.fitting, rows, alone, others)})


@declare(
    "comparison.contrast_folds",
    Inputs(each="weights[folds, methods, parameters]", options={"ridge": Amount, "methods": Count}),
    own=f"paired[{FOLDS}, methods, {_SUMS}], own_noise[methods]",
)
def contrast_folds(job: Job, site: Site, given: Given) -> Part:
    """Pair each method's model of a fold with the one that the site fits to its other folds.

    Reveals what `comparison.contrast` does, for each of four folds of all rows, test rows included;
    and how much each method's predictions vary between the folds.
    """
    model, paired, models = linear(job), [], []
    ridged, own = model.model_copy(update={"ridge": given["ridge"]}), job.initial_weights()
    for chosen, fitted in zip(np.eye(FOLDS, dtype=bool), given["weights"], strict=True):
        held, training = in_folds(site, chosen), in_folds(site, ~chosen)
        own = solve_alone(ridged, training, own if len(training) else job.initial_weights())[0]
        alone, *others = (_outputs(held, model, weights) for weights in (own, *fitted))
        paired.append(_paired(job, site, training, held, alone, others))
        models.append([own, *fitted])
    # Models are (methods, folds), and a shift of all outputs may be one that the loss ignores.
    outputs = np.array(
        [[model.outputs(w, site.fitting.x) for w in x] for x in np.swapaxes(models, 0, 1)]
    )
    first, *noise = np.square(outputs - outputs.mean(axis=1, keepdims=True)).sum(axis=(1, 2, 3))
    own_noise = np.minimum(noise, first) / (first or 1)
    return Part({"paired": np.array(paired), "own_noise": own_noise})


def _outputs(rows: Rows, model: Model, weights: Array | None) -> Array | None:
    if weights is None or not len(rows):
        return None
    assert isinstance(model, Trainable)
    # A linear model that is compared with one on rules does not take those.
    x = rows.x[:, : model.inputs] if isinstance(model, Linear) else rows.x
    return model.outputs(weights, x).astype(float)


def _paired(
    job: Job,
    site: Site,
    training: Rows,
    rows: Rows,
    alone: Array | None,
    others: Sequence[Array | None],
) -> Array:
    """Return the fields of `Paired` for each of the other models' outputs on these rows."""
    sums = np.zeros((len(others), _SUMS))
    for at, other in enumerate(others):
        if alone is not None and other is not None:
            sums[at] = paired_sums(job.model, site, training, rows, alone, other)
    return sums


def paired_sums(
    model: Trainable, site: Site, training: Rows, rows: Rows, alone: Array, other: Array
) -> Array:
    """Return the fields of `Paired` for two models' outputs on these rows."""
    family, other = model.family, alone if _equal(alone, other) else other

    def losses(outputs: Array) -> Array:
        return family.errors(outputs, rows.y, site.target, rows.weights)

    def gradient(outputs: Array) -> Array:
        return family.gradient(outputs, family.response(rows.y, outputs), rows.weights)

    seen = training if len(training) else rows
    response = family.steadied(family.response(seen.y, np.empty((len(seen), alone.shape[1]))))
    null = losses(np.broadcast_to(family.link(response.mean(axis=0)), alone.shape)).sum()
    own, theirs = losses(alone), losses(other)
    # This is a symmetric Bregman divergence, from which the outcomes cancel.
    distances = (
        family.unit(site.target) * dots(gradient(alone) - gradient(other), alone - other) / 2
    )
    each = rows.by_person(np.column_stack([own - theirs, distances]))
    totals = len(each), rows.weights.sum(), own.sum(), theirs.sum(), null, each[:, 1].sum()
    return np.append(totals, (each.T @ each)[np.triu_indices(2)])


def _equal(first: Array, second: Array) -> bool:
    """Whether two models' outputs differ only by rounding, which could otherwise get a verdict."""
    slack = _EQUAL * first.std() + _ULPS * float(np.finfo(np.float32).eps) * abs(first).max()
    return bool(abs(first - second).max() <= slack)
