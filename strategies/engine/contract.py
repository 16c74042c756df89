"""What a method deals in: its job, a site's answer, and the fit that it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import starmap
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from base.arrays import Array, Json
from base.seeds import stream
from data.schema.encoding import Schema
from data.schema.rules import Condition
from models.base import Model, Trainable
from models.linear.model import Linear
from models.registry import build_model
from strategies.settings import Settings

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Job:
    """A fit's settings, agreed encoding and sites. The server and the nodes both have it."""

    settings: Settings
    schema: Schema
    sites: tuple[str, ...]
    """In name order. Every per-site array follows it. A node knows only the sites it is asked."""
    saved: Trainable | None = None
    """A completed run's model, in place of the one that the settings describe."""
    joining: bool = False
    """Whether its sites come to a completed run, and so took no part in the agreement."""
    lr: float = 0.0
    """The learning rate that a search has given a user's strategy, if any. See `learning_rate`."""

    @cached_property
    def model(self) -> Trainable:
        given = self.settings
        return self.saved or build_model(
            given.model, self.schema, given.keywords, given.device, given.ifca.head
        )

    @property
    def held_out(self) -> tuple[str, ...]:
        """The sites that take no part in a fit, and are then scored as newcomers."""
        return self.schema.split.held_out

    def varied(self, change: Json) -> "Job":
        """Return this job with other `settings`, `rules`, `bounds` or `lr`, for cross-validation on
        a `fold`, on `all_rows`, or with the schema of its `effects`.
        """
        schema = Schema.model_validate(change["effects"]) if change.get("effects") else self.schema
        if "rules" in change:
            rules = tuple(tuple(starmap(Condition, rule)) for rule in change["rules"])
            schema = schema.model_copy(update={"rules": rules})
        if change.get("all_rows"):
            schema = schema.model_copy(update={"split": schema.split.of_all_rows})
        if "bounds" in change:
            schema = schema.model_copy(update={"bounds": change["bounds"]})
        if "fold" in change:
            split = schema.split.model_copy(update={"fold": change["fold"]})
            schema = schema.model_copy(update={"split": split})
        settings = self.settings.varied(change["settings"])
        return replace(self, settings=settings, schema=schema, lr=change.get("lr", self.lr))

    def change_to(self, other: "Job") -> Json | None:
        """Return the `change` with which `varied` gives the `other` job, or None for this one."""
        if other is self:
            return None
        before, fold = self.settings.flat(), other.schema.split.fold
        settings = {k: value for k, value in other.settings.flat().items() if value != before[k]}
        change: Json = {"settings": settings}
        if other.lr != self.lr:
            change["lr"] = other.lr
        if other.schema.split.complete != self.schema.split.complete:
            return change | {"effects": other.schema.model_dump()}
        for name in "rules", "bounds":
            if getattr(other.schema, name) != getattr(self.schema, name):
                change[name] = getattr(other.schema, name)
        if other.schema.split == self.schema.split.of_all_rows != self.schema.split:
            change["all_rows"] = True
        elif fold != self.schema.split.fold:
            change["fold"] = fold
        return change

    def rng(self, purpose: str, site: str = "", round: int = 0) -> np.random.Generator:
        """Return the generator that the run's seed gives for these arguments."""
        return stream(self.settings.seed, purpose, site, round)

    def initial_weights(self) -> Array:
        """Return the start that all methods share."""
        weights = self.model.initial(self.rng("initial"))
        if isinstance(self.model, Linear) and self.schema.counts:
            weights[-self.model.columns :] = self.model.log_odds(self.schema.counts)
        return weights


@dataclass(frozen=True)
class Pick:
    """A per-site array whose rows are `options[index]`. An option travels once to a node.

    `index` may name several options for each site.
    """

    options: Array
    index: Array

    def __getitem__(self, site: int) -> Array:
        return np.asarray(self.options[self.index[site]])


@dataclass(frozen=True)
class Part:
    """One site's answer."""

    own: Mapping[str, Array | float] = field(default_factory=dict)
    sums: Mapping[str, Array] = field(default_factory=dict)
    note: Any = None
    """Anything else to send, as JSON."""


class Newcomers(NamedTuple):
    """What sites get that took no part in a fit."""

    rows: Array
    """Each one's place among the fit's models and, after those, the `added` ones; -1 is none."""
    added: Array
    groups: Array | None
    site_details: Mapping[str, Json]


@dataclass(frozen=True)
class Fit:
    """A strategy's result: the model, and each site's weights for it."""

    model: Model
    weights: Pick
    """Each site's flat parameters. Index -1 is a site without a model."""
    rounds: int
    converged: bool
    groups: Array | None = None
    """Each site's group, for a method that finds groups; -1 is none."""
    details: Json = field(default_factory=dict)
    """Goes into result.json."""
    site_details: Mapping[str, Json] = field(default_factory=dict)
    """Goes into the named sites' entries there."""
    trunk: Array = field(default_factory=lambda: np.empty(0))
    """Leading parameters that all sites share. `weights` then holds only the rest."""
    welcome: Json | None = None
    """What a later site needs for its cold start. Without it, a run cannot be joined."""

    def joined(self, new: Newcomers) -> "Fit":
        """Return this fit with further sites after its own."""
        old = self.weights.options
        options = np.concatenate([old, new.added], dtype=old.dtype)
        grouped = self.groups is not None and new.groups is not None
        return replace(
            self,
            weights=Pick(options, np.concatenate([self.weights.index, new.rows])),
            groups=np.concatenate([self.groups, new.groups]) if grouped else None,
            site_details={**self.site_details, **new.site_details},
        )


def common(job: Job, weights: Array) -> Pick:
    """Give all sites the same weights."""
    return Pick(weights[None], np.zeros(len(job.sites), dtype=int))


def personal(job: Job, index: Array, weights: Array) -> Pick:
    """Give the sites at `index` a row of `weights` each, and the others no model."""
    rows = np.full(len(job.sites), -1)
    rows[index] = np.arange(len(index))
    return Pick(weights, rows)
