"""The mixed model's effects: the common ones, each site's, and the spread between sites."""

from typing import NamedTuple

import numpy as np
import scipy

from base.arrays import Array, dots, squares
from strategies.effects.maths.pooled import LEVEL, Estimates, Normal
from strategies.linear.basis import Basis
from strategies.linear.quadratics import Quadratic, Summary
from strategies.linear.reml import Estimate

#: An eigenvalue below this share of the largest is rounding error.
_ROUNDING = 1e-9
#: The variances between sites that are weighed, as multiples of a typical site's own.
_GRID = np.geomspace(1e-4, 1e8, 240)


class Spread(NamedTuple):
    """A standard deviation between sites, and the p-value for its being 0."""

    between_sites: float
    between_sites_low: float
    between_sites_high: float
    heterogeneity_p: float


def design_effect(total: Quadratic, meat: Array, units: int) -> dict[str, Array]:
    """Return the arguments of `standardised`. `meat` is the summed covariance of the gradients,
    from so many `units`. There is one for all sites: a small one could not estimate its own.
    """
    root = total.directions()[0]
    back, effect, rank = total.hessian @ root, root.T @ meat @ root, root.shape[1]
    # Few units would leave it singular.
    effect = (units * effect + (np.trace(effect) or 1) * np.eye(rank)) / (units + rank)
    return {"root": root, "back": back, "effect": effect}


def standardised(
    sites: Quadratic, points: Array, root: Array, back: Array, effect: Array
) -> Quadratic:
    """Rescale the sites' losses so that the gradients at their `points` vary as the Hessians say.

    That is the Godambe information.
    """
    whitened = root.T @ sites.hessian @ root
    halves = back @ _power(whitened, 0.5)
    scores = np.matvec(_power(whitened, -0.5), sites.gradients(points) @ root)
    hessians = (weighed := halves @ np.linalg.inv(effect)) @ halves.mT
    gradients = np.matvec(weighed, scores) - np.matvec(hessians, points)
    return Quadratic(0 * sites.value, gradients, hessians, sites.rows)


def corrected(meat: Array, found: Estimate, people: int) -> Array:
    """Allow for the residuals being too small by the degrees of freedom that the fit has used."""
    used = min(found.statistics.freedom, people / 2)
    return np.asarray(meat * people / (people - used))


def varying_within(summary: Summary, places: Array) -> Array:
    """Leave out the weights of inputs that are constant within every site."""
    first, hessians = places[0], summary.deviation_hessians
    own, sums = hessians[:, first[:-1], first[:-1]], hessians[:, first[-1], first]
    explained = sums[:, :-1] ** 2 / np.where(sums[:, -1:] > 0, sums[:, -1:], np.inf)
    constant = (own - explained).sum(axis=0) <= _ROUNDING * own.sum(axis=0)
    return np.setdiff1d(summary.varying, places[:, :-1][:, constant])


class Common:
    """The mixed model's common effects, with the deviations integrated out. They need only sums."""

    def __init__(
        self, total: Quadratic, hessian: Array, basis: Basis, found: Estimate, dispersed: bool
    ) -> None:
        """`hessian` is what is left of the `total`'s once the deviations follow."""
        self._basis, self._found = basis, found
        self._dispersion, self._variances = found.dispersion, found.prior.variances
        # In the directions of the plain Hessian, which rounding blurs less.
        root = total.directions()[0]
        self._root = root @ _power(root.T @ hessian @ root, -0.5, 1e-15)
        left = total.rows - found.statistics.freedom
        self.normal = Normal(
            basis.coordinates(found.point.common),
            self._dispersion * self._root @ self._root.T,
            max(float(left), 1) if dispersed else np.inf,
        )

    def directions(self, contrasts: Array) -> Array:
        """Return the common weights' covariance with each contrast, relative to the dispersion."""
        return np.asarray(contrasts @ self._root @ self._root.T)

    def estimates(self, contrasts: Array, following: Array) -> Estimates:
        """Return the common effects, for contrasts in the basis, with the errors that lme4 gives.

        `following` sums the squares of how far the deviations follow each of the `directions`.

        Student's degrees of freedom are Welch and Satterthwaite's. An estimate's variance has a
        part from each variance between sites, which rests on that one's effective degrees of
        freedom. So a term that does not vary gets Wald's interval, and one whose variation between
        k sites outweighs all else gets t on k - 1.
        """
        variances, between = squares(contrasts @ self._root), following / self._variances
        within = np.maximum(variances - between.sum(axis=1), 0)
        design, known = self._found.design, self._found.statistics.deviations.freedom
        doubt = np.square(between @ design) @ (1 / np.maximum(known @ design, 1e-6))
        freedom = variances**2 / (
            doubt + within**2 / self.normal.freedom + 1e-12 * variances**2 + 1e-300
        )
        return self.normal.of(contrasts)._replace(freedom=np.maximum(freedom, 1))


class Inference(Common):
    """The common effects and each site's, from the sites' own summaries."""

    def __init__(self, summary: Summary, found: Estimate, dispersed: bool) -> None:
        self._varying, precisions = summary.varying, np.diag(1 / found.prior.variances)
        self._inverses = np.linalg.inv(summary.deviation_hessians + precisions)
        self._gains = self._inverses @ summary.sites.hessian
        hessian = summary.total.hessian - (summary.sites.hessian.mT @ self._gains).sum(axis=0)
        super().__init__(summary.total, hessian, summary.basis, found, dispersed)

    def common(self, contrasts: Array) -> Estimates:
        following = np.square(self._gains @ self.directions(contrasts).T).sum(axis=0).T
        return self.estimates(contrasts, following)

    def by_site(self, contrast: Array) -> tuple[Estimates, Spread] | None:
        """Return the best linear unbiased predictions; nothing if the contrast cannot vary."""
        part, dispersion = contrast[self._varying], self._dispersion
        if not (prior := self._variances @ part**2):
            return None
        posterior_variances, deviations = (
            self._inverses @ part @ part,
            self._found.point.deviations @ part,
        )
        shares = 1 - posterior_variances / prior  # how far each site's own rows decide
        if (informative := shares > max(1e-6 * shares.max(), 1e-13)).sum() < 2:
            return None
        # Without this prior, the sites have independent estimates, as in a meta-analysis.
        shares = np.where(informative, shares, np.inf)
        precisions = np.where(informative, shares, 0) / posterior_variances / dispersion
        meta = _MetaAnalysis(deviations / shares, precisions)
        known = posterior_variances + squares(
            (contrast @ self._basis.matrix - part @ self._gains) @ self._root
        )
        variances = dispersion * known + meta.further_error(dispersion * prior)
        values = contrast @ self._found.point.common + deviations
        return Estimates(values, np.sqrt(variances)), meta.spread(dispersion * prior)


class _MetaAnalysis:
    """One effect's estimates at the sites. A site that says nothing has the precision 0."""

    def __init__(self, estimates: Array, precisions: Array) -> None:
        self._estimates, self._precisions = estimates, precisions
        self._typical = 1 / np.median(precisions[precisions > 0])

    def further_error(self, estimated: float) -> Array:
        """Return what each prediction's squared error gains because the variance is not known.

        The variance is integrated out under the uniform shrinkage prior (Daniels, 1999).
        """
        grid = self._typical * _GRID
        (means, posterior_variances, q), own = self._given(grid), self._given(np.array([estimated]))
        logs = np.log1p(np.outer(grid, self._precisions)).sum(axis=1)
        logs += q + np.log(self._weights(grid).sum(axis=1))
        probabilities = scipy.special.softmax(np.log(_GRID / (1 + _GRID) ** 2) - logs / 2)
        return np.asarray(
            np.maximum(probabilities @ (posterior_variances + (means - own[0]) ** 2) - own[1][0], 0)
        )

    def spread(self, estimated: float) -> Spread:
        """Return the standard deviation between sites, with an interval and a test.

        The interval is the Q-profile (Viechtbauer, 2007), and the test Cochran's.
        """
        grid, freedom = self._typical * np.append(0, _GRID), np.count_nonzero(self._precisions) - 1
        q, ends = (
            self._given(grid)[2],
            scipy.special.chdtri(freedom, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]),
        )
        low, high = np.interp(-ends, -q, np.sqrt(grid)).tolist()
        value = estimated**0.5 if estimated > grid[1] else 0.0
        return Spread(
            value, min(low, value), max(high, value), float(scipy.special.chdtrc(freedom, q[0]))
        )

    def _weights(self, variances: Array) -> Array:
        return np.asarray(self._precisions / (1 + np.outer(variances, self._precisions)))

    def _given(self, variances: Array) -> tuple[Array, Array, Array]:
        """Return, for each variance, the sites' posterior means and variances, and Cochran's Q."""
        weights, kept = self._weights(variances), 1 / (1 + np.outer(variances, self._precisions))
        total = weights.sum(axis=1, keepdims=True)
        misses = self._estimates - dots(weights, self._estimates)[:, None] / total
        posterior_variances = variances[:, None] * kept + kept**2 / total
        return self._estimates - kept * misses, posterior_variances, dots(weights, misses**2)


def _power(matrices: Array, exponent: float, floor: float = _ROUNDING) -> Array:
    """Raise symmetric matrices to a power. Their flat directions stay 0."""
    sizes, axes = np.linalg.eigh(matrices)
    curved = sizes > floor * abs(sizes).max(axis=-1, keepdims=True, initial=0)
    return np.asarray(
        axes * (curved * np.where(curved, sizes, 1) ** exponent)[..., None, :] @ axes.mT
    )
