"""From the sites' paired losses to gains, intervals and verdicts.

Two models' losses can differ only as far as their predictions do. So a site's gain is its
`distance`, which needs no outcomes, times a factor: 1 if the shared model is right and the site's
own is off, and -1 if it is the other way round. Few rows say little about that factor, and it is
the factor that a site borrows from the others.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from base.arrays import Array
from strategies.selection.comparison import shrinkage

HELPED, HURT, SAME, UNKNOWN = "helped", "hurt", "no real difference", "too few rows to tell"
UNCONVERGED = "not converged"
VERDICTS = HELPED, HURT, SAME, UNKNOWN, UNCONVERGED
LEVEL = 0.95
#: With fewer rows at all sites together, there is no interval. Rule of thumb.
FEWEST = 20
#: No real difference is within this share of what a model explains, and of the loss. Rule of thumb.
SLIGHT = 0.05
#: A site's loss is drawn to that of the median site, as if by so many rows. Rule of thumb.
_PRIOR_ROWS = 10
#: Each row is scored in one of four folds and fitted in three, so the folds' gains are correlated.
#: This is the factor on their variance if the site's own model differs only by its noise.
_CORRELATED = 1.75
#: Times 1 / rows, the variance of the log of a distance. Under cross-validation the final models
#: also differ from the folds', which adds the second number. Tuned.
_DISTANCE, _REFITTED = 3.0, 0.2
_DRAWS = 2000


class Paired(NamedTuple):
    """What the sites report of a method against learning alone. Each field has one sum a site."""

    rows: Array
    """Rows or, with `data.person`, people."""
    weight: Array
    """The rows' total weight, which turns the other sums into means."""
    alone: Array
    together: Array
    null: Array
    """The loss of a model without inputs."""
    distance: Array
    """The loss that one model would add if the other were true."""
    gain_squares: Array
    products: Array
    distance_squares: Array
    """These three are of each person's gain and distance."""


class Weighed(NamedTuple):
    """What can be added up over the sites for a verdict. A `share` makes each count the same."""

    rows: float
    share: float
    alone: float
    together: float
    null: float
    """These three are mean losses, times the share."""
    variance: float
    """Of the difference between the first two."""


@dataclass(frozen=True)
class Gain:
    """By how much a method's mean loss lies below that of learning alone."""

    rows: int
    alone: float | None = None
    gain: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: str = UNKNOWN
    observed: float | None = None
    """The mean gain on the site's own rows, before it borrows from other sites."""

    @property
    def shares(self) -> tuple[float | None, float | None, float | None]:
        """The interval's low end, the gain and the high end, as shares of the loss alone."""
        ends = self.low, self.gain, self.high
        low, gain, high = (x / self.alone if self.alone and x is not None else None for x in ends)
        return low, gain, high and min(high, 1.0)  # no more than all of a loss can go


@dataclass(frozen=True)
class Average:
    """A method's loss divided by that of learning alone, with every site counting the same."""

    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: str = UNKNOWN

    @property
    def shares(self) -> tuple[float | None, float | None, float | None]:
        """The interval's low end, the gain and the high end, as shares of the loss alone."""
        low, gain, high = (x if x is None else 1 - x for x in (self.high, self.ratio, self.low))
        return low, gain, high


class Judged(NamedTuple):
    overall: Gain
    """The mean of the sites' gains in the loss's units, where large losses weigh most."""
    sites: list[Gain]
    average: Average
    margin: float | None
    """The share of the loss within which there is no real difference."""


def judge(paired: Paired, dispersed: bool, own_noise: Array | None = None) -> Judged:
    """Return the gain of each site and of all. `dispersed` is the family's.

    After cross-validation, `own_noise` is how much the shared model's predictions at each site vary
    between the folds, as a share of how much the site's own model's do.
    """
    scored, sites = _is_scored(paired), [Gain(round(x)) for x in paired.rows.tolist()]
    if not scored.any():
        return Judged(Gain(round(paired.rows.sum())), sites, Average(), None)
    paired = Paired(*(x[scored] for x in paired))
    rows, (alone, together, null, distance) = paired.rows, (x / paired.weight for x in paired[2:6])
    gains, total, plain = alone - together, int(rows.sum()), _variances(paired, dispersed)
    variances = plain * (1 if own_noise is None else _CORRELATED)

    shares = _shares(paired)
    shares /= shares @ alone or 1
    explained = max(float(shares @ null) - min(float(shares @ together), 1), 0)
    margin = float(SLIGHT * min(explained, 1))
    if total < FEWEST:
        for at, site in enumerate(np.flatnonzero(scored)):
            sites[site] = Gain(int(rows[at]), alone[at], gains[at], observed=gains[at])
        overall = Gain(total, alone.mean(), gains.mean())
        return Judged(overall, sites, Average(1 - float(shares @ gains)), margin)

    noise = None if own_noise is None else own_noise[scored] * plain
    sums = np.array([shares, np.full(len(rows), 1 / len(rows))])
    estimates, (relative, absolute) = _borrowing(gains, variances, distance, rows, noise, sums)
    # The losses alone must agree with the gains that are estimated.
    alone = np.maximum(together + estimates[1], np.minimum(alone, together))
    for at, site in enumerate(np.flatnonzero(scored)):
        sites[site] = _gain(int(rows[at]), alone[at], estimates[:, at], margin, gains[at])
    if len(rows) == 1:  # the only site's interval is the better one
        relative, absolute = shares * estimates[:, 0], estimates[:, 0]
    low, gain, high = (relative / (shares @ alone or 1)).tolist()
    average = Average(max(1 - gain, 0), max(1 - high, 0), 1 - low, _verdict(low, high, margin))
    return Judged(_gain(total, alone.mean(), absolute, margin), sites, average, margin)


def weigh(paired: Paired, dispersed: bool, usual: float) -> Weighed:
    """Return one site's part in `judge_totals`. `usual` is the mean loss of all sites' rows."""
    if not _is_scored(paired).any():
        return Weighed(float(paired.rows.sum()), *[0.0] * (len(Weighed._fields) - 1))
    alone, together, null = (x / paired.weight for x in paired[2:5])
    share = _shares(paired, usual)
    variance = _CORRELATED * _variances(paired, dispersed, usual)
    terms = paired.rows, share, share * alone, share * together, share * null, share**2 * variance
    return Weighed(*np.ravel(terms).tolist())


def judge_totals(totals: Weighed) -> Judged:
    """Return the gain of all sites together, from the sums of their parts."""
    rows, share, alone, together, null, variance = totals
    if not share:
        return Judged(Gain(round(rows)), [], Average(), None)
    margin = SLIGHT * float(np.clip((null - min(together, alone)) / (alone or 1), 0, 1))
    width = float(scipy.special.ndtri((1 + LEVEL) / 2)) * variance**0.5
    estimates = alone - together + np.array([-width, 0, width])
    overall = _gain(round(rows), alone / share, estimates / share, margin)
    low, gain, high = (estimates / (alone or 1)).tolist()
    if rows < FEWEST:
        return Judged(Gain(round(rows), overall.alone, overall.gain), [], Average(1 - gain), margin)
    return Judged(
        overall, [], Average(1 - gain, max(1 - high, 0), 1 - low, overall.verdict), margin
    )


def _is_scored(paired: Paired) -> Array:
    """Mark the sites with any loss. Cox's model has none where no event has others at risk."""
    return np.asarray(paired.alone + paired.together + paired.null > 0)


def _shares(paired: Paired, usual: float = 0) -> Array:
    """Return the weights that make the sites count alike: 1 over the worse model's loss.

    That loss is taken as the better model's plus the distance, which the outcomes' noise does not
    affect. So a tiny site whose own model is far off counts no more than any other.
    """
    better = np.minimum(paired.alone, paired.together) / paired.weight
    return np.asarray(1 / (_shrunk(better, paired.rows, usual) + paired.distance / paired.weight))


def _variances(paired: Paired, dispersed: bool, usual: float = 0) -> Array:
    """Return the variance of each site's mean gain.

    A few rows seldom hold the rare large losses, so their own variance may be far too low. The
    variance that the models themselves imply is a floor.
    """
    rows, weight, *sums = paired
    alone, together, _, distance, *moments = (x / weight for x in sums)
    dispersions = 2 * _shrunk(np.minimum(alone, together), rows, usual) if dispersed else 1
    factors = (alone - together) / np.where(distance > 0, distance, 1)
    residuals = moments[0] - 2 * factors * moments[1] + factors**2 * moments[2]
    seen = residuals / weight * rows / np.maximum(rows - 1, 1)
    return np.asarray(np.maximum(seen, 2 * dispersions * distance / weight))


def _borrowing(
    gains: Array, variances: Array, distance: Array, rows: Array, noise: Array | None, sums: Array
) -> tuple[Array, Array]:
    """Return the lower limit, estimate and upper limit of each site's gain, and of their `sums`.

    A site's interval is for the models that the run ends with. So after cross-validation it allows
    for their `noise`, which the folds cannot show.
    """
    estimates, apart = np.zeros((3, len(gains))), (distance > 0) & (variances > 0)
    if not apart.any():
        return estimates, np.zeros((len(sums), 3))
    gains, variances, distance, rows = (x[apart] for x in (gains, variances, distance, rows))
    sums = sums[:, apart] * distance
    found = shrinkage.posterior(gains / distance, variances**0.5 / distance, rows, sums)
    # The same quasi-random draws serve every site and run.
    uniform = (np.arange(1, _DRAWS + 1) * np.sqrt([[2], [3], [5]])) % 1
    first, second = scipy.special.ndtri(uniform[1:])
    spreads = np.sqrt(_DISTANCE / rows + (0 if noise is None else _REFITTED))
    errors = np.zeros(len(rows)) if noise is None else noise[apart] ** 0.5
    levels = np.array([(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2])
    for at, (site, chances) in enumerate(zip(np.flatnonzero(apart), found.chances, strict=True)):
        factors = np.interp(uniform[0], chances.cumsum() - chances / 2, shrinkage.VALUES)
        draws = factors * distance[at] * np.exp(spreads[at] * first) + errors[at] * second
        estimates[:, site] = np.quantile(draws, levels)
    of_distance = np.square(sums * (found.chances @ shrinkage.VALUES)) @ (_DISTANCE / rows)
    widths = np.outer(np.sqrt(found.variances + of_distance), scipy.special.ndtri(levels))
    return estimates, found.means[:, None] + widths


def _shrunk(losses: Array, rows: Array, usual: float = 0) -> Array:
    """Draw the sites' losses to the `usual` or the median one, where their rows are few."""
    usual = usual or float(np.median(losses) or losses.mean() or 1)
    return np.asarray((rows * losses + _PRIOR_ROWS * usual) / (rows + _PRIOR_ROWS))


def _gain(
    rows: int, alone: float, estimates: Array, margin: float, observed: float | None = None
) -> Gain:
    low, gain, high = estimates.tolist()
    return Gain(rows, float(alone), gain, low, high, _verdict(low, high, margin * alone), observed)


def _verdict(low: float, high: float, margin: float) -> str:
    if max(-low, high) <= margin:
        return SAME
    return HELPED if low > 0 else HURT if high < 0 else UNKNOWN


def mean_ratio(sites: list[Gain]) -> float | None:
    """Return `Average.ratio` for a run of 0.1.0, which stored only the sites' gains."""
    shares = [share for site in sites if (share := site.shares[1]) is not None]
    return 1 - float(np.mean(shares)) if shares else None
