"""The words, columns and rules that weigh most in a run's linear models."""

import numpy as np

from data.schema.rules import in_words
from data.schema.salience import has_sign, strongest
from data.schema.targets import Classes, Quantity
from models.linear.model import Linear
from server_app.result import RuleResult, TopInputs
from strategies.shared.method import Outcome

#: The most that are described.
_GROUPS, _CLASSES = 6, 20


def top_inputs(outcome: Outcome) -> list[TopInputs]:
    """For the mean model of each large group, name what draws it towards each class or end."""
    job, fit, model = outcome.job, outcome.fit, outcome.fit.model
    features, target = job.schema.features, job.schema.target
    # The weights of unscaled inputs cannot be compared, and single pixels say nothing.
    comparable = job.settings.data.standardize and all(x.kind != "image" for x in features)
    if (
        not (isinstance(model, Linear) and comparable and model.inputs)
        or job.schema.rules
        or job.schema.split.complete
        or model.classes > _CLASSES
    ):
        return []
    ends = target.labels if isinstance(target, Classes) else ("lower", "higher")
    groups = np.zeros(len(job.sites), int) if fit.groups is None else fit.groups
    groups = np.where(fit.weights.index < 0, -1, groups)
    numbers, sizes = np.unique(groups[groups >= 0], return_counts=True)
    rows = []
    for group in sorted(numbers[np.argsort(-sizes, kind="stable")[:_GROUPS]].tolist()):
        head = fit.weights.options[fit.weights.index[groups == group]].mean(axis=0)
        weights = np.concatenate([fit.trunk, head])[model.places[:, :-1]]
        weights = np.vstack([-weights, weights]) if len(weights) == 1 else weights - weights.mean(0)
        towards = dict(zip(ends, strongest(features, weights, 0.1), strict=True))
        if len(ends) == 2 and all(map(has_sign, features)):
            del towards[ends[0]]  # it would only mirror the other
        rows.append(TopInputs(group=None if fit.groups is None else group, towards=towards))
    return rows


def rules(outcome: Outcome) -> list[RuleResult]:
    """Describe the rules by their weights in the sites' mean model, the largest first."""
    schema, fit, model = outcome.job.schema, outcome.fit, outcome.fit.model
    if not (schema.rules and isinstance(model, Linear)):
        return []
    head = fit.weights.options[fit.weights.index[fit.weights.index >= 0]].mean(axis=0)
    weights = np.concatenate([fit.trunk, head])[model.places[:, schema.plain : -1]].T
    target = schema.target
    names = target.labels[-model.columns :] if isinstance(target, Classes) else (target.name,)
    if isinstance(target, Quantity):
        weights = weights * target.scale
    texts = in_words(schema.rules, schema.features)
    return [
        RuleResult(rule=texts[at], adds=dict(zip(names, weights[at].tolist(), strict=True)))
        for at in np.argsort(-abs(weights).max(axis=1), kind="stable")
    ]
