"""The parts of all of a node's sites, where a step has worked them out as whole arrays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from base.arrays import Array
from strategies.engine.contract import Part, Shapes
from strategies.engine.replies import Batch, batch_fault


class StackedParts(Iterator[Part]):
    """The sites' parts, from arrays with a row for each site.

    It yields each site's part like any step, but `batch` spares a node taking the arrays apart only
    to stack them again.
    """

    def __init__(self, own: Mapping[str, Array], note: Any = None) -> None:
        """Take the arrays, and a `note` that is the same for all sites."""
        self.own, self.note = dict(own), note
        self._rows = zip(*own.values(), strict=True)

    def __next__(self) -> Part:
        return Part(dict(zip(self.own, next(self._rows), strict=True)), note=self.note)

    def batch(self, sites: Sequence[str], own: Shapes) -> Batch | None:
        """Return the node's answer, unless some site's part has a fault."""
        nbytes = sum(array.nbytes for array in self.own.values())
        batch = Batch([*sites], self.own, {}, [self.note] * len(sites), nbytes=nbytes)
        return None if batch_fault(batch, sites, own, {}) else batch
