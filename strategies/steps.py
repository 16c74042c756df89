"""How a site's half of a method is declared, and found again by name on a node."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from importlib import import_module
from typing import Any, TypeAlias

from data.errors import FedkinError, at_site
from data.sites import Site
from strategies.contract import Job, Part

#: What a request carries, by name. The `round` is always there.
Given: TypeAlias = Mapping[str, Any]
BatchFunction: TypeAlias = Callable[[Job, Sequence[Site], Given, Given], Iterator[Part]]

_STEPS: dict[str, "Step"] = {}


@dataclass(frozen=True)
class Step:
    name: str
    function: BatchFunction

    def __post_init__(self) -> None:
        _STEPS[self.name] = self

    def __reduce__(self) -> tuple[type["Step"], tuple[str, BatchFunction]]:
        """A notebook's step, sent to a sweep's worker, must be found there too."""
        return Step, (self.name, self.function)


def batch_step(function: BatchFunction) -> Step:
    """Declare `function(job, sites, common, each)`, which yields a part for each site in turn.

    It gets all of a node's sites at once, so that it can batch their arithmetic.
    """
    # A wheel nests this package, and server and node need not be installed alike.
    name = f"{function.__module__.removeprefix(__package__)}:{function.__name__}"
    return Step(name, function)


def step(function: Callable[[Job, Site, Given], Part]) -> Step:
    """Declare `function(job, site, given)`, which answers for one site."""

    @wraps(function)
    def one_by_one(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
        for position, site in enumerate(sites):
            own = {name: rows[position] for name, rows in each.items()}
            with at_site(site.name):
                part = function(job, site, {**common, **own})
            yield part

    return batch_step(one_by_one)


def find_step(name: str) -> Step:
    if name not in _STEPS and name.startswith("."):
        import_module(__package__ + name.partition(":")[0])
    if name not in _STEPS:
        raise FedkinError(
            f"A node does not know the step {name.partition(':')[2]!r}. Keep a strategy and its "
            "steps in one file, name it as FILE.py:Class, and do not edit it during a run."
        )
    return _STEPS[name]
