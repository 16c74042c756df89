"""The `data.*` settings."""

from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    model_validator,
)

from base.errors import FedkinError
from base.section import PATH, Auto, Counts, Names, Times, UpToMillion
from data.corrections import Corrections
from data.reading import FileSettings, Reading
from data.selecting import columns_in, is_site

Share = Annotated[float, Field(ge=0, lt=1)]
Transform = Literal["", "log", "log2", "log10", "log1p", "sqrt"]

#: The columns that hold a built-in set's classes, and its text.
LABEL = "label"
DOCUMENT = "text"
#: As `data.path`: each node reads the file that its owner has named.
AT_NODES = "@nodes"
#: As `data.test-sites`: every site is left out in turn.
EACH = "each"


def _unambiguous(value: Any) -> Any:
    """Write names with a comma at the end, or a site called `0.5` would come back as a share."""
    return f"{TypeAdapter(Names).dump_python(value)}," if isinstance(value, tuple) else value


LeftOut = Annotated[
    Share | Literal["each"] | Names,
    Field(union_mode="left_to_right"),
    PlainSerializer(_unambiguous),
]


class DataSettings(Corrections, FileSettings):
    path: Annotated[str, PATH]
    """A folder with a file or a folder of images per site, named by its stem; one file; LEAF's
    folder; or, in a deployment, `@nodes` for each node's own file. Replaces `data.name`."""
    site_column: str
    """The column that names each row's site, when `data.path` is one file."""
    name: Literal["digits", "mnist", "newsgroups", "yale"]
    """The built-in set to use when `data.path` is not set."""
    home: Annotated[str, PATH]
    """The folder that holds the files of built-in sets, and the cache of an encoder's features."""
    classes: Names
    """Deal out only the rows that have these labels. By default, all rows."""
    partition: Literal["auto", "iid", "dirichlet", "rotate", "swap", "shift", "natural"]
    """How a built-in set, or one file, is dealt out: IID or non-IID. `auto` is `rotate` for
    built-in images, and otherwise the rows' own sites or `iid`."""
    groups: Counts
    """How many groups `rotate`, `swap` and `shift` plant, or their relative sizes: `56,16,4,4`."""
    skew: PositiveFloat | Auto
    """Label skew: draw each dealt site's class shares from a Dirichlet distribution of this
    concentration. `auto` is 0.5 for `dirichlet`, and no skew otherwise."""
    sites: UpToMillion | Auto
    """How many sites to deal to. `auto` is 40 for a built-in set; a file needs a number."""
    rows: PositiveInt | Auto
    """Rows dealt to each site. `auto` is all of a file's, and up to 60 of a built-in set's."""
    where: Annotated[str, Field(max_length=5000)]
    """The rows to keep, as in `age >= 18 and arm != 'pilot'`. By default, all."""
    formula: str
    """The model, as in `y ~ treat * sex + log(crp) + cr(age, df=4)`, in place of `data.target` and
    `data.features`."""
    target: str
    """The column to predict. Clustering needs none, and uses it only for scoring."""
    transform: Transform
    """A function of a numeric target to model in its place. Predictions are on that scale."""
    positive: Names
    """The classes that count as positive, as `1,2,3,4` or `>0`. All others are negative. For
    survival, what counts as the event."""
    time: str
    """For `task=survival`, the column of durations: until the event, or the end of follow-up."""
    entry: str
    """For `task=survival`, the column of times at which a row begins to be at risk: for delayed
    entry, or for rows that run from a start to a stop."""
    exposure: str
    """For `task=count`, a column that the count grows in step with, such as person-years."""
    weight: str
    """A column of sampling weights for the rows. Only their ratios matter."""
    frequency: str
    """In a table of counts, the column that says how many people a row stands for."""
    person: str
    """A column of ids, if a person can have several rows. Splits, folds, intervals and a node's
    minimum then go by person."""
    find_person: bool
    """Whether a column such as `patient_id`, whose ids repeat, becomes `data.person` by itself."""
    by: str
    """For `fedkin describe`, a column whose levels are described side by side."""
    times: Times
    """For `fedkin describe`, the times at which to give survival. By default, an even grid."""
    reference: Names
    """The levels that effects are measured against, as `treat:placebo`. By default, the first."""
    features: Names
    """The columns to learn from. By default, all that have no other role."""
    ignore: Names
    """Columns to leave out."""
    categories: Names
    """Columns to read as categories even if they hold numbers."""
    codebook: Annotated[str, PATH]
    """For a private run, a public CSV with `column,low,high,levels`. Levels are joined by a bar."""
    text: str
    """A column of free text."""
    vocabulary: UpToMillion
    """The most words to keep from `data.text`."""
    encoder: Annotated[str, PATH]
    """A pretrained model that turns `data.text`, or else the images, into features: its folder, or
    its Hugging Face name, with any `@REVISION`."""
    coordinates: Names
    """The latitude and longitude columns, in degrees. They are not features."""
    standardize: bool
    """`false` leaves numeric features and a numeric target as they are."""
    validation: Share
    """The share of each site's rows set aside for choosing. The final fit includes them."""
    test: Share
    """The share of each site's rows held out and scored once, at the end."""
    test_sites: LeftOut
    """The sites to keep out of the fit and score without their outcomes: their names, a share of
    all, or `each` for every site in turn. A site called `0.5` needs a comma after its name."""
    split_column: str
    """A column of `train`, `validation` or `test`, in place of the two shares."""
    order_by: str
    """A column of numbers or dates. Validation and test rows are then the latest, cut at the
    same times for all sites."""

    @property
    def target_column(self) -> str:
        return self.target if self.path else LABEL

    @property
    def text_column(self) -> str:
        return DOCUMENT if not self.path and self.name == "newsgroups" else self.text

    @property
    def roles(self) -> dict[str, tuple[str, ...]]:
        """The columns that are not features, by the setting that names them."""
        named = {
            "data.target": (self.target_column,),
            "data.time": (self.time,),
            "data.entry": (self.entry,),
            "data.exposure": (self.exposure,),
            "data.weight": (self.weight,),
            "data.frequency": (self.frequency,),
            "data.person": (self.person,),
            "data.split-column": (self.split_column,),
            "data.order-by": (self.order_by,),
            "data.coordinates": self.coordinates,
        }
        return {key: columns for key, columns in named.items() if any(columns)}

    @property
    def selects_sites(self) -> bool:
        """Whether `data.where` names the site."""
        return any(is_site(name, self.site_column) for name in columns_in(self.where))

    @property
    def holds_out(self) -> bool:
        return bool(self.test or self.test_sites not in (0, EACH) or self.split_column)

    @property
    def files(self) -> dict[str, str]:
        return {"data.codebook": self.codebook} if self.codebook else {}

    def reading(self, file: str) -> Reading:
        """Say how to read a file, given its stem."""
        return _reading(self, file)

    def by_cell(self) -> "DataSettings":
        """Return these settings for a private run, in which each cell is read by itself."""
        return _ByCell.model_construct(**vars(self))

    @model_validator(mode="after")
    def _check(self) -> Self:
        columns_in(self.where)
        if self.validation + self.test >= 1:
            raise FedkinError(
                "data.validation and data.test leave no training rows. "
                "Lower them until their sum is below 1."
            )
        if len(self.coordinates) not in (0, 2):
            raise FedkinError(
                "data.coordinates takes two columns, latitude first: data.coordinates=lat,lon."
            )
        if self.split_column and self.order_by:
            raise FedkinError(
                "data.split-column and data.order-by both decide the split. Set only one."
            )
        taken = dict.fromkeys(filter(None, (*self.features, self.text)), "a feature")
        for role in "target", "time", "entry", "frequency", "person":
            if (name := getattr(self, role)) in taken:
                raise FedkinError(
                    f"The {role} {name!r} cannot also be {taken[name]}. "
                    f"Correct data.{role}, or take it out of the other setting."
                )
            if name:
                taken[name] = f"the {role}"
        if self.frequency and self.person:
            raise FedkinError(
                "With data.frequency a row is many people, and with data.person one. Unset one."
            )
        if self.person and self.person == self.site_column:
            raise FedkinError(
                "data.person is the site column, so each site would be one person and could not "
                "be split. Unset it, and hold whole sites out with data.test-sites."
            )
        if not self.path and (self.site_column or self.target not in ("", LABEL)):
            raise FedkinError(
                "data.target and data.site-column describe your own files, but data.path is "
                "not set. Set data.path to a folder with a file per site, or to one file."
            )
        if (self.classes or self.positive) and not self.target_column:
            key = "data.classes" if self.classes else "data.positive"
            raise FedkinError(f"{key} needs a column of labels. Set data.target.")
        return self


class _ByCell(DataSettings):
    def reading(self, file: str) -> Reading:
        return replace(super().reading(file), by_cell=True)


@lru_cache(maxsize=1)  # each of a file's thousands of sites asks for it
def _reading(settings: DataSettings, file: str) -> Reading:
    roles = [name for names in settings.roles.values() for name in names]
    verbatim = settings.site_column, settings.text_column, settings.person
    names = [*verbatim, *roles, *settings.features, *settings.ignore, *settings.categories]
    names += columns_in(settings.where)
    labels = settings.target_column, *settings.categories
    reading = Reading(
        tuple(filter(None, names)),
        labels,
        verbatim,
        target=settings.target_column,
        person=settings.person,
        site_column=settings.site_column,
        corrections=(settings,),
    )
    return settings.settle(reading, file)
