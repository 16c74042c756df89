"""The settings that follow from others: from a formula, from an analysis, and from the files."""

from collections.abc import Mapping
from typing import Any

from base.arrays import Json
from base.errors import FedkinError
from base.section import split_names
from data.schema.ids import is_person
from data.schema.profiles import Profile
from data.selecting import is_site
from data.tables.labels import loose_key
from server_app.formula.parsing import parse_formula
from strategies.registry import DESCRIBE, STUDY, choose_methods
from strategies.settings import Settings, flatten


def with_implied(config: Mapping[str, Any]) -> Json:
    """Return flat settings with those that they imply, so that a node need not read a formula."""
    flat = {key: value for key, value in flatten(config).items() if value != ""}
    if formula := flat.get("data.formula"):
        flat |= _of_formula(str(formula), flat)
    if flat.get("strategy") in (DESCRIBE, STUDY):
        flat |= {"data.test": 0, "data.validation": 0, "data.test-sites": 0}
    by = flat.get("data.by", "")
    if flat.get("strategy") == DESCRIBE and by and by != flat.get("data.target"):
        for key in "data.categories", "data.features":
            names = split_names(flat.get(key, ()))
            if by not in names and (names or key == "data.categories"):
                flat[key] = [*names, by]
    return flat


def _of_formula(formula: str, given: Json) -> Json:
    implied = dict(parse_formula(formula).settings)
    if all(is_site(x, given.get("data.site-column", "")) for x in implied.get("data.features", ())):
        raise FedkinError("data.formula needs a column after the ~, as in y ~ treat + age.")
    for key, value in implied.items():
        own: Any = split_names(given.get(key, ())) if isinstance(value, list) else given.get(key)
        if key in ("data.categories", "data.reference"):
            implied[key] = [*dict.fromkeys([*own, *value])]
        elif own and (
            own != value if isinstance(value, str) else {*own} - {given.get("data.by")} - {*value}
        ):
            raise FedkinError(f"data.formula and {key} disagree. Unset {key}.")
    return implied


def person_column(settings: Settings, profiles: Mapping[str, Profile]) -> str:
    """Return the column that should be `data.person` because its ids plainly repeat, if any.

    A split by time may be meant to test on the same people's later rows.
    """
    data = settings.data
    if data.person or data.order_by or data.frequency or not data.find_person:
        return ""
    if choose_methods(settings)[0] == "clustering" and settings.strategy != DESCRIBE:
        return ""
    modelled = {*map(loose_key, (*data.features, *data.categories))}
    repeating = {name for x in profiles.values() for name, repeats in x.ids.items() if repeats}
    people = [x for x in repeating if is_person(x) and loose_key(x) not in modelled]
    return min(people, key=lambda name: (name.lower() == "id", name), default="")
