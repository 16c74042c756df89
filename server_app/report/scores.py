"""Each site against the baselines: the gains with their intervals, and the scores."""

from collections.abc import Iterator

import numpy as np

from base.errors import count
from server_app.report.axes import Plot, Scale, svg
from server_app.report.formatting import ROWS, figure, gain_cells, name_of
from server_app.report.markup import LONG, Cell, Html, folded, note, section, table, tag
from server_app.result import Result
from strategies.selection.comparison.maths import (
    FEWEST,
    HELPED,
    HURT,
    SAME,
    SLIGHT,
    UNCONVERGED,
    UNKNOWN,
    Gain,
)
from strategies.selection.comparison.server import Gains

_STYLES = {HELPED: "helped", HURT: "hurt", SAME: "same", UNKNOWN: "unknown", UNCONVERGED: "unknown"}
_MARKS = {HELPED: "▲ ", HURT: "▼ "}
_LEGEND = "{} is better. ▲ marks a method that helped the site, ▼ one that hurt it."
_BAR = 190


def gains(result: Result) -> Html:
    if not (comparison := result.comparison):
        return Html()
    name, loss = comparison.strategy, name_of(comparison.loss)
    sites = comparison.methods[name].sites
    scale = _scale(list(sites.values()), f"gain in {loss}")
    header = ["site", "verdict", f"test {result.unit}", "gain", "95% interval"]
    rows: list[list[Cell]] = [
        [site, tag(f"span.{_STYLES[gain.verdict]}", gain.verdict), gain.rows, *gain_cells(gain)]
        for site, gain in sites.items()
    ]
    for row, gain in zip(rows, sites.values() if len(sites) <= LONG else (), strict=False):
        row.append(_bar(gain, scale))
    return section(
        "Did it help each site?",
        _ranked(comparison.methods[name], scale) if len(sites) > LONG else None,
        table(header + [""] * (len(sites) <= LONG), rows, words=2),
        note(
            f"A gain is the share of a site's {loss} alone that {name} removes, on the same test "
            f"rows. An interval needs {FEWEST} test {result.unit}. One that holds 0 and reaches "
            f"beyond {SLIGHT:.0%} says only that more rows are needed. Each interval is for its "
            "site alone, so one that just misses 0 may not be enough for a verdict."
        ),
    )


def scores(result: Result) -> Html:
    return section("Scores", (_of_part(result, part) for part in result.parts))


def _of_part(result: Result, part: str) -> Iterator[Html]:
    fits, rows = result.fits, ROWS[part]
    names = sorted(getattr(result, part).keys() - {"mse"}, key=lambda x: (x != result.headline, x))
    methods = result.comparison.methods if result.comparison and part == "test" else {}
    header = ["strategy", *(name_of(name) for name in names)]
    header += ["gain", "95% interval", "helped", "hurt"] * bool(methods)
    means = [
        [strategy, *(getattr(fit, part).get(name) for name in names)]
        + (_against(methods.get(strategy)) if methods else [])
        for strategy, fit in fits.items()
    ]
    yield tag("h3", f"Mean over the sites, on {rows}")
    yield table(header, means, chosen=0 if len(fits) > 1 else None)
    undefined = result.test_undefined if part == "test" else {}
    for name in (name for name in names if undefined.get(name)):
        yield note(
            f"{name_of(name)} is undefined (-) at {count(undefined[name], 'site')}, which "
            "its mean leaves out: there are no test rows, or their targets are all the same."
        )
    if part == "test" and result.test_held_out:
        yield tag("h3", "Mean over the held-out sites")
        held = [[x, *(fit.test_held_out.get(name) for name in names)] for x, fit in fits.items()]
        yield table(header[: len(names) + 1], held)
    for name in () if result.summed else names:
        title = f"Each site's {name_of(name)} on {rows}"
        if name == result.headline:
            yield tag("h3", title)
            yield _by_site(result, part, name, methods)
            if methods:
                yield note(_LEGEND.format("Higher" if name == "concordance" else "Lower"))
        else:
            yield folded(title, _by_site(result, part, name, {}))


def _against(gains: Gains | None) -> list[Cell]:
    if not gains:
        return [""] * 4
    return [*gain_cells(gains.headline), *(len(gains.sites_with(word)) for word in _MARKS)]


def _by_site(result: Result, part: str, score: str, methods: dict[str, Gains]) -> Html:
    fits = result.fits

    def cell(strategy: str, site: str) -> str:
        text = figure(getattr(fits[strategy].sites.get(site), part, {}).get(score))
        gain = methods[strategy].sites.get(site) if strategy in methods else None
        word = gain.verdict if gain else UNKNOWN
        return tag(f"span.{_STYLES[word]}", _MARKS[word], text) if word in _MARKS else text

    rows = (
        [site + " (held out)" * x.held_out + " (joined)" * x.joined, (x.rows or {}).get(part)]
        + [cell(strategy, site) for strategy in fits]
        for site, x in result.sites.items()
    )
    return table(["site", "rows", *fits], rows)


def _scale(gains: list[Gain], title: str) -> Scale:
    """A few wild sites must not flatten the rest."""
    known = [0, *(max(end, -2) for gain in gains for end in gain.shares if end is not None)]
    cut = np.quantile(known, [0.01, 0.99] if len(gains) > LONG else [0, 1])
    return Scale.over([min(cut[0], -SLIGHT), max(cut[1], SLIGHT)], title, "+.0%")


def _bar(gain: Gain, scale: Scale) -> Html:
    def place(value: float) -> float:
        return 5.0 + scale.share(value) * (_BAR - 10)

    (low, middle, high), marks = gain.shares, [tag("path.zero", d=f"M{place(0):.1f} 0V22")]
    if low is not None and high is not None:
        line = f"M{place(low):.1f} 11H{place(high):.1f}"
        marks.append(tag("path", d=line, stroke="currentColor", stroke_width=3))
    if middle is not None:
        marks.append(tag("circle", cx=place(middle), cy=11, r=4.5, fill="currentColor"))
    return tag(f"span.{_STYLES[gain.verdict]}", svg(gain_cells(gain)[1], _BAR, 22, marks))


def _ranked(gains: Gains, scale: Scale) -> Html:
    """Draw all sites side by side, from the least gain to the greatest."""
    known = [(share, x) for x in gains.sites.values() if (share := x.shares[1]) is not None]
    if not known:
        return Html()
    plot = Plot(Scale.over([1, len(known)], "sites, by their gain", step=1), scale, 920, 300)
    bars, dots = ({word: list[str]() for word in reversed(_STYLES)} for _ in range(2))
    for rank, (share, gain) in enumerate(sorted(known, key=lambda pair: pair[0]), start=1):
        x, (low, _, high) = plot.x(rank), gain.shares
        dots[gain.verdict].append(f"M{x:.1f} {plot.y(share):.1f}h0")
        if low is not None and high is not None:
            bars[gain.verdict].append(f"M{x:.1f} {plot.y(low):.1f}V{plot.y(high):.1f}")
    dot = min(max(1500 / len(known), 2.0), 6.0)
    width = f"{min(500 / len(known), 3):.2f}"
    layers = (
        (bars, {"stroke_width": width, "opacity": "0.45"}),
        (dots, {"stroke_width": dot, "stroke_linecap": "round"}),
    )
    marks = [
        tag(f"path.{_STYLES[word]}", d="".join(path), stroke="currentColor", **look)
        for paths, look in layers
        for word, path in paths.items()
    ]
    zero = tag("path.zero", d=f"M{plot.x(-np.inf):.1f} {plot.y(0):.1f}H{plot.x(np.inf):.1f}")
    keys = (
        tag("span.key", tag(f"span.{style}", f"● {word}: {len(gains.sites_with(word))}"))
        for word, style in _STYLES.items()
        if word != UNCONVERGED or gains.sites_with(word)
    )
    return tag("figure", plot.draw("Each site's gain", zero, marks), tag("figcaption", keys))
