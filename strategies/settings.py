"""Every setting of a run, checked once. The defaults are in pyproject.toml."""

import json
import tomllib
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator
from pydantic.fields import FieldInfo
from pydantic.types import NonNegativeFloat, NonNegativeInt, PositiveInt

from base.arrays import Json
from base.errors import FedkinError, suggestion
from base.plugins import Plugin, in_file
from base.section import PATH, Auto, Names, Section, UpToMillion
from data.settings import AT_NODES, DataSettings
from models.settings import ModelSettings, TrainSettings
from strategies.baselines.sattler.settings import SattlerSettings
from strategies.fedem.settings import FedEMSettings
from strategies.fmtc.settings import FMTCSettings
from strategies.gtv.settings import GTVSettings
from strategies.ifca.settings import IFCASettings
from strategies.mixed.settings import MixedSettings
from strategies.privacy.settings import PrivacySettings
from strategies.rivals.settings import DittoSettings, FedProxSettings, FedRepSettings

# Beside the app's packages; one folder up in a wheel's bundle, as Flower keeps only the root's.
_PLACES = [folder / "pyproject.toml" for folder in Path(__file__).resolve().parents[1:3]]
PYPROJECT = next(path for path in _PLACES if path.is_file())

#: Settings that may change on a resume, since they decide no model.
_FREE = {"out", "resume", "checkpoint-seconds", "report", "data.path", "data.home"}
_FREE |= {"federation.sites", "federation.quorum", "federation.deadline", "curves", "true-groups"}

#: Settings that 0.2.0 lacked. At their defaults they do not count, since the keys in a privacy
#: ledger are hashes of the settings.
_ADDED = {f"data.{key}" for key in ("where", "formula", "transform", "entry", "frequency")}
_ADDED |= {"data.find-person", "data.by", "data.times", "mixed.shrink", "federation.rows-per-input"}
_ADDED |= {"federation.dropouts", "federation.stragglers", "gtv.delay", "gtv.radius", "gtv.cluster"}
#: What a new default counts as, for the same reason: 0.2.0's. A private run has no other map.
_FORMER = {"fmtc.map": "linear"}

#: What `model.name=auto` means for the strategies that cannot fit every model.
_MODELS = dict.fromkeys(("pooled", "mixed", "study"), "linear") | {"fedrep": "mlp"}

Fraction = Annotated[float, Field(gt=0, le=1)]
GPU = Annotated[str, Field(pattern=r"^cuda:\d+$", title="cuda:N")]


class FederationSettings(Section):
    sites: UpToMillion | Auto
    """How many sites to wait for. `auto` waits for every simulated node, or registered site."""
    quorum: Fraction
    """The share of the sites asked that must answer an exchange."""
    deadline: Annotated[float, Field(gt=0, le=100_000_000)]
    """Seconds to wait for one exchange."""
    min_rows: PositiveInt
    """Raises every node's minimum of rows to this, so that a simulation shows what a deployment
    will give. It never lowers one."""
    rows_per_input: NonNegativeInt
    """Under a minimum, the people that a simulated site needs for each input. At a node that holds
    its own data, the owner sets this."""
    dropouts: Annotated[float, Field(ge=0, lt=1)]
    """Simulates failures: the chance that a site which is sampled for a round sends nothing."""
    stragglers: Annotated[float, Field(ge=0, le=1)]
    """Simulates slow sites: the chance that in a round a site takes only some of `train.steps`, a
    number drawn evenly from 1 to all."""


class Settings(Section):
    strategy: Annotated[str, PATH]
    """`auto`, `fmtc`, `ifca`, `fedem`, `gtv`, `mixed`, `pooled`, `local`, `fedavg`, `finetune`,
    `fedprox`, `ditto`, `fedrep`, `fedbn`, `oneshot`, `sattler`, or `FILE.py:Class` for your own.
    `study` and `describe` are the commands of those names. `none` only checks the sites' files and
    agrees on their columns."""
    baselines: Names
    """Further strategies to fit on the same split and report beside it."""
    task: Literal["auto", "regression", "classification", "count", "survival", "clustering"]
    """`auto` is clustering for `fmtc`, survival with `data.time`, and count with `data.exposure`.
    Otherwise it is classification if the target holds words or whole numbers (at most 10 different
    ones, unless rows are images), and else regression."""
    seed: NonNegativeInt
    """Decides all that is random."""
    rounds: Annotated[int, Field(gt=0, le=10_000_000)] | Auto
    """The most training rounds of one fit. `auto` is 10 for `fmtc`, 1000 / `participation` for
    `gtv` with a linear model, 12 for `mixed` and `pooled` on summaries, and otherwise 30.
    `gtv` multiplies its number by `gtv.delay` + 1."""
    participation: Fraction
    """The share of sites (clients) sampled for a training round."""
    summaries: bool
    """Whether sites may send their loss as a quadratic. `false` takes the slower path, as a site's
    owner can demand too."""
    device: Literal["cpu", "cuda"] | GPU
    """Where sites run a network. Linear models and FMTC always use the CPU."""
    options: Names
    """`KEY=VALUE` pairs for your own model or strategy. A value is JSON or text."""
    out: Annotated[str, PATH]
    """The run folder. By default, a new one under `runs/`."""
    resume: bool
    """Go on with the run in `out`: from the start if nothing was saved, not at all if complete."""
    checkpoint_seconds: NonNegativeFloat
    """The least time between checkpoints; 0 saves after every exchange."""
    report: bool
    """Whether the run draws report.html when it ends. `fedkin report RUN` can do so later. In a
    sweep, it is `false` unless you set it."""
    curves: bool
    """Whether to score the test rows after each round too, for history.csv and the report's curves.
    No method sees those scores."""
    true_groups: Names
    """`SITE:GROUP` pairs, against which the groups that are found get an adjusted Rand index. A
    site may be a pattern, as in `north*:A`. The groups that `data.partition` plants are known."""

    federation: FederationSettings
    privacy: PrivacySettings
    data: DataSettings
    model: ModelSettings
    train: TrainSettings
    fmtc: FMTCSettings
    ifca: IFCASettings
    gtv: GTVSettings
    mixed: MixedSettings
    sattler: SattlerSettings
    fedem: FedEMSettings
    fedprox: FedProxSettings
    ditto: DittoSettings
    fedrep: FedRepSettings

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        """Refuse what privacy does not cover. A node checks its settings too, and so does this."""
        if self.privacy.secure and self.data.selects_sites:
            raise FedkinError(
                "Under secure sums, data.where cannot name the site, since a sum could then be "
                "one site's own. Take that condition out."
            )
        if self.curves and (self.privacy.secure or self.privacy.private):
            raise FedkinError("Secure sums and private runs do not cover `curves`. Unset it.")
        if wrong := [entry for entry in self.true_groups if not all(entry.rpartition(":"))]:
            raise FedkinError(f"true-groups holds {wrong[0]!r}. Write each as SITE:GROUP.")
        if self.privacy.private and (keys := _ADDED & self.changed().keys() - {"data.find-person"}):
            raise FedkinError(f"A private run does not cover {min(keys)}. Unset it.")
        return self

    @classmethod
    def load(cls, overrides: Mapping[str, Any]) -> Self:
        """Check `overrides`, whose keys are dotted or nested, and fill in the defaults."""
        given = flatten(overrides)
        known = definitions()
        for key in given.keys() - known.keys():
            hint = suggestion(key, known) or " Check its spelling."
            raise FedkinError(f"There is no setting {key!r}.{hint} `fedkin settings` lists them.")
        flat = defaults() | {key: value for key, value in given.items() if value != ""}
        if flat["model.name"] == "auto":
            flat["model.name"] = _MODELS.get(str(flat["strategy"]), "auto")
        nested: Json = {}
        for key, value in flat.items():
            section, _, name = key.rpartition(".")
            (nested.setdefault(section, {}) if section else nested)[name] = value
        try:
            return cls.model_validate(nested)
        except ValidationError as error:
            place = [str(part) for part in error.errors()[0]["loc"]]
            key = place[0] if place[0] in known else ".".join(place[:2])
            raise FedkinError(
                f"The setting {key} cannot be {flat.get(key)!r}. Give {accepted(known[key])}."
            ) from None

    def flat(self) -> Json:
        """Return the settings as Flower's run config holds them."""
        return flatten(self.model_dump(mode="json", by_alias=True))

    def changed(self) -> Json:
        """Return those that differ from their defaults."""
        return {key: value for key, value in self.flat().items() if value != defaults()[key]}

    @property
    def deciding(self) -> Json:
        """Those that decide the models. A user's file may move, so its path is left out."""
        named = {name: name.rpartition(":")[2] for _, name in self.plugins}
        flat = self._renamed(named) | dict.fromkeys(self.files, "a file")
        flat |= {key: former for key, former in _FORMER.items() if flat[key] == defaults()[key]}
        idle = _FREE | {key for key in _ADDED if flat[key] == defaults()[key]}
        return {key: value for key, value in flat.items() if key not in idle}

    def anchored(self) -> Self:
        """Make every path absolute, so that it means the same in another process."""
        paths = {"out": self.out, "data.path": self.data.path} | self.files
        if not self.data.home.startswith("~"):
            paths["data.home"] = self.data.home
        encoder = self.data.encoder  # which may be a name on the Hub, or a folder at the sites
        if self.data.path != AT_NODES and Path(encoder).expanduser().is_dir():
            paths["data.encoder"] = encoder
        absolute = {key: _anchored(x) for key, x in paths.items() if x not in ("", AT_NODES)}
        return self.load(self.with_plugins(lambda plugin: plugin.address) | absolute)

    def varied(self, overrides: Json) -> "Settings":
        return _varied(self, tuple(overrides.items())) if overrides else self

    @property
    def files(self) -> dict[str, str]:
        sections = (value for _, value in self if isinstance(value, Section))
        return {key: path for section in sections for key, path in section.files.items()}

    @property
    def plugins(self) -> list[tuple[str, str]]:
        """The settings that name something in a user's file, with that name."""
        named = [("model.name", self.model.name), ("strategy", self.strategy)]
        named += [("baselines", name) for name in self.baselines]
        return [(key, name) for key, name in named if in_file(name)]

    def with_plugins(self, rename: Callable[[Plugin], str]) -> Json:
        """Return the flat settings, with each user's file under another name."""
        return self._renamed({name: rename(Plugin.read(name, key)) for key, name in self.plugins})

    def _renamed(self, new: Mapping[str, str]) -> Json:
        single = {key: new[name] for key, name in self.plugins}
        return self.flat() | single | {"baselines": [new.get(x, x) for x in self.baselines]}

    @property
    def keywords(self) -> Json:
        """Return `options` as keyword arguments."""
        keywords = {}
        for pair in self.options:
            key, equals, value = (word.strip() for word in pair.partition("="))
            if not equals:
                raise FedkinError(f"`options` holds {pair!r}. Write each as KEY=VALUE.")
            try:
                keywords[key] = json.loads(value)
            except (ValueError, RecursionError):
                keywords[key] = value
        return keywords

    @property
    def answering(self) -> float:
        """The share of the sites that are expected to answer a round."""
        return self.participation * (1 - self.federation.dropouts)

    def rounds_or(self, usual: int) -> int:
        return usual if self.rounds == "auto" else self.rounds


@lru_cache(maxsize=256)  # a node gets the same few in every exchange of a search
def _varied(settings: Settings, overrides: tuple[tuple[str, Any], ...]) -> Settings:
    return settings.load(settings.flat() | dict(overrides))


def _anchored(text: str) -> Path:
    """A config from Windows may part its folders with backslashes."""
    path, slashed = (Path(x).expanduser().absolute() for x in (text, text.replace("\\", "/")))
    return slashed if slashed.exists() and not path.exists() else path


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Json:
    flat: Json = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = str(value) if isinstance(value, Path) else value
    return flat


@cache
def defaults() -> Json:
    return flatten(tomllib.loads(PYPROJECT.read_text("utf-8"))["tool"]["flwr"]["app"]["config"])


def differences(before: Json, now: Json) -> list[str]:
    """Name the keys whose values differ. A setting that came later had its default `before`."""
    before = {key: value for key, value in (defaults() | _FORMER).items() if key in now} | before
    return [key for key in sorted(before | now) if before.get(key) != now.get(key)]


@cache
def project() -> Json:
    """Return fedkin's own metadata. A host may have fedkin from the app's bundle alone."""
    return dict(tomllib.loads(PYPROJECT.read_text("utf-8"))["project"])


@cache
def definitions(section: type[Section] = Settings, prefix: str = "") -> dict[str, FieldInfo]:
    """Return each setting's definition by its dotted key."""
    fields: dict[str, FieldInfo] = {}
    for field in section.model_fields.values():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            fields |= definitions(field.annotation, f"{field.alias}.")
        else:
            fields[f"{prefix}{field.alias}"] = field
    return fields


def accepted(field: FieldInfo) -> str:
    """Say in words which values a setting takes."""
    schema = TypeAdapter(field.rebuild_annotation()).json_schema()
    return " or ".join(_in_words(option) for option in schema.get("anyOf", [schema]))


def _in_words(schema: Json) -> str:
    if choices := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return " or ".join(filter(None, choices))
    if "pattern" in schema:
        return str(schema["title"])
    if schema["type"] == "array":
        kinds = {"integer": f"counts <= {schema['items'].get('maximum')}", "number": "numbers > 0"}
        return f"comma-separated {kinds.get(schema['items']['type'], 'names')}"
    kinds = {"boolean": "true or false", "integer": "a whole number", "number": "a number"}
    signs = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}
    bounds = " and ".join(f"{sign} {schema[key]}" for key, sign in signs.items() if key in schema)
    return f"{kinds.get(schema['type'], 'text')} {bounds}".strip()
