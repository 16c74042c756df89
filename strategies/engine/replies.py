"""Checking and combining answers: a node's sites into one batch, and nodes' batches into one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from base.arrays import Array, is_finite
from strategies.engine.contract import Part, Shapes
from strategies.engine.plans import Replies


@dataclass
class Batch:
    """One node's answer."""

    sites: list[str] = field(default_factory=list)
    own: dict[str, Array] = field(default_factory=dict)
    sums: dict[str, Array] = field(default_factory=dict)
    notes: list[Any] = field(default_factory=list)
    rejected: dict[str, str] = field(default_factory=dict)
    """The sites left out, with the reason."""
    nbytes: int = 0
    """The size of the arrays if each site were a node."""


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


def gather(parts: Iterable[tuple[str, Part]], own: Shapes, sums: Shapes) -> Batch:
    """On a node, check each site's part and combine the sound ones.

    The node must check, because the server cannot take a site's part out of a sum.
    """
    batch = Batch()
    rows: dict[str, list[Array | float]] = {name: [] for name in own}
    for site, part in parts:
        fault = _fault(part.own, own, complete=True) or _fault(part.sums, sums)
        fault = fault or _note_fault(part.note)
        if fault:
            batch.rejected[site] = fault
            continue
        batch.sites.append(site)
        batch.notes.append(part.note)
        for name in own:
            rows[name].append(part.own[name])
        _add(batch.sums, part.sums)
        batch.nbytes += sum(batch.sums[name].nbytes for name in part.sums)
    batch.own = {name: np.array(values) for name, values in rows.items() if values}
    batch.nbytes += sum(array.nbytes for array in batch.own.values())
    return batch


def batch_fault(batch: Batch, asked: Sequence[str], own: Shapes, sums: Shapes) -> str:
    """On the server, say what is wrong with a node's answer, if anything."""
    named = [*batch.sites, *batch.rejected]
    if sorted(named) != sorted(asked) or len(batch.notes) != len(batch.sites):
        return "its node answered for other sites than it was asked"
    if not batch.sites:
        return ""
    stacked = {name: (len(batch.sites), *shape) for name, shape in own.items()}
    fault = _fault(batch.own, stacked, complete=True) or _fault(batch.sums, sums)
    return fault or _note_fault(batch.notes)


def combine(batches: Iterable[Batch], sites: Sequence[str]) -> Replies:
    """Join sound batches in name order, so that the order of their arrival changes nothing."""
    ordered = sorted((batch for batch in batches if batch.sites), key=lambda batch: batch.sites)
    positions = {site: position for position, site in enumerate(sites)}
    index = np.array([positions[site] for batch in ordered for site in batch.sites])
    order = np.argsort(index)
    own = {name: np.concatenate([b.own[name] for b in ordered])[order] for name in ordered[0].own}
    notes = [note for batch in ordered for note in batch.notes]
    sums: dict[str, Array] = {}
    for batch in ordered:
        _add(sums, batch.sums)
    return Replies(index[order], own, sums, [notes[row] for row in order])


def _add(totals: dict[str, Array], parts: Mapping[str, Array]) -> None:
    for name, part in parts.items():
        if name in totals:
            totals[name] += part
        else:
            totals[name] = np.array(part, dtype=np.float64)


def _fault(arrays: Mapping[str, Array | float], shapes: Shapes, complete: bool = False) -> str:
    if arrays.keys() - shapes.keys() or (complete and len(arrays) < len(shapes)):
        return f"it sent the arrays {sorted(arrays)} in place of {sorted(shapes)}"
    for name, array in arrays.items():
        if np.shape(array) != tuple(shapes[name]):
            return f"its {name!r} has the shape {np.shape(array)}, not {tuple(shapes[name])}"
        if not np.isfinite(array).all():
            return f"its {name!r} is not finite"
    return ""


def _note_fault(note: Any) -> str:
    return "" if is_finite(note) else "a number in its note is not finite"
