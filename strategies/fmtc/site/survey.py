"""The steps before round 1: summaries from which the server agrees the space and the groups."""

import numpy as np

from base.arrays import dense, lengths
from data.sites import Site
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Count
from strategies.fmtc.maths import landmarks, mantel
from strategies.fmtc.maths.eigen import principal
from strategies.fmtc.space import SPACE, Space

#: A cell is wild if it lies this many times as far from the median as nine in ten whole rows do.
#: Rule of thumb.
_WILD = 3


@declare("fmtc.measure_rows", Inputs(), own="rows, variance, mean[inputs]")
def measure_rows(job: Job, site: Site, given: Given) -> Part:
    """Measure the centre and the spread of the rows, with wild cells clipped.

    Reveals the row count, the total variance, and the mean row.
    """
    x = dense(site.fitting.x).astype(np.float64)
    median = np.median(x, axis=0)
    if reach := _WILD * np.quantile(lengths(x - median), 0.9, method="lower"):
        x = x.clip(median - reach, median + reach)
    return Part({"rows": len(x), "variance": x.var(axis=0).sum(), "mean": x.mean(axis=0)})


@declare("fmtc.add_features", SPACE, own="rows", sums="features[features]")
def add_features(job: Job, site: Site, given: Given) -> Part:
    """Add to the mean of the random features.

    Reveals, with `fmtc.map=fourier`, the row count and the sum of the rows' random features,
    against which a guessed row can be tested.
    """
    features = Space.of(given).features(site)
    return Part({"rows": len(site.fitting)}, sums={"features": features.sum(axis=0)})


@declare("fmtc.measure_dimension", SPACE, own="dimension, capacity, rows")
def measure_dimension(job: Job, site: Site, given: Given) -> Part:
    """Measure what `fmtc.map=auto` chooses by.

    Reveals, for rows of many numbers, their intrinsic dimension, their count, and how many
    landmarks they could make under the node's minimum.
    """
    x = landmarks.distinct(Space.of(given).directions(site), job.rng("landmarks", site.name))
    capacity = x.shape[0] // max(site.least_rows, landmarks.FEWEST_ROWS)
    dimension = landmarks.dimension(x)
    return Part({"dimension": dimension, "capacity": capacity, "rows": len(site.fitting)})


@declare(
    "fmtc.propose_landmarks", SPACE | Inputs(options={"most": Count}), own="means[most, centred]"
)
def propose_landmarks(job: Job, site: Site, given: Given) -> Part:
    """Propose local means of the rows as landmarks.

    Reveals, if the map is `landmarks`, means of nearby rows. Each is of at least 3 different rows
    and at least the minimum, and no row is in two. A mean of a few images is a recognisable image;
    of text, it has their words.
    """
    rng, most = job.rng("landmarks", site.name), given["most"]
    x = landmarks.distinct(Space.of(given).directions(site), rng)
    means = landmarks.local_means(x, most, rng, site.least_rows)
    return Part({"means": np.pad(means, ((0, most - len(means)), (0, 0)))})


@declare("fmtc.join_landmarks", SPACE, sums="overlaps[landmarks, landmarks]")
def join_landmarks(job: Job, site: Site, given: Given) -> Part:
    """Add to the graph between the landmarks.

    Reveals which landmarks, of any site, the rows lie near, and which together. An entry can be one
    row's, so a node with a minimum sends nothing.
    """
    if site.least > 1:
        return Part()
    x = Space.of(given).directions(site)
    return Part(sums={"overlaps": landmarks.overlaps(x, given["landmarks"])})


@declare(
    "fmtc.measure_spectrum", SPACE | Inputs(options={"count": Count}), own="spectrum[count], rows"
)
def measure_spectrum(job: Job, site: Site, given: Given) -> Part:
    """Measure the scale of the features.

    Reveals the leading eigenvalues, and the row count.
    """
    rng = job.rng("spectrum", site.name)
    factor = principal(Space.of(given).features(site), given["count"], rng)
    return Part({"spectrum": (factor**2).sum(axis=0), "rows": len(site.fitting)})


@declare(
    "fmtc.sketch_covariance",
    SPACE | Inputs(options={"rank": Count}),
    own="sketch[inputs, rank], rows, clarity",
)
def sketch_covariance(job: Job, site: Site, given: Given) -> Part:
    """Sketch the rows' covariance, for the test of which sites are related.

    Reveals the rows' 10 leading principal directions, which span the rows of a site of up to 11;
    the row count; and how well two halves of the rows agree.
    """
    rng, present = job.rng("sketch", site.name), job.schema.held(site.name)
    x = Space.of(given).directions(site)[:, : len(present)]
    order = rng.permutation(x.shape[0])
    parts = x, x[order[::2]], x[order[1::2]] if len(order) > 1 else x
    whole, *halves = (principal(part, given["rank"], rng, centred=True) for part in parts)
    clarity = mantel.evidence(np.array(halves), np.array([present, present]))[0, 1]
    return Part({"sketch": whole, "rows": len(order), "clarity": clarity})
