"""Numbers, names and tables as text, for the summary, the report and the figures."""

import math

import numpy as np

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


def format_near(value: float | None, spread: float, decimals: int = 0) -> str:
    """Round a number to two digits of `spread`, such as its interval's width, or to `decimals`."""
    if value is None or not 1e-9 < spread < 1e12 or abs(value) >= 1e12:
        return format_number(value)
    return f"{value:.{max(1 - math.floor(math.log10(spread)), decimals)}f}"


def format_date(seconds: float) -> str:
    return str(np.datetime64(round(seconds), "s").astype("datetime64[D]"))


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


def interval_cells(ratio: str, *values: float | None) -> list[str]:
    """Return an estimate and its interval from low to high, exponentiated if they are of a `ratio`.

    They have enough digits to tell the limits apart.
    """
    estimate, low, high = map(exponential, values) if ratio else values
    if low is None or high is None:
        return [format_number(estimate), "-"]
    # A wide interval of a ratio has a lower limit near 0, which needs digits of its own.
    spread = min(high - low, low) if ratio else high - low
    texts = [format_near(x, spread, 3 if abs(x or 0) < 1000 else 0) for x in (estimate, low, high)]
    return [texts[0], f"{texts[1]} to {texts[2]}"]


def effect_cells(effect: Effect, ratio: str) -> list[str]:
    return interval_cells(ratio, effect.estimate, effect.low, effect.high)


def effects_table(effects: Effects) -> list[list[str]]:
    """Return the common effects as text, under a header."""
    ratio, common = effects.ratio, common_effects(effects)
    table = [["term", display_name(ratio or "estimate"), "95% interval", "p"]]
    table += [[effect_name(x), *effect_cells(x, ratio), format_p(x.p_value)] for x in common]
    if effects.strategy == "mixed":
        more = [["SD between sites", "p (heterogeneity)"]]
        more += [[format_number(x.between_sites), format_p(x.heterogeneity_p)] for x in common]
    elif any(x.adjusted is not None for x in common):
        more = [["adjusted for site", "95% interval"]]
        more += [interval_cells(ratio, x.adjusted, x.adjusted_low, x.adjusted_high) for x in common]
    else:
        return table
    return [left + right for left, right in zip(table, more, strict=True)]


def format_p(p: float | None) -> str:
    return "-" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def as_text(rows: list[Json]) -> list[list[str]]:
    """Return a table's rows as text, under a header."""
    return [[*rows[0]], *([*map(format_number, row.values())] for row in rows)] if rows else []


def aligned(table: list[list[str]], text: int = 1) -> list[str]:
    """Lay a table out as indented lines. Only the first `text` columns are flush left."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join(
            ["", *map(str.ljust, row[:text], widths), *map(str.rjust, row[text:], widths[text:])]
        )
        for row in table
    ]
