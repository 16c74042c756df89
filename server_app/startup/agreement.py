"""Column agreement: from the sites' summaries to one encoding for all, before round 1."""

from dataclasses import replace
from heapq import nlargest

from base.arrays import Json
from base.errors import FedkinError, listing
from base.logs import log
from data.checks import absent, all_sites, units
from data.schema.columns import Category, EmptyColumnError, IdError, Scaled, UselessColumnError
from data.schema.contrasts import reference_levels
from data.schema.embeddings import Embedding
from data.schema.encoding import Schema
from data.schema.features import KINDS, Feature
from data.schema.products import Product
from data.schema.profiles import Profile, absent_columns, agree_kinds, in_one_spelling
from data.schema.rare import Rare, rare_values
from data.schema.splits import Split, agree_cuts, hold_out
from data.schema.summaries import CategorySummary, NumberSummary, TargetSummary
from data.schema.survey import Survey, summaries_of
from data.schema.targets import Classes, Clusters, agree_target, class_counts
from data.schema.wild import tamed
from data.settings import DataSettings
from data.tables.cells import R_MISSING
from data.tables.labels import finder
from data.tables.table import SERIAL_NUMBERS
from models.registry import model_name
from server_app.formula.agreeing import (
    formula_terms,
    standardised_on_complete_rows,
    standardised_products,
)
from server_app.result import Data
from server_app.startup import data_overview, encoding, survey_warnings
from strategies.engine import Job, Plan, Request, ask
from strategies.engine.federation import Federation
from strategies.engine.procedure import Procedure
from strategies.registry import DESCRIBE, STUDY
from strategies.settings import Settings
from strategies.shared import true_groups
from strategies.shared.column_survey import WITH_EFFECTS, summarise, tames_wild_sites

#: So many of the largest sites look for rows that nearly repeat another. A budget.
_PROBED = 5
#: The most whole numbers that a run for effects takes for classes.
_MOST_GUESSED = 3


class Agreement(Procedure[Job]):
    """Surveys the sites. Its outcome is the job with the agreed schema and the sites to fit."""

    name = "agreement"
    progress_label = "Summarising the columns"
    rare: Rare

    def __init__(
        self,
        federation: Federation,
        settings: Settings,
        profiles: dict[str, Profile],
        task: str,
        for_effects: bool = False,
    ) -> None:
        split = _split(settings, profiles)
        if for_effects or settings.strategy in (DESCRIBE, STUDY):
            split = split.whole(complete=True)
        elif fits_all_rows(settings):
            split = split.whole(complete=False)
        super().__init__(federation, Job(settings, Schema(split=split), tuple(profiles)))
        self._given = profiles
        self._surveys: dict[str, Survey] = {}  # of the sites that take part
        self._profiles = in_one_spelling(profiles)
        self._kinds = agree_kinds(self._profiles, settings.data)
        self._left_out = dict.fromkeys(settings.data.ignore, "data.ignore names it")
        self._drop_before_survey(settings.data)
        if task == "clustering":
            self._prefer_text(settings.data)
        self._absent = absent_columns(self._profiles, self._kinds)
        self._task = task

    def understood(self, emptied: dict[str, dict[str, int]]) -> Data:
        """Return the record of the data. `emptied` is the roll call's."""
        record = data_overview.record(self._profiles, self.outcome.schema, self._left_out)
        if where := self.job.settings.data.where:
            counts = {site: survey.excluded for site, survey in self._surveys.items()} | emptied
            record.excluded = data_overview.exclusions(where, counts)
        return record

    @property
    def target_means(self) -> dict[str, float]:
        """The mean of a target of numbers at each site."""
        moments = {site: x.target.moments for site, x in self._surveys.items()}
        return {site: x.mean for site, x in moments.items() if x and x.rows}

    def for_effects(self) -> "Agreement":
        """Return the agreement on all rows, whatever this one holds out. It repeats no warning."""
        federation = replace(self.federation, muted=True)
        return type(self)(federation, self.job.settings, self._given, self._task, for_effects=True)

    def warn_of_columns_left_out(self, effects: "Agreement") -> None:
        """Name the columns that the agreement for effects has left out, and this one has not."""
        for name, why in effects._left_out.items():
            if name not in self._left_out:
                self.federation.warn(f"The column {name!r} is left out of the effects: {why}.")

    def without(self, site: str) -> "Agreement":
        """Return the agreement of a run that holds this site out. It repeats no warning."""
        task = self.outcome.schema.target.task
        change = {"data.test-sites": (site,), "task": task, "curves": False, "gtv.cluster": ""}
        federation = replace(self.federation, muted=True)
        return type(self)(federation, self.job.settings.varied(change), self._given, task)

    def revised(self) -> int:
        """Raise the revision for a linear model, so that a checkpoint of 0.1.0 is fitted again.

        Such a checkpoint lacks the class counts that the model starts from, and its fits shrank
        the intercepts. Nothing after a refused phase is kept, so refusing this one covers both.
        """
        name = model_name(self.job.settings.model, "image" in self._kinds.values())
        if self._task != "clustering" and name == "linear":
            return self.revision + 1
        return self.revision

    def summary(self) -> None:
        log.info("Agreeing on columns")

    def plan(self) -> Plan[Job]:
        job = yield from self._agree()
        if not job.schema.split.complete:
            self.federation.warn(*survey_warnings.on_masked(self._surveys))
        return job

    def _agree(self) -> Plan[Job]:
        settings, warn = self.job.settings, self.federation.warn
        data, supervised = settings.data, self._task != "clustering"
        warn(*absent.on_absent(self._absent, self._kinds, self.job.sites, self._task))
        warn(*survey_warnings.on_settings(self._profiles, data))
        warn(*true_groups.on_unmatched(settings, self.job.sites))
        warn(*all_sites.on_profiles(self._profiles, data, settings.task))
        coded = all_sites.with_missing_codes(self._profiles)

        options: Json = {"kinds": self._kinds, "task": self._task}
        if supervised and not (data.person or data.frequency):
            options["probed"] = nlargest(_PROBED, self._profiles, lambda x: self._profiles[x].rows)
        yield from self._survey(Request(summarise, options=options, attendance="all"))

        if supervised:
            schema = self._agree_target()
            warn(*all_sites.on_target(schema.target, self._surveys, coded))
            warn(*survey_warnings.on_positive(schema.target, self._surveys))
            if settings.strategy not in (DESCRIBE, STUDY):  # which count what is missing themselves
                warn(*survey_warnings.on_labels(schema.target, self._surveys, data))
        else:
            schema = Schema(target=Clusters(name=data.target_column))
        held_out = tuple(site for site in self.job.held_out if site in self._profiles)
        agreed = {
            "split": self.job.schema.split.model_copy(update={"held_out": held_out}),
            "features": (yield from self._features()),
            "absent": self._absent,
        }
        schema = schema.model_copy(update=agreed)
        if tames_wild_sites(self.job):
            schema = tamed(schema, self._surveys, data)
            warn(*units.on_wild_sites(schema.wild))
        sites = tuple(site for site in self._profiles if site not in self.job.held_out)
        job = replace(self.job, schema=schema, sites=sites)
        self.rare = rare_values(schema, self._surveys)
        warn(*all_sites.on_features(schema.features, self._surveys, coded))
        if supervised:
            warn(*survey_warnings.on_people(self._repeating, self._surveys, schema.split, data))
        schema = schema.model_copy(update={"features": (yield from self._terms(job))})
        if not self.federation.muted:
            lines = data_overview.of_columns(schema, fitted=settings.strategy != DESCRIBE)
            log.info("%s", "\n".join(lines))
        return replace(job, schema=schema)

    def _terms(self, job: Job) -> Plan[tuple[Feature, ...]]:
        """Return the terms of the design matrix, given a job whose features are single columns."""
        data, strategy, terms = job.settings.data, job.settings.strategy, job.schema.features
        if strategy in (DESCRIBE, STUDY):  # whose tables have the user's order
            position = finder(data.features)
            terms = tuple(sorted(terms, key=lambda term: position(term.name)))
        if strategy == DESCRIBE:
            return terms
        exact = job.settings.summaries and fits_all_rows(job.settings)
        exact |= job.schema.split.complete
        # Random effects are independent at the inputs' centres, so those shape the mixed model.
        centred = data.standardize and strategy not in (STUDY, "pooled")
        tabular = all(isinstance(x, Scaled | Category) for x in terms)
        if exact and centred and tabular and self._has_gaps():
            terms = yield from standardised_on_complete_rows(job)
            job = replace(job, schema=job.schema.model_copy(update={"features": terms}))
        if data.formula:
            moments = {
                x.name: NumberSummary.total(summaries_of(x.name, self._surveys).values()).moments
                for x in terms
                if isinstance(x, Scaled)
            }
            terms = yield from formula_terms(job, self._left_out, moments, strategy == STUDY, exact)
            job = replace(job, schema=job.schema.model_copy(update={"features": terms}))
            # A study is fitted by Newton's method alone, which needs no scales.
            scaled = data.standardize and strategy != STUDY
            if any(isinstance(x, Product) for x in terms):
                terms = yield from self._products(job, scaled)
        reference_levels(terms, data.reference)  # a misspelt one shows now
        return terms

    def _has_gaps(self) -> bool:
        """Say whether any surveyed row lacks the target, a number or a level."""
        for survey in self._surveys.values():
            counts = [survey.target.rows]
            for x in map(survey.columns.get, self._kinds.keys() - self._left_out.keys()):
                if isinstance(x, CategorySummary):
                    counts.append(x.filled - x.counts.get(R_MISSING, 0))
                elif isinstance(x, NumberSummary | None):
                    counts.append(x.moments.rows if x else 0)
            if min(counts) < survey.rows:
                return True
        return False

    def _products(self, job: Job, scaled: bool) -> Plan[tuple[Feature, ...]]:
        """Return the terms of a formula that has products, in their final form."""
        return (yield from standardised_products(job)) if scaled else job.schema.features

    def _survey(self, request: Request) -> Plan[None]:
        replies = yield from ask(self.job, request)
        self._surveys = {
            site: Survey.from_note(note, self._kinds)
            for site, note in zip(self.job.sites, replies.notes, strict=True)
        }
        self._drop_declined()

    def _drop_declined(self) -> None:
        """Drop the answers of sites that decline, and of held-out sites.

        The latter were asked only so that a bad cell shows now.
        """
        declined = {site: x.declined for site, x in self._surveys.items() if x.declined}
        self._profiles = {site: x for site, x in self._profiles.items() if site not in declined}
        self._surveys = {x: self._surveys[x] for x in self._profiles if x not in self.job.held_out}
        self.federation.warn(*survey_warnings.on_sitting_out(declined, len(self._surveys)))

    def _labelled(self) -> dict[str, TargetSummary]:
        return {site: x.target for site, x in self._surveys.items() if x.target.rows}

    def _agree_target(self) -> Schema:
        """Return a schema with the target, and with the counts of the rows that have one."""
        data = self.job.settings.data
        target = agree_target(self._labelled(), data, self._kinds, self._task)
        if isinstance(target, Classes):
            self._refuse_numbered_classes(target)
        total = TargetSummary.total(self._labelled().values())
        if isinstance(target, Classes) and total.withheld and not target.positive:
            raise FedkinError(
                f"A class of {target.name!r} has fewer people than the minimum, at all sites "
                "together. Merge it, as with data.positive, or exclude it with data.where. If the "
                "target is a score, set task=regression."
            )
        everyone = Survey.total(self._surveys.values())
        return Schema(
            target=target,
            rows=total.rows,
            sites=total.sites,
            counts=class_counts(target, total),
            people=everyone.people,
            weight=data.weight,
            mean_weight=everyone.weight / total.rows if data.weight else 1,
        )

    def _refuse_numbered_classes(self, target: Classes) -> None:
        """Stop if effects would rest on a guess that a few whole numbers are unordered classes."""
        tabular = {*self._kinds.values()} <= {"number", "date", "category"}
        guessed = self._task == "auto" and all(x.moments for x in self._labelled().values())
        if (
            guessed
            and tabular
            and len(target.labels) > _MOST_GUESSED
            and self.job.settings.strategy in WITH_EFFECTS
        ):
            raise FedkinError(
                f"The target {target.name!r} holds the whole numbers {listing(target.labels, 10)}. "
                "Say what they are: task=count, task=regression for a score, or "
                "task=classification for unordered classes. Or make two classes, as with "
                f"data.positive='>{target.labels[0]}'."
            )

    def _leave_out(self, name: str, reason: UselessColumnError) -> None:
        if isinstance(reason, EmptyColumnError) and self._is_masked(name):
            reason = UselessColumnError("too few people share any of its values")
        self._left_out[name] = str(reason)
        self.federation.warn(f"The column {name!r} is left out: {reason}.")

    def _is_masked(self, name: str) -> bool:
        return any(name in survey.masked for survey in self._surveys.values())

    def _drop_before_survey(self, data: DataSettings) -> None:
        """Leave out the ids that the roll call shows, so that no survey takes them off a site."""
        found = sorted({x for profile in self._profiles.values() for x in profile.ids.items()})
        self._repeating = [name for name, repeats in found if repeats]
        for name in dict(found):
            if name in self._kinds and name not in (*data.categories, *data.features):
                del self._kinds[name]
                self._leave_out(name, IdError("it is an id"))

    def _prefer_text(self, data: DataSettings) -> None:
        """Cluster by the text alone, as one standardised column would outweigh all its words."""
        others = [name for name in self._kinds if name != data.text_column]
        if self._kinds.get(data.text_column) == "text" and others and not data.features:
            self._kinds = {data.text_column: "text"}
            self._left_out |= dict.fromkeys(others, "it would outweigh the words")
            self.federation.warn(
                f"Rows are clustered by {data.text_column!r} alone, as {listing(others, 4)} would "
                "outweigh its words. To cluster by other columns too, name them in data.features."
            )

    def _features(self) -> Plan[tuple[Feature, ...]]:
        """Agree on each column's term, and leave out the columns that can teach nothing."""
        features: list[Feature] = []
        for name, kind in self._kinds.items():
            sites = summaries_of(name, self._surveys)
            try:
                if not sites:
                    raise UselessColumnError("only held-out sites have it")
                feature = KINDS[kind].agree(name, sites, self.job.settings.data)
                if isinstance(feature, Embedding):
                    job = replace(self.job, sites=tuple(self._profiles))
                    feature = yield from encoding.embedded(job, feature, self._profiles)
                features.append(feature)
            except UselessColumnError as reason:
                self._leave_out(name, reason)
                repeats = (x.level_count < x.filled for x in sites.values())
                if isinstance(reason, IdError) and any(repeats):
                    self._repeating.append(name)
        return tuple(features)


def fits_all_rows(settings: Settings) -> bool:
    """Whether the run's only model is fitted to all rows, as its effects are, with no search."""
    plain = settings.model.name == "linear" and not (settings.baselines or settings.mixed.shrink)
    return plain and settings.strategy in WITH_EFFECTS and not settings.data.holds_out


def _split(settings: Settings, profiles: dict[str, Profile]) -> Split:
    """Return the run's split. A split by time is cut at the same times for all sites."""
    data = settings.data
    held_out = hold_out(list(profiles), data.test_sites, settings.seed)
    split = Split.of(data, settings.seed).model_copy(update={"held_out": held_out})
    if not data.order_by:
        return split
    numbered = [site for site, profile in profiles.items() if profile.dated is False]
    if numbered and any(profile.dated for profile in profiles.values()):
        raise FedkinError(
            f"{data.order_by!r} holds numbers at {listing(numbered, 4)} and dates elsewhere, so "
            f"data.order-by cannot put the rows in one order. {SERIAL_NUMBERS}"
        )
    timelines = [profile.timeline for profile in profiles.values()]
    cuts = agree_cuts(timelines, data.validation, data.test)
    inner = data.validation * (1 - data.validation - data.test)
    earlier = agree_cuts(timelines, inner, data.validation + data.test)[0]
    return split.model_copy(update={"cuts": cuts, "earlier": earlier})
