"""What is agreed before round 1: the rows' centres, the feature map, and which sites share."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from base.arrays import Array
from base.errors import FedkinError
from data.schema.columns import Text
from models.clustering.feature_maps import Fourier, Hidden, Identity, Landmarks
from strategies.engine import Job, Plan, Replies, Request, ask
from strategies.fmtc.maths import landmarks, mantel
from strategies.fmtc.site import survey
from strategies.fmtc.space import Space

#: From this many inputs, as in images and embeddings, rows are best compared by direction alone.
#: With fewer, a row's distance from the mean says too much to be thrown away. Set so that the 8 x 8
#: digits count as wide.
_WIDE = 64
#: Sites are shifted if their means vary by this share of what a site's rows do. Rule of thumb.
_SHIFTED = 0.25
#: The kernel of `fourier` is exp(-gamma |x - y|^2). Rows have length 1, so one value serves.
_GAMMA = 1.0
_NEAREST = 4  # landmarks that share a row; rule of thumb
#: Each site may propose this many landmarks, however many sites there are. Tuned.
_PROPOSALS = 30
_SKETCH_RANK = 10  # and so the fewest rows by which a site can be judged; rule of thumb


def agree_centres(job: Job) -> Plan[Space]:
    """Return the linear space. A centre is a mean row or, in a table, one radius above that.

    Text is not centred: it would gain nothing, and become dense.
    """
    present = np.array([job.schema.held(site) for site in job.sites])
    centres: Array = np.zeros(present.shape)
    if not any(isinstance(feature, Text) for feature in job.schema.features):
        replies = yield from ask(job, Request(survey.measure_rows))
        centres = _means(job, replies, present)
        if job.schema.width < _WIDE:
            radius = math.sqrt(replies.mean("variance"))
            centres = np.pad(centres, ((0, 0), (0, 1)), constant_values=radius)
    return Space(centres, Identity(width=centres.shape[1]))


def _means(job: Job, replies: Replies, present: Array) -> Array:
    """Return the federation's mean for each site, or its own. Inputs that it lacks stay zero."""
    fmtc, rows, local = job.settings.fmtc, replies.own["rows"], replies.own["mean"]
    means: Array = present * (rows @ local / np.maximum(rows @ present[replies.index], 1))
    shift = np.average(((local - means[replies.index]) ** 2).sum(axis=1), weights=rows)
    shifted = fmtc.ids == "site" and shift > _SHIFTED * replies.mean("variance")
    if fmtc.centre == "site" or (fmtc.centre == "auto" and shifted):
        return replies.over("mean", means)
    return means


def agree_feature_map(job: Job, plain: Space, name: str, clusters: int) -> Plan[Space]:
    """Return the space of the map `name`, for so many different clusters in all."""
    match name:
        case "fourier":
            return (yield from _fourier(job, plain))
        case "network":
            width = job.settings.model.hidden
            weight = job.rng("network").normal(size=(width, plain.inputs))
            layer = {"hidden.weight": weight, "hidden.bias": np.zeros(width)}
            return Space(plain.centres, Hidden(width=width), layer)
        case "landmarks":
            return (yield from _landmarks(job, plain, clusters))
    return plain


def _fourier(job: Job, plain: Space) -> Plan[Space]:
    """Draw random Fourier features, and centre them on their mean over all sites."""
    width, rng = job.settings.fmtc.width, job.rng("fourier")
    parameters = {
        "frequencies": rng.normal(0, math.sqrt(2 * _GAMMA), (plain.inputs, width)),
        "phases": rng.uniform(0, 2 * math.pi, width),
        "mean": np.zeros(width),
    }
    space = Space(plain.centres, Fourier(width=width), parameters)
    replies = yield from ask(job, space.attach(Request(survey.add_features)))
    mean = replies.sums["features"] / replies.own["rows"].sum()
    return replace(space, parameters=parameters | {"mean": mean})


def _landmarks(job: Job, plain: Space, clusters: int) -> Plan[Space]:
    """Choose landmarks from the sites' proposals, and find their diffusion coordinates."""
    most = job.settings.fmtc.width
    each = max(_PROPOSALS, math.ceil(most / len(job.sites)))
    request = Request(survey.propose_landmarks, options={"most": each})
    means = (yield from ask(job, plain.attach(request))).own["means"]
    chosen = landmarks.choose(means[means.any(axis=2)], most, job.rng("landmarks"))
    if len(chosen) <= _NEAREST:
        raise FedkinError(
            f"fmtc.map=landmarks needs over {_NEAREST} different landmarks, each the "
            f"mean of {landmarks.FEWEST_ROWS} rows, and has {len(chosen)}. Set fmtc.map=linear."
        )

    request = Request(survey.join_landmarks, {"landmarks": chosen}, {}, {"nearest": _NEAREST})
    overlaps = (yield from ask(job, plain.attach(request))).sums["overlaps"]
    coordinates = landmarks.diffusion(overlaps, 3 * clusters)
    feature_map = Landmarks(width=coordinates.shape[1], landmarks=len(chosen), nearest=_NEAREST)
    return Space(plain.centres, feature_map, {"landmarks": chosen, "coordinates": coordinates})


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
    return Groups(_members(connected_components(common, directed=False)[1]), {})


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
