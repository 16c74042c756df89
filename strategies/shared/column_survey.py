"""The step before any fit: a site summarises its columns, so that all can agree on an encoding."""

import numpy as np

from base.arrays import Json
from data.schema.features import KINDS
from data.schema.splits import Use
from data.schema.targets import summarise_target
from data.sites import Site
from strategies.engine import Given, Job, Part, declare


@declare(
    "column_survey.summarise",
    note="""declined, rows, masked, columns.*.moments, columns.*.levels, columns.*.rows,
    columns.*.filled, columns.*.distinct, columns.*.counts.*, columns.*.documents, columns.*.shape,
    columns.*.brightest, target.labels, target.counts, target.typed, target.rows, target.positives,
    target.moments, target.fitted""",
)
def summarise(job: Job, site: Site, given: Given) -> Part:
    """Reveals the number of fitted rows, or that they are too few, and the columns that had rare
    values. For each number, date and vector entry, its moments over the training rows. For a
    category, its levels as written and its counts of rows, filled cells and levels. For a text,
    every word with the number of rows that hold it. For a vector or an image, its shape and the
    brightest pixel. For the target, its classes, whether they came as numbers, and the counts of
    labelled rows and of each class's; or its moments over the training and over the fitted rows,
    and so over the validation rows.
    """
    uses = job.schema.split.uses(site.name, site.table)
    fitted, whole = uses != Use.TEST, site.table.renamed(given["kinds"])
    table, training = whole.take(fitted), uses[fitted] == Use.TRAIN
    kinds = {name: kind for name, kind in given["kinds"].items() if name in table.columns}
    columns = {name: KINDS[kind].summarise(table, name, training) for name, kind in kinds.items()}
    note: Json = {"rows": len(table), "columns": columns}
    if given["task"] != "clustering":
        note["target"] = summarise_target(table, job.settings.data, training, given["task"], kinds)

    # A bad cell in a test row should stop the run now, not when it is scored.
    held_out = whole.take(uses == Use.TEST)
    for name, kind in kinds.items():
        if kind in ("number", "date"):
            KINDS[kind].summarise(held_out, name, np.zeros(len(held_out), bool))
    return Part(note=note)
