"""Each site against the baselines: the gains with their intervals, and the scores."""

from collections.abc import Iterator

import numpy as np

from base.arrays import Json
from base.errors import count
from server_app.report.axes import Plot, Scale, svg
from server_app.report.formatting import NAMES, figure, interval, percent
from server_app.report.markup import LONG, Cell, Html, folded, note, section, table, tag
from server_app.report.verdict import by_verdict
from server_app.result import fits_of, main_score, share
from strategies.selection.comparison.maths import FEWEST, HELPED, HURT, SAME, SLIGHT, UNKNOWN

_STYLES = {HELPED: "helped", HURT: "hurt", SAME: "same", UNKNOWN: "unknown"}
_MARKS = {HELPED: "▲ ", HURT: "▼ "}
_BAR = 190


def gains(result: Json) -> Html:
    if not (comparison := result["comparison"]):
        return Html()
    name, loss = comparison["strategy"], NAMES[comparison["loss"]]
    sites = comparison["methods"][name]["sites"]
    scale = _scale(list(sites.values()), f"gain in {loss}")
    header = ["site", "verdict", "test rows", "gain", "95% interval"]
    rows = [
        [site, _word(own["verdict"]), own["rows"], percent(share(own)), interval(own)]
        + ([_bar(own, scale)] if len(sites) <= LONG else [])
        for site, own in sites.items()
    ]
    return section(
        "Did it help each site?",
        _ranked(sites, scale) if len(sites) > LONG else None,
        table(header + [""] * (len(sites) <= LONG), rows, words=2),
        note(
            f"A gain is the share of a site's {loss} alone that {name} removes, on the same test "
            f"rows. A site needs {FEWEST} of them for an interval. One that holds 0 and reaches "
            f"beyond {SLIGHT:.0%} says only that more rows are needed."
        ),
    )


def scores(result: Json) -> Html:
    fits, parts = fits_of(result), ["test"]
    if result["task"] == "clustering" or not result["test"]:
        parts = ["train", "test"]
    return section("Scores", (_of_part(result, fits, part) for part in parts if result[part]))


def _of_part(result: Json, fits: dict[str, Json], part: str) -> Iterator[Html]:
    names = sorted(
        result[part].keys() - {"mse"}, key=lambda name: (name != main_score(result), name)
    )
    rows = "test rows" if part == "test" else "training rows"
    methods = result["comparison"]["methods"] if result["comparison"] and part == "test" else {}
    header = ["strategy", *(NAMES.get(name, name) for name in names)]
    header += ["gain", "95% interval", "helped", "hurt"] * bool(methods)
    means = [
        [strategy, *(fit[part].get(name) for name in names)]
        + (_against(methods.get(strategy)) if methods else [])
        for strategy, fit in fits.items()
    ]
    yield tag("h3", f"Mean over the sites, on {rows}")
    yield table(header, means, chosen=0 if len(fits) > 1 else None)
    undefined = result.get("test_undefined", {}) if part == "test" else {}
    for name in (name for name in names if undefined.get(name)):
        yield note(
            f"{NAMES.get(name, name)} is undefined (-) at {count(undefined[name], 'site')}, which "
            "its mean leaves out: there are no test rows, or their targets are all the same."
        )
    if part == "test" and result.get("test_held_out"):
        yield tag("h3", "Mean over the held-out sites")
        held = [[x, *(fit["test_held_out"].get(name) for name in names)] for x, fit in fits.items()]
        yield table(header[: len(names) + 1], held)
    for name in names:
        title = f"Each site's {NAMES.get(name, name)} on {rows}"
        if name == main_score(result):
            yield tag("h3", title)
            yield _by_site(result, fits, part, name, methods)
            if methods:
                yield note(
                    "Lower is better. ▲ marks a method that helped the site, ▼ one that hurt it."
                )
        else:
            yield folded(title, _by_site(result, fits, part, name, {}))


def _against(method: Json | None) -> list[Cell]:
    if not method:
        return [""] * 4
    said, overall = by_verdict(method["sites"]), method["overall"]
    return [percent(share(overall)), interval(overall), len(said[HELPED]), len(said[HURT])]


def _by_site(result: Json, fits: dict[str, Json], part: str, score: str, methods: Json) -> Html:
    def cell(strategy: str, site: str) -> str:
        text = figure(fits[strategy]["sites"].get(site, {}).get(part, {}).get(score))
        word = methods.get(strategy, {}).get("sites", {}).get(site, {}).get("verdict")
        return tag(f"span.{_STYLES[word]}", _MARKS[word], text) if word in _MARKS else text

    def label(site: str, own: Json) -> str:
        return site + " (held out)" * ("held_out" in own) + " (joined)" * ("joined" in own)

    rows = (
        [label(site, own), (own["rows"] or {}).get(part), *(cell(x, site) for x in fits)]
        for site, own in result["sites"].items()
    )
    return table(["site", "rows", *fits], rows)


def _word(verdict: str) -> Html:
    return tag(f"span.{_STYLES[verdict]}", verdict)


def _scale(sites: list[Json], title: str) -> Scale:
    """A few wild sites must not flatten the rest."""
    ends = [share(own, end) for own in sites for end in ("low", "gain", "high")]
    known = [0, *(max(end, -2) for end in ends if end is not None)]
    cut = np.quantile(known, [0.01, 0.99] if len(sites) > LONG else [0, 1])
    return Scale.over([min(cut[0], -SLIGHT), max(cut[1], SLIGHT)], title, "+.0%")


def _bar(gain: Json, scale: Scale) -> Html:
    def place(value: float) -> float:
        return 5.0 + scale.share(value) * (_BAR - 10)

    marks = [tag("path.zero", d=f"M{place(0):.1f} 0V22")]
    low, middle, high = (share(gain, end) for end in ("low", "gain", "high"))
    if low is not None and high is not None:
        marks.append(
            tag(
                "path",
                d=f"M{place(low):.1f} 11H{place(high):.1f}",
                stroke="currentColor",
                stroke_width=3,
            )
        )
    if middle is not None:
        marks.append(tag("circle", cx=place(middle), cy=11, r=4.5, fill="currentColor"))
    return tag(f"span.{_STYLES[gain['verdict']]}", svg(interval(gain), _BAR, 22, marks))


def _ranked(sites: Json, scale: Scale) -> Html:
    """Draw all sites side by side, from the least gain to the greatest."""
    known = [(gain, own) for own in sites.values() if (gain := share(own)) is not None]
    if not known:
        return Html()
    known.sort(key=lambda pair: pair[0])
    plot = Plot(Scale.over([1, len(known)], "sites, by their gain", step=1), scale, 920, 300)
    bars, dots = ({word: list[str]() for word in reversed(_STYLES)} for _ in range(2))
    for rank, (gain, own) in enumerate(known, start=1):
        x, low, high = plot.x(rank), share(own, "low"), share(own, "high")
        dots[own["verdict"]].append(f"M{x:.1f} {plot.y(gain):.1f}h0")
        if low is not None and high is not None:
            bars[own["verdict"]].append(f"M{x:.1f} {plot.y(low):.1f}V{plot.y(high):.1f}")
    dot = min(max(1500 / len(known), 2.0), 6.0)
    width = f"{min(500 / len(known), 3):.2f}"
    layers = (
        (bars, {"stroke_width": width, "opacity": "0.45"}),
        (dots, {"stroke_width": dot, "stroke_linecap": "round"}),
    )
    marks = [
        tag(f"path.{_STYLES[word]}", d="".join(own), stroke="currentColor", **look)
        for paths, look in layers
        for word, own in paths.items()
    ]
    zero = tag(
        "path.zero",
        d=f"M{plot.x(plot.across.low):.1f} {plot.y(0):.1f}H{plot.x(plot.across.high):.1f}",
    )
    keys = (
        tag("span.key", tag(f"span.{_STYLES[word]}", f"● {word}: {len(names)}"))
        for word, names in by_verdict(sites).items()
    )
    return tag("figure", plot.draw("Each site's gain", zero, marks), tag("figcaption", keys))
