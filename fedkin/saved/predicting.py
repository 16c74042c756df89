"""Predicting for new rows with their sites' models."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from base.arrays import Array
from base.errors import count
from data.schema.events import Counts
from data.schema.targets import Classes, Clusters, Quantity
from data.tables.table import Table
from models.base import Trainable
from models.families.categorical import log_probabilities
from server_app.run_folder.stored import Stored


class Predictions(NamedTuple):
    values: Array
    probabilities: dict[object, Array]
    """The probabilities of each class, by its label."""
    warnings: list[str]
    survival: Mapping[float, Array] = {}
    """The chance of no event until each time."""


def predict(stored: Stored, table: Table, site: str | None) -> Predictions:
    """Predict for each row with the model of `site`, or of the site that the row names."""
    model, schema, target = stored.model, stored.schema, stored.schema.target
    labels = target.decode(np.arange(len(target.labels) if isinstance(target, Classes) else 0))
    dtype = np.intp if isinstance(target, Classes | Clusters) else np.float64
    values, probabilities = np.zeros(len(table), dtype), np.zeros((len(table), len(labels)))
    for name, rows in stored.rows_by_site(table, site).items():
        weights, x = stored.weights_of(name), schema.encode(table.take(rows), name)
        if isinstance(target, Classes):
            assert isinstance(model, Trainable)
            probabilities[rows] = np.exp(logs := log_probabilities(model.outputs(weights, x)))
            values[rows] = logs.argmax(axis=1)
        else:
            values[rows] = model.predict(weights, x)
        if isinstance(own := schema.target_at(name), Quantity):
            values[rows] = own.decode(values[rows])
    if isinstance(target, Counts):
        if target.exposure:
            table.require(
                target.exposure, "Add it; with an exposure of 1, the prediction is the rate."
            )
        values *= target.expected(table)
    by_label = dict(zip(labels.tolist(), probabilities.T, strict=True))
    return Predictions(
        values if isinstance(target, Quantity) else target.decode(values), by_label, []
    )


def on_gaps(table: Table) -> Iterator[str]:
    """Yield a warning if the file has lines that are not rows, and so get no prediction."""
    if table.gaps:
        yield (
            f"Line {min(table.gaps)} of {table.origin} is empty or repeats the header, and gets no "
            f"prediction ({count(len(table.gaps), 'such line')}). It is written as an empty row."
        )
