"""Requests and replies as Flower's records: one JSON header, and arrays in named groups."""

from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from typing import Any, NamedTuple, cast

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, ConfigRecord, RecordDict

from base import quick_json
from base.arrays import Array, Json
from base.errors import FedkinError
from base.plugins import NOT_BUNDLED, Plugin
from data.schema.encoding import Schema
from models.registry import restore_model
from strategies.engine.contract import Job, Pick
from strategies.engine.plans import Request
from strategies.engine.replies import Batch
from strategies.engine.steps import find_step
from strategies.settings import Settings

ROLL_CALL = "query.roll_call"
#: The largest group that is folded. Flower cuts no header into pieces, and a proxy limits its size.
_FOLDED_BYTES = 2**20


@dataclass(frozen=True)
class Stamp:
    """Where in the run a request stands. A reply repeats it."""

    exchange: int
    round: int


def pack(header: Json, **groups: Mapping[str, Array]) -> RecordDict:
    content = RecordDict({"header": ConfigRecord({"json": quick_json.dumps(header)})})
    for group, arrays in groups.items():
        content[group] = ArrayRecord({k: FlowerArray(np.asarray(v)) for k, v in arrays.items()})
    return content


def folded(content: RecordDict) -> RecordDict:
    """Move the small groups into the header's record, for a network.

    There each record costs the SuperLink two requests and each array four, whatever their size.
    """
    groups = content.array_records
    small = [name for name, group in groups.items() if group.count_bytes() <= _FOLDED_BYTES]
    header = ConfigRecord({**content.config_records["header"], "folded": small})
    header.update({f"{name}/{k}": x.data for name in small for k, x in groups[name].items()})
    return RecordDict({"header": header, **{k: x for k, x in groups.items() if k not in small}})


def is_folded(content: RecordDict) -> bool:
    return "folded" in content.config_records["header"]


def read_header(content: RecordDict) -> Json:
    """Return the header, or raise the error that it carries."""
    header: Json = quick_json.loads(cast(str, content.config_records["header"]["json"]))
    if "error" in header:
        raise FedkinError(header["error"])
    return header


def pack_requests(
    job: Job,
    request: Request,
    stamp: Stamp,
    hosted: Mapping[int, list[int]],
    digests: Mapping[str, str],
    cohort: Mapping[str, Json],
) -> dict[int, RecordDict]:
    """Return each node's share of a request, given the positions of the sites to ask there."""
    header = {
        "step": request.step.name,
        "stamp": vars(stamp),
        "settings": job.settings.flat(),
        "schema": job.schema.model_dump(),  # JSON mode would garble a name that is not Unicode
        "joining": job.joining,
        "saved": job.saved and job.saved.model_dump(mode="json"),
        "options": request.options,
        "own": request.own,
        "sums": request.sums,
    }
    header |= {"cohort": cohort} if cohort else {}
    shared = pack({}, shared=request.shared)["shared"]
    contents = {}
    for node, positions in hosted.items():
        each, picks = {}, {}
        for name, rows in request.each.items():
            if isinstance(rows, Pick):
                used, picks[name] = np.unique(rows.index[positions], return_inverse=True)
                each[name] = rows.options[used]
            else:
                each[name] = rows[positions]
        sites = [job.sites[position] for position in positions]
        hosting = {"sites": sites, "digests": {x: digests[x] for x in sites if x in digests}}
        contents[node] = pack(header | hosting, each=each, picks=picks)
        contents[node]["shared"] = shared
    return contents


class Order(NamedTuple):
    """A request as a node gets it."""

    job: Job
    request: Request
    stamp: Stamp
    digests: Mapping[str, str]
    """What its sites' tables must still hash to."""
    cohort: Mapping[str, Json]
    """For a secure sum, all of its sites, with the keys that their nodes have announced."""


def unpack_request(content: RecordDict, bundled_only: bool = False) -> Order:
    header = read_header(content)
    settings, schema = Settings.load(header["settings"]), Schema.model_validate(header["schema"])
    for key, name in settings.plugins:
        plugin = Plugin.read(name, key)
        if bundled_only and not plugin.in_bundle:
            raise FedkinError(f"{key} {NOT_BUNDLED}")
        if key != "model.name":  # a user's strategy declares steps
            plugin.load()
    picks = _arrays(content, "picks")
    each: dict[str, Array | Pick] = {
        name: Pick(rows, picks[name]) if name in picks else rows
        for name, rows in _arrays(content, "each").items()
    }
    request = Request(
        find_step(header["step"]),
        shared=_arrays(content, "shared"),
        each=each,
        options=header["options"],
        own={name: tuple(shape) for name, shape in header["own"].items()},
        sums={name: tuple(shape) for name, shape in header["sums"].items()},
    )
    saved: Any = header["saved"] and restore_model(header["saved"])
    job = Job(settings, schema, tuple(header["sites"]), saved, header["joining"])
    return Order(
        job, request, Stamp(**header["stamp"]), header["digests"], header.get("cohort", {})
    )


def pack_batch(batch: Batch, stamp: Stamp) -> RecordDict:
    header: Json = {"sites": batch.sites, "notes": batch.notes, "rejected": batch.rejected}
    header |= {"nbytes": batch.nbytes, "stamp": vars(stamp)}
    return pack(header, own=batch.own, sums=batch.sums)


def unpack_batch(content: RecordDict) -> tuple[Batch, Stamp]:
    header = read_header(content)
    own, sums = _arrays(content, "own"), _arrays(content, "sums")
    batch = Batch(header["sites"], own, sums, header["notes"], header["rejected"], header["nbytes"])
    return batch, Stamp(**header["stamp"])


def _arrays(content: RecordDict, group: str) -> dict[str, Array]:
    header: Mapping[str, Any] = content.config_records["header"]
    if group not in header.get("folded", ()):
        return {name: array.numpy() for name, array in content.array_records[group].items()}
    inside = {k.partition("/")[2]: x for k, x in header.items() if k.startswith(f"{group}/")}
    return {name: np.load(BytesIO(data), allow_pickle=False) for name, data in inside.items()}
