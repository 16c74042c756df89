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

SiteFunction: TypeAlias = Callable[[Job, Site, Given], Part]

#: Where the steps of each prefix are declared. A node imports no more of these than it must.
_HOMES = {
    "auto": "auto.site",
    "averaging": "averaging.site",
    "baselines": "baselines.site",
    "column_survey": "column_survey",
    "comparison": "comparison.site",
    "finetuning": "finetuning.site",
    "fmtc": "fmtc.site.training fmtc.site.survey fmtc.site.labels",
    "gtv": "gtv.site.solving gtv.site.summaries gtv.site.newcomers",
    "ifca": "ifca.site",
    "newcomers": "newcomers",
    "oneshot": "oneshot.site",
    "sattler": "sattler.site",
    "scoring": "scoring",
    "together": "together",
}
_PACKAGE = __name__.partition("strategies")[0] + "strategies"  # a wheel nests it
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
    return Step(f"{function.__module__}:{function.__name__}", function)


def step(function: SiteFunction) -> Step:
    """Declare `function(job, site, given)`, which answers for one site."""

    @wraps(function)
    def one_by_one(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
        for position, site in enumerate(sites):
            own = {name: rows[position] for name, rows in each.items()}
            with at_site(site.name):
                part = function(job, site, {**common, **own})
            yield part

    return batch_step(one_by_one)


def declare(name: str) -> Callable[[Step | SiteFunction], Step]:
    """Give one of our steps the name under which it travels, wherever its file lies."""

    def named(unnamed: Step | SiteFunction) -> Step:
        unnamed = unnamed if isinstance(unnamed, Step) else step(unnamed)
        return Step(name, _STEPS.pop(unnamed.name).function)

    return named


def find_step(name: str) -> Step:
    for home in _HOMES.get(name.partition(".")[0], "").split():
        if name not in _STEPS:
            import_module(f"{_PACKAGE}.{home}")
    if name not in _STEPS:
        raise FedkinError(
            f"A node does not know the step {name.rpartition(':')[2]!r}. Keep a strategy and its "
            "steps in one file, name it as FILE.py:Class, and do not edit it during a run."
        )
    return _STEPS[name]
