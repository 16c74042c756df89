"""Histograms at a site."""

import numpy as np
import scipy

from base.arrays import Array, dense
from data.schema.rules import Rule, holding
from data.sites import Site
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Count, Limit
from strategies.linear.folds import FOLDS, in_folds
from strategies.linear.model import linear
from strategies.linear.site import POINT, chunks, damping, terms_at, weights_of
from strategies.trees.maths import Bins

#: Rules grow on all folds but the first, which says when to stop.
GROWING = np.arange(FOLDS) > 0


@declare(
    "trees.tabulate",
    POINT
    | Inputs(
        "cuts[cuts], starts[starts]",
        options={"parents": list[Rule], "count": Count, "figures": Count, "reach": Limit},
    ),
    sums="histograms[count, cuts, figures]",
)
def tabulate(job: Job, site: Site, given: Given) -> Part:
    """Reveals, under each rule and for each input's bins, the count of training rows and the sums
    of their gradients and curvatures, which give their mean target. The first histogram has 1,025
    bins for each input, and so gives its distribution; later ones have up to 64.
    """
    model, weights, bins = linear(job), weights_of(given), Bins(given["cuts"], given["starts"])
    parents = given["parents"]
    histograms = np.zeros((given["figures"], len(bins.cuts), len(parents)), np.float32)
    for rows in chunks(model, in_folds(site, GROWING)):
        x, terms = dense(rows.x[:, : job.schema.plain]), terms_at(model, weights, rows)
        gradients, curvatures = model.family.gradient(*terms), model.family.diagonal(*terms)
        if not model.family.quadratic:
            curvatures = curvatures * damping(gradients, curvatures, given["reach"])[:, None]
        figures = np.vstack([np.ones(len(rows)), gradients.T, curvatures.T], dtype=np.float32)
        places = [
            at.start + np.searchsorted(bins.cuts[at], column)
            for at, column in zip(bins.spans, x.T, strict=True)
        ]
        where = np.column_stack(places).ravel(), x.shape[1] * np.arange(len(rows) + 1)
        under = np.ascontiguousarray(holding(parents, x).T, np.float32)
        for total, figure in zip(histograms, figures, strict=True):
            cells = figure.repeat(x.shape[1]), *where
            total += scipy.sparse.csc_array(cells, (len(bins.cuts), len(rows))) @ under
    if site.least > 1:
        histograms = np.concatenate(
            [_merged(histograms[:, at], site.least_rows) for at in bins.spans], axis=1
        )
    return Part(sums={"histograms": histograms.T})


def _merged(histograms: Array, least: int) -> Array:
    """Gather one input's bins in runs of at least `least` rows, each in the bin of its median row.

    `histograms` is (figures, bins, parents). A parent with too few rows gets nothing.
    """
    counts, parents = histograms[0].astype(int), np.arange(histograms.shape[2])
    so_far, ends = np.cumsum(counts, axis=0), np.zeros(counts.shape, bool)
    total, closed = so_far[-1], np.zeros(len(parents), int)
    for at, rows in enumerate(so_far):
        ends[at] = (rows - closed >= least) & ((total - rows >= least) | (total == rows))
        closed = np.where(ends[at], rows, closed)
    before = np.maximum.accumulate(np.where(np.roll(ends, 1, axis=0), so_far - counts, 0), axis=0)
    after = np.minimum.accumulate(np.where(ends, so_far, total)[::-1], axis=0)[::-1]
    # With the parents' rows laid end to end, one search finds every run's median.
    apart = (total.max() + 1) * parents
    medians = np.searchsorted((so_far + apart).T.ravel(), (before + after + 1) // 2 + apart)
    merged = np.zeros_like(histograms)
    bins, kept = np.nonzero((counts > 0) & (total >= least))
    for figure, before_merging in zip(merged, histograms, strict=True):
        np.add.at(figure, (medians[bins, kept] % len(counts), kept), before_merging[bins, kept])
    return merged
