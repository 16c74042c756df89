"""What a request for a step may hold. A node refuses anything else before the step runs."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from pydantic import Field, StrictBool, TypeAdapter, ValidationError

from base.arrays import Array, Json, is_finite
from base.errors import FedkinError
from strategies.engine.contract import Job, Pick
from strategies.engine.outputs import JOB_SIZES

Flag: TypeAlias = StrictBool
Count: TypeAlias = Annotated[int, Field(strict=True, ge=0, le=10_000_000)]
#: The length of an array.
Size: TypeAlias = Annotated[int, Field(strict=True, ge=0, le=1_000_000_000)]
Amount: TypeAlias = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)]
#: Infinity is no limit.
Limit: TypeAlias = Annotated[float, Field(strict=True, gt=0)]


class RequestError(FedkinError):
    """A request is not of the form that this fedkin's server sends."""

    def __init__(self, fault: str) -> None:
        super().__init__(
            f"A node refuses a malformed request: {fault}. Run the same fedkin on the server and "
            "the nodes."
        )


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Turn a failure to parse `what` into a `RequestError`."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, (what, *first["loc"])))
        raise RequestError(f"{place!r}: {first['msg']}") from None
    except (ArithmeticError, EOFError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise RequestError(f"{what!r} cannot be read ({error})") from None


@dataclass(frozen=True)
class Inputs:
    """The arrays are lists such as `common[parameters], precisions[varying], start?[parameters]`.

    A size is one of `JOB_SIZES` or an option. Any other name is a length on which the arrays must
    agree, and `[...]` is any shape. Here and among the options, a name with `?` may be absent, and
    `*/trunk` stands for any of `0/trunk`, `1/trunk` and so on.
    """

    shared: str = ""
    each: str = ""
    """With the shape of one site's row."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Each one's type."""

    def __or__(self, other: Self) -> "Inputs":
        return Inputs(
            f"{self.shared}, {other.shared}",
            f"{self.each}, {other.each}",
            {**self.options, **other.options},
        )

    def parse(
        self, job: Job, shared: Mapping[str, Array], each: Mapping[str, Array | Pick], options: Json
    ) -> Json:
        """Check a request's arrays, and return its options as their types."""
        typed = {}
        for name, adapter in _matched("option", options, self._adapters):
            with parsing(name):
                typed[name] = adapter.validate_python(options[name], extra="forbid")
            if isinstance(options[name], dict | list) and not is_finite(options[name]):
                raise RequestError(f"a number in {name!r} is not finite")
        sizes = {name: value for name, value in typed.items() if type(value) is int}
        for name, axes in _matched("shared array", shared, _axes(self.shared)):
            _check_array(job, name, shared[name], shared[name].shape, axes, sizes)
        for name, axes in _matched("site's array", each, _axes(self.each)):
            values = rows.options if isinstance(rows := each[name], Pick) else rows
            _check_array(job, name, values, rows[0].shape, axes, sizes)
        return typed

    @cached_property
    def _adapters(self) -> dict[str, TypeAdapter[Any]]:
        return {name: TypeAdapter(kind) for name, kind in self.options.items()}


@cache
def _axes(arrays: str) -> dict[str, list[str]]:
    found = re.findall(r"([\w.*/?]+)(?:\[(.*?)\])?", arrays)
    return {name: re.findall(r"[\w.]+", axes) for name, axes in found}


def _matched(
    kind: str, given: Mapping[str, Any], declared: Mapping[str, Any]
) -> Iterator[tuple[str, Any]]:
    """Yield each given name with its declaration. None may be unknown, and none lacking."""
    for name in declared:
        if name not in given and not name.endswith("?") and not name.startswith("*/"):
            raise RequestError(f"it lacks the {kind} {name!r}")
    for name in given:
        forms = name, f"{name}?", re.sub(r"^\d+/", "*/", name)
        if name.endswith("?") or name.startswith("*") or not any(x in declared for x in forms):
            raise RequestError(f"its step takes no {kind} {name!r}")
        yield name, next(declared[x] for x in forms if x in declared)


def _check_array(
    job: Job,
    name: str,
    values: Array,
    shape: tuple[int, ...],
    axes: list[str],
    sizes: dict[str, int],
) -> None:
    """Refuse an array that is not of numbers, or not of its shape. Note new lengths in `sizes`."""
    if values.dtype.kind not in "biuf" or np.isnan(values).any():
        raise RequestError(f"{name!r} holds something other than numbers")
    if axes == ["..."]:
        return
    if len(shape) != len(axes):
        raise RequestError(f"{name!r} has {len(shape)} axes, and not {len(axes)}")
    for axis, length in zip(axes, shape, strict=True):
        if axis not in sizes:
            sizes[axis] = JOB_SIZES[axis](job) if axis in JOB_SIZES else length
        if length != sizes[axis]:
            raise RequestError(f"{name!r} has {length} {axis}, and not {sizes[axis]}")
