"""Intervals for a mean gain, and what they allow one to say."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from base.arrays import Array

HELPED, HURT, SAME, UNKNOWN = "helped", "hurt", "no real difference", "too few rows to tell"
VERDICTS = HELPED, HURT, SAME, UNKNOWN
LEVEL = 0.95
#: Losses are skewed, so an interval from fewer rows is not to be trusted. Rule of thumb.
FEWEST = 10
#: Nor is one from rows of one class, unless the others must be very rare. Rule of thumb.
FEWEST_OF_ONE_CLASS = 100
#: A gain or loss within this share of the loss alone is no real difference. Rule of thumb.
SLIGHT = 0.05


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
        return low, gain, high


def of_site(rows: int, mean: float, squares: float, alone: float, one_class: bool) -> Gain:
    """Student's paired interval."""
    if rows < (FEWEST_OF_ONE_CLASS if one_class else FEWEST):
        return Gain(rows, alone, mean) if rows else Gain(0)
    return _judged(rows, alone, mean, squares / (rows - 1) / rows, rows - 1)


def overall(moments: Array, alone: Array) -> Gain:
    """The mean over these sites, each counting the same, with Satterthwaite's degrees of freedom.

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
    shares = parts / parts.sum() if parts.any() else np.ones(len(parts))
    return _judged(int(rows.sum()), usual, mean, parts.sum(), 1 / (shares**2 / freedom).sum())


def _judged(rows: int, alone: float, mean: float, variance: float, freedom: float) -> Gain:
    reach = float(stdtrit(freedom, (1 + LEVEL) / 2) * np.sqrt(variance))
    low, high = mean - reach, mean + reach
    if max(-low, high) <= SLIGHT * alone:
        verdict = SAME
    else:
        verdict = HELPED if low > 0 else HURT if high < 0 else UNKNOWN
    return Gain(rows, alone, mean, low, high, verdict)
