"""How a site's half of a method is declared, and found again by name on a node."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from importlib import import_module
from typing import Any, TypeAlias

from base.errors import FedkinError, at_site
from data.sites import Site
from strategies.engine.contract import Job, Part

#: What a request carries, by name. The `round` is always there.
Given: TypeAlias = Mapping[str, Any]
BatchFunction: TypeAlias = Callable[[Job, Sequence[Site], Given, Given], Iterator[Part]]

SiteFunction: TypeAlias = Callable[[Job, Site, Given], Part]

#: Where a prefix's steps are, if not in `PREFIX/site.py`. A node imports no more than it must.
_HOMES = {
    "auto": "selection.auto.site",
    "averaging": "shared.averaging.site",
    "column_survey": "shared.column_survey",
    "comparison": "selection.comparison.site",
    "finetuning": "shared.finetuning.site",
    "fmtc": "fmtc.site.training fmtc.site.survey fmtc.site.labels",
    "gtv": "gtv.site.solving gtv.site.summaries gtv.site.newcomers",
    "newcomers": "shared.newcomers",
    "oneshot": "baselines.oneshot.site",
    "sattler": "baselines.sattler.site",
    "scoring": "shared.scoring",
    "together": "engine.together",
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
    prefix = name.partition(".")[0]
    for home in _HOMES.get(prefix, f"{prefix}.site").split():
        if name not in _STEPS and ":" not in name:  # a user's step is known once its file has run
            import_module(f"{_PACKAGE}.{home}")
    if name not in _STEPS:
        raise FedkinError(
            f"A node does not know the step {name.rpartition(':')[2]!r}. Keep a strategy and its "
            "steps in one file, name it as FILE.py:Class, and do not edit it during a run."
        )
    return _STEPS[name]
