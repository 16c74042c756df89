"""The families, by the name that a saved model has."""

from models.families.base import Family
from models.families.categorical import Logistic, Multinomial
from models.families.cox import Cox
from models.families.gaussian import Gaussian
from models.families.poisson import Poisson

FAMILIES: dict[str, Family] = {
    x.name: x for x in (Gaussian(), Multinomial(), Logistic(), Poisson(), Cox())
}


def family_for(task: str, one_logit: bool = False) -> Family:
    """Return the task's first family. Two classes may share `one_logit`."""
    task = "regression" if task == "clustering" else task  # a user's strategy may want a model
    first = next(family for family in FAMILIES.values() if family.task == task)
    return FAMILIES["logistic"] if one_logit else first
