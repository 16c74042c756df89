"""Clustered and personalised federated learning on Flower.

The names below load on first use, so that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedkin.installation import refuse_shadowing

if TYPE_CHECKING:
    from fedkin.api import (
        FMTC,
        IFCA,
        FedAvg,
        FedkinError,
        FineTune,
        GTVMin,
        Local,
        OneShot,
        Run,
        Sattler,
        load,
        run,
    )

__all__ = [
    "FMTC",
    "IFCA",
    "FedAvg",
    "FedkinError",
    "FineTune",
    "GTVMin",
    "Local",
    "OneShot",
    "Run",
    "Sattler",
    "load",
    "run",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'fedkin' has no attribute {name!r}")
    refuse_shadowing()
    return getattr(import_module("fedkin.api"), name)


def __dir__() -> list[str]:
    return __all__
