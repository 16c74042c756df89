"""Cox's partial likelihood, with Efron's ties. Each site is a stratum, so no time leaves it.

It ignores a shift of all outputs, so a model's intercept stays where it began.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from base.arrays import Array
from data.schema.targets import Target
from models.families.base import Family, Scores
from models.families.concordance import concordance

#: Hazards this far below a site's largest, in logs, count as equal. Their squares stay finite.
_RANGE = 300


class _RiskSets:
    """Rows in order of falling time, so that whoever is at risk at an event comes before it.

    Arrays are (..., rows, 1) and in that order. Within a time, the censored rows come first.

    With delayed entry each row appears twice: as it is, and censored at its entry with its weight
    negated, which takes it out of all earlier risk sets.
    """

    def __init__(self, outputs: Array, response: Array, weights: Array) -> None:
        self._rows, events, times = weights.shape[-1], response[..., 0], response[..., 1]
        if response.shape[-1] > 2:
            pairs = (events, 0 * events), (times, response[..., 2]), (weights, -weights)
            events, times, weights = (np.concatenate(pair, axis=-1) for pair in pairs)
        events, times = events * (weights > 0), np.where(weights, times, -1)
        self._order = np.lexsort((events, -times), axis=-1)[..., None]
        self.events, self.times, self.weights = (
            np.take_along_axis(x[..., None], self._order, axis=-2) for x in (events, times, weights)
        )
        logs = np.where(self.weights, self.sort(outputs).astype(float), -1e300)
        self.logs = np.maximum(logs - logs.max(axis=-2, keepdims=True, initial=-1e300), -_RANGE)
        self.risks = self.weights * np.exp(self.logs)

        # Each row's tie reaches from `starts` to just before `ends`.
        rows = times.shape[-1]
        places, keys = np.arange(rows)[:, None], np.concatenate([self.times, self.events], axis=-1)
        new = abs(np.diff(keys, axis=-2, prepend=-2, append=-2)).sum(axis=-1, keepdims=True) > 0
        self.starts = np.maximum.accumulate(np.where(new[..., :-1, :], places, 0), axis=-2)
        ends = np.where(new[..., 1:, :], places + 1, rows)
        self.ends = np.flip(np.minimum.accumulate(np.flip(ends, -2), axis=-2), -2)
        self.gone = (places - self.starts) / (self.ends - self.starts)
        """The share of its tie that Efron takes out of each event's risk set."""
        # Taking out those who have not entered must not, by rounding, take out the event itself.
        sizes = np.maximum(self._at_risk(self.risks), (1 - self.gone) * self.risks)
        self.sizes = np.where(self.events > 0, sizes, 1)
        self._steps = self.events * self.tied(self.weights) / self.sizes

    def sort(self, values: Array) -> Array:
        return np.take_along_axis(values, self._order % max(self._rows, 1), axis=-2)

    def restore(self, values: Array) -> Array:
        """Return values in the rows' own order, with those of a row's two appearances added."""
        values = np.take_along_axis(values, np.argsort(self._order, axis=-2), axis=-2)
        own, entries = np.split(values, [self._rows], axis=-2)
        return own + entries if entries.size else own

    def tied(self, values: Array) -> Array:
        """Return the mean over each row's tie."""
        before, after = self._around(_running(values))
        return np.asarray((after - before) / (self.ends - self.starts))

    def means(self, values: Array) -> Array:
        """Return the mean over each event's risk set, weighted by hazard."""
        return np.asarray(self._at_risk(self.risks * values) / self.sizes)

    def exposed(self, values: Array | int) -> Array:
        """Sum a value of each event, times the row's chance of having been that event."""
        whole, part = (
            np.flip(_running(np.flip(share * self._steps * values, -2)), -2)
            for share in (1 - self.gone, self.gone)
        )
        return np.asarray(self.risks * (self._around(whole)[0] + self._around(part)[1]))

    @cached_property
    def expected(self) -> Array:
        """Each row's cumulative hazard, times its weight."""
        return self.exposed(1)

    def hessian_product(self, values: Array) -> Array:
        """Multiply by the Hessian in the outputs."""
        return np.asarray(self.expected * values - self.exposed(self.means(values)))

    def centred(self, x: Array) -> Array:
        """Sort the inputs. One that is the same for all who are at risk becomes exactly 0."""
        return np.asarray((x := self.sort(x)) - x[..., :1, :])

    def _at_risk(self, values: Array) -> Array:
        before, after = self._around(_running(values))
        return np.asarray(self.gone * before + (1 - self.gone) * after)

    def _around(self, sums: Array) -> list[Array]:
        return [np.take_along_axis(sums, at, axis=-2) for at in (self.starts, self.ends)]


def _running(values: Array) -> Array:
    return np.cumulative_sum(values, axis=-2, include_initial=True)


class Cox(Family):
    name, task, ratio = "cox", "survival", "hazard_ratio"
    loss = headline = "partial_log_loss"
    score_names = "concordance", "partial_log_loss"
    has_intercept = corrects_sandwich = False

    def response(self, y: Array, like: Array) -> Array:
        return y

    def link(self, means: Array) -> Array:
        return np.zeros(1)

    def parts(self, outputs: Array, response: Array, weights: Array) -> Array:
        sets = _RiskSets(outputs, response, weights)
        # The constants make an event's part 0 if it has all of its risk set's hazard.
        rivals = sets.tied(sets.events * np.log(sets.sizes / (1 - sets.gone)))
        own = np.log(np.where(sets.events > 0, sets.risks, 1))
        return sets.restore(sets.events * sets.weights * np.maximum(rivals - own, 0))[..., 0]

    def gradient(self, outputs: Array, response: Array, weights: Array) -> Array:
        sets = _RiskSets(outputs, response, weights)
        return sets.restore(sets.expected - sets.events * sets.weights).astype(outputs.dtype)

    def diagonal(self, outputs: Array, response: Array, weights: Array) -> Array:
        sets = _RiskSets(outputs, response, weights)
        return sets.restore(sets.expected)

    def product(self, outputs: Array, response: Array, weights: Array) -> Callable[[Array], Array]:
        sets = _RiskSets(outputs, response, weights)
        return lambda change: sets.restore(sets.hessian_product(sets.sort(change)))

    def hessian(
        self, x: Array, outputs: Array, response: Array, weights: Array, factors: Array | int = 1
    ) -> Array:
        sets = _RiskSets(outputs, response, weights)
        x = sets.centred(x)
        products = sets.hessian_product(x)
        if isinstance(factors, np.ndarray):
            more = sets.expected * (sets.sort(factors[..., None]) - 1)
            products += more * (x - more.mT @ x / (more.sum(axis=-2, keepdims=True) + 1e-300))
        return np.asarray((x.mT @ products + products.mT @ x) / 2)

    def contributions(self, x: Array, outputs: Array, response: Array, weights: Array) -> Array:
        """Return the score residuals, with their sign reversed."""
        sets = _RiskSets(outputs, response, weights)
        x = sets.centred(x)
        residuals = x - sets.tied(sets.events * sets.means(x))
        return sets.restore(sets.hessian_product(x) - sets.events * sets.weights * residuals)

    def predict(self, outputs: Array) -> Array:
        return outputs[:, 0]

    def errors(self, outputs: Array, y: Array, target: Target, weights: Array) -> Array:
        return self.parts(outputs, y, weights)

    def scores(self, outputs: Array, y: Array, target: Target, weights: Array) -> Scores:
        loss = float(self.value(outputs, y, weights) / weights.sum())
        return {"concordance": concordance(outputs[:, 0], y, weights)[0], "partial_log_loss": loss}


def cumulative_hazard(outputs: Array, y: Array, weights: Array, times: Array) -> Array:
    """Return Breslow's estimate at these times, for a row whose output is 0."""
    sets = _RiskSets(outputs[:, None], y, weights)
    at_risk = np.cumsum(sets.risks)[sets.ends[:, 0] - 1] * np.exp(outputs.max())
    steps = (sets.events * sets.weights)[:, 0] / np.where(sets.events[:, 0], at_risk, 1)
    passed = np.searchsorted(sets.times[::-1, 0], times, "right")
    return np.take(_running(steps[::-1, None]), passed)


def time_interaction(x: Array, outputs: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """Return what the score test of proportional hazards needs (Grambsch and Therneau, 1994).

    The test adds the products of the inputs and time to the model. This is their score, and the
    information between them and the inputs, stacked on that among themselves.
    """
    sets = _RiskSets(outputs, y, weights)
    x, times = sets.centred(x), sets.times
    score = (sets.events * sets.weights * times - sets.exposed(times))[:, 0] @ x
    products = (sets.exposed(g) * x - sets.exposed(g * sets.means(x)) for g in (times, times**2))
    return score, np.array([x.T @ product for product in products])
