"""The column survey as a secure sum. The server gets what one site with all rows would send.

Each summary travels as named numbers, which a lookup table adds up by name. Which site has a level,
a word or a class stays hidden, as does each site's part in every count.
"""

import json
from collections import defaultdict
from dataclasses import replace
from fractions import Fraction
from typing import Any, TypeVar

from base.arrays import Json
from base.errors import FedkinError
from data.schema.additions import FieldSums, Numbers, Sums
from data.schema.features import KINDS
from data.schema.summaries import Summary, TargetSummary
from data.schema.survey import Survey
from data.tables.labels import side_of
from strategies.engine import Job, Part, Plan, Request, ask
from strategies.privacy import lookup

S = TypeVar("S", bound=Summary)

#: A number's name starts with its column, or else with one of these.
_SITE, _TARGET = None, 0


def as_sums(note: Json, request: Request, seed: int) -> Part:
    """At a site, turn its survey into its part of the sketch or of the lookup table."""
    survey = Survey.from_note(note, request.options["kinds"])
    if survey.declined:
        raise FedkinError("A site has declined after the roll call. Run again.")
    entries = {}
    for name, number in _numbers(survey):
        text = json.dumps(name, ensure_ascii=False, separators=(",", ":"))
        entries[text.encode(errors="surrogatepass")] = Fraction(number)
    if "sketch" in request.sums:
        return Part(sums={"sketch": lookup.sketched(entries)})
    return Part(sums={"table": lookup.table_of(entries, request.sums["table"], seed)})


def _numbers(survey: Survey) -> Numbers:
    summaries: list[tuple[Any, Summary]] = [(_SITE, survey), *survey.columns.items()]
    if survey.target.rows:
        summaries.append((_TARGET, survey.target))
    for column, summary in summaries:
        for field, addition in summary.additions().items():
            if field in summary.model_fields_set:
                # The table counts the sites that send a name, and so those that have the field.
                yield [column, field], 0
                for name, number in addition.as_numbers(field, getattr(summary, field)):
                    yield [column, *name], number


def summed_survey(job: Job, request: Request) -> Plan[Survey]:
    """Survey all sites in two exchanges. The first says how large a table the second needs."""

    def asking(**more: int) -> Request:
        return replace(request, options=request.options | more)

    rates, size = lookup.SKETCH
    sketch = (yield from ask(job, asking(rates=rates, size=size))).sums["sketch"]
    cells, width = lookup.shape_for(sketch)
    table = (yield from ask(job, asking(cells=cells, width=width))).sums["table"]

    sums: dict[Any, Sums] = defaultdict(lambda: defaultdict(FieldSums))
    for name, (sites, total) in sorted(lookup.entries_of(table, job.settings.seed).items()):
        column, field, *item = json.loads(name)
        found = sums[column][field]
        if item:
            found.items.append((*item, total))
        else:
            found.sites, found.total = sites, total

    survey = _summary(Survey, sums[_SITE])
    survey.target = _target(sums[_TARGET])
    for column, kind in request.options["kinds"].items():
        if column in sums:
            survey.columns[column] = _summary(KINDS[kind].summary, sums[column])
    return survey


def _summary(kind: type[S], sums: Sums) -> S:
    """Return what `Summary.total` would, from the secure sums of the sites' summaries."""
    sites = max((found.sites for found in sums.values()), default=0)
    fields = {}
    for name, addition in kind.additions().items():
        needed = sites if kind.model_fields[name].default is None else 1
        if name in sums and sums[name].sites >= needed:
            fields[name] = addition.from_numbers(name, sums)
    return kind(sites=sites, **fields)


def _target(sums: Sums) -> TargetSummary:
    target = _summary(TargetSummary, sums)
    yes_or_no = target.labels and all(side_of(label) >= 0 for label in target.labels)
    if 0 < sums["moments"].sites < target.sites and not yes_or_no:
        raise FedkinError(
            "The target holds words at some sites and numbers at others. Make them alike with "
            "data.recode, or name each way, as in data.positive=dead,1."
        )
    return target
