"""Requests and replies as Flower's records: one JSON header, and arrays in named groups."""

import json
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any, cast

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, ConfigRecord, RecordDict

from base.arrays import Array, Json
from base.errors import FedkinError
from strategies.engine.contract import Job, Pick
from strategies.engine.inputs import RequestError, parsing
from strategies.engine.orders import Order, RollCall, Stamp, parse_order, parse_roll_call
from strategies.engine.plans import Request
from strategies.engine.replies import Batch

ROLL_CALL = "query.roll_call"
#: The largest group that is folded, and the longest text that stays in a reply's header. A proxy
#: limits the size of an upload, and Flower cuts only arrays into pieces.
_FOLDED_BYTES, _LONGEST_HEADER = 2**20, 3 * 2**20


def pack(header: Json, **groups: Mapping[str, Array]) -> RecordDict:
    text = json.dumps(header, separators=(",", ":"))
    content = RecordDict({"header": ConfigRecord({"json": text})})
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


def as_reply(content: RecordDict, request: RecordDict) -> RecordDict:
    """Return a reply as it travels: folded if its request was, and with a long text as an array."""
    if "folded" in request.config_records.get("header", ()):
        content = folded(content)
    header = content.config_records["header"]
    if len(text := cast(str, header["json"])) > _LONGEST_HEADER:
        content["json"] = ArrayRecord([np.frombuffer(text.encode(), np.uint8)])
        del header["json"]
    return content


def read_header(content: RecordDict) -> Json:
    """Return the header, or raise the error that it carries."""
    text = cast(str, content.config_records["header"].get("json"))
    header: Json = json.loads(text or content.array_records["json"]["0"].numpy().tobytes())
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
    header |= {key: x for key, x in {"cohort": cohort, "lr": job.lr}.items() if x}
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


def unpack_roll_call(content: RecordDict) -> RollCall:
    """At a node: parse the roll call, or refuse it."""
    return parse_roll_call(_received(content, ())[0])


def unpack_request(content: RecordDict, bundled_only: bool = False) -> Order:
    """At a node: parse a request for a step, or refuse it."""
    header, (shared, each, picks) = _received(content, ("shared", "each", "picks"))
    return parse_order(header, shared, each, picks, bundled_only)


def _received(content: RecordDict, groups: Sequence[str]) -> tuple[Any, list[dict[str, Array]]]:
    """Return the header and the arrays of a message that holds these groups and nothing else."""
    with parsing("message"):
        record: Mapping[str, Any] = content.config_records["header"]
        header = json.loads(record["json"], object_pairs_hook=_without_repeats)
        arrays = [_arrays(content, group) for group in groups]
        small = record.get("folded", [])
        found = [*(name for name in content if name != "header"), *small]
        strays = (x for x in record.keys() - {"json", "folded"} if x.partition("/")[0] not in small)
        if sorted(found) != sorted(groups) or any(strays):
            raise RequestError("it has records that a request does not")
    if not all(isinstance(x, np.ndarray) for group in arrays for x in group.values()):
        raise RequestError("one of its arrays is an archive")
    return header, arrays


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(fields := dict(pairs)) < len(pairs):
        raise RequestError("a field of its header is repeated")
    return fields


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
