"""How a site's half of a method is declared, and found again by name on a node."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from importlib import import_module
from typing import Any, TypeAlias

from base.errors import FedkinError, at_site
from data.sites import Site
from strategies.engine.contract import Job, Part
from strategies.engine.inputs import Inputs
from strategies.engine.outputs import Outputs

#: What a request carries, by name. The `round` is always there.
Given: TypeAlias = Mapping[str, Any]
BatchFunction: TypeAlias = Callable[[Job, Sequence[Site], Given, Given], Iterator[Part]]

SiteFunction: TypeAlias = Callable[[Job, Site, Given], Part]

#: The modules that hold the steps of each prefix. A node imports no more than it must.
_HOMES = {
    "auto": "shared.validation selection.auto.site",
    "averaging": "shared.averaging.site",
    "baselines": "baselines.site",
    "blend": "blend.site",
    "column_survey": "shared.column_survey",
    "comparison": "selection.comparison.site selection.on_sums.site",
    "describe": "describe.site",
    "effects": "effects.site",
    "fedem": "fedem.site",
    "finetuning": "shared.finetuning.site",
    "fmtc": "fmtc.site.training fmtc.site.survey fmtc.site.labels",
    "gtv": "gtv.site.solving gtv.site.summaries",
    "ifca": "ifca.site",
    "mixed": "mixed.site",
    "newcomers": "shared.newcomers",
    "oneshot": "baselines.oneshot.site",
    "privacy": "privacy.site",
    "rivals": "rivals.site",
    "sattler": "baselines.sattler.site",
    "scoring": "shared.scoring",
    "summed": "privacy.summed.site privacy.summed.counting privacy.summed.relations",
    "summaries": "linear.site",
    "trees": "trees.site",
}
_PACKAGE = __name__.partition("strategies")[0] + "strategies"  # a wheel nests it
STEPS: dict[str, "Step"] = {}


@dataclass(frozen=True)
class Step:
    """A function that runs at the sites, with the name by which a node finds it."""

    name: str
    function: BatchFunction
    outputs: Outputs | None = None
    """Without them, as for a user's step, the request says what to send."""
    inputs: Inputs | None = None
    """Without them, as for a user's step, a request may hold anything."""

    def __post_init__(self) -> None:
        STEPS[self.name] = self

    def __reduce__(self) -> tuple[type["Step"], tuple[Any, ...]]:
        """Register the step again when it is unpickled, as a notebook's is in a sweep's worker."""
        return Step, (self.name, self.function, self.outputs, self.inputs)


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
            with at_site(site.name):
                part = function(job, site, given_at(common, each, position))
            yield part

    return batch_step(one_by_one)


def given_at(common: Given, each: Given, at: int | slice) -> Given:
    """Return what a request carries for the site, or the sites, at this position."""
    return {**common, **{name: rows[at] for name, rows in each.items()}}


def declare(name: str, inputs: Inputs, **outputs: str) -> Callable[[Step | SiteFunction], Step]:
    """Give a step the name under which it travels, its `Inputs` and its `Outputs`.

    Its docstring ends, from the word "Reveals" on, with what the outputs can give away.
    """

    def declared(unnamed: Step | SiteFunction) -> Step:
        unnamed = unnamed if isinstance(unnamed, Step) else step(unnamed)
        function = STEPS.pop(unnamed.name).function
        reveals = " ".join((function.__doc__ or "").partition("Reveals")[2].lstrip(",").split())
        return Step(name, function, Outputs(**outputs, reveals=reveals), inputs)

    return declared


def find_step(name: str) -> Step:
    """Return the step of this name. A user's is known once its file has run."""
    for home in _HOMES.get(name.partition(".")[0], "").split():
        if name not in STEPS:
            import_module(f"{_PACKAGE}.{home}")
    if name not in STEPS:
        raise FedkinError(
            f"A node does not know the step {name.rpartition(':')[2]!r}. Keep a strategy and its "
            "steps in one file, name it as FILE.py:Class, and do not edit it during a run."
        )
    return STEPS[name]
