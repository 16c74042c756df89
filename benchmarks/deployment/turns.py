"""Timings that were taken in turns, as a table."""

from statistics import fmean

from benchmarks.tools import print_table


def print_turns(
    title: str,
    turns: list[dict[str, float]],
    headings: tuple[str, str, str],
    base: str,
    digits: int,
) -> None:
    """The `headings` are those of the names, the mean seconds and their ratio to `base`'s."""
    means = {name: fmean(turn[name] for turn in turns) for name in turns[0]}
    what, seconds, ratio = headings
    rows = [
        {
            what: name,
            seconds: f"{mean:.{digits}f}",
            "In each turn": " ".join(f"{turn[name]:.{digits}f}" for turn in turns),
            ratio: f"{mean / means[base]:.2f}",
        }
        for name, mean in means.items()
    ]
    print_table(title, rows)
