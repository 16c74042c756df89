"""The feature map that comes before W: choosing it without labels, and agreeing its parameters."""

import math
from dataclasses import replace

import numpy as np

from base.errors import FedkinError
from models.clustering.feature_maps import Fourier, Hidden, Landmarks
from strategies.engine import Job, Plan, Request, ask
from strategies.fmtc.maths import landmarks
from strategies.fmtc.maths.landmarks import ALIKE, NEAREST
from strategies.fmtc.site import survey
from strategies.fmtc.space import Space

#: The kernel of `fourier` is exp(-gamma |x - y|^2). Rows have length 1, so one value serves.
_GAMMA = 1.0
#: Each site may propose this many landmarks, however many sites there are. Tuned.
_PROPOSALS = 30
#: For `auto` to try landmarks, so many inputs must be numbers, as in a 7 x 7 image, and they must
#: be this share of all inputs. Rules of thumb.
_FEWEST_NUMBERS, _SHARE_OF_NUMBERS = 48, 0.9
#: In more dimensions, a row's neighbours are hardly nearer than other rows, and a linear map
#: averages more noise away. Handwriting has 6 to 12, and sentence embeddings over 17. Tuned.
_MOST_DIMENSIONS = 15
#: The landmarks that each cluster needs in all, and at a site. Fewer would mix clusters. Tuned.
_IN_ALL, _AT_A_SITE = 6, 0.5
_MOST_VALUES = 15_000_000  # in all landmarks, which every request carries; a budget


def choose_map(job: Job, plain: Space, clusters: int, groups: int) -> Plan[tuple[str, str]]:
    """Return `linear` or `landmarks`, and the reason. No landmark leaves a site for this."""
    schema, fmtc = job.schema, job.settings.fmtc
    numbers = sum(x.width for x in schema.features if x.kind not in ("category", "text"))
    if job.settings.data.text_column:
        return "linear", "the rows are text"
    if numbers < max(_FEWEST_NUMBERS, _SHARE_OF_NUMBERS * schema.width):
        return "linear", "the rows have few columns, or many categories"
    if not all(schema.held(site).all() for site in job.sites):
        return "linear", "the sites have different columns"

    replies = yield from ask(job, plain.attach(Request(survey.measure_dimension)))
    rows, dimensions = replies.own["rows"], replies.own["dimension"]
    count = min(replies.own["capacity"].sum(), fmtc.width)
    if count < _IN_ALL * clusters * groups or replies.mean("capacity") < _AT_A_SITE * clusters:
        return "linear", f"the sites can make too few landmarks for {clusters} clusters"
    if count * plain.inputs > _MOST_VALUES:
        return "linear", f"{count} landmarks would be too large to send. Lower fmtc.width for them"
    dimension = round(rows @ dimensions / max(rows @ (dimensions > 0), 1), 1)
    name = "landmarks" if 0 < dimension <= _MOST_DIMENSIONS else "linear"
    limit = f"landmarks suit up to {_MOST_DIMENSIONS}"
    return name, f"the rows' intrinsic dimension is {dimension:g}, and {limit}"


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
    if len(chosen) <= NEAREST:
        raise FedkinError(
            f"The map `landmarks` needs over {NEAREST} different landmarks, each the "
            f"mean of {landmarks.FEWEST_ROWS} rows, and has {len(chosen)}. Set fmtc.map=linear."
        )

    replies = yield from ask(
        job, plain.attach(Request(survey.join_landmarks, {"landmarks": chosen}))
    )
    # The landmarks count as rows too, and so stand in for those of nodes with a minimum.
    overlaps = landmarks.overlaps(chosen, chosen) + replies.sums.get("overlaps", 0)
    coordinates = landmarks.diffusion(overlaps, 3 * clusters)
    feature_map = Landmarks(
        width=coordinates.shape[1], landmarks=len(chosen), nearest=NEAREST, alike=ALIKE
    )
    return Space(plain.centres, feature_map, {"landmarks": chosen, "coordinates": coordinates})
