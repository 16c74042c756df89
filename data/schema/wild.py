"""Wild sites: those whose values in some column would decide its scale, and so spoil all models.

A column is standardised by the other sites alone. A wild site's values are clipped and, unless only
a few are outliers, are first standardised by the site's own mean and spread.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from base.arrays import Array, group_sums
from data.schema.columns import Scaled
from data.schema.encoding import CLIPPED, Rescaling, Schema
from data.schema.moments import Moments
from data.schema.survey import Survey, summaries_of
from data.schema.targets import Quantity
from data.schema.tensors import Image, Vector, brightest_of
from data.schema.terms import Term
from data.settings import DataSettings

#: A site is wild if its values lie so many times as far out as those of the next site. Where most
#: values are 0, chance alone gives large ratios, and two sites show little of what is usual. Pixels
#: mostly share their brightest value exactly. Rules of thumb.
_FAR, _FAR_IF_SPARSE, _FAR_OF_TWO, _BRIGHTER = 3, 100, 10, 1.5
#: A site's mean counts this much less than its spread, since a children's ward has a mean age of
#: its own. It is then wild at about 20 standard deviations. Rule of thumb.
_SHIFT = 7
#: At most this share of the sites is wild, or one. More are a group. Rule of thumb.
_MOST_WILD = 0.25
#: Values are outliers if about this share of the rows holds all the variation. Rule of thumb.
_FEW = 0.1


def outliers(values: Array, owners: Array, sites: int) -> Array:
    """Return, for each site and column of `values`, its sum of squares if a few rows make it up.

    Otherwise that is 0. It is rounded to a power of 2, which is enough to compare sites by.
    """
    known, totals = ~np.isnan(values), np.zeros((sites, values.shape[1]))

    def summed(cells: Array) -> Array:
        totals[: owners.max() + 1] = group_sums(np.where(known, cells, 0.0), owners)
        return totals.copy()

    if not len(owners):
        return totals
    with np.errstate(all="ignore"):
        rows = summed(np.ones(values.shape))
        squares = np.square(values - (summed(values) / rows)[owners])
        total = summed(squares)
        effective_rows = 1 / summed(np.square(squares / total[owners]))  # Kish's
        few = (effective_rows < np.maximum(_FEW * rows, 2)) & np.isfinite(total)
        return np.where(few, np.exp2(np.log2(total).round()), 0)


def bright_outlier(images: Array) -> list[float]:
    """Return the brightest pixel, as a power of 2, if it is far brighter than most images' own."""
    each = np.array([*map(brightest_of, images)] or [0])
    return [2 ** np.log2(each.max()).round()] if each.max() > _FAR * np.median(each) else []


def tamed(schema: Schema, surveys: Mapping[str, Survey], settings: DataSettings) -> Schema:
    """Return the schema with scales that no wild site has a say in, and those sites' own."""
    own: dict[str, dict[str, Rescaling]] = defaultdict(dict)

    def agreed(term: Term | Quantity) -> Term | Quantity:
        name = term.name
        sites = summaries_of(name, surveys)
        spikes = {site: x.outliers[name] for site, x in surveys.items() if name in x.outliers}
        if isinstance(term, Image):
            update, wild = _of_images({k: x.brightest for k, x in sites.items()}, spikes)
        elif not settings.standardize or not isinstance(term, Scaled | Vector | Quantity):
            return term
        else:
            if isinstance(term, Quantity):
                sites = {site: x.target for site, x in surveys.items() if x.target.moments}
            each = {k: np.reshape(x.moments, (-1, 3)) for k, x in sites.items()}
            means, scales, wild = _of_numbers({k: x for k, x in each.items() if x.any()}, spikes)
            if isinstance(term, Vector):
                update = {"mean": means, "scale": scales}
            else:
                update = {"mean": means[0], "shift": means[0], "scale": scales[0]}
        for site, rescaling in wild.items():
            own[site][name] = rescaling
        return type(term).model_validate(term.model_dump() | update) if wild else term

    target = agreed(schema.target) if isinstance(schema.target, Quantity) else schema.target
    features = tuple(map(agreed, schema.features))
    return schema.model_copy(update={"features": features, "target": target, "wild": dict(own)})


def _of_images(
    brightest: Mapping[str, float], spikes: Mapping[str, list[float]]
) -> tuple[dict[str, object], dict[str, Rescaling]]:
    """Return the brightest pixel of the sound sites, and each other site's rescaling."""
    bright = [x for x in brightest.values() if x] or [1.0]
    usual = float(np.quantile(bright, 1 - _MOST_WILD, method="lower"))
    peaks = {site: spikes.get(site, [x])[0] for site, x in brightest.items() if x}
    wild = [site for site, x in peaks.items() if not usual / _FAR**2 <= x <= _BRIGHTER * usual]
    common = max([usual, *(brightest[site] for site in peaks if site not in wild)])
    own = {x: CLIPPED if x in spikes else Rescaling((0.0,), (peaks[x] / common,)) for x in wild}
    return {"brightest": common}, own


def _of_numbers(
    moments: Mapping[str, Array], spikes: Mapping[str, list[float]]
) -> tuple[list[float], list[float], dict[str, Rescaling]]:
    """Return the sound sites' mean and spread of each entry, and each other site's rescaling."""
    if len(names := [*moments]) < 2:
        return [0], [1], {}
    rows, means, squares = np.array([*moments.values()]).T  # each is (entries, sites)
    spiked = np.array([spikes.get(site, np.zeros(len(rows))) for site in names]).T
    offsets = (means - np.median(means, axis=1, keepdims=True)) / _SHIFT
    squares_about = squares + rows * offsets**2 * (len(names) > 2)
    distances = np.sqrt(np.maximum(squares_about, spiked) / np.maximum(rows, 1))
    dense = np.mean((squares > 0) & (spiked == 0), axis=1, keepdims=True) >= 0.5
    ordered = np.sort(distances)[:, -1 - max(int(_MOST_WILD * len(names)), 1) :]
    # No site is wild by having more ones among its zeros.
    binary = np.isclose(squares, rows * means * (1 - means)).all(axis=1, keepdims=True)
    below = np.maximum(ordered[:, :-1], binary)
    ratios = np.where(dense, _FAR if len(names) > 2 else _FAR_OF_TWO, _FAR_IF_SPARSE)
    gaps = (ordered[:, 1:] > ratios * below) & (below > 0)
    far = distances >= np.where(gaps, ordered[:, 1:], np.inf).min(axis=1, keepdims=True)
    sound = ~far.any(axis=0)
    if sound.all() or not sound.any():
        return [0], [1], {}
    pooled = [Moments.pooled(entry) for entry in np.stack([rows, means, squares], -1)[:, sound]]
    mean, scale = [x.mean for x in pooled], [x.deviation or 1.0 for x in pooled]
    own = {}
    for at in np.flatnonzero(~sound):
        shifts = (means[:, at] - mean) / scale
        scales = np.sqrt(squares[:, at] / np.maximum(rows[:, at], 1)) / scale
        whole = Rescaling(tuple(shifts.tolist()), tuple(np.where(scales, scales, 1).tolist()))
        own[names[at]] = CLIPPED if np.mean(spiked[far[:, at], at] > 0) > 0.5 else whole
    return mean, scale, own
