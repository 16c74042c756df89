"""Column agreement: from the sites' summaries to one encoding for all, before round 1."""

from dataclasses import replace

from base.arrays import Json
from base.errors import listing
from base.logs import log
from data.schema.encoding import Schema
from data.schema.features import KINDS, Feature, UselessColumnError
from data.schema.profiles import Profile, absent_columns, agree_kinds, in_one_spelling
from data.schema.splits import Split, agree_cuts, hold_out
from data.schema.targets import Clusters, Target, agree_target, class_counts
from data.settings import DataSettings
from models.registry import model_name
from server_app.result import Data
from server_app.startup import column_warnings, data_overview, mismatches
from strategies.engine import Job, Plan, Request, ask
from strategies.engine.federation import Federation
from strategies.engine.procedure import Procedure
from strategies.settings import Settings
from strategies.shared.column_survey import summarise


class Agreement(Procedure[Job]):
    name = "agreement"

    def __init__(
        self, federation: Federation, settings: Settings, profiles: dict[str, Profile], task: str
    ) -> None:
        schema = Schema(split=_split(settings, profiles))
        super().__init__(federation, Job(settings, schema, tuple(profiles)))
        self._profiles = in_one_spelling(profiles)
        self._kinds = agree_kinds(self._profiles, settings.data)
        self._left_out = dict.fromkeys(settings.data.ignore, "data.ignore names it")
        if task == "clustering":
            self._prefer_text(settings.data)
        self._absent = absent_columns(self._profiles, self._kinds)
        self._task = task

    @property
    def understood(self) -> Data:
        return data_overview.record(self._profiles, self.outcome.schema, self._left_out)

    def revised(self) -> int:
        """A 0.1.0 checkpoint lacks the class counts that a linear model starts from, and its fits
        shrank the intercepts. Nothing after a refused phase is kept, so this refuses both.
        """
        name = model_name(self.job.settings.model, "image" in self._kinds.values())
        return self.revision + (self._task != "clustering" and name == "linear")

    def summary(self) -> None:
        log.info("Agreeing on columns")

    def plan(self) -> Plan[Job]:
        column_warnings.refuse_absent(self._absent, self._kinds, self.job.sites, self._task)
        self.federation.warn(*column_warnings.on_absent(self._absent, self._task))
        self.federation.warn(*mismatches.on_names(self._profiles, self.job.settings.data))
        options = {"kinds": self._kinds, "task": self._task}
        replies = yield from ask(self.job, Request(summarise, options=options, attendance="all"))
        notes = dict(zip(self.job.sites, replies.notes, strict=True))
        declined = {site: note["declined"] for site, note in notes.items() if "declined" in note}
        self._profiles = {site: p for site, p in self._profiles.items() if site not in declined}
        held_out = tuple(site for site in self.job.held_out if site not in declined)
        # Held-out sites were asked only so that a bad cell shows now.
        notes = {site: notes[site] for site in self._profiles if site not in held_out}
        self.federation.warn(*column_warnings.on_declined(declined, len(notes)))
        self.federation.warn(*column_warnings.on_masked(notes))
        features, target = self._features(notes), self._target(notes)
        targets = [note["target"] for note in notes.values() if "target" in note]
        schema = Schema(
            split=self.job.schema.split.model_copy(update={"held_out": held_out}),
            features=features,
            target=target,
            absent=self._absent,
            rows=sum(summary["rows"] for summary in targets),
            sites=sum(summary["rows"] > 0 for summary in targets),
            counts=class_counts(target, targets),
        )
        self.federation.warn(*column_warnings.on_columns(schema.features, notes))
        for line in data_overview.of_columns(schema):
            log.info("%s", line)
        return replace(self.job, schema=schema, sites=tuple(notes))

    def _prefer_text(self, data: DataSettings) -> None:
        """With no target to weigh them, one standardised column would outweigh all the words."""
        others = [name for name in self._kinds if name != data.text_column]
        if data.text_column in self._kinds and others and not data.features:
            self._kinds = {data.text_column: "text"}
            self._left_out |= dict.fromkeys(others, "it would outweigh the words")
            self.federation.warn(
                f"Rows are clustered by {data.text_column!r} alone, as {listing(others, 4)} would "
                "outweigh its words. To cluster by other columns too, name them in data.features."
            )

    def _features(self, notes: dict[str, Json]) -> tuple[Feature, ...]:
        features: list[Feature] = []
        for name, kind in self._kinds.items():
            held = {site: n["columns"][name] for site, n in notes.items() if name in n["columns"]}
            summaries = [summary | {"site": site} for site, summary in held.items()]
            try:
                if not summaries:
                    raise UselessColumnError("only held-out sites have it")
                features.append(KINDS[kind].agree(name, summaries, self.job.settings.data))
            except UselessColumnError as reason:
                self._left_out[name] = str(reason)
                self.federation.warn(f"The column {name!r} is left out: {reason}.")
        return tuple(features)

    def _target(self, notes: dict[str, Json]) -> Target:
        data = self.job.settings.data
        if self._task == "clustering":
            return Clusters(name=data.target_column)
        target = agree_target({site: n["target"] for site, n in notes.items()}, data, self._kinds)
        self.federation.warn(*column_warnings.on_target(target, notes, bool(data.order_by)))
        return target


def _split(settings: Settings, profiles: dict[str, Profile]) -> Split:
    data = settings.data
    split = Split(
        seed=settings.seed,
        validation=data.validation,
        test=data.test,
        column=data.split_column,
        order_by=data.order_by,
        held_out=hold_out(list(profiles), data.test_sites, settings.seed),
    )
    if not data.order_by:
        return split
    timelines = [profile.timeline for profile in profiles.values()]
    cuts = agree_cuts(timelines, data.validation, data.test)
    inner = data.validation * (1 - data.validation - data.test)
    earlier = agree_cuts(timelines, inner, data.validation + data.test)[0]
    return split.model_copy(update={"cuts": cuts, "earlier": earlier})
