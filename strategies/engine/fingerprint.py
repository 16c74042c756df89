"""The hash by which a phase finds its saved state in a checkpoint."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cached_property
from types import CellType, FunctionType
from typing import Any

import numpy as np
from pydantic import BaseModel

from base.arrays import Array
from base.section import Section
from strategies.engine.contract import Job
from strategies.engine.lanes import JointPhase
from strategies.engine.plans import Phase
from strategies.engine.steps import Step
from strategies.settings import Settings, differences

#: Another processor or BLAS changes the digits after these.
_DIGITS = 9
_PLAIN = str | bytes | int | float | np.generic | None
OURS = __name__.partition("strategies")[0] + "strategies."


def fingerprint(*things: Any) -> str:
    """Hash these objects by their contents, with floats rounded."""
    known: dict[int, tuple[Any, str]] = {}  # holding a thing keeps its id from being reused

    def digest(thing: Any) -> str:
        if isinstance(thing, float | np.floating):
            return f"{thing:.{_DIGITS}g}"
        if isinstance(thing, _PLAIN):
            return str(thing)
        if id(thing) not in known:
            known[id(thing)] = thing, ""  # it may refer to itself
            whole = isinstance(thing, np.ndarray)
            content = _rounded(thing) if whole else repr([*map(digest, _parts(thing))]).encode()
            known[id(thing)] = thing, hashlib.sha256(content).hexdigest()
        return known[id(thing)][1]

    return digest(things)


def _parts(thing: Any) -> Any:
    """Return what counts towards an object's hash.

    A setting or a field counts only if it is not at its default, so that one can be added.
    """
    match thing:
        case list() | tuple():
            return thing
        case Mapping():
            return [x for key in sorted(thing, key=str) for x in (key, thing[key])]
        case Job():
            return thing.settings, thing.schema, thing.sites, *filter(None, [thing.lr])
        case Settings(deciding=now):
            return [(key, now[key]) for key in differences({}, now)]
        case Section():  # the job has it
            return ()
        case BaseModel():
            return [ascii(thing.model_dump(exclude_defaults=True))]
        case Step():
            return [thing.name]
        case Phase():
            kind = type(thing)
            skipped = {
                x for x in vars(thing) if isinstance(getattr(kind, x, None), cached_property)
            }
            if isinstance(thing, JointPhase):
                # 0.2.0 did not hash these, and its checkpoints must still match. The first state
                # and the first request say the same.
                skipped |= {"lockstep", "_firsts", "_names"} if thing.lockstep else {"lockstep"}
            # Ours have a `revision`. A notebook's class has neither that nor a file to compare.
            code = None if kind.__module__.startswith(OURS) else kind.update
            return thing.name, code, {k: x for k, x in vars(thing).items() if k not in skipped}
        case FunctionType(__code__=code, __closure__=cells):
            captured = [cell.cell_contents for cell in cells or () if cell != CellType()]
            return code.co_code, code.co_consts, captured
    if is_dataclass(thing):
        values = ((x.name, getattr(thing, x.name, None), x.default) for x in fields(thing))
        return [(k, x) for k, x, usual in values if not (isinstance(x, _PLAIN) and x == usual)]
    return [type(thing).__name__]


def _rounded(array: Array) -> bytes:
    head = str(array.shape)
    if array.dtype.kind == "f":
        largest = float(np.max(abs(array), initial=0, where=np.isfinite(array))) or 1.0
        head += f"{largest:.{_DIGITS}g}"
        array = np.round(np.divide(array, largest, dtype=float), _DIGITS) + 0.0  # -0.0 is 0.0
    return head.encode() + array.tobytes()
