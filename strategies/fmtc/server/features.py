"""Agreeing on the space: the centres of the rows, and the feature map that `fmtc.map` names."""

import math
from dataclasses import replace

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from data.schema.features import Text
from models.clustering.feature_maps import Fourier, Hidden, Identity, Landmarks
from strategies.engine import Job, Plan, Replies, Request, ask
from strategies.fmtc.maths import landmarks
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


def agree_centres(job: Job) -> Plan[Space]:
    """Return the linear space. A centre is a mean row or, in a table, one radius above that.

    Text is not centred: it would gain nothing, and become dense.
    """
    held = np.array([job.schema.held(site) for site in job.sites])
    centres: Array = np.zeros(held.shape)
    if not any(isinstance(feature, Text) for feature in job.schema.features):
        replies = yield from ask(job, Request(survey.measure_rows))
        centres = _means(job, replies, held)
        if job.schema.width < _WIDE:
            radius = math.sqrt(replies.mean("variance"))
            centres = np.pad(centres, ((0, 0), (0, 1)), constant_values=radius)
    return Space(centres, Identity(width=centres.shape[1]))


def _means(job: Job, replies: Replies, held: Array) -> Array:
    """Return the federation's mean for each site, or its own. Inputs that it lacks stay zero."""
    fmtc, rows, local = job.settings.fmtc, replies.own["rows"], replies.own["mean"]
    means: Array = held * (rows @ local / np.maximum(rows @ held[replies.index], 1))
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
