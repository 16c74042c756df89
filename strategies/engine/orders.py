"""A request as a node takes it: parsed whole, into closed types, before anything runs.

A node trusts no part of a request. A field that is unknown, null, repeated or out of range is
refused here, so that the owner's limits and the steps see only requests of the expected form.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from pydantic import AfterValidator, BaseModel, Field, StrictBool, StrictStr, TypeAdapter

from base.arrays import Array, Json, is_finite
from base.errors import FedkinError
from base.files import digest
from base.plugins import NOT_BUNDLED, Plugin
from data.expressions import Expression
from data.schema.columns import Scaled
from data.schema.encoding import Schema
from data.schema.rules import Rule
from models.base import Trainable
from models.registry import AnyModel
from strategies.engine.contract import Job, Pick
from strategies.engine.inputs import Amount, Count, Flag, RequestError, Size, parsing
from strategies.engine.lanes import LANE_ROUND, LANES, by_lane
from strategies.engine.plans import Request
from strategies.engine.steps import find_step
from strategies.settings import Settings

#: The settings on which an owner's limits rest. They are the same in all lanes of a request.
_FIXED = "data.", "privacy.", "federation.min-rows"


def _distinct(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError("a name is repeated")
    return names


_Names: TypeAlias = Annotated[list[str], AfterValidator(_distinct)]
_Settings: TypeAlias = dict[str, bool | int | float | str]
#: What names a private run in the sites' ledgers.
Study: TypeAlias = Annotated[StrictStr, Field(pattern=r"^[0-9a-f]{16}$")]


@dataclass(frozen=True)
class Stamp:
    """Where in the run a request stands. A reply repeats it."""

    exchange: Size
    round: Size


class Announcement(BaseModel, frozen=True):
    """A node's public key for the secure sums of a run."""

    key: Annotated[StrictStr, Field(pattern=r"^[0-9a-f]{64}$")]
    signature: Annotated[StrictStr, Field(pattern=r"^([0-9a-f]{2})*$")]
    small: StrictBool = False
    """Whether its site has too few rows to hide another's part. The signature covers this."""


class _RollCall(BaseModel):
    settings: _Settings
    columns: _Names = []
    study: Study = ""
    products: dict[StrictStr, list[Expression]] = {}


class _Header(BaseModel):
    step: str
    stamp: Stamp
    settings: _Settings
    agreed: Schema = Field(alias="schema")
    joining: Annotated[bool, Field(strict=True)]
    saved: AnyModel | None
    options: Json
    own: dict[str, tuple[Size, ...]]
    sums: dict[str, tuple[Size, ...]]
    sites: Annotated[_Names, Field(min_length=1)]
    digests: dict[str, Annotated[str, Field(pattern=r"^([0-9a-f]{64})?$")]]
    cohort: dict[str, Announcement] = {}
    lr: Amount = 0


class _Change(BaseModel):
    """The argument of `Job.varied`."""

    settings: _Settings
    rules: list[Rule] = []
    bounds: dict[str, tuple[float, float]] = {}
    fold: Count | None = None
    all_rows: Flag = False
    effects: Schema | None = None
    lr: Amount = 0


class _Together(BaseModel):
    lanes: Annotated[list[tuple[Count, str, Json, _Change | None]], Field(min_length=1)]


_ROUND = TypeAdapter[int](Size)


class RollCall(NamedTuple):
    settings: Settings
    columns: list[str]
    """In a private run, the codebook's features."""
    study: str
    """In a private run, its name in the ledger."""
    products: Mapping[str, Sequence[Expression]]
    """The factors of a formula's transforms and interactions."""


class Call(NamedTuple):
    """A step to run, or several in `lanes`."""

    job: Job
    request: Request
    round: int
    lanes: Mapping[int, "Call"]

    def steps(self) -> Iterator["Call"]:
        """Yield the calls that run a step of their own."""
        if not self.lanes:
            yield self
        for lane in self.lanes.values():
            yield from lane.steps()


class Order(NamedTuple):
    """A request for a step, as a node gets it."""

    call: Call
    stamp: Stamp
    digests: Mapping[str, str]
    """What its sites' tables must still hash to."""
    cohort: Mapping[str, Announcement]
    """For a secure sum, all of its sites, with the keys that their nodes have announced."""
    digest: str
    """For a secure sum, a hash of the whole request but for whom it is addressed to."""

    @property
    def job(self) -> Job:
        return self.call.job

    @property
    def request(self) -> Request:
        return self.call.request


def parse_roll_call(header: Any) -> RollCall:
    with parsing("roll call"):
        said = _RollCall.model_validate(header, extra="forbid")
    settings = Settings.load(said.settings)
    if settings.privacy.private != bool(said.study) or bool(said.study) != bool(said.columns):
        raise RequestError("a private run, and no other, names its study and its columns")
    return RollCall(settings, said.columns, said.study, said.products)


def parse_order(
    header: Any,
    shared: Mapping[str, Array],
    each: Mapping[str, Array],
    picks: Mapping[str, Array],
    bundled_only: bool,
) -> Order:
    """Parse a request's header and arrays. Of an array in `each`, `picks` may pick the rows."""
    with parsing("request"):
        said = _Header.model_validate(header, extra="forbid")
    settings = Settings.load(said.settings)
    if not is_finite([header["schema"], header["saved"]]):
        raise RequestError("a number in its schema or its model is not finite")
    if not isinstance(said.saved, Trainable | None):
        raise RequestError("its saved model cannot be trained")
    if said.digests.keys() - said.sites:
        raise RequestError("it has the hash of a site that it does not ask")
    if settings.privacy.secure != bool(said.cohort):
        raise RequestError("a secure sum, and no other request, lists its sites' keys")
    job = Job(settings, said.agreed, tuple(said.sites), said.saved, said.joining, said.lr)
    _check_job(job, bundled_only)
    rows = _by_site(each, picks, len(job.sites))
    request = Request(find_step(said.step), shared, rows, said.options, said.own, said.sums)
    with parsing("step"):
        call = _call(job, request, said.stamp.round, bundled_only)
    whole = _digest(header, shared, each, picks) if settings.privacy.secure else ""
    return Order(call, said.stamp, said.digests, said.cohort, whole)


def _check_job(job: Job, bundled_only: bool) -> None:
    schema = job.schema
    if len({feature.name for feature in schema.features}) < len(schema.features):
        raise RequestError("its schema has a feature twice")
    inputs = range(schema.plain + len(schema.features) if schema.rules else 0)
    if any(condition.input not in inputs for rule in schema.rules for condition in rule):
        raise RequestError("a rule is on an input that its schema lacks")
    numbers = {
        x.name: (x.mean - x.shift) / x.scale for x in schema.features if isinstance(x, Scaled)
    }
    if schema.target.task == "regression":
        numbers[schema.target.name] = 0
    for name, (low, high) in schema.bounds.items():
        if not low <= numbers.get(name, np.nan) <= high:
            raise RequestError(f"the bounds of {name!r} are not around a number's mean")
        if job.settings.privacy.secure or job.settings.privacy.private:
            raise RequestError("a secure or private run has no bounds")
    for key, name in job.settings.plugins:
        plugin = Plugin.read(name, key)
        if bundled_only and not plugin.in_bundle:
            raise FedkinError(f"{key} {NOT_BUNDLED}")
        if key != "model.name":  # a user's strategy declares steps
            plugin.load()


def _by_site(
    each: Mapping[str, Array], picks: Mapping[str, Array], sites: int
) -> dict[str, Array | Pick]:
    for name, index in picks.items():
        options = len(each[name]) if name in each and each[name].ndim else 0
        if index.dtype.kind not in "iu" or ((index < 0) | (index >= options)).any():
            raise RequestError(f"it picks a row that {name!r} lacks")
    for name, rows in {**each, **picks}.items():
        if rows.shape[:1] != (sites,):
            raise RequestError(f"{name!r} has not one row for each site")
    return {name: Pick(x, picks[name]) if name in picks else x for name, x in each.items()}


def _call(job: Job, request: Request, round: int, bundled_only: bool) -> Call:
    options = dict(request.options)
    round = _ROUND.validate_python(options.pop(LANE_ROUND, round))
    if request.step is LANES:
        lanes = _lanes(job, replace(request, options=options), round, bundled_only)
        return Call(job, request, round, lanes)
    if inputs := request.step.inputs:  # a user's step has none, and is approved as it is
        options = inputs.parse(job, request.shared, request.each, options)
    declared = replace(request, options=options).declared(job)
    if (declared.own, declared.sums) != (request.own, request.sums):
        raise RequestError(f"it asks for other arrays than {request.step.name!r} declares")
    return Call(job, declared, round, {})


def _lanes(job: Job, request: Request, round: int, bundled_only: bool) -> dict[int, Call]:
    """Take a request of `together` apart, so that each lane is as if it had come alone."""
    listed = _Together.model_validate(request.options, extra="forbid").lanes
    numbers = {str(number) for number, *_ in listed}
    if len(numbers) < len(listed):
        raise RequestError("it has a lane twice")
    merged: list[Mapping[str, Any]] = [request.shared, request.each, request.own, request.sums]
    for name in (name for group in merged for name in group):
        if "/" not in name or name.partition("/")[0] not in numbers:
            raise RequestError(f"{name!r} belongs to no lane")
    groups, lanes = [by_lane(group) for group in merged], {}
    for number, step, options, change in listed:
        varied = _varied(job, change, bundled_only) if change else job
        shared, each, own, sums = (group[number] for group in groups)
        inner = Request(find_step(step), shared, each, options, own, sums)
        lanes[number] = _call(varied, inner, round, bundled_only)
    return lanes


def _varied(job: Job, change: _Change, bundled_only: bool) -> Job:
    for key in change.settings:
        if key.startswith(_FIXED):
            raise RequestError(f"a lane changes {key!r}")
    if change.all_rows and job.settings.privacy.secure:
        raise RequestError("a lane of a secure sum has other rows than the run")
    if change.effects and (
        job.settings.privacy.secure
        or job.schema.split.complete
        or not change.effects.split.complete
    ):
        raise RequestError("a lane has a schema of its own, which is not for effects beside a fit")
    if not is_finite(said := change.model_dump(include=change.model_fields_set)):
        raise RequestError("a number in a lane is not finite")
    _check_job(varied := job.varied(said), bundled_only)
    return varied


def _digest(
    header: Json, shared: Mapping[str, Array], each: Mapping[str, Array], picks: Mapping[str, Array]
) -> str:
    """Hash a request as it came, without the addressees, who differ between the nodes.

    Masks cancel only where this hash is the same. So all sites get the same rows.
    """
    by_site = {**each, **picks}
    for name, rows in by_site.items():
        if not np.array_equal(rows, np.broadcast_to(rows[:1], rows.shape)):
            raise RequestError(f"in a secure sum, {name!r} must be the same for all sites")
    said = {key: value for key, value in header.items() if key not in ("sites", "digests")}
    options = {name: each[name] for name in picks}
    return digest(said, shared, options, {name: rows[:1] for name, rows in by_site.items()})
