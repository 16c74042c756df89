"""Flower's records as the maths needs them: a model as one vector, and a loss as one number."""

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, RecordDict

from base.arrays import Array
from base.errors import FedkinError, listing


class Layout:
    """Turns models into flat vectors and back.

    A vector holds the floating-point arrays. The others, such as BatchNorm's count of batches, are
    those of the last model that was flattened.
    """

    def __init__(self, record: ArrayRecord) -> None:
        self._arrays = dict(record)
        self._floats = {k: x for k, x in record.items() if np.dtype(x.dtype).kind == "f"}

    def fits(self, record: ArrayRecord) -> bool:
        """Say whether a model has these names and shapes."""
        shapes = [{k: tuple(x.shape) for k, x in one.items()} for one in (record, self._arrays)]
        return shapes[0] == shapes[1]

    def vector(self, record: ArrayRecord) -> Array:
        self._arrays |= record
        flat = np.concatenate([record[name].numpy().ravel() for name in self._floats])
        return flat.astype(np.promote_types(flat.dtype, np.float32), copy=False)

    def record(self, vector: Array) -> ArrayRecord:
        arrays, start = dict(self._arrays), 0
        for name, like in self._floats.items():
            piece = vector[start : (start := start + int(np.prod(like.shape)))]
            arrays[name] = FlowerArray(piece.reshape(like.shape).astype(like.dtype))
        return ArrayRecord(arrays)


def loss_in(content: RecordDict, key: str) -> float:
    """Return the metric of this name or, with no `key`, the one whose name ends in `loss`."""
    metrics = {k: x for record in content.metric_records.values() for k, x in record.items()}
    found = [x for k, x in metrics.items() if (k == key if key else k.lower().endswith("loss"))]
    if len(found) != 1 or isinstance(found[0], list):
        wanted = f"one number called {key!r}" if key else "one number whose name ends in `loss`"
        raise FedkinError(
            f"A node's evaluation has the metrics {listing(metrics, 10)}, and not just {wanted}. "
            "Name the loss with the strategy's `loss_key`."
        )
    return float(found[0])
