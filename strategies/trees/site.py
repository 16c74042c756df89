"""Histograms at a site."""

import numpy as np
import scipy

from base.arrays import Array, dense
from data.schema.rules import Rule, gaps, holding
from data.schema.splits import Use
from data.sites import Site
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Count, Limit
from strategies.linear.folds import FOLDS, fold_numbers, in_folds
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
    bins for each input, and so gives its distribution; later ones have up to 64. Whether a
    column is missing counts as an input.
    """
    model, weights, bins = linear(job), weights_of(given), Bins(given["cuts"], given["starts"])
    parents = given["parents"]
    histograms = np.zeros((given["figures"], len(bins.cuts), len(parents)), np.float32)
    inputs, plain = _gaps(site)[GROWING[fold_numbers(site)]], job.schema.plain
    spans = {input: at for input, at in enumerate(bins.spans) if at.stop - at.start > 1}
    for rows in chunks(model, in_folds(site, GROWING)) if spans else ():
        x, inputs = np.hstack([dense(rows.x[:, :plain]), inputs[: len(rows)]]), inputs[len(rows) :]
        terms = terms_at(model, weights, rows)
        gradients, curvatures = model.family.gradient(*terms), model.family.diagonal(*terms)
        if not model.family.quadratic:
            curvatures = curvatures * damping(gradients, curvatures, given["reach"])[:, None]
        figures = np.vstack([np.ones(len(rows)), gradients.T, curvatures.T], dtype=np.float32)
        places = [at.start + np.searchsorted(bins.cuts[at], x[:, i]) for i, at in spans.items()]
        where = np.column_stack(places).ravel(), len(spans) * np.arange(len(rows) + 1)
        values = np.ascontiguousarray(holding(parents, x).T, np.float32)
        # A ramp's value counts once in a gradient, and twice in a curvature.
        members = [np.sign(values), *[values] * model.columns, *[values**2] * model.columns]
        for total, figure, member in zip(histograms, figures, members, strict=True):
            cells = figure.repeat(len(spans)), *where
            total += scipy.sparse.csc_array(cells, (len(bins.cuts), len(rows))) @ member
    if site.least > 1:
        histograms = np.concatenate(
            [_merged(histograms[:, at], site.least_rows) for at in bins.spans], axis=1
        )
    return Part(sums={"histograms": histograms.T})


def _gaps(site: Site) -> Array:
    """Mark the missing values of the site's `fitting` rows."""

    def marked() -> Array:
        table = site.table.take(site.marked(Use.TRAIN, Use.VALIDATION))
        return gaps(site.schema.features, site.schema.prepared(table, site.name))

    return site.remember("gaps", marked)


def _merged(histograms: Array, least: int) -> Array:
    """Gather one input's bins in runs of at least `least` rows, each in the bin of its median row.

    `histograms` is (figures, bins, parents). A parent with too few rows gets nothing.
    """
    counts = histograms[0].astype(int)
    so_far, total = counts.cumsum(axis=0), counts.sum(axis=0)
    # For each bin, count the rows before its run, and those up to the run's end.
    before, after, closed = np.zeros_like(counts), np.zeros_like(counts), np.zeros_like(total)
    for at, rows in enumerate(so_far):
        ends = (rows - closed >= least) & (total - rows >= least)
        before[at], after[at] = closed, np.where(ends, rows, total)
        closed = np.where(ends, rows, closed)
    after = np.minimum.accumulate(after[::-1])[::-1]
    # With the parents' rows laid end to end, one search finds every run's median.
    apart = (total.max() + 1) * np.arange(len(total))
    medians = np.searchsorted((so_far + apart).T.ravel(), (before + after + 1) // 2 + apart)
    merged = np.zeros_like(histograms)
    bins, parents = np.nonzero((counts > 0) & (total >= least))
    for figure, unmerged in zip(merged, histograms, strict=True):
        np.add.at(figure, (medians[bins, parents] % len(counts), parents), unmerged[bins, parents])
    return merged
