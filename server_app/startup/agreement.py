"""Column agreement: from the sites' summaries to one encoding for all, before round 1."""

from dataclasses import replace
from heapq import nlargest
from itertools import compress

from base.arrays import Json
from base.errors import listing
from base.logs import log
from data.schema.contrasts import reference_levels
from data.schema.embeddings import Embedding
from data.schema.encoding import Schema
from data.schema.features import KINDS, Feature, IdError, UselessColumnError
from data.schema.profiles import Profile, absent_columns, agree_kinds, in_one_spelling
from data.schema.rare import Rare, rare_values
from data.schema.splits import Split, agree_cuts, hold_out
from data.schema.targets import Classes, Clusters, Target, agree_target, class_counts
from data.settings import DataSettings
from models.registry import model_name
from server_app.result import Data
from server_app.startup import column_warnings, data_overview, encoding, mismatches
from strategies.engine import Job, Plan, Request, ask
from strategies.engine.federation import Federation
from strategies.engine.procedure import Procedure
from strategies.settings import Settings
from strategies.shared.column_survey import count_classes, summarise

#: So many of the largest sites look for rows that nearly repeat another. A budget.
_PROBED = 5


class Agreement(Procedure[Job]):
    name = "agreement"
    rare: Rare

    def __init__(
        self, federation: Federation, settings: Settings, profiles: dict[str, Profile], task: str
    ) -> None:
        schema = Schema(split=_split(settings, profiles))
        super().__init__(federation, Job(settings, schema, tuple(profiles)))
        self._profiles = in_one_spelling(profiles)
        self._kinds = agree_kinds(self._profiles, settings.data)
        self._left_out = dict.fromkeys(settings.data.ignore, "data.ignore names it")
        self._drop_ids(settings.data)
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
        data, warn = self.job.settings.data, self.federation.warn
        column_warnings.refuse_absent(self._absent, self._kinds, self.job.sites, self._task)
        warn(*column_warnings.on_absent(self._absent, self._task))
        warn(*mismatches.on_names(self._profiles, data))
        warn(*mismatches.on_settings(self._profiles, data))
        warn(*mismatches.on_suspicions(self._profiles, self.job.settings))
        coded = mismatches.with_missing_codes(self._profiles)
        options: Json = {"kinds": self._kinds, "task": self._task}
        if self._task != "clustering" and not data.person:
            options["probed"] = nlargest(_PROBED, self._profiles, lambda x: self._profiles[x].rows)
        notes = yield from self._survey(Request(summarise, options=options, attendance="all"))
        target = self._target(notes)
        if isinstance(target, Classes):
            notes = yield from self._with_rare_classes(target, notes)
        if self._task != "clustering":
            warn(*column_warnings.on_target(target, notes, data, coded))
        warn(*column_warnings.on_masked(notes))
        targets = [note["target"] for note in notes.values() if "target" in note]
        rows, held_out = sum(x["rows"] for x in targets), self.job.held_out
        sites, labelled = self._sites(notes)
        schema = Schema(
            split=self.job.schema.split.model_copy(
                update={"held_out": tuple(x for x in held_out if x in self._profiles)}
            ),
            features=(yield from self._features(notes)),
            target=target,
            absent=self._absent,
            rows=rows,
            sites=labelled,
            counts=class_counts(target, targets),
            people=sum(note.get("people", 0) for note in notes.values()),
            weight=data.weight,
            mean_weight=sum(x["weight"] for x in notes.values()) / rows if data.weight else 1,
        )
        reference_levels(schema, data.reference)  # a misspelt one shows now
        self.rare = rare_values(schema, notes)
        warn(*column_warnings.on_columns(schema.features, notes, coded))
        if self._task != "clustering":
            warn(*column_warnings.on_people(self._repeating, notes, schema.split, data))
        for line in data_overview.of_columns(schema):
            log.info("%s", line)
        return replace(self.job, schema=schema, sites=sites)

    def _survey(self, request: Request) -> Plan[dict[str, Json]]:
        replies = yield from ask(self.job, request)
        return self._without_declined(dict(zip(self.job.sites, replies.notes, strict=True)))

    def _sites(self, notes: dict[str, Json]) -> tuple[tuple[str, ...], int]:
        """Name those that take part, and count those with labelled rows."""
        return tuple(notes), sum(x["target"]["rows"] > 0 for x in notes.values() if "target" in x)

    def _without_declined(self, notes: dict[str, Json]) -> dict[str, Json]:
        """Held-out sites go too. They were asked only so that a bad cell shows now."""
        declined = {site: note["declined"] for site, note in notes.items() if "declined" in note}
        self._profiles = {site: p for site, p in self._profiles.items() if site not in declined}
        notes = {x: notes[x] for x in self._profiles if x not in self.job.held_out}
        self.federation.warn(*column_warnings.on_declined(declined, len(notes)))
        return notes

    def _with_rare_classes(self, target: Classes, notes: dict[str, Json]) -> Plan[dict[str, Json]]:
        """A site that did not name all its classes takes part if the others have named them."""
        if not (sites := tuple(x for x in notes if "withheld" in notes[x]["target"])):
            return notes
        request = Request(count_classes, options={"target": target.model_dump()}, attendance="all")
        replies = yield from ask(replace(self.job, sites=sites), request)
        for site, said in zip(sites, replies.notes, strict=True):
            counts = said.get("counts", ())
            tally = {
                "labels": [*compress(target.labels, counts)],
                "counts": [*filter(None, counts)],
            }
            notes[site] = notes[site] | said | {"target": notes[site]["target"] | tally}
        return self._without_declined(notes)

    def _leave_out(self, name: str, reason: UselessColumnError) -> None:
        self._left_out[name] = str(reason)
        self.federation.warn(f"The column {name!r} is left out: {reason}.")

    def _drop_ids(self, data: DataSettings) -> None:
        """Those that show at the roll call are never surveyed, so that none leaves its site."""
        found = sorted({x for profile in self._profiles.values() for x in profile.ids.items()})
        self._repeating = [name for name, repeats in found if repeats]
        for name in dict(found):
            if name in self._kinds and name not in (*data.categories, *data.features):
                del self._kinds[name]
                self._leave_out(name, IdError("it is an id"))

    def _prefer_text(self, data: DataSettings) -> None:
        """With no target to weigh them, one standardised column would outweigh all the words."""
        others = [name for name in self._kinds if name != data.text_column]
        if self._kinds.get(data.text_column) == "text" and others and not data.features:
            self._kinds = {data.text_column: "text"}
            self._left_out |= dict.fromkeys(others, "it would outweigh the words")
            self.federation.warn(
                f"Rows are clustered by {data.text_column!r} alone, as {listing(others, 4)} would "
                "outweigh its words. To cluster by other columns too, name them in data.features."
            )

    def _features(self, notes: dict[str, Json]) -> Plan[tuple[Feature, ...]]:
        features: list[Feature] = []
        for name, kind in self._kinds.items():
            held = {site: n["columns"][name] for site, n in notes.items() if name in n["columns"]}
            summaries = [summary | {"site": site} for site, summary in held.items()]
            try:
                if not summaries:
                    raise UselessColumnError("only held-out sites have it")
                feature = KINDS[kind].agree(name, summaries, self.job.settings.data)
                if isinstance(feature, Embedding):
                    job = replace(self.job, sites=tuple(self._profiles))
                    feature = yield from encoding.embedded(job, feature, self._profiles)
                features.append(feature)
            except UselessColumnError as reason:
                self._leave_out(name, reason)
                repeats = (x["distinct"] < x["filled"] for x in summaries)
                if isinstance(reason, IdError) and any(repeats):
                    self._repeating.append(name)
        return tuple(features)

    def _target(self, notes: dict[str, Json]) -> Target:
        data = self.job.settings.data
        if self._task == "clustering":
            return Clusters(name=data.target_column)
        summaries = {site: note["target"] for site, note in notes.items()}
        return agree_target(summaries, data, self._kinds, self._task)


def _split(settings: Settings, profiles: dict[str, Profile]) -> Split:
    data = settings.data
    held_out = hold_out(list(profiles), data.test_sites, settings.seed)
    split = Split.of(data, settings.seed).model_copy(update={"held_out": held_out})
    if not data.order_by:
        return split
    timelines = [profile.timeline for profile in profiles.values()]
    cuts = agree_cuts(timelines, data.validation, data.test)
    inner = data.validation * (1 - data.validation - data.test)
    earlier = agree_cuts(timelines, inner, data.validation + data.test)[0]
    return split.model_copy(update={"cuts": cuts, "earlier": earlier})
