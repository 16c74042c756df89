"""What the sites say of their tables at the roll call, and the choice of features from that."""

from collections.abc import Collection

from pydantic import BaseModel, Field

from base.errors import FedkinError, suggestion
from data.selecting import is_site
from data.settings import DataSettings
from data.tables.labels import agree_labels, respelling
from data.tables.table import Suspicion

#: In fewer rows, a column may count up by one by chance. Rule of thumb.
FEWEST_COUNTED = 20


class Profile(BaseModel, frozen=True):
    rows: int
    """0 if the site keeps it to itself."""
    digest: str
    form: str
    looks: dict[str, str]
    """What each possible feature looks like at this site: a kind of feature, `empty`, a `code`
    such as 007, a `factor` that the file declares, whole numbers named like an `id`, or a `counter`
    of the rows."""
    timeline: list[tuple[float, int]]
    place: tuple[float, float] | None
    dated: bool | None = None
    """Whether the `timeline` is of dates, and not of numbers."""
    ids: dict[str, bool] = Field(default_factory=dict)
    """The columns that are plainly ids, and whether these repeat."""
    shapes: dict[str, tuple[int, ...]] = Field(default_factory=dict)
    """In a private run, which tells nothing else: the shape of a cell in each column."""
    encoder: str = ""
    """The hash of the files of `data.encoder`."""
    revision: str = ""
    """Their commit, if they are from the Hugging Face Hub."""
    suspicions: dict[str, Suspicion] = Field(default_factory=dict)
    codes: dict[str, tuple[int, int]] = Field(default_factory=dict)
    """For each column of a few small whole numbers, the lowest and the highest."""


def in_one_spelling(profiles: dict[str, Profile]) -> dict[str, Profile]:
    """Return the profiles with each column's name spelt alike at all sites."""
    names = agree_labels(profile.looks for profile in profiles.values())
    agreed = set(names)

    def respelt(profile: Profile) -> Profile:
        if profile.looks.keys() == agreed:
            return profile
        spelt = respelling(profile.looks, names)
        looks, ids = (
            {spelt.get(k, k): v for k, v in x.items()} for x in (profile.looks, profile.ids)
        )
        return profile.model_copy(update={"looks": looks, "ids": ids})

    return {site: respelt(profile) for site, profile in profiles.items()}


def agree_kinds(profiles: dict[str, Profile], settings: DataSettings) -> dict[str, str]:
    """Return each feature's kind, in name order, so that no site's column order matters."""
    names = agree_labels(profile.looks for profile in profiles.values())
    _refuse_unknown(names, settings)
    used = [name for name in names if name not in settings.ignore]
    kinds = {
        name: kind_of(name, list(profiles.values()), settings, len(used) == 1) for name in used
    }
    if not (settings.encoder and profiles):
        return kinds
    taken = "text" if settings.text_column else "image"
    if taken not in kinds.values():
        raise FedkinError(
            "data.encoder has nothing to encode. Name a column of text in data.text, give images, "
            "or unset it."
        )
    return {name: "embedding" if kind == taken else kind for name, kind in kinds.items()}


def absent_columns(profiles: dict[str, Profile], names: Collection[str]) -> dict[str, list[str]]:
    """Return, for each site that lacks some of these columns, which ones."""
    absent = {site: [x for x in names if x not in p.looks] for site, p in profiles.items()}
    return {site: lacked for site, lacked in absent.items() if lacked}


def _refuse_unknown(names: list[str], settings: DataSettings) -> None:
    """Refuse a setting that names a column which no site has."""
    if settings.features:  # the sites have described these alone
        key = "data.formula" if settings.formula else "data.features"
        known, lists = names, {key: settings.features}
    else:
        known = [*names, settings.site_column, *(x for xs in settings.roles.values() for x in xs)]
        lists = {"data.ignore": settings.ignore, "data.categories": settings.categories}
    for key, named in lists.items():
        for name in named:
            if name not in known and not (settings.formula and is_site(name, settings.site_column)):
                raise FedkinError(
                    f"{key} names the column {name!r}, which no site has."
                    f"{suggestion(name, names)} Correct it, or take it out."
                )


def kind_of(name: str, profiles: list[Profile], settings: DataSettings, alone: bool) -> str:
    """Decide a column's kind from how it looks at the sites. It may be the run's only feature."""
    looks = {profile.looks[name] for profile in profiles if name in profile.looks}
    if name == settings.text_column:
        return "text"
    if arrays := looks & {"image", "vector"}:
        return min(arrays)
    if name in settings.categories or looks & {"code", "factor"}:
        return "category"
    large = (x for x in profiles if not 0 < x.rows < FEWEST_COUNTED)
    counts_rows = {x.looks[name] for x in large if name in x.looks} == {"counter"}
    if (counts_rows or "id" in looks) and not (settings.features or alone):
        return "category"  # which is left out if it proves to be an id
    # If any site has dates or numbers, one that has words is told so, with the line.
    if "date" in looks:
        return "date"
    return "number" if looks & {"number", "id", "counter"} else "category"
