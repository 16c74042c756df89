"""The page as a whole, and its plainer sections."""

import base64
import hashlib
from collections.abc import Iterator

from base.arrays import Json
from base.errors import count
from server_app.report.calibration import calibration_section
from server_app.report.effects import effects_section
from server_app.report.evidence import choices, convergence
from server_app.report.groups import groups_section, parts_section
from server_app.report.markup import Cell, Content, Html, folded, note, section, table, tag
from server_app.report.scores import gains, scores
from server_app.report.style import SCRIPT, STYLE
from server_app.report.verdict import verdict
from server_app.result import Data, Result
from strategies.settings import defaults

_MOST_WARNINGS = 10


def page(result: Result, history: list[Json]) -> str:
    if result.status != "completed":
        sentences = ["The run failed.", result.error]
        return _document(sentences, "fedkin", _warnings(result), _provenance(result))
    about = f"fedkin · {result.task}"
    if data := result.data:
        about += f" of {data.target}" * (result.task != "clustering")
        about += f" · {count(len(data.sites), 'site')}"
        about += f" · {count(data.rows, 'row')}" * bool(data.rows)
    warned = [f"See {count(len(result.warnings), 'warning')} below."] * bool(result.warnings)
    return _document(
        verdict(result) + warned,
        about,
        gains(result),
        _clusters(result),
        effects_section(result),
        scores(result),
        calibration_section(result),
        groups_section(result),
        parts_section(result),
        convergence(result, history),
        choices(result),
        _top_inputs(result),
        _rules(result),
        _warnings(result),
        section("What was read", _understood(data) if data else None),
        _provenance(result),
    )


def _document(sentences: list[str], about: str, *sections: Content) -> str:
    # Whatever a name holds, the page can load nothing and run only this script.
    script = base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script}'"
    head = Html(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    )
    opening = note(about), tag("h1", sentences[0]), (tag("p", x) for x in sentences[1:])
    whole = tag(
        "html",
        tag("head", head, tag("title", about), tag("style", Html(STYLE))),
        tag("body", tag("header", opening), sections, tag("script", Html(SCRIPT))),
        lang="en",
    )
    return f"<!doctype html>\n{whole}\n"


def _top_inputs(result: Result) -> Html:
    rows = [
        ["all" if x.group is None else str(x.group), end, ", ".join(top)]
        for x in result.top_inputs
        for end, top in x.towards.items()
    ]
    said = note("The largest weights of a group's mean model, in order. They do not show causes.")
    top = table(["group", "towards", "top words and columns"], rows, words=3)
    return section("What the models go by", (said, top) if rows else None)


def _rules(result: Result) -> Html:
    if not result.rules:
        return Html()
    scales = {"classification": "log-odds", "count": "log rate", "survival": "log hazard"}
    what = f"the {scales[result.task]} of " if result.task in scales else ""
    header = ["where", *(f"added to {what}{name}" for name in result.rules[0].adds)]
    said = note(
        "A prediction is a linear part plus the weights of all rules that hold, here in the sites' "
        "mean model. Rules overlap, so one weight alone is no effect. A missing number counts as "
        "its column's mean."
    )
    return section(
        "The rules", said, table(header, ([x.rule, *x.adds.values()] for x in result.rules))
    )


def _clusters(result: Result) -> Html:
    if result.task != "clustering":
        return Html()
    common = result.details.common
    sites = {name: site.clusters for name, site in result.sites.items()}
    rows = [
        [site, str(number), ", ".join(cluster.top), cluster.rows]
        for site, clusters in ({"all sites": common} if common else sites).items()
        for number, cluster in enumerate(clusters)
    ]
    header = ["site", "cluster", "top words and columns", "rows"]
    return section("The clusters", table(header, rows, words=3) if rows else None)


def _warnings(result: Result) -> Html:
    items = [tag("li", warning) for warning in result.warnings]
    first, rest = items[:_MOST_WARNINGS], items[_MOST_WARNINGS:]
    more = folded(f"{len(rest)} more", tag("ul", rest)) if rest else None
    return section("Warnings", tag("ul", first) if first else None, more)


def _understood(data: Data) -> Iterator[Html]:
    columns: list[list[Cell]] = [[name, x.kind, x.inputs] for name, x in data.columns.items()]
    columns += [[name, f"left out: {reason}", 0] for name, reason in data.left_out.items()]
    sites: list[list[Cell]] = [[k, x.form, x.digest[:16], x.rows] for k, x in data.sites.items()]
    yield table(["site", "read as", "SHA-256 of its cells", "rows"], sites, words=3)
    yield table(["column", "kind", "inputs"], columns, words=2)


def _provenance(result: Result) -> Html:
    settings = [[name, str(value)] for name, value in result.settings.items()]
    changed = [x for x in settings if x[1] != str(defaults().get(x[0])) or x[0] == "strategy"]
    versions = ", ".join(f"{name} {version}" for name, version in result.versions.items())
    some, every = (table(["setting", "value"], rows, words=2) for rows in (changed, settings))
    tables = some, folded("All settings", every)
    return section("Settings and versions", tables if settings else None, note(versions))
