"""Clustered and personalised federated learning on Flower.

The names of `fedkin.exports` load on first use, so that the command line starts at once.
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fedkin.installation import refuse_shadowing

if TYPE_CHECKING:
    from fedkin import flower as flower
    from fedkin.exports import *  # noqa: F403

_SPECIAL = "__all__", "__version__"


def _exports() -> ModuleType:
    refuse_shadowing()
    return import_module("fedkin.exports")


def __getattr__(name: str) -> Any:
    if name == "flower":
        return import_module("fedkin.flower")
    # Python asks for a submodule here before it imports it.
    public = name in _SPECIAL or not (name.startswith("_") or find_spec(f"fedkin.{name}"))
    if not public or name not in (*_SPECIAL, *_exports().__all__):
        raise AttributeError(f"module 'fedkin' has no attribute {name!r}")
    return getattr(_exports(), name)


def __dir__() -> list[str]:
    return list(_exports().__all__)
