"""Asking for noisy sums, and the first of them: the columns' means and scales."""

from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from base.arrays import Array, Json
from base.files import digest, file_digest
from data.schema.columns import Category, Date, Number
from data.schema.features import Feature
from data.schema.targets import Quantity
from data.schema.tensors import Vector
from strategies.engine import Fit, Job, Plan, Replies, Request, ask
from strategies.engine.federation import Federation
from strategies.engine.steps import Step
from strategies.privacy import site
from strategies.privacy.accounting import deviation, rho_of
from strategies.settings import Settings
from strategies.shared.method import Method, Outcome

#: The least standard deviation that is believed, as a share of half the range. Rule of thumb.
_NARROWEST = 1e-3
#: By so much may a range's square overstate a variance. Rule of thumb.
_MOST_OVERSTATED = 30


def study(settings: Settings) -> str:
    """Name the run for the sites' ledgers. A resumed or repeated run has the same name."""
    files = [file_digest(Path(path)) for path in settings.files.values()]
    return digest([settings.deciding, files])[:16]


class Noisy(NamedTuple):
    sums: Array
    """A row for each site or, under secure sums, one for all."""
    noise: float
    """The standard deviation of each entry."""


def asking(job: Job, step: Step, share: float, length: int, **shared: Array) -> Request:
    """Return the request for a release that costs this `share` of the run's budget."""
    secure = job.settings.privacy.secure
    options = {"study": study(job.settings), "share": share, "length": int(length)}
    return Request(step, shared, options=options | {"apart": not secure, "summed": secure})


def noise_of(job: Job, share: float) -> float:
    """Return the standard deviation of the noise in a release that costs this `share`."""
    privacy, sites = job.settings.privacy, len(job.sites)
    parts = sites / privacy.sharing(sites) if privacy.secure else 1
    return float(deviation(share * rho_of(privacy.epsilon, privacy.delta)) * parts**0.5)


def received(job: Job, share: float, replies: Replies) -> Noisy:
    """Return the replies' noisy sums. A site that did not answer has zeros."""
    if job.settings.privacy.secure:
        return Noisy(replies.sums[site.RELEASE][None], noise_of(job, share))
    zeros = np.zeros((len(job.sites), replies.own[site.RELEASE].shape[1]))
    return Noisy(replies.over(site.RELEASE, zeros), noise_of(job, share))


def released(job: Job, step: Step, share: float, length: int, **shared: Array) -> Plan[Noisy]:
    return received(job, share, (yield from ask(job, asking(job, step, share, length, **shared))))


class Scaled(NamedTuple):
    """The arrays have an entry for each input, and then for the target or for each class."""

    job: Job
    """Its schema standardises the numbers, as far as the noise allows."""
    people: Array
    """For each row of a `Noisy`."""
    centre: Array
    variances: Array
    low: Array
    high: Array
    overstated: float
    """By what factor the noise may have raised a quantity's variance."""


def scaled(job: Job, share: float, federation: Federation) -> Plan[Scaled]:
    """Estimate the columns' means and variances, and standardise the job's schema by them.

    A codebook's ranges are mostly far wider than the rows, and noise grows with the range.
    """
    schema, classes = job.schema, job.model.classes
    kinds = [not isinstance(x, Category) for x in schema.features] + [not classes]
    widths = [x.width for x in schema.features] + [classes or 1]
    numeric = np.repeat(kinds, widths)
    bound, length = np.sqrt(1 + 2 * numeric.sum() + kinds.count(False)), len(numeric)
    sums, noise = yield from released(
        job, site.moments, share, 1 + length + numeric.sum(), numeric=numeric, bound=np.array(bound)
    )
    total, noise = bound * sums.sum(axis=0), bound * noise
    people = positive(total[0], total_noise := noise * len(sums) ** 0.5)
    if total[0] < 3 * total_noise:
        federation.warn(
            "The noise hides whether the sites have any rows to fit, so the model says little. "
            f"Check the codebook's line for {schema.target.name!r} against the files, as `fedkin "
            "deploy check` does. Or raise privacy.epsilon, or set privacy.noise=shared."
        )
    means = total[1:] * people / (people**2 + total_noise**2)
    means, squares = np.clip(means[:length], -1, 1), (means[length:] + 1) / 2
    variances = np.ones(length)
    variance_noise = max(total_noise / people * 0.7, _NARROWEST**2)
    variances[numeric] = np.minimum(positive(squares - means[numeric] ** 2, variance_noise), 1)
    for part in np.split(np.arange(length), np.cumsum(widths)[:-1]):
        if not numeric[part[0]]:
            shares = positive(means[part], total_noise / people)
            means[part] = shares / (
                shares.sum() if part[0] == schema.width else max(shares.sum(), 1)
            )
            variances[part] = means[part] * (1 - means[part])

    # Images and categories stay as they are encoded.
    moved = np.repeat(
        [isinstance(x, Number | Date | Vector) for x in schema.features] + kinds[-1:], widths
    )
    shifts, scales = moved * means, np.where(moved, np.sqrt(variances), 1)
    *parts, last = np.split(np.array([shifts, scales]), np.cumsum(widths)[:-1], axis=1)
    change: Json = {"features": tuple(map(_rescaled, schema.features, parts))}
    change |= {"rows": int(np.ceil(people)), "sites": len(job.sites)}
    if isinstance(target := schema.target, Quantity):
        shift, scale = target.shift + target.scale * last[0, 0], target.scale * last[1, 0]
        change["target"] = target.model_copy(update={"shift": float(shift), "scale": float(scale)})
    else:
        change["counts"] = tuple(np.ceil(people * means[-classes:]).astype(int).tolist())
    return Scaled(
        replace(job, schema=schema.model_copy(update=change)),
        positive(bound * sums[:, 0], noise),
        (means - shifts) / scales,
        variances / scales**2,
        (-1 - shifts) / scales,
        (1 - shifts) / scales,
        1 + _MOST_OVERSTATED * min(variance_noise, 1) ** 2,
    )


def positive(values: Array, noise: float) -> Array:
    """Estimate what cannot be negative. Well above the noise, a value stays as it is."""
    return np.asarray((values + np.sqrt(values**2 + 2 * noise**2)) / 2)


def _rescaled(feature: Feature, change: Array) -> Feature:
    if isinstance(feature, Vector):
        assert feature.scale
        means, scales = feature.mean + feature.scale * change[0], feature.scale * change[1]
        return Vector(name=feature.name, mean=means.tolist(), scale=scales.tolist())
    if not isinstance(feature, Number | Date):
        return feature
    shift, scale = (feature.scale * change[:, 0]).tolist()
    mean = feature.shift + shift
    return feature.model_copy(update={"mean": mean, "shift": mean, "scale": scale})


class PrivateMethod(Method):
    """It asks only for releases. No score leaves a site: `fedkin personalise` gives them there."""

    @abstractmethod
    def release(self) -> Plan[tuple[Job, Fit]]:
        """Return the job with the encoding that the fit is for."""

    def fit(self) -> Plan[Fit]:
        return (yield from self.release())[1]

    def plan(self) -> Plan[Outcome]:
        self.check()
        job, fit = yield from self.release()
        return Outcome(job, fit, {})
