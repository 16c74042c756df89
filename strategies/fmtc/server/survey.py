"""What is agreed before round 1: the rows' centres, and which sites share."""

from statistics import median_low
from typing import NamedTuple

import numpy as np
import scipy

from base.arrays import Array, squares
from data.schema.columns import Text
from models.clustering.feature_maps import Identity
from strategies.engine import Job, Plan, Replies, Request, ask
from strategies.fmtc.maths import mantel
from strategies.fmtc.site import survey
from strategies.fmtc.space import Space

#: From this many inputs, as in images and embeddings, rows are best compared by direction alone.
#: With fewer, a row's distance from the mean says too much to be thrown away. Set so that the 8 x 8
#: digits count as wide.
_WIDE = 64
#: Sites are shifted if their means vary by this share of what a site's rows do. Rule of thumb.
_SHIFTED = 0.25
#: A site whose variance is this many times the median site's, or that much smaller, is on another
#: scale. Rule of thumb.
_WILD = 100
_SKETCH_RANK = 10  # and so the fewest rows by which a site can be judged; rule of thumb


def agree_centres(job: Job) -> Plan[Space]:
    """Return the linear space. A centre is a mean row or, in a table, one radius above that.

    Text is not centred: it would gain nothing, and become dense.
    """
    present = np.array([job.schema.held(site) for site in job.sites])
    centres: Array = np.zeros(present.shape)
    if not any(isinstance(feature, Text) for feature in job.schema.features):
        replies = yield from ask(job, Request(survey.measure_rows))
        centres = _centres(job, replies, present)
        if job.schema.width >= _WIDE:
            centres = centres[:, :-1].copy()
    return Space(centres, Identity(width=centres.shape[1]))


def _centres(job: Job, replies: Replies, present: Array) -> Array:
    """Return for each site the federation's mean or its own, and then the radius.

    Inputs that a site lacks stay zero. A site on another scale has no say in the others' centre.
    """
    fmtc, local, variances = job.settings.fmtc, replies.own["mean"], replies.own["variance"]
    usual = median_low(variances[variances > 0].tolist() or [0])
    wild = variances > _WILD * usual
    # With common ids, a site that varies little or lies apart may just hold one of the clusters.
    if automatic := (fmtc.centre, fmtc.ids) == ("auto", "site"):
        wild |= (_WILD * variances < usual) & (replies.own["rows"] >= _SKETCH_RANK)
    rows = replies.own["rows"] * ~wild
    means = present * (rows @ local / np.maximum(rows @ present[replies.index], 1))
    variance = np.average(variances, weights=rows)
    shift = np.average(squares(local - means[replies.index]), weights=rows)
    centres = np.pad(means, ((0, 0), (0, 1)), constant_values=np.sqrt(variance))
    if fmtc.centre == "site" or (automatic and shift > _SHIFTED * variance):
        centres[replies.index, :-1] = local
    if fmtc.centre != "federation":
        centres[replies.index[wild]] = np.column_stack([local, np.sqrt(variances)])[wild]
    return centres


class Groups(NamedTuple):
    """The groups of sites that share a tensor."""

    members: list[list[int]]
    """The positions of each group's sites, the largest group first. Every site is in one."""
    evidence: dict[int, float]
    """A site's mean z-score with the others of its group or, if it is alone, with all others,
    weighted by their rows. It is empty if the sites were not tested."""

    @property
    def alone(self) -> list[int]:
        return [members[0] for members in self.members if len(members) == 1]

    @property
    def numbers(self) -> Array:
        """Each site's group."""
        numbers = np.empty(sum(map(len, self.members)), dtype=int)
        for number, members in enumerate(self.members):
            numbers[members] = number
        return numbers


def find_groups(job: Job, space: Space) -> Plan[Groups]:
    """Test which sites are related. Where no test can tell, those with common columns share."""
    if job.settings.fmtc.groups == "one":
        return Groups([list(range(len(job.sites)))], {})
    present = np.array([job.schema.held(site) for site in job.sites], dtype=np.float64)
    common = np.triu(present @ present.T, 1)
    if common.max() >= mantel.FEWEST_INPUTS:
        request = Request(survey.sketch_covariance, options={"rank": _SKETCH_RANK})
        replies = yield from ask(job, space.attach(request))
        own = replies.own
        if mantel.shuffling_matters(
            own["sketch"], present[replies.index], own["clarity"], own["rows"]
        ):
            return _tested(replies, present)
    return Groups(
        _members(scipy.sparse.csgraph.connected_components(common, directed=False)[1]), {}
    )


def _tested(replies: Replies, present: Array) -> Groups:
    """Group the sites by Mantel's test on their sketches."""
    scores, rows = (
        mantel.evidence(replies.own["sketch"], present[replies.index]),
        replies.own["rows"],
    )
    # Sites too small to be judged would blur the others' groups, and gain most from joining one.
    small = (rows < _SKETCH_RANK) & (rows.max() >= _SKETCH_RANK)
    judged = np.flatnonzero(~small)
    groups = [judged[x] for x in mantel.related_groups(scores[np.ix_(judged, judged)])]
    groups = [x for x in groups if len(x) > 1 or rows[x[0]] >= _SKETCH_RANK] or [judged]
    groups.sort(key=lambda group: -rows[group].sum())
    numbers = np.zeros(
        len(present), dtype=int
    )  # a site of which nothing is known joins the largest
    numbers[replies.index[small]] = mantel.closest(scores[small], groups, rows)
    for number, group in enumerate(groups):
        numbers[replies.index[group]] = number

    evidence = {}
    for place, at in enumerate(replies.index.tolist()):
        others = replies.index != at
        peers = others & (numbers[replies.index] == numbers[at])
        weights = rows * (peers if peers.any() else others)
        evidence[at] = round(float(scores[place] @ weights / max(weights.sum(), 1)), 2)
    return Groups(_members(numbers), evidence)


def _members(numbers: Array) -> list[list[int]]:
    """List the sites of each group, the largest group first."""
    members = [np.flatnonzero(numbers == number).tolist() for number in np.unique(numbers)]
    return sorted(members, key=lambda group: (-len(group), group))
