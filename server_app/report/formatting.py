"""Numbers, names and tables as text, for the summary, the report and the figures."""

from base.arrays import Json
from data.schema.terms import INTERCEPT
from strategies.effects.table import Effect, Effects, exponential
from strategies.selection.comparison.maths import Average, Gain

_DISPLAY_NAMES = {
    "auc": "AUC",
    "brier": "Brier score",
    "d2": "D²",
    "mse": "squared error",
    "nmi": "NMI",
    "r2": "R²",
    "rand": "Rand index",
    "rmse": "RMSE",
}
ROWS = {"train": "training rows", "test": "test rows"}


def display_name(key: str) -> str:
    """Return the name that people use for a key of result.json, such as "R²" for `r2`."""
    return _DISPLAY_NAMES.get(key, key.replace("_", " "))


def format_number(value: float | str | None) -> str:
    """Round a number for a table. A missing value becomes a dash, and text stays as it is."""
    if value is None:
        return "-"
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return str(value)
    if 1000 <= abs(value) < 1e12:
        return f"{value:.0f}"
    return f"{value:.3f}" if 0.01 <= abs(value) < 1000 else f"{value:.3g}"


def as_words(settings: Json) -> str:
    """Write settings as they are typed on the command line."""
    return " ".join(f"{key}={value}" for key, value in settings.items())


def percent(share: float | None) -> str:
    """Write a share as a percentage with its sign."""
    if share is None:
        return "-"
    return f"{share:+.1%}" if abs(share) < 1 else f"{share:+.0%}"


def gain_cells(gain: Gain | Average) -> list[str]:
    """Return a gain and its interval, as percentages of the loss when learning alone."""
    low, share, high = gain.shares
    return [percent(share), "-" if low is None else f"{percent(low)} to {percent(high)}"]


def common_effects(effects: Effects) -> list[Effect]:
    """Return the effects over all sites, without the intercept."""
    return [effect for effect in effects.common if effect.term != INTERCEPT]


def effect_name(effect: Effect, with_reference: bool = True) -> str:
    """Name an effect, as in "treat=drug against placebo"."""
    name = f"{effect.outcome}: {effect.term}" if effect.outcome else effect.term
    return f"{name} against {effect.reference}" if effect.reference and with_reference else name


def effect_cells(effect: Effect, ratio: str) -> list[str]:
    """Return an estimate and its interval, exponentiated if the model's effects are ratios."""
    values = effect.estimate, effect.low, effect.high
    estimate, low, high = (format_number(exponential(x) if ratio else x) for x in values)
    return [estimate, "-" if effect.low is None else f"{low} to {high}"]


def aligned(table: list[list[str]]) -> list[str]:
    """Lay a table out as indented lines. The first column is flush left, the others right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join(["", first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for first, *rest in table
    ]
