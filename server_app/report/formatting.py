"""Figures and tables as text, for the summary and the report alike."""

from base.arrays import Json
from strategies.selection.comparison.maths import Average, Gain

_NAMES = {
    "mse": "squared error",
    "r2": "R²",
    "d2": "D²",
    "brier": "Brier score",
    "rand": "Rand index",
}
_NAMES |= {name: name.upper() for name in ("auc", "nmi", "rmse")}
ROWS = {"train": "training rows", "test": "test rows"}


def name_of(score: str) -> str:
    return _NAMES.get(score, score.replace("_", " "))


def figure(value: float | str | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int | str):
        return str(value)
    if 1000 <= abs(value) < 1e12:
        return f"{value:.0f}"
    return f"{value:.3f}" if 0.01 <= abs(value) < 1000 else f"{value:.3g}"


def as_words(settings: Json) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:+.1%}" if abs(value) < 1 else f"{value:+.0%}"


def gain_cells(gain: Gain | Average) -> list[str]:
    """Return the gain and its interval, as shares of the loss alone."""
    low, share, high = gain.shares
    return [percent(share), "-" if low is None else f"{percent(low)} to {percent(high)}"]


def aligned(table: list[list[str]]) -> list[str]:
    widths = [max(len(cell) for cell in column) for column in zip(*table, strict=True)]
    return [
        "  ".join(["", first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for first, *rest in table
    ]
