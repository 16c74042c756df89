"""Agreeing on a formula's terms, once the sites have agreed on its columns."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from data.expressions import Expression
from data.schema.columns import Category, Scaled, Sites
from data.schema.contrasts import reference_levels
from data.schema.features import Feature
from data.schema.moments import Moments
from data.schema.products import Factor, Product
from data.selecting import is_site
from data.tables.labels import loose_key
from server_app.formula.parsing import Written, parse_formula
from strategies.describe.quantiles import quantiles
from strategies.describe.variables import Variable
from strategies.engine import Job, Plan, Request, ask
from strategies.shared.column_survey import sum_inputs

#: The share of the values that lie beyond each outer knot, by the number of knots, as Harrell
#: recommends. So no knot is one person's extreme value.
_TAILS = {3: 0.1, 4: 0.05, 5: 0.05, 6: 0.05}
_TAIL = 0.025
_CENTRING = "center", "scale"


def formula_terms(
    job: Job,
    left_out: Mapping[str, str],
    means: Mapping[str, Moments],
    stratified: bool,
    complete: bool,
) -> Plan[tuple[Feature, ...]]:
    """Return the formula's terms, given a job whose features are the single columns.

    `means` has the moments of those that are numbers. A `stratified` model has an intercept for
    each site already. With `complete`, the terms are for effects, and are centred on their rows.
    """
    data = job.settings.data
    columns = {loose_key(x.name): x for x in job.schema.features}
    terms = parse_formula(data.formula).terms
    for name in data.features:
        if (
            loose_key(name) not in columns
            and is_site(name, data.site_column)
            and name not in left_out
        ):
            columns[loose_key(name)] = Sites(name=name, levels=job.sites)
        elif loose_key(name) not in columns:
            raise FedkinError(f"data.formula has {name!r}, but {left_out[name]}. Take it out.")
    written = {frozenset(x.name for x in term) for term in [(), *terms]}
    sites = {frozenset([x.name]) for x in columns.values() if isinstance(x, Sites)}
    if stratified:
        written |= sites
        terms = [term for term in terms if {x.name for x in term} not in sites]
    knots = yield from _knots(job, parse_formula(data.formula).splines_without_knots)
    centred = any(x.function in _CENTRING for term in terms for x in term)
    centres = (yield from _of_complete_rows(job)) if centred and complete else means
    references = reference_levels([*columns.values()], data.reference)

    def agreed(factor: Written, term: tuple[Written, ...]) -> Factor:
        expression, reference = factor.expression, -1
        if isinstance(column := columns.get(loose_key(expression.column)), Category):
            if factor.function:
                raise FedkinError(
                    f"data.formula has {factor.name}, but {column.name!r} is a category."
                )
            # As in R, a level is left out only if the formula has the term without this factor.
            if frozenset(x.name for x in term if x is not factor) in written:
                reference = references.get(column.name, 0)
        elif factor.function in _CENTRING:
            expression = _standardised(expression, centres[expression.column], factor.function)
        return Factor(
            name=factor.name,
            expression=expression,
            reference=reference,
            degree=factor.size if factor.function == "poly" else 1,
            knots=knots.get(factor, factor.knots),
            cut=_cut(factor, means.get(factor.expression.column)),
        )

    features: list[Feature] = []
    for term in terms:
        read = [columns[loose_key(name)] for x in term for name in x.expression.columns()]
        if len(term) == 1 and term[0].expression.column and not term[0].function:
            features += read
        else:
            factors = [agreed(factor, term) for factor in term]
            name = ":".join(f"poly({x.name})" if x.degree > 1 else x.name for x in factors)
            if all(isinstance(x, Category) for x in read) and all(
                x.expression.column and x.reference < 0 for x in factors
            ):
                raise FedkinError(
                    f"data.formula has {name} with no main effect. Write * for the :."
                )
            fields = {"name": name, "factors": factors, "columns": [*dict.fromkeys(read)]}
            features.append(Product.model_validate(fields))
    _check(job, features)
    return tuple(features)


def _check(job: Job, features: list[Feature]) -> None:
    names = [feature.name for feature in features]
    if twice := [name for name in names if names.count(name) > 1]:
        raise FedkinError(f"data.formula has {twice[0]!r} in two ways. Keep one.")
    if job.settings.privacy.secure and any(
        isinstance(x, Sites) for f in features for x in f.sources
    ):
        raise FedkinError(
            "Under secure sums, the site cannot be a term of data.formula, since its sums would be "
            "each site's own. `fedkin study` gives each site an intercept without that."
        )


def _knots(job: Job, splines: list[Written]) -> Plan[dict[Written, tuple[float, ...]]]:
    """Place each spline's knots at evenly spaced quantiles of all sites' values."""
    if not splines:
        return {}
    most = max(x.size for x in splines)
    shares = [np.linspace(tail := _TAILS.get(x.size, _TAIL), 1 - tail, x.size) for x in splines]
    variables = [Variable(name=x.name, expression=x.expression) for x in splines]
    bare = replace(job, schema=job.schema.model_copy(update={"features": ()}))
    wanted = np.array([np.resize(x, most) for x in shares])
    (found,) = yield from quantiles(bare, variables, {"groups": 1}, wanted, bits=12, passes=2)
    knots = {x: tuple(np.unique(values).tolist()) for x, values in zip(splines, found, strict=True)}
    for spline in splines:
        if len(knots[spline]) < 3:
            raise FedkinError(
                f"{spline.name} has too few distinct values for a spline. Make it a category with "
                "C(x), or place the knots yourself, as in ns(x, knots=[1, 2, 5])."
            )
    return knots


def _cut(factor: Written, column: Moments | None) -> float | None:
    """Return a number between a factor's two values, if it is a condition or has codes like 1/2."""
    if factor.expression.is_condition:
        return 0.5
    if column and column.two_codes:
        return 0 if factor.function in _CENTRING else column.mean
    return None


def _of_complete_rows(job: Job) -> Plan[dict[str, Moments]]:
    """Return the moments of the numbers in the rows that have every value."""
    split, features = job.schema.split.whole(complete=True), job.schema.features
    rows, means, variances = yield from input_moments(
        replace(job, schema=job.schema.model_copy(update={"split": split}))
    )
    return {
        x.name: Moments(rows, x.shift + x.scale * means[at], rows * x.scale**2 * variances[at])
        for x, at in zip(features, np.cumsum([x.width for x in features]) - 1, strict=True)
        if isinstance(x, Scaled)
    }


def standardised_on_complete_rows(job: Job) -> Plan[tuple[Feature, ...]]:
    """Return the single columns' terms as they would be if the incomplete rows were not there."""
    known = yield from _of_complete_rows(job)
    return tuple(
        x.model_copy(update={"mean": own.mean, "shift": own.mean, "scale": own.deviation})
        if (own := known.get(x.name)) and own.deviation
        else x
        for x in job.schema.features
    )


def _standardised(column: Expression, known: Moments, function: str) -> Expression:
    deviation = (known.squares / max(known.rows - 1, 1)) ** 0.5 if function == "scale" else 1
    for operation, value in ("Sub", known.mean), ("Div", deviation or 1):
        constant = Expression(operation="constant", value=value)
        column = Expression(operation=operation, arguments=(column, constant))
    return column


def input_moments(job: Job) -> Plan[tuple[int, Array, Array]]:
    """Return the number of fitted rows, and each input's mean and variance in them."""
    sums = (yield from ask(job, Request(sum_inputs, attendance="all"))).sums
    means, squares = (sums[name] / max(sums["rows"], 1) for name in ("total", "squares"))
    variances = squares - means**2
    return round(float(sums["rows"])), means, np.where(variances > 1e-14 * squares, variances, 0)


def standardised_products(job: Job) -> Plan[tuple[Feature, ...]]:
    """Return the terms with the products standardised, for ridges, priors and gradient steps."""
    features, (_, means, variances) = job.schema.features, (yield from input_moments(job))
    scales = np.sqrt(np.where(variances > 0, variances, 1))
    ends = np.cumsum([feature.width for feature in features])
    return tuple(
        x.model_copy(update={"scaling": tuple(map(tuple, own.tolist()))})
        if isinstance(x, Product)
        else x
        for x, own in zip(features, np.split(np.column_stack([means, scales]), ends), strict=False)
    )
