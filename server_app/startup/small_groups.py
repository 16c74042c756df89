"""Finding the groups that have fewer people than the minimum, at all sites together."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from base.arrays import Array
from data.schema.columns import Category, Scaled
from data.schema.events import Counts, Survival
from data.schema.features import Feature
from data.schema.products import Product
from data.schema.summaries import NumberSummary
from data.schema.survey import Survey
from data.schema.targets import Classes, Quantity
from strategies.effects.server import MOST_WEIGHTS
from strategies.engine import Job, Plan, Request
from strategies.engine.federation import Federation
from strategies.privacy.dependencies import involved
from strategies.privacy.summed.counting import count_groups, sends_only_updates, too_few
from strategies.privacy.summed.relations import Variables, rare_relations

#: Words have been masked at the sites, and pixels are not groups.
_COUNTED = Scaled | Category | Product


class Small(NamedTuple):
    """What too few of some rows have, at all sites together."""

    people: bool
    outcome: bool
    inputs: list[str]
    """The terms that have such an input."""
    missing: list[str]


def counting(job: Job, survey: Survey, moments: Array | None) -> Request:
    """Return the request that counts the groups. Any `moments` are as `_moments` returns them."""
    features, mean = job.schema.features, _target_moments(job, survey)[0]
    shared = {"centres": _moments(features, survey, moments)[0], "mean": np.array([mean])}
    products = sum(isinstance(x, Product) for x in features)
    options = {"columns": len(job.schema.columns), "products": products}
    return Request(count_groups, shared, {}, options)


def small_groups(
    job: Job, survey: Survey, sums: Mapping[str, Array], federation: Federation
) -> list[Small]:
    """Look at the fitted rows, and at those that only the effects or only the predictor use."""
    features, columns, least = job.schema.features, job.schema.columns, federation.least
    small = {name: too_few(x, least) for name, x in sums.items()}
    terms = np.repeat([x.name for x in features], [x.width for x in features])
    counted = [x.name for x in features if isinstance(x, _COUNTED)]
    products = np.array([x.name for x in features if isinstance(x, Product)], str)
    # A target is nearly constant if few lie on one side of its mean, and few vary at all.
    constant = small["target_sides"].any(axis=1) & (sums["unusual"] < least)
    constant &= not isinstance(job.schema.target, Classes)
    inputs = len(terms) - sum(isinstance(x, Category) for x in features)
    ratio = federation.rows_per_input
    needed = np.maximum([ratio * inputs, inputs + 1 if ratio else 0], least)
    return [
        Small(
            people=0 < sums["people"][at] < needed[at],
            outcome=small["outcomes"][at].any() or constant[at],
            inputs=[
                *(x for x in counted if x in terms[small["sides"][at].any(axis=0)]),
                *products[small["cells"][at].any(axis=1)].tolist(),
            ],
            missing=[x.name for x, few in zip(columns, small["missing"][at], strict=True) if few],
        )
        for at in range(2)
    ]


def dependent_terms(
    job: Job, survey: Survey, moments: Array | None, federation: Federation, apart: bool = False
) -> Plan[list[list[str]]]:
    """Return lists of terms, of which the last follows from the others in all but a few people.

    The target may be among the others. `apart` is as in `rare_relations`.
    """
    features, settings = job.schema.features, job.settings
    hessians = settings.summaries and not (federation.withholding or sends_only_updates(settings))
    if not hessians or job.schema.width > MOST_WEIGHTS:
        return []

    def is_binary(term: Feature) -> bool:
        if isinstance(summary := survey.columns.get(term.name), NumberSummary):
            return summary.moments.two_codes
        return term.is_discrete if isinstance(term, Product) else isinstance(term, Category)

    owners = [x for x in features for _ in range(x.width)]
    used = np.flatnonzero([isinstance(x, _COUNTED) for x in owners])
    target, columns = job.schema.target, job.model.classes or 1
    yes_or_no = isinstance(target, Classes | Survival)
    leading = [(0, 1), *[(0, 1) if yes_or_no else _target_moments(job, survey)] * columns]
    inputs = _moments(features, survey, moments)[:, used]
    centres, scales = np.hstack([np.transpose(leading), inputs])
    binary = [True, *[yes_or_no] * columns, *(is_binary(owners[at]) for at in used)]
    variables = Variables(used, centres, np.where(scales > 0, scales, 1), np.array(binary))
    relations = yield from rare_relations(job, variables, apart, federation.least)
    names = np.array([*[target.name] * columns, *(owners[at].name for at in used)])
    return [[*dict.fromkeys(names[involved(x)].tolist())] for x in relations.T]


def _target_moments(job: Job, survey: Survey) -> tuple[float, float]:
    """Return the encoded target's mean, and a quantity's deviation."""
    if isinstance(target := job.schema.target, Quantity) and (moments := survey.target.fitted):
        return (moments.mean - target.shift) / target.scale, moments.deviation / target.scale
    return target.per_row if isinstance(target, Counts | Survival) else 0, 1


def _moments(features: Sequence[Feature], survey: Survey, measured: Array | None) -> Array:
    """Return a row of the inputs' centres and one of their scales, unless they were `measured`.

    If an input has only two values, its centre lies between them.
    """

    def of(term: Feature) -> list[tuple[float, float]]:
        if isinstance(term, Scaled) and isinstance(own := survey.columns[term.name], NumberSummary):
            return [((term.mean - term.shift) / term.scale, own.moments.deviation / term.scale)]
        return [(0.5 if isinstance(term, Category) else 0, 1)] * term.width

    surveyed = np.reshape([pair for term in features for pair in of(term)], (-1, 2)).T
    return surveyed if measured is None else measured
