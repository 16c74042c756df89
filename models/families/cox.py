"""Cox's partial likelihood, with Efron's ties. Each site is a stratum, so no time leaves it.

It ignores a shift of all outputs, so a model's intercept stays where it began.
"""

import math
from collections import deque
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np
import scipy

from base.arrays import Array
from data.schema.targets import Target
from models.families.base import Family, Scores
from models.families.concordance import concordance

T = TypeVar("T")

#: Hazards this far below a site's largest, in logs, count as equal. Their squares stay finite.
_RANGE = 300


def _remembering(build: Callable[..., T], most: int) -> Callable[..., T]:
    """Cache a function of arrays, for its latest arguments. Comparing is quicker than hashing."""
    latest = deque[tuple[list[Array], T]](maxlen=most)

    def cached(*arrays: Array) -> T:
        for known, built in latest.copy():
            if all(map(np.array_equal, known, arrays)):
                return built
        copies = [np.array(x, float) for x in arrays]
        latest.appendleft((copies, built := build(*copies)))
        return built

    return cached


class _Ties:
    """The rows' ties, numbered by falling time, so that whoever is at risk at an event comes first.

    Arrays are (..., rows, 1). The rows that are censored at a time are a tie before its events.

    With delayed entry each row appears twice: as it is, and censored at its entry with its weight
    negated, which takes it out of all earlier risk sets.
    """

    def __init__(self, response: Array, weights: Array) -> None:
        self._rows, events, times = weights.shape[-1], response[..., 0], response[..., 1]
        if response.shape[-1] > 2:
            pairs = (events, 0 * events), (times, response[..., 2]), (weights, -weights)
            events, times, weights = (np.concatenate(pair, axis=-1) for pair in pairs)
        events, times = events * (weights > 0), np.where(weights, times, -1)
        self.events, self.times, self.weights = (x[..., None] for x in (events, times, weights))
        order = np.lexsort((events, -times), axis=-1)
        self._first = order[..., :1, None]
        keys = np.take_along_axis(times + 1j * events, order, axis=-1)
        new, places = np.diff(keys, prepend=-2) != 0, np.arange(times.shape[-1])
        numbers, ahead = np.empty((2, *order.shape), int)
        np.put_along_axis(numbers, order, new.cumsum(axis=-1) - 1, axis=-1)
        np.put_along_axis(ahead, order, places - np.maximum.accumulate(new * places, -1), axis=-1)

        # Each site of a stack gets a range of numbers, as wide as the site with most ties needs.
        self._shape = *order.shape[:-1], numbers.max(initial=0) + 1
        ranges = np.arange(math.prod(self._shape)).reshape(self._shape)
        self._numbers = numbers + ranges[..., :1]
        cells = np.ones(order.size), self._numbers.ravel(), np.arange(order.size + 1)
        self._members = scipy.sparse.csc_array(cells, (ranges.size, order.size))
        self._counts = self.spread(self.totals(np.ones_like(self.times)))
        self.gone = ahead[..., None] / self._counts
        """The share of its tie that Efron takes out of each event's risk set."""
        self.event_weights = self.events * self.means(self.weights)

    def doubled(self, values: Array) -> Array:
        """Return the rows' values for each of their appearances."""
        twice = self.times.shape[-2] > self._rows
        return np.concatenate([values, values], axis=-2) if twice else values

    def restore(self, values: Array) -> Array:
        """Add the values of a row's two appearances."""
        own, entries = np.split(values, [self._rows], axis=-2)
        return own + entries if entries.size else own

    def centred(self, x: Array) -> Array:
        """Shift the inputs, so that one that is the same for all at risk becomes exactly 0."""
        return np.asarray((x := self.doubled(x)) - np.take_along_axis(x, self._first, axis=-2))

    def totals(self, values: Array) -> Array:
        """Return the sum over each tie."""
        sums = self._members @ values.reshape(-1, width := values.shape[-1])
        return np.reshape(sums, (*self._shape, width))

    def spread(self, values: Array) -> Array:
        """Give each row the values of its tie."""
        return np.asarray(values.reshape(-1, values.shape[-1]).take(self._numbers, axis=0))

    def means(self, values: Array) -> Array:
        """Return the mean over each row's tie."""
        return np.asarray(self.spread(self.totals(values)) / self._counts)

    def around(self, values: Array, step: int = 1) -> tuple[Array, Array]:
        """Sum over the ties before each, and up to it. With a `step` of -1, count from the last."""
        sums = np.cumulative_sum(self.totals(values)[..., ::step, :], axis=-2, include_initial=True)
        return sums[..., :-1, :][..., ::step, :], sums[..., 1:, :][..., ::step, :]


class _RiskSets:
    """Who is at risk at each event, and with what hazard."""

    def __init__(self, outputs: Array, response: Array, weights: Array) -> None:
        weights = np.broadcast_to(weights, outputs.shape[:-1])
        self.ties = ties = _ties(response, weights)
        logs = np.where(ties.weights, ties.doubled(outputs), -1e300)
        logs = np.maximum(logs - logs.max(axis=-2, keepdims=True, initial=-1e300), -_RANGE)
        self.risks = ties.weights * np.exp(logs)
        # Taking out those who have not entered must not, by rounding, take out the event itself.
        sizes = np.maximum(self._at_risk(self.risks), (1 - ties.gone) * self.risks)
        self.sizes = np.where(ties.events > 0, sizes, 1)
        self._steps = ties.event_weights / self.sizes

    def means(self, values: Array) -> Array:
        """Return the mean over each event's risk set, weighted by hazard."""
        return np.asarray(self._at_risk(self.risks * values) / self.sizes)

    def exposed(self, values: Array | int) -> Array:
        """Sum a value of each event, times the row's chance of having been that event."""
        ties, steps = self.ties, self._steps * values
        sums = ties.around((1 - ties.gone) * steps, -1)[1] + ties.around(ties.gone * steps, -1)[0]
        return np.asarray(self.risks * ties.spread(sums))

    @cached_property
    def expected(self) -> Array:
        """Each row's cumulative hazard, times its weight."""
        return self.exposed(1)

    def hessian_product(self, values: Array) -> Array:
        """Multiply by the Hessian in the outputs."""
        return np.asarray(self.expected * values - self.exposed(self.means(values)))

    def information(self, x: Array, factors: Array | int = 1) -> Array:
        """Sum the covariance of the inputs in each event's risk set, times the event's factor."""
        ties, gone, scales = self.ties, self.ties.gone, factors * self._steps / self.sizes
        # An event's mean is a mix of two sums that its whole tie shares.
        before, through = ties.around(self.risks * x)
        a, b, c = (ties.totals(scales * y) for y in (gone**2, gone * (1 - gone), (1 - gone) ** 2))
        means = before.mT @ (a * before + b * through) + through.mT @ (b * before + c * through)
        return np.asarray(x.mT @ (self.exposed(factors) * x) - means)

    def _at_risk(self, values: Array) -> Array:
        before, through = map(self.ties.spread, self.ties.around(values))
        return np.asarray(self.ties.gone * before + (1 - self.ties.gone) * through)


# A fit asks for the same rows' ties at each step, and for several derivatives at each point.
_ties, _risk_sets = _remembering(_Ties, 8), _remembering(_RiskSets, 1)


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
        ties = (sets := _risk_sets(outputs, response, weights)).ties
        # The constants make an event's part 0 if it has all of its risk set's hazard.
        rivals = ties.means(ties.events * np.log(sets.sizes / (1 - ties.gone)))
        own = np.log(np.where(ties.events > 0, sets.risks, 1))
        return ties.restore(ties.events * ties.weights * np.maximum(rivals - own, 0))[..., 0]

    def gradient(self, outputs: Array, response: Array, weights: Array) -> Array:
        ties = (sets := _risk_sets(outputs, response, weights)).ties
        return ties.restore(sets.expected - ties.events * ties.weights).astype(outputs.dtype)

    def diagonal(self, outputs: Array, response: Array, weights: Array) -> Array:
        sets = _risk_sets(outputs, response, weights)
        return np.array(sets.ties.restore(sets.expected))

    def product(self, outputs: Array, response: Array, weights: Array) -> Callable[[Array], Array]:
        sets = _risk_sets(outputs, response, weights)
        return lambda change: sets.ties.restore(sets.hessian_product(sets.ties.doubled(change)))

    def hessian(
        self, x: Array, outputs: Array, response: Array, weights: Array, factors: Array | int = 1
    ) -> Array:
        sets = _risk_sets(outputs, response, weights)
        hessian = sets.information(x := sets.ties.centred(x))
        if isinstance(factors, np.ndarray) and (factors != 1).any():
            more = sets.expected * (sets.ties.doubled(factors[..., None]) - 1)
            sums = more.mT @ x
            hessian += x.mT @ (more * x) - sums.mT @ (sums / (more.sum(-2, keepdims=True) + 1e-300))
        return np.asarray((hessian + hessian.mT) / 2)

    def contributions(self, x: Array, outputs: Array, response: Array, weights: Array) -> Array:
        """Return the score residuals, with their sign reversed."""
        ties = (sets := _risk_sets(outputs, response, weights)).ties
        x = ties.centred(x)
        residuals = x - ties.means(ties.events * sets.means(x))
        return ties.restore(sets.hessian_product(x) - ties.events * ties.weights * residuals)

    def predict(self, outputs: Array) -> Array:
        return outputs[:, 0]

    def errors(self, outputs: Array, y: Array, target: Target, weights: Array) -> Array:
        return self.parts(outputs, y, weights)

    def scores(self, outputs: Array, y: Array, target: Target, weights: Array) -> Scores:
        loss = float(self.value(outputs, y, weights) / weights.sum())
        return {
            "concordance": concordance(outputs[:, 0], y, weights, False)[0],
            "partial_log_loss": loss,
        }


def cumulative_hazard(outputs: Array, y: Array, weights: Array, times: Array) -> Array:
    """Return Breslow's estimate at these times, for a row whose output is 0."""
    ties = (sets := _risk_sets(outputs[:, None], y, weights)).ties
    at_risk = ties.spread(ties.around(sets.risks)[1]) * np.exp(outputs.max())
    steps = ties.events * ties.weights / np.where(ties.events, at_risk, 1)
    order = np.argsort(ties.times[:, 0])
    passed = np.searchsorted(ties.times[order, 0], times, "right")
    return np.cumulative_sum(steps[order, 0], include_initial=True)[passed]


def time_interaction(x: Array, outputs: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """Return what the score test of proportional hazards needs (Grambsch and Therneau, 1994).

    The test adds the products of the inputs and time to the model. This is their score, and the
    information between them and the inputs, stacked on that among themselves.
    """
    ties = (sets := _risk_sets(outputs, y, weights)).ties
    x, times = ties.centred(x), ties.times
    score = (ties.events * ties.weights * times - sets.exposed(times))[:, 0] @ x
    return score, np.array([sets.information(x, factors) for factors in (times, times**2)])
