"""A public codebook, which takes the place of the survey in a private run."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from base.errors import FedkinError, listing, suggestion
from data.cleaning.columns import clean
from data.formats.registry import read_table
from data.reading import Reading
from data.schema.columns import Category, Date, Number, Text
from data.schema.encoding import Schema
from data.schema.events import is_threshold
from data.schema.features import Feature
from data.schema.splits import Split
from data.schema.targets import Classes, Clusters, Quantity, Target, two_classes
from data.schema.tensors import Image, Vector
from data.settings import DataSettings
from data.tables.cells import DAY, parse_times
from data.tables.labels import agree_labels, event_last, finder, loose_key

_HEADER = "column", "low", "high", "levels"
#: Text needs no entry: its words are hashed into so many inputs. More let more noise in. Tuned.
_BUCKETS = 1000


class Entry(NamedTuple):
    """A column's levels, or else its range. That of dates is in days."""

    levels: tuple[str, ...] = ()
    low: float = 0
    high: float = 0
    dated: bool = False

    def feature(self, name: str, shape: tuple[int, ...]) -> Feature:
        """Return the column's term. Its range becomes -1 to 1, or part of that for an image."""
        middle, half = (self.low + self.high) / 2, (self.high - self.low) / 2
        if self.levels:
            return Category(name=name, levels=self.levels)
        if len(shape) > 1:
            return Image(name=name, shape=shape, brightest=max(self.high, -self.low))
        if shape:
            return Vector(name=name, mean=(middle,) * shape[0], scale=(half,) * shape[0])
        return (Date if self.dated else Number)(name=name, mean=middle, shift=middle, scale=half)


class Codebook:
    """The columns' levels and ranges, and the `features` that the settings choose among them."""

    def __init__(self, settings: DataSettings) -> None:
        self._settings, text = settings, settings.text_column
        if not (settings.codebook or text):
            raise FedkinError(
                "A private run cannot survey the sites' columns. Set data.codebook to a CSV file "
                f"with {','.join(_HEADER)}, from what is known without the rows."
            )
        self._entries = {} if text else _read(Path(settings.codebook))
        taken = [x for names in settings.roles.values() for x in names]
        taken = [*map(loose_key, (*taken, settings.site_column))]
        others = settings.features or (x for x in self._entries if loose_key(x) not in taken)
        others = (x for x in others if loose_key(x) not in map(loose_key, settings.ignore))
        self.features = [text] if text else sorted(others)
        if not self.features:
            raise FedkinError(f"{settings.codebook} has no column to learn from. Add some.")
        for name in () if text else self.features:
            _ = self[name]

    def __getitem__(self, name: str) -> Entry:
        if (at := finder([*self._entries])(name)) < 0:
            raise FedkinError(
                f"{self._settings.codebook} has no row for {name!r}."
                f"{suggestion(name, self._entries)} Add its range or its levels."
            )
        return [*self._entries.values()][at]

    def schema(self, shapes: Mapping[str, tuple[int, ...]], task: str, seed: int) -> Schema:
        """Return the schema. No score leaves a site, so only a split column holds rows out."""
        features = tuple(self._feature(name, shapes.get(name, ())) for name in self.features)
        split = Split(seed=seed, column=self._settings.split_column, person=self._settings.person)
        return Schema(split=split, features=features, target=self._target(task))

    def _feature(self, name: str, shape: tuple[int, ...]) -> Feature:
        if name != self._settings.text_column:
            return self[name].feature(name, shape)
        buckets = tuple(f"#{at}" for at in range(min(self._settings.vocabulary, _BUCKETS)))
        return Text(name=name, words=buckets, idf=(1.0,) * len(buckets), hashed=True)

    def _target(self, task: str) -> Target:
        if task == "clustering":
            return Clusters()
        name, positive = self._settings.target_column, self._settings.positive
        levels, low, high, dated = self[name]
        if dated:
            raise FedkinError(f"The target {name!r} cannot be a date. Give it numbers or levels.")
        if positive:
            unknown = [x for x in positive if not is_threshold(x) and finder(levels)(x) < 0]
            if levels and unknown:
                raise FedkinError(f"data.positive names {listing(unknown)}, unlike the codebook.")
            return two_classes(name, levels, positive)
        if task == "classification" or (task == "auto" and levels):
            if len(levels) < 2:
                raise FedkinError(f"Classes need their names. Give {name!r} its levels, as 0|1.")
            return Classes(name=name, labels=event_last(levels))
        if levels:
            raise FedkinError(f"A quantity needs a range. Give {name!r} low and high, not levels.")
        return Quantity(name=name, shift=(low + high) / 2, scale=(high - low) / 2)


def _read(path: Path) -> dict[str, Entry]:
    """Read a codebook's file, and refuse a row that has neither a range nor levels."""
    reading = Reading(_HEADER, verbatim=("column", "levels"), decimal="point")
    table = clean(read_table(path, reading), reading)
    table.require("column", f"A codebook's header is {','.join(_HEADER)}.")
    table, entries = table.with_blanks(_HEADER), dict[str, Entry]()
    dated = np.isnan(table.parsed("low")[0])
    lows, highs = (
        np.where(dated, parse_times(table[x])[0] / DAY, table.parsed(x)[0]).tolist()
        for x in ("low", "high")
    )
    for row, name in enumerate(table["column"].tolist()):
        levels = tuple(agree_labels([{x.strip() for x in table["levels"][row].split("|")} - {""}]))
        low, high, here = lows[row], highs[row], np.arange(len(table)) == row
        if loose_key(name) in map(loose_key, entries):
            table.refuse("column", here, "has two rows. Keep one.")
        if not (levels or low < high):
            table.refuse("column", here, "needs a low below its high, or levels joined by |.")
        entries[name] = Entry(levels) if levels else Entry((), low, high, dated[row])
    return entries
