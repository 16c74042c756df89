"""The base of every group of settings. Defaults are in pyproject.toml, where Flower needs them."""

import csv
import io
import shlex
from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, ValidationInfo
from pydantic.functional_validators import BeforeValidator, field_validator

from base.errors import printable


def split_names(value: Any) -> Any:
    """Split a setting's text at its commas. A list stays as it is."""
    if not isinstance(value, str | int | float):
        return value
    items = next(csv.reader(str(value).splitlines(), skipinitialspace=True), [])
    return [item.strip() for item in items if item.strip()]


def _join(items: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(items)
    return line.getvalue()


def as_typed(key: str, *items: str) -> str:
    """Write a setting as a shell takes it. Its items may be a site's cells."""
    items = tuple(printable(item, but="\N{NO-BREAK SPACE}") for item in items)
    value = _join(items)
    if len(items) == 1 and value != items[0]:
        value += ","  # or the item's quotes would be taken for those around a whole list
    return f"{key}={shlex.quote(value)}"


Auto: TypeAlias = Literal["auto"]
# Whatever sizes work has a limit, far above real use, so that a slip is refused at once.
UpToThousand: TypeAlias = Annotated[int, Field(gt=0, le=1000)]
UpToMillion: TypeAlias = Annotated[int, Field(gt=0, le=1_000_000)]
#: Beyond these, sums of squares overflow or vanish.
Positive: TypeAlias = Annotated[float, Field(ge=1e-30, le=1e30)]
NonNegative: TypeAlias = Annotated[float, Field(ge=0, le=1e30)]
#: Flower has no lists, so these travel comma-separated, with CSV's quotes around a comma.
Names: TypeAlias = Annotated[tuple[str, ...], BeforeValidator(split_names), PlainSerializer(_join)]
Counts: TypeAlias = Annotated[
    tuple[UpToMillion, ...],
    Field(min_length=1),
    BeforeValidator(split_names),
    PlainSerializer(_join),
]
Times: TypeAlias = Annotated[
    tuple[Positive, ...],
    Field(max_length=100),
    BeforeValidator(split_names),
    PlainSerializer(_join),
]

#: Marks a setting whose value may be a path, in which a backslash is no escape.
PATH = "path"


class Section(BaseModel):
    """Typed settings. A field's docstring is its entry in the manual."""

    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
    )

    @property
    def files(self) -> dict[str, str]:
        """The files that the server reads, by their settings. They are part of a run's identity."""
        return {}

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans(cls, value: Any, info: ValidationInfo) -> Any:
        # Pydantic would take `true` for the number 1.
        if isinstance(value, bool) and cls.model_fields[info.field_name or ""].annotation != bool:  # noqa: E721
            raise ValueError("not a switch")
        return value
