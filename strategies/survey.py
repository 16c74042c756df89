"""The step before any fit: a site summarises its columns, so that all can agree on an encoding."""

import numpy as np

from data.arrays import Json
from data.features import KINDS
from data.sites import Site
from data.splits import Use
from data.targets import summarise_target
from strategies.contract import Job, Part
from strategies.steps import Given, step


@step
def summarise(job: Job, site: Site, given: Given) -> Part:
    uses = job.schema.split.uses(site.name, site.table)
    whole = site.table.renamed(given["kinds"])
    table = whole.take(uses != Use.TEST)
    training = uses[uses != Use.TEST] == Use.TRAIN
    kinds = {name: kind for name, kind in given["kinds"].items() if name in table.columns}
    note: Json = {
        "rows": len(table),
        "columns": {
            name: KINDS[kind].summarise(table, name, training) for name, kind in kinds.items()
        },
    }
    if given["task"] != "clustering":
        note["target"] = summarise_target(table, job.settings.data, training, given["task"], kinds)
    # A bad cell in a test row should stop the run now, not when it is scored.
    held_out = whole.take(uses == Use.TEST)
    for name, kind in kinds.items():
        if kind in ("number", "date"):
            KINDS[kind].summarise(held_out, name, np.zeros(len(held_out), bool))
    return Part(note=note)
