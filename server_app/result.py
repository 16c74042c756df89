"""result.json as typed records. docs/run-folder.md says what each field means."""

from collections import defaultdict
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import BaseModel, Field, SkipValidation

from base.arrays import Json
from models.families.base import Family, Scores
from models.families.registry import FAMILIES, family_for
from strategies.describe.table import Description
from strategies.effects.table import Effects
from strategies.selection.auto.candidates import Selected
from strategies.selection.comparison.server import Compared

T = TypeVar("T")
#: In place of a site's name, for a total.
ALL_SITES = "all sites"
#: A user's strategy may have put anything under such a name. It then stays as it is.
Open: TypeAlias = Annotated[T | Any, Field(union_mode="left_to_right")]


class Record(BaseModel, extra="allow"):
    """A method may add fields, and so may a later version."""

    def as_json(self) -> Json:
        return self.model_dump(exclude_unset=True, warnings=False)


class SiteData(Record):
    rows: int | None
    form: str
    digest: str
    place: tuple[float, float] | None


class Column(Record):
    kind: str
    inputs: int


class Data(Record):
    """What was understood of the sites' files."""

    sites: dict[str, SiteData]
    columns: dict[str, Column]
    left_out: dict[str, str]
    target: str
    classes: list[str]
    excluded: dict[str, dict[str, int | None]] = {}
    """For each condition of `data.where`, the rows that it took out at each site and at all.
    A count that is under a node's minimum is None."""

    @property
    def rows(self) -> int:
        return sum(site.rows or 0 for site in self.sites.values())


class Cluster(Record):
    rows: int
    top: list[str]


class Choice(Record):
    text: str
    row: int | None
    by: str | None
    reading: str


class Details(Record):
    """Of what a method adds, the fields that the summary and the report show."""

    choice: Open[Choice | None] = None
    evidence: SkipValidation[list[Json]] = []
    notes: SkipValidation[list[str]] = []
    edges: SkipValidation[list[tuple[str, str, float]]] = []
    parts: SkipValidation[list[list[str]]] = []
    clusters: SkipValidation[int | None] = None
    common: Open[list[Cluster]] = []
    between_sites: SkipValidation[dict[str, float]] = {}
    tested: SkipValidation[bool] = True


class SiteResult(Record):
    group: int | None
    rows: dict[str, int] | None
    train: Scores
    test: Scores
    held_out: bool = False
    adapted: Json = {}
    joined: bool = False
    earlier: SkipValidation[list[Json]] = []
    shared: SkipValidation[bool | None] = None
    placed_by: SkipValidation[str | None] = None
    neighbours: SkipValidation[list[str] | None] = None
    clarity: SkipValidation[float | None] = None
    runner_up: SkipValidation[int | None] = None
    clusters: Open[list[Cluster]] = Field(default_factory=list)


class TopInputs(Record):
    group: int | None
    towards: dict[str, list[str]]


class RuleResult(Record):
    rule: str
    adds: dict[str, float]
    """To the target, or to each class's log-odds, where the rule holds."""


class FitResult(Record):
    """One strategy's fit: the run's own, or a baseline."""

    bytes: dict[str, int] = {}
    own_exchanges: int | None = None
    replies: int | None = None
    """These three count all that the strategy asked of the sites, its searches included."""
    adjusted_rand: float | None = None
    model: Json = {}
    rounds: int
    converged: bool
    train: Scores = {}
    test: Scores = {}
    test_undefined: dict[str, int] = {}
    test_held_out: Scores = {}
    test_adapted: Scores = {}
    details: Details = Details()
    sites: dict[str, SiteResult]

    @property
    def groups(self) -> dict[int, list[str]]:
        groups = defaultdict(list)
        for name, site in self.sites.items():
            if site.group is not None:
                groups[site.group].append(name)
        return dict(sorted(groups.items()))


class Attempt(Record):
    """What even a failed run has."""

    status: str
    error: str = ""
    strategy: str
    settings: Json
    versions: dict[str, str]
    exchanges: int
    resumed_at: int | None
    warnings: list[str]


class Result(FitResult, Attempt):
    task: str = ""
    data: Data | None = None
    files: dict[str, str] | None = None
    departed: list[str] = []
    """The sites that a resume went on without."""
    auto: Selected | None = None
    top_inputs: list[TopInputs] = []
    rules: list[RuleResult] = []
    baselines: dict[str, FitResult] = {}
    comparison: Compared | None = None
    effects: Effects | None = None
    description: Description | None = None
    calibration: list[tuple[float, float, float]] = []
    """Groups of rows: their number, their mean predicted probability, and the observed share."""
    external: list[Json] = []
    external_summary: list[Json] = []
    history_sha256: str = ""
    exported: bool = False
    personalised: bool = False

    @property
    def lead(self) -> str:
        """The strategy whose models the run holds."""
        return self.auto.strategy if self.auto else self.strategy

    @property
    def fits(self) -> dict[str, FitResult]:
        """Every fit by its strategy's name, the lead first. A run need not have any."""
        if not self.sites:
            return {}
        return {self.lead: self} | {k: x for k, x in self.baselines.items() if k != self.lead}

    @property
    def costs(self) -> dict[str, Json]:
        """For each fit, the columns that follow its scores in a table."""
        indexed = any(fit.adjusted_rand is not None for fit in self.fits.values())
        return {
            name: ({"ARI": fit.adjusted_rand} if indexed else {})
            | {"rounds": fit.rounds, "exchanges": fit.own_exchanges, "replies": fit.replies}
            | {"MB": sum(fit.bytes.values()) / 1e6 if fit.bytes else None}
            for name, fit in self.fits.items()
        }

    @property
    def family(self) -> Family:
        return FAMILIES.get(self.model.get("family", "")) or family_for(self.task)

    @property
    def headline(self) -> str:
        """The score that is shown first."""
        shown = {"clustering": "accuracy", "survival": "concordance"}
        return shown.get(self.task, self.family.headline)

    @property
    def unit(self) -> str:
        """What a comparison counts."""
        return "people" if self.settings.get("data.person") else "rows"

    @property
    def private(self) -> bool:
        return bool(self.settings.get("privacy.epsilon"))

    @property
    def summed(self) -> bool:
        said = self.settings.get("privacy.sums"), self.settings.get("privacy.noise")
        return "secure" in said or "shared" in said

    @property
    def parts(self) -> list[str]:
        """The rows whose scores are shown. Clustering is about those at hand, too."""
        parts = ["train", "test"] if self.task == "clustering" or not self.test else ["test"]
        return [part for part in parts if getattr(self, part)]

    @property
    def graph_parts(self) -> list[list[str]]:
        """The sites in each part of GTVMin's graph, if it has several."""
        return self.fits["gtv"].details.parts if "gtv" in self.fits else []

    @property
    def grouping(self) -> str | None:
        """The fit that says who learns with whom: the lead, or the best that finds groups."""
        fits, ranked = self.fits, [x.strategy for x in self.auto.evidence] if self.auto else []
        return next((name for name in (*ranked, *fits) if name in fits and fits[name].groups), None)
