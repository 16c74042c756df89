"""The column survey as a secure sum. The server gets what one site with all rows would send.

Which site has a level, a word or a class stays hidden, as does each site's part in every count.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

from base.arrays import Json
from base.errors import FedkinError
from data.schema.moments import Moments
from data.tables.labels import agree_labels, finder, label_key, loose_key, side_of
from strategies.engine import Job, Part, Plan, Request, ask
from strategies.privacy import lookup

#: A name is a list: the column, or none for the site and `_TARGET`; the field; and any item of it.
_TARGET = 0
#: Fields whose values are gathered, and not added up.
_GATHERED = "shape", "brightest", "masked", "levels", "labels"


def as_sums(note: Json, request: Request, seed: int) -> Part:
    """At a site."""
    if "declined" in note:
        raise FedkinError("A site has declined after the roll call. Run again.")
    entries = {
        json.dumps(name, ensure_ascii=False, separators=(",", ":")).encode(
            errors="surrogatepass"
        ): Fraction(value)
        for name, value in _entries(note)
    }
    if "sketch" in request.sums:
        return Part(sums={"sketch": lookup.sketched(entries)})
    return Part(sums={"table": lookup.table_of(entries, request.sums["table"], seed)})


def _entries(note: Json) -> Iterator[tuple[list[Any], Any]]:
    target = note["target"]
    if "counts" in target:
        target = target | {"counts": dict(zip(target["labels"], target["counts"], strict=True))}
    own = {key: x for key, x in note.items() if key not in ("columns", "target")}
    parts = {None: own, **note["columns"]} | ({_TARGET: target} if target["rows"] else {})
    for column, summary in parts.items():
        for key, value in summary.items():
            yield (
                [column, key],
                value if isinstance(value, int | float) and key not in _GATHERED else 0,
            )
            if key in _GATHERED:
                yield from (
                    ([column, key, x], 0) for x in (value if isinstance(value, list) else [value])
                )
            elif isinstance(value, dict):
                yield from (([column, key, item], count) for item, count in value.items())
            elif isinstance(value, Moments | list):
                for at, (rows, mean, squares) in enumerate(
                    value if isinstance(value, list) else [value]
                ):
                    # In fractions, the sum of squares about 0 loses nothing.
                    powers = (
                        rows,
                        rows * Fraction(mean),
                        Fraction(squares) + rows * Fraction(mean) ** 2,
                    )
                    yield from (([column, key, at, power], x) for power, x in enumerate(powers))
        labels = summary.get("levels", summary.get("labels", ()))
        spellings = Counter(map(loose_key, set(map(label_key, labels))))
        yield from (([column, "apart", x], 0) for x, count in spellings.items() if count > 1)


def summed_survey(job: Job, request: Request) -> Plan[Json]:
    """It takes two exchanges: the first says how large a table the second needs."""

    def asking(**more: int) -> Request:
        return replace(request, options=request.options | more)

    rates, size = lookup.SKETCH
    sketch = (yield from ask(job, asking(rates=rates, size=size))).sums["sketch"]
    cells, width = lookup.shape_for(sketch)
    table = (yield from ask(job, asking(cells=cells, width=width))).sums["table"]
    columns: defaultdict[Any, Json] = defaultdict(lambda: defaultdict(dict))
    for name, found in sorted(lookup.entries_of(table, job.settings.seed).items()):
        column, key, *item = json.loads(name)
        columns[column][key][json.dumps(item)] = found
    sites, target = _labelled(columns[_TARGET]), _summary(columns.pop(_TARGET))
    note = _summary(columns.pop(None)) | {"target": {"rows": 0} | target, "sites": sites}
    return note | {"columns": {name: _summary(fields) for name, fields in columns.items()}}


def _labelled(target: Json) -> int:
    """Count the sites with labelled rows, and keep what all of them say of the target."""
    sites = {key: items["[]"][0] for key, items in target.items() if "[]" in items}
    labels = [json.loads(item)[0] for item in target.get("labels", ()) if item != "[]"]
    sided = sites.get("labels") == sites.get("rows") and -1 not in map(side_of, labels)
    if 0 < sites.get("moments", 0) < sites.get("rows", 0) and not sided:
        raise FedkinError(
            "The target holds words at some sites and numbers at others. Make them alike with "
            "data.recode, or name each way, as in data.positive=dead,1."
        )
    if "moments" in sites and sites.get("labels") != sites["rows"]:
        target.pop("labels", None), target.pop("counts", None)
    if "typed" in sites:
        target["typed"]["[]"] = 1, Fraction(target["typed"]["[]"][1] == sites["typed"])
    return int(sites.get("rows", 0))


def _summary(fields: Json) -> Json:
    summary: Json = {}
    for key, found in fields.items():
        items = [(json.loads(item), value) for item, (_, value) in found.items() if item != "[]"]
        if key in (*_GATHERED, "apart"):
            summary[key] = [item[0] for item, _ in items]
        elif key in ("moments", "fitted"):
            values = [value for _, value in sorted(items)]
            each = [_moments(*values[at : at + 3]) for at in range(0, len(values), 3)]
            summary[key] = each if "shape" in fields else each[0]
        elif key in ("counts", "holders"):
            summary[key] = {item[0]: int(value) for item, value in items}
        else:
            total = found["[]"][1]
            summary[key] = int(total) if total.denominator == 1 else float(total)
    if "shape" in summary:
        if len(shapes := summary["shape"]) > 1:
            raise FedkinError(f"An array's rows have the shapes {shapes}. Give all sites the same.")
        summary["shape"], summary["brightest"] = shapes[0], max(summary.get("brightest", [0]))
    apart = summary.pop("apart", [])
    for key in {"levels", "labels"} & summary.keys():
        twins = [x for x in summary[key] if loose_key(x) in apart]
        summary[key] = agree_labels([twins, *([x] for x in summary[key])])
    if summary.get("levels"):
        summary["distinct"] = len(summary["levels"])
    if "labels" in summary and "counts" in summary:
        counts, position = [0] * len(summary["labels"]), finder(summary["labels"])
        for label, count in summary["counts"].items():
            counts[position(label)] += count
        summary["counts"] = counts
    return summary


def _moments(rows: Fraction, total: Fraction, squares: Fraction) -> Moments:
    mean = total / (rows or 1)
    return Moments(int(rows), float(mean), max(float(squares - mean * total), 0))
