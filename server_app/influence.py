"""The words and columns that weigh most in a run's linear models."""

import numpy as np

from data.arrays import Array, Json
from data.features import Category, Text
from data.targets import Classes
from models.linear import Linear
from strategies.method import Outcome

_MOST_GROUPS = 6
_MOST_CLASSES = 20
_MOST = 10


def top_inputs(outcome: Outcome) -> list[Json]:
    """For the mean model of each large group, name what draws it towards each class or end."""
    job, fit, model = outcome.job, outcome.fit, outcome.fit.model
    features, target = job.schema.features, job.schema.target
    # The weights of unscaled inputs cannot be compared, and single pixels say nothing.
    comparable = job.settings.data.standardize and all(x.kind != "image" for x in features)
    if not (
        isinstance(model, Linear)
        and comparable
        and model.inputs > 0
        and model.classes <= _MOST_CLASSES
    ):
        return []
    names = [name for feature in features for name in feature.inputs]
    signed = np.repeat(
        [not isinstance(x, Category | Text) for x in features], [x.width for x in features]
    )
    ends = target.labels if isinstance(target, Classes) else ("lower", "higher")

    def top(weights: Array) -> list[str]:
        sizes = np.where(signed, abs(weights), weights)
        return [
            f"{'high' if weights[at] > 0 else 'low'} {names[at]}" if signed[at] else names[at]
            for at in np.argsort(-sizes, kind="stable")[:_MOST]
            if sizes[at] > sizes.max() / 10 > 0
        ]

    groups = np.zeros(len(job.sites), int) if fit.groups is None else fit.groups
    groups = np.where(fit.weights.index < 0, -1, groups)
    numbers, sizes = np.unique(groups[groups >= 0], return_counts=True)
    rows = []
    for group in sorted(numbers[np.argsort(-sizes, kind="stable")[:_MOST_GROUPS]].tolist()):
        head = fit.weights.options[fit.weights.index[groups == group]].mean(axis=0)
        weights = np.concatenate([fit.trunk, head])[model.places[:, :-1]]
        weights = (
            np.vstack([-weights, weights]) if len(weights) == 1 else weights - weights.mean(axis=0)
        )
        towards = {end: top(own) for end, own in zip(ends, weights, strict=True)}
        if len(ends) == 2 and signed.all():
            del towards[ends[0]]  # it would only mirror the other
        rows.append({"group": None if fit.groups is None else group, "towards": towards})
    return rows
