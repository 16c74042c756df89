"""Intervals for a mean gain, and what they allow one to say."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from base.arrays import Array

HELPED, HURT, SAME, UNKNOWN = "helped", "hurt", "no real difference", "too few rows to tell"
UNCONVERGED = "not converged"
VERDICTS = HELPED, HURT, SAME, UNKNOWN, UNCONVERGED
LEVEL = 0.95
#: Losses are skewed, so an interval from fewer rows is not to be trusted. Rule of thumb.
FEWEST = 10
#: Nor is one from rows of one class, unless the others must be very rare. Rule of thumb.
FEWEST_OF_ONE_CLASS = 100
#: A gain or loss within this share of the loss alone is no real difference. Rule of thumb.
SLIGHT = 0.05
#: In the average, no site's ratio is further than this factor from the median. Rule of thumb.
_WILD = 10
#: A loss below this share of the other model's is as good as 0.
_NOTHING = 1e-6
_HALVINGS = 30


@dataclass(frozen=True)
class Gain:
    """By how much a method's mean loss lies below that of learning alone."""

    rows: int
    alone: float | None = None
    gain: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: str = UNKNOWN

    @property
    def shares(self) -> tuple[float | None, float | None, float | None]:
        """The interval's low end, the gain and the high end, as shares of the loss alone."""
        ends = self.low, self.gain, self.high
        low, gain, high = (x / self.alone if self.alone and x is not None else None for x in ends)
        return low, gain, high and min(high, 1.0)  # no more than all of a loss can go


@dataclass(frozen=True)
class Average:
    """The geometric mean over the sites of a method's loss, divided by that of learning alone."""

    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: str = UNKNOWN

    @property
    def shares(self) -> tuple[float | None, float | None, float | None]:
        """The interval's low end, the gain and the high end, as shares of the loss alone."""
        low, gain, high = (x if x is None else 1 - x for x in (self.high, self.ratio, self.low))
        return low, gain, high


def of_site(rows: int, mean: float, squares: float, alone: float, one_class: bool) -> Gain:
    """Return a site's gain with Student's paired interval, and the verdict if it were alone."""
    if rows < (FEWEST_OF_ONE_CLASS if one_class else FEWEST):
        return Gain(rows, alone, mean) if rows else Gain(0)
    return _with_interval(rows, alone, mean, squares / (rows - 1) / rows, rows - 1)


def p_value(gains: Array, worst: float) -> float:
    """Test, one-sided, that the mean gain is not above 0, where a row could lose `worst`.

    A few rows seldom hold the rare large losses that offset many small gains, and Student's test
    is then far too sure. The empirical likelihood ratio may put weight on such a row, seen or not.
    The larger of the two tests' p-values counts.
    """
    if len(gains) < FEWEST or gains.mean() <= 0:
        return 1.0
    gains, rows = gains / max(worst, -gains.min(), _NOTHING * gains.max()), len(gains)
    low, high = 0.0, 1.0  # the ratio's Lagrange multiplier, by bisection
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if (gains / (1 + middle * gains)).sum() > 0 else (low, middle)
    root = np.sqrt(2 * max(np.log1p(low * gains).sum(), 0))
    error = gains.std(ddof=1) / rows**0.5
    return float(
        max(
            scipy.special.ndtr(-root),
            scipy.special.stdtr(rows - 1, -gains.mean() / error) if error else 0,
        )
    )


def holm_corrected(sites: Sequence[Gain], p: Array) -> list[Gain]:
    """Keep the verdicts that pass Holm's test. `p` has each site's p-values for helped and hurt."""
    tested = np.flatnonzero([gain.low is not None for gain in sites])
    both = 2 * p.min(axis=1)
    order = tested[np.argsort(both[tested], kind="stable")]
    passed = np.zeros(len(sites), dtype=bool)
    passed[order] = np.logical_and.accumulate(
        both[order] * np.arange(len(order), 0, -1) <= 1 - LEVEL
    )
    return [
        gain if sure or gain.verdict == SAME else replace(gain, verdict=UNKNOWN)
        for gain, sure in zip(sites, passed, strict=True)
    ]


def mean_ratio(sites: Sequence[Gain]) -> float | None:
    """Return `Average.ratio`, for which the sites' means suffice."""
    scored = [gain for gain in sites if gain.rows]
    return float(np.exp(_log_ratios(scored)[0].mean())) if scored else None


def average(sites: Sequence[Gain], gain_squares: Array, loss_squares: Array) -> Average:
    """Return the geometric mean of the sites' loss ratios, with an interval and a verdict.

    The interval is by the delta method, and reaches further on the side that bias may hide.
    Each site has sums of squared deviations: of its gains, and of its losses alone and together.
    """
    if all(gain.low is None for gain in sites):
        return Average(mean_ratio(sites))
    scored = np.array([gain.rows > 0 for gain in sites])
    sites = [gain for gain in sites if gain.rows]
    (rows, losses, few), (logs, pooled) = _table(sites), _log_ratios(sites)
    freedom, mean = np.maximum(rows - 1, 1), float(logs.mean())
    squares = loss_squares[scored] / (rows * freedom)[:, None]
    twice_covariance = squares.sum(axis=1) - gain_squares[scored] / (rows * freedom)
    alone, together = (squares / losses**2).T
    variances = np.maximum(alone + together - twice_covariance / losses.prod(axis=1), 0)
    parts, freedom = variances[~few], freedom[~few]
    if few.any():
        # These have no variance to trust, so their spread stands in for it: that of their ratios,
        # or that of their shares in the pooled ratio, which they all lean on.
        shares = np.diff(losses[few] / losses[few].mean(axis=0))
        spread = max(((logs[few] - mean) ** 2).sum(), (shares**2).sum())
        parts, freedom = np.append(parts, spread), np.append(freedom, max(len(sites) - 1, 1))
    margin = _margin(parts.sum(), _freedom(parts, freedom)) / len(sites)
    # The log of a mean is too low by half its relative variance, which skewed rows understate.
    unbiased = float(np.where(few, pooled, logs + together - alone).mean())
    low, high = np.exp([min(mean, unbiased) - margin, max(mean, unbiased) + margin]).tolist()
    return Average(float(np.exp(mean)), low, high, _verdict(1 - high, 1 - low, 1))


def _table(sites: Sequence[Gain]) -> tuple[Array, Array, Array]:
    """Return each site's rows, its two losses, made positive, and whether it lacks an interval."""
    rows, alone, gains = np.array([(x.rows, x.alone, x.gain) for x in sites], dtype=float).T
    losses = np.column_stack([alone, alone - gains])
    floors = np.maximum(_NOTHING * losses.max(axis=1, keepdims=True), 1e-100)
    return rows, np.maximum(losses, floors), np.array([gain.low is None for gain in sites])


def _log_ratios(sites: Sequence[Gain]) -> tuple[Array, float]:
    """Return each site's log loss ratio, and that of all sites without an interval together.

    A few rows' ratio is wild, so such a site gets one more row, of a usual loss and that ratio.
    """
    (rows, losses, few), pooled = _table(sites), 1.0
    if few.any():
        alone, together = losses[few].sum(axis=0)
        pooled, usual = together / alone, np.quantile(losses[:, 0], 0.5, method="lower")
        losses[few] += np.outer(usual / rows[few], [1, pooled])
    logs = np.log(losses[:, 1] / losses[:, 0])
    # Of an even number's two medians, that nearer to no difference.
    middle = np.clip(0, *(np.quantile(logs, 0.5, method=x) for x in ("lower", "higher")))
    ends = middle - np.log(_WILD), middle + np.log(_WILD)
    return np.clip(logs, *ends), float(np.clip(np.log(pooled), *ends))


def overall(moments: Array, alone: Array) -> Gain:
    """Return the mean of the sites' gains in the loss's units, where large losses weigh most.

    A site with one row has no variance of its own. Its distance from the mean overstates it.
    """
    tested = moments[:, 0] > 0
    if not tested.any():
        return Gain(0)
    (rows, means, squares), usual = moments[tested].T, float(alone[tested].mean())
    mean, freedom = float(means.mean()), np.maximum(rows - 1, 1)
    if rows.sum() < FEWEST:
        return Gain(int(rows.sum()), usual, mean)
    parts = np.where(rows > 1, squares / freedom / rows, (means - mean) ** 2) / len(rows) ** 2
    return _with_interval(int(rows.sum()), usual, mean, parts.sum(), _freedom(parts, freedom))


def _freedom(variances: Array, freedoms: Array) -> float:
    """Return Satterthwaite's degrees of freedom for a sum."""
    shares = variances / variances.sum() if variances.any() else np.ones(len(variances))
    return max(float(1 / (shares**2 / freedoms).sum()), 1.0)


def _with_interval(rows: int, alone: float, mean: float, variance: float, freedom: float) -> Gain:
    low, high = mean - _margin(variance, freedom), mean + _margin(variance, freedom)
    return Gain(rows, alone, mean, low, high, _verdict(low, high, alone))


def _margin(variance: float, freedom: float) -> float:
    return float(scipy.special.stdtrit(freedom, (1 + LEVEL) / 2) * np.sqrt(variance))


def _verdict(low: float, high: float, alone: float) -> str:
    if max(-low, high) <= SLIGHT * alone:
        return SAME
    return HELPED if low > 0 else HURT if high < 0 else UNKNOWN
