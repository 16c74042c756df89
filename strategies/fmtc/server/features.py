"""Agreeing on the space: the centre of the rows, and the lift that `fmtc.map` names."""

import math
from dataclasses import replace

import numpy as np

from data.arrays import Array
from data.errors import FedkinError
from data.features import Text
from models.lifts import Fourier, Hidden, Identity, Landmarks
from strategies.contract import Job, Plan, Request, ask
from strategies.fmtc.maths import landmarks
from strategies.fmtc.site import survey
from strategies.fmtc.space import Space

#: With fewer inputs, a row's distance from the mean says too much to be thrown away.
_NARROW = 8
#: The kernel of `fourier` is exp(-gamma |x - y|^2). Rows have length 1, so one value serves.
_GAMMA = 1.0
_NEAREST_LANDMARKS = 4
#: Each site may propose this many landmarks, however many sites there are.
_PROPOSALS = 30


def agree_space(job: Job, clusters: int) -> Plan[Space]:
    """Return a space that suits up to so many clusters."""
    centre = yield from _centre(job)
    plain = Space(centre, Identity(width=len(centre)))
    match job.settings.fmtc.map:
        case "linear":
            return plain
        case "fourier":
            return (yield from _fourier(job, plain))
        case "network":
            return _network(job, plain)
        case "landmarks":
            return (yield from _landmarks(job, plain, clusters))


def _centre(job: Job) -> Plan[Array]:
    """Return the mean row or, for a narrow table, a point one radius above it.

    Text is not centred: it would gain nothing, and become dense.
    """
    width = job.schema.width
    if any(isinstance(feature, Text) for feature in job.schema.features):
        return np.zeros(width)
    request = Request(survey.add_rows, own={"rows": (), "variance": ()}, sums={"rows": (width,)})
    replies = yield from ask(job, request)
    held = np.array([job.schema.held(job.sites[at]) for at in replies.index])
    mean = np.asarray(replies.sums["rows"] / np.maximum(replies.own["rows"] @ held, 1))
    return np.append(mean, math.sqrt(replies.mean("variance"))) if width < _NARROW else mean


def _fourier(job: Job, plain: Space) -> Plan[Space]:
    width, rng = job.settings.fmtc.width, job.rng("fourier")
    parameters = {
        "frequencies": rng.normal(0, math.sqrt(2 * _GAMMA), (len(plain.centre), width)),
        "phases": rng.uniform(0, 2 * math.pi, width),
        "mean": np.zeros(width),
    }
    space = Space(plain.centre, Fourier(width=width), parameters)
    request = Request(survey.add_features, own={"rows": ()}, sums={"features": (width,)})
    replies = yield from ask(job, space.attach(request))
    mean = replies.sums["features"] / replies.own["rows"].sum()
    return replace(space, parameters=parameters | {"mean": mean})


def _network(job: Job, plain: Space) -> Space:
    width = job.settings.model.hidden
    weight = job.rng("network").normal(size=(width, len(plain.centre)))
    parameters = {"hidden.weight": weight, "hidden.bias": np.zeros(width)}
    return Space(plain.centre, Hidden(width=width), parameters)


def _landmarks(job: Job, plain: Space, clusters: int) -> Plan[Space]:
    most = job.settings.fmtc.width
    each = max(_PROPOSALS, math.ceil(most / len(job.sites)))
    own = {"means": (each, len(plain.centre))}
    request = Request(survey.propose_landmarks, options={"most": each}, own=own)
    means = (yield from ask(job, plain.attach(request))).own["means"]
    chosen = landmarks.choose(means[means.any(axis=2)], most, job.rng("landmarks"))
    if len(chosen) <= _NEAREST_LANDMARKS:
        raise FedkinError(
            f"fmtc.map=landmarks needs over {_NEAREST_LANDMARKS} landmarks, each the mean of "
            f"{landmarks.FEWEST_ROWS} rows, and has {len(chosen)}. "
            "Set fmtc.map=linear, or raise fmtc.width."
        )

    request = Request(
        survey.join_landmarks,
        shared={"landmarks": chosen},
        options={"nearest": _NEAREST_LANDMARKS},
        sums={"overlaps": (len(chosen), len(chosen))},
    )
    overlaps = (yield from ask(job, plain.attach(request))).sums["overlaps"]
    coordinates = landmarks.diffusion(overlaps, 3 * clusters)
    lift = Landmarks(width=coordinates.shape[1], landmarks=len(chosen), nearest=_NEAREST_LANDMARKS)
    return Space(plain.centre, lift, {"landmarks": chosen, "coordinates": coordinates})
