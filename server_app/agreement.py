"""Column agreement: from the sites' summaries to one encoding for all, before round 1."""

import logging
from dataclasses import replace

from data.arrays import Json
from data.errors import FedkinError, at_site, listing
from data.features import KINDS, Feature, UselessColumnError
from data.profiles import Profile, absent_columns, agree_kinds
from data.schema import Schema
from data.settings import DataSettings
from data.splits import Split, agree_cuts, hold_out
from data.targets import Classes, Clusters, Target, agree_target, wild_site
from strategies.contract import Job, Plan, Request, ask
from strategies.federation import Federation
from strategies.procedure import Procedure
from strategies.settings import Settings
from strategies.survey import summarise

log = logging.getLogger("fedkin")


class Agreement(Procedure[Job]):
    name = "agreement"

    def __init__(
        self, federation: Federation, settings: Settings, profiles: dict[str, Profile], task: str
    ) -> None:
        super().__init__(
            federation, Job(settings, Schema(split=_split(settings, profiles)), tuple(profiles))
        )
        self._kinds = agree_kinds(profiles, settings.data)
        if task == "clustering":
            self._prefer_text(settings.data)
        self._absent = absent_columns(profiles, self._kinds)
        self._task = task

    def summary(self) -> None:
        log.info("Agreeing on columns")

    def plan(self) -> Plan[Job]:
        self._check_absent()
        options = {"kinds": self._kinds, "task": self._task}
        replies = yield from ask(self.job, Request(summarise, options=options, attendance="all"))
        notes = dict(zip(self.job.sites, replies.notes, strict=True))
        for site in self.job.held_out:  # they were asked only so that a bad cell shows now
            del notes[site]
        schema = Schema(
            split=self.job.schema.split,
            features=self._features(notes),
            target=self._target(notes),
            absent=self._absent,
        )
        _describe(schema)
        return replace(self.job, schema=schema, sites=tuple(notes))

    def _prefer_text(self, data: DataSettings) -> None:
        """With no target to weigh them, one standardised column would outweigh all the words."""
        others = [name for name in self._kinds if name != data.text_column]
        if data.text_column in self._kinds and others and not data.features:
            self._kinds = {data.text_column: "text"}
            self.federation.warn(
                f"Rows are clustered by {data.text_column!r} alone, as {listing(others, 4)} would "
                "outweigh its words. To cluster by other columns too, name them in data.features."
            )

    def _check_absent(self) -> None:
        """Clustering shares through the columns that sites have in common. Other tasks need all."""
        for site, lacked in self._absent.items():
            if self._task != "clustering" or len(lacked) == len(self._kinds):
                holders = [x for x in self.job.sites if lacked[0] not in self._absent.get(x, ())]
                with at_site(site):
                    raise FedkinError(
                        f"its file has no column {lacked[0]!r}, unlike {listing(holders, 3)}. "
                        "Add or rename the column, or leave it out with data.ignore."
                    )
        if self._absent:
            site, lacked = min(self._absent.items())
            self.federation.warn(
                f"Not every column is at {listing(self._absent, 4)}: {site!r} has no "
                f"{listing(lacked, 4)}. Sites share through the columns that they have in common. "
                "If a name is misspelt, correct it."
            )

    def _features(self, notes: dict[str, Json]) -> tuple[Feature, ...]:
        features: list[Feature] = []
        for name, kind in self._kinds.items():
            held = {site: n["columns"][name] for site, n in notes.items() if name in n["columns"]}
            summaries = [summary | {"site": site} for site, summary in held.items()]
            try:
                features.append(KINDS[kind].agree(name, summaries, self.job.settings.data))
            except UselessColumnError as reason:
                self.federation.warn(f"The column {name!r} is left out: {reason}.")
        return tuple(features)

    def _target(self, notes: dict[str, Json]) -> Target:
        data = self.job.settings.data
        if self._task == "clustering":
            return Clusters(name=data.target_column)
        summaries = {site: note["target"] for site, note in notes.items()}
        target = agree_target(data.target_column, summaries, data.standardize, self._kinds)
        if not isinstance(target, Classes) and (site := wild_site(summaries)):
            self.federation.warn(
                f"{target.name!r} varies more at {site!r} than at all other sites together. One "
                "wild value can spoil the models of all sites that share with it. Check its rows, "
                "and name any mark of a missing value, such as 9999, in data.missing."
            )
        if unlabelled := sum(note["rows"] - note["target"]["rows"] for note in notes.values()):
            self.federation.warn(f"{unlabelled} rows have no {target.name!r}, and are not fitted.")
        if idle := [site for site, summary in summaries.items() if not summary["rows"]]:
            self.federation.warn(f"No labelled row is left for training at {listing(idle)}.")
        return target


def _split(settings: Settings, profiles: dict[str, Profile]) -> Split:
    data = settings.data
    timelines = [profile.timeline for profile in profiles.values()]
    return Split(
        seed=settings.seed,
        validation=data.validation,
        test=data.test,
        column=data.split_column,
        order_by=data.order_by,
        cuts=agree_cuts(timelines, data.validation, data.test) if data.order_by else (None, None),
        held_out=hold_out(list(profiles), data.test_sites, settings.seed),
    )


def _describe(schema: Schema) -> None:
    for kind in KINDS:
        if features := [feature for feature in schema.features if feature.kind == kind]:
            names = listing(feature.name for feature in features)
            log.info("  %s: %s (%d inputs)", kind, names, sum(f.width for f in features))
    target = schema.target
    if isinstance(target, Classes):
        log.info("  task: classification of %r into %s", target.name, listing(target.labels, 10))
    else:
        log.info(
            "  task: %s",
            target.task + ("" if isinstance(target, Clusters) else f" of {target.name!r}"),
        )
