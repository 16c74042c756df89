"""A site's answer to the column survey."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, SerializeAsAny

from base.arrays import Json
from data.schema.features import KINDS
from data.schema.summaries import Amount, Count, Counts, Labels, Summary, TargetSummary


class Survey(Summary):
    """Describes a site's fitted rows or, under secure sums, those of all sites together."""

    declined: str = ""
    """Why the site takes no part, if it does not. It then says nothing else."""
    rows: Count = 0
    people: Count = 0
    """With `data.person`, the people who have a labelled row."""
    weight: Amount = 0
    """With `data.weight`, the total weight of the labelled rows."""
    excluded: Counts = Field(default_factory=dict)
    """The rows that each condition of `data.where` took out, by the condition's number."""
    twins: bool | None = None
    """Whether many rows nearly repeat another, if the site was asked and can tell."""
    outliers: dict[str, list[float]] = Field(default_factory=dict)
    """The size of each column's outliers, if it has any. See `wild.py`."""
    masked: Labels = ()
    """The columns in which the node's minimum has blanked rare values."""
    columns: dict[str, SerializeAsAny[Summary]] = Field(default_factory=dict)
    target: TargetSummary = Field(default_factory=TargetSummary)

    @classmethod
    def from_note(cls, note: Json, kinds: Mapping[str, str]) -> Self:
        """Read a reply's note, given the kind of each column."""
        written = note.get("columns", {})
        columns = {name: KINDS[kinds[name]].summary(**fields) for name, fields in written.items()}
        return cls.model_validate(note | {"columns": columns})

    def as_note(self) -> Json:
        return self.model_dump(exclude_unset=True)


def summaries_of(column: str, surveys: Mapping[str, Survey]) -> dict[str, Any]:
    """Return a column's summary at each site that has it. Their type depends on its kind."""
    return {site: x.columns[column] for site, x in surveys.items() if column in x.columns}
