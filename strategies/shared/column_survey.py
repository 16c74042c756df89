"""The step before any fit: a site summarises its columns, so that all can agree on an encoding."""

import numpy as np

from base.arrays import Json
from client_app.minimum import mask_classes, mask_columns, mask_moments, shortfall
from data.schema.features import KINDS
from data.schema.splits import Use
from data.schema.targets import summarise_target
from data.sites import Site
from strategies.engine.contract import Job, Part
from strategies.engine.steps import Given, declare


@declare("column_survey.summarise")
def summarise(job: Job, site: Site, given: Given) -> Part:
    uses = job.schema.split.uses(site.name, site.table)
    fitted, supervised = uses != Use.TEST, given["task"] != "clustering"
    whole, masked = mask_columns(
        site.table.renamed(given["kinds"]), given["kinds"], fitted, site.least
    )
    table, training = whole.take(fitted), uses[fitted] == Use.TRAIN
    target = job.settings.data.target_column if supervised else ""
    if why := shortfall(table, target, site.least):
        return Part(note={"declined": why})
    kinds = {name: kind for name, kind in given["kinds"].items() if name in table.columns}
    note: Json = {
        "rows": len(table),
        "columns": {
            name: KINDS[kind].summarise(table, name, training) for name, kind in kinds.items()
        },
        "masked": masked,
    }
    if supervised:
        summary = summarise_target(table, job.settings.data, training, given["task"], kinds)
        note["target"], rare = mask_classes(summary, table[target], site.least)
        masked += [target] * rare
    # A bad cell in a test row should stop the run now, not when it is scored.
    held_out = whole.take(uses == Use.TEST)
    for name, kind in kinds.items():
        if kind in ("number", "date"):
            KINDS[kind].summarise(held_out, name, np.zeros(len(held_out), bool))
    return Part(note=mask_moments(note, site.least) if site.least > 1 else note)
