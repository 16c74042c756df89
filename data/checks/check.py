"""A check whose finding travels from a site to the server, which words it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from base.section import as_typed
from data.tables.table import Suspicion

#: Fewer values than this show nothing about a column.
FEW_VALUES = 8
#: A site with fewer rows may have an empty or constant column, or lack a level, by chance.
FEW_ROWS = 20


#: Every check by its kind. A check enters itself here when its module is imported.
CHECKS: dict[str, "Check"] = {}


@dataclass(frozen=True)
class Check:
    kind: str
    """Names it in a `Suspicion`. Checkpoints hold these names."""
    wording: str
    """The warning, with the fields `name`, `sites`, `values` and `remedy`."""
    remedy: Callable[[str, Sequence[str]], str] | None = None
    """Writes a setting that can be pasted, given the column's name and the suspect values."""
    of_numbers: bool = False
    """Whether it is void for a column that `data.categories` names."""
    stops: bool = False
    """Whether a finding is an error, because any result would be wrong."""

    def __post_init__(self) -> None:
        CHECKS[self.kind] = self

    def found(self, *values: str) -> Suspicion:
        return Suspicion(self.kind, values)


def as_category(name: str, values: Sequence[str] = ()) -> str:
    return as_typed("data.categories", name)
