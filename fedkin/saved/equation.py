"""A linear model as an equation in the user's units, which can be worked out without fedkin."""

import json
from collections.abc import Iterator

import numpy as np

from base.arrays import Array
from base.errors import printable
from data.schema.columns import Category, Date, Scaled, Sites
from data.schema.encoding import CLIP, Schema
from data.schema.events import Counts
from data.schema.products import Product
from data.schema.rules import units
from data.schema.targets import Classes, Quantity


def equation(schema: Schema, weights: Array, site: str) -> str:
    """Write a site's equation. `weights` has a row for each output, with the intercept last."""
    target, (shifts, scales) = schema.target_at(site), units(schema.terms).T
    slopes = weights[:, :-1] / scales
    intercepts = weights[:, -1] - slopes @ shifts
    name, scores = _quoted(target.name), ["score"]
    if isinstance(target, Quantity):
        slopes, intercepts = slopes * target.scale, target.decode(intercepts)
        link = f"{target.transform}({name}) = score" if target.transform else f"{name} = score"
    elif isinstance(target, Counts):
        intercepts += np.log(target.rate)
        exposure = target.exposure and f"{_quoted(target.exposure)} * "
        link = f"The expected count of {name} = {exposure}exp(score)"
    elif not isinstance(target, Classes):
        link = f"The hazard of {name} relative to the site's baseline = exp(score)"
    elif len(weights) == 1:
        positive = f" ({_quoted(', '.join(target.positive))})" if target.positive else ""
        event = f"{name} is {_quoted(target.labels[1])}{positive}"
        link = f"The probability that {event} = 1 / (1 + exp(-score))"
    else:
        scores = [f"score of {_quoted(label)}" for label in target.labels]
        link = f"The probability of a class of {name} = exp(its score) / the sum of all exp(score)"
    inputs = [_quoted(x) for term in schema.terms for x in term.inputs]
    parts = [f"The model of the site {_quoted(site)}", link]
    for score, intercept, row in zip(scores, intercepts, slopes, strict=True):
        terms = (
            f"\n  {'-' if slope < 0 else '+'} {abs(slope):.10g} * {x}"
            for x, slope in zip(inputs, row, strict=True)
        )
        parts.append(f"{score} = {intercept:.10g}{''.join(terms)}")
    return "\n\n".join([*parts, "\n".join(_definitions(schema, site))]) + "\n"


def _definitions(schema: Schema, site: str) -> Iterator[str]:
    """Say how the inputs come from a row's cells."""
    for column in schema.columns:
        name = _quoted(column.name)
        if isinstance(column, Scaled):
            kind = "a date, in days since 1970-01-01" if isinstance(column, Date) else "a number"
            yield f"{name} is {kind}. If it is missing, use {column.mean:.10g}."
        elif isinstance(column, Category):
            yield (
                f"{name} is a category. {_quoted(column.name + '=LEVEL')} is 1 for that level, and "
                "otherwise 0. If it is missing or has another level, "
                + (f"use {_quoted(column.default)}." if column.default else "all are 0.")
            )
        else:
            yield f"{name} is encoded as {column.kind}, by its entry in model.json's schema."
        if column.name in schema.absent.get(site, ()):
            yield f"This site lacks {name}, so it always counts as missing."
    for term in schema.terms:
        if any(isinstance(x, Sites) for x in term.sources):
            yield f"In {_quoted(term.name)}, this site's level is 1 and all others are 0."
        factors = term.factors if isinstance(term, Product) else ()
        if len(factors) > 1:
            yield f"In {_quoted(term.name)}, a colon multiplies."
        for factor in factors:
            if factor.knots:
                yield (
                    f"{_quoted(factor.name + '=KNOT')} is the natural cubic spline that is 1 at "
                    f"that knot and 0 at the others of {list(factor.knots)}. "
                    "Beyond them it is linear."
                )
        if (own := schema.wild.get(site, {}).get(term.name)) and term.kind != "image":
            for x, (shift, scale), *mine in np.broadcast(
                np.array(term.inputs, object), np.array(term.units, "f8,f8"), *own
            ):
                centre, reach = shift + scale * mine[0], CLIP * scale * mine[1]
                yield (
                    f"At this site, first limit {_quoted(x)} to between {centre - reach:.10g} and "
                    f"{centre + reach:.10g}, then subtract {centre:.10g}, divide by "
                    f"{mine[1]:.10g} and add {shift:.10g}."
                )
        elif term.name in schema.bounds:
            low, high = np.multiply(schema.bounds[term.name], term.units[0][1]) + term.units[0][0]
            yield f"First limit {_quoted(term.name)} to between {low:.10g} and {high:.10g}."
    if schema.rules:
        yield (
            "A condition with >, ≤ or `is` is 1 if it holds, and otherwise 0. One that `rises from "
            "A to B` is 0 up to A, 1 from B, and linear between. One that `falls` is 1 less that. "
            "`and` multiplies."
        )


def _quoted(text: str) -> str:
    return printable(json.dumps(text, ensure_ascii=False))
