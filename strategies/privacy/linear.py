"""A private linear model, from two releases: the columns' scales, and then their products.

Whatever the server does with them is free. For classes, the fit is the linear discriminant, which
needs the same sums as least squares.
"""

from typing import NamedTuple

import numpy as np

from base.arrays import Array
from base.errors import FedkinError, listing
from strategies.engine import Fit, Job, Plan, common
from strategies.linear.model import MOST_PLAIN, is_small, linear
from strategies.privacy import site
from strategies.privacy.releases import PrivateMethod, Scaled, noise_of, positive, released, scaled

#: The scales' share of the budget. Tuned.
_SCALES = 0.2
#: A row is clipped at so many typical lengths, times the root of the ratio of signal to noise, and
#: within these bounds. So the bias of clipping fades with the noise. Tuned.
_CLIP, _CLIPS = 0.15, (0.8, 8)
#: What is expected before any release, in standard units: the share of the target's variance that
#: the inputs explain, and the size of a correlation between two of them. Rules of thumb.
_EXPLAINED, _CORRELATION = 0.4, 0.25
#: The standard deviations between sites of the intercept and of a slope, which the noise would
#: hide. A site tries wider and narrower ones. Tuned.
_INTERCEPTS, _SLOPES = 0.25, 0.07
#: No discriminant is believed to explain more.
_MOST_EXPLAINED = 0.9


class _Products(NamedTuple):
    """Means over people, with a 1 before the inputs, and the noise in each entry."""

    xx: Array
    xy: Array
    xx_noise: float
    xy_noise: float
    people: float


class PrivatePooled(PrivateMethod):
    name = "pooled"

    def check(self) -> None:
        if not is_small(self.job):
            raise FedkinError(
                f"A private run of {self.name} takes a linear model of at most {MOST_PLAIN} "
                "weights. Name fewer columns in data.features, or set strategy=fedavg."
            )
        forbidding = self.federation.withholding
        if forbidding or not self.job.settings.summaries:
            who = f"the owner of {listing(forbidding, 4)}" if forbidding else "summaries=false"
            raise FedkinError(
                f"A private run of {self.name} releases summaries, which {who} forbids. "
                "Set strategy=fedavg."
            )

    def release(self) -> Plan[tuple[Job, Fit]]:
        found = yield from scaled(self.job, _SCALES, self.federation)
        job, inputs = found.job, found.job.schema.width
        products = yield from _products(found)
        slopes, variances = _regress(products, found.variances[:inputs], found.variances[inputs:])
        weights, variances = (_discriminant if job.model.classes else _line)(
            found, products, slopes, variances
        )
        weights[0] -= found.centre[:inputs] @ weights[1:]
        flat, order = np.empty((2, job.model.size)), np.roll(linear(job).places, 1, axis=1).T
        flat[:, order] = weights, variances
        welcome = {"variances": flat[1].tolist()}
        return job, Fit(job.model, common(job, flat[0]), 1, True, welcome=welcome)


class PrivateMixed(PrivatePooled):
    """The common weights are the pooled ones. Each site finds its deviation at home."""

    name = "mixed"


def _products(found: Scaled) -> Plan[_Products]:
    """Ask for the noisy products of the inputs with each other and with the target."""
    job, size = found.job, found.job.schema.width + 1
    targets, usual = found.variances[size - 1 :], 1 + found.variances[: size - 1].sum()
    first, second = np.triu_indices(size, m=size + len(targets))
    # Products with the target, and those among the inputs, each take half of a row's length.
    factors = np.where(first == second, 1, 2**0.5) / usual
    factors[second >= size] = (usual * targets.sum()) ** -0.5
    signal = job.schema.rows / (noise_of(job, 1 - _SCALES) * (len(found.people) * usual) ** 0.5)
    factors /= np.clip(_CLIP * signal**0.5, *_CLIPS) * 2**0.5
    arrays = {"first": first, "second": second, "factors": factors}
    arrays |= {name: getattr(found, name) for name in ("centre", "low", "high")}
    sums, noise = yield from released(job, site.products, 1 - _SCALES, len(first), **arrays)
    # A small site's sums are mostly noise.
    weights = found.people / (found.people + (noise / factors[-1]) ** 2 / targets.sum())
    table, noise = np.zeros((size, size + len(targets))), noise * np.linalg.norm(weights)
    table[first, second] = weights @ sums / factors
    counts = np.array([table[0, 0], weights @ found.people])
    people = float(positive(counts[0], noise / factors[0]).clip(counts[1] / 3, 2 * counts[1]))
    xx, xy = np.split(table / people, [size], axis=1)
    effective = people**2 / (weights**2 @ found.people)
    xx_noise, xy_noise = noise / people / factors[[1, -1]]
    return _Products(xx + np.triu(xx, 1).T, xy, xx_noise, xy_noise, effective)


def _regress(products: _Products, inputs: Array, targets: Array) -> tuple[Array, Array]:
    """Return the posterior means and variances of the least-squares weights. `xx` is cleaned.

    Each variance is given the other weights: collinear ones have large errors, which cancel.
    """
    xx, xy, xx_noise, xy_noise, people = products
    expected = np.diag(spreads := np.append(1, inputs))
    prior_variances = _CORRELATION**2 * (np.outer(spreads, spreads) + 3 * expected**2)
    reliability = prior_variances / (prior_variances + xx_noise**2)
    sizes, axes = np.linalg.eigh(expected + reliability * (xx - expected))
    xx[:] = axes * np.maximum(sizes, 1e-9) @ axes.T
    prior = np.append(1, np.full(len(inputs), _EXPLAINED / max(inputs.sum(), 1e-9)))
    means, variances = np.empty((2, *xy.shape))
    for at, variance in enumerate(targets):
        noise = xy_noise**2 / variance + (reliability * xx_noise**2) @ (
            prior * [0.1, *[1] * len(inputs)]
        )
        errors = np.diag(noise) + xx / people
        gain = np.linalg.solve(xx * prior @ xx + errors, xx * prior).T
        means[:, at] = gain @ xy[:, at]
        variances[:, at] = variance / (1 / prior + np.vecdot(xx, np.linalg.solve(errors, xx).T))
    return means, variances


def _between(size: int) -> Array:
    """Return the variances between sites that are assumed of the weights, the intercept first."""
    return np.square([_INTERCEPTS, *[_SLOPES] * (size - 1)])[:, None]


def _line(
    found: Scaled, products: _Products, weights: Array, posterior_variances: Array
) -> tuple[Array, Array]:
    """Return a regression's weights, and the variances of a site's prior around them.

    They are relative to the dispersion, which is twice the variance of the residuals.
    """
    explained = min(float(np.vdot(weights, products.xx @ weights)), _MOST_EXPLAINED)
    return weights, (found.overstated * posterior_variances + _between(len(weights))) / (
        2 - 2 * explained
    )


def _discriminant(
    found: Scaled, products: _Products, weights: Array, posterior_variances: Array
) -> tuple[Array, Array]:
    """Turn the classes' least-squares weights into logits, by Woodbury's identity."""
    means, slopes, earlier = products.xx[0, 1:], weights[1:], found.centre[len(weights) - 1 :]
    shares = np.maximum(earlier + products.xx[0] @ weights, earlier / 3)
    shares /= shares.sum()
    covariances = (products.xx[1:, 1:] - np.outer(means, means)) @ slopes
    explained = slopes.T @ covariances / np.sqrt(np.outer(shares, shares))
    sizes, axes = np.linalg.eigh(explained)
    within = axes / (1 - np.clip(sizes, 0, _MOST_EXPLAINED)) @ axes.T
    slopes = slopes @ (within / np.sqrt(np.outer(shares, shares)))
    centres = means[:, None] + covariances / shares / 2
    logits = np.vstack([np.log(shares) - (centres * slopes).sum(axis=0), slopes])
    # At even odds, a standard deviation of the classes is two logits.
    variances = posterior_variances / (shares * (1 - shares)) ** 2 + 4 * _between(len(weights))
    if found.job.model.columns == 1:
        return np.diff(logits), variances[:, 1:]
    return logits - logits.mean(axis=1, keepdims=True), variances
