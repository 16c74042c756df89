"""report.html, as a browser shows it."""

import os
import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedkin
from benchmarks.effects.studies import FAMILIES, study
from server_app.report.verdict import verdict
from server_app.result import Result
from server_app.run_folder.folder import RunFolder
from strategies.selection.auto.candidates import ON_SUMMARIES, Candidate

from support import ROOT, as_file, command, regressions

NASTY = '<script>x="x"</script><img src=x>\'&lt;'


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(source)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


@pytest.fixture
def browser(tmp_path):
    """Return a page as headless Chromium has built it."""
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("install Chromium to test the report in a browser")
    flags = "headless disable-gpu no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update enable-logging=stderr dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and not os.geteuid())
    words = [f"--{flag}" for flag in (*flags.split(), f"user-data-dir={tmp_path}/profile")]

    def show(path):
        shown = command(program, *words, Path(path).absolute().as_uri(), check=True)
        # Bad SVG, or a script that failed or was refused.
        assert not re.findall("CONSOLE.*report.html", shown.stderr)
        return Page(shown.stdout)

    return show


@pytest.mark.long
def test_users_text_stays_text_in_a_study_and_in_its_tables(browser):
    frame = regressions([[2, 0], [-2, 0]] * 2, rows=60).replace({"site": {"s00": NASTY}})
    frame[f"{NASTY}x"] = np.resize(["=cmd()", NASTY], len(frame))
    saved = fedkin.study(as_file(frame), features=[f"{NASTY}x"], by=f"{NASTY}x", quiet=True)
    page = browser(saved.report())
    assert (len(page.all("script")), page.all("img")) == (1, [])
    assert any(x["aria-label"].startswith(f"Forest plot of {NASTY}x") for x in page.all("svg"))
    assert ",'=cmd()," in (saved.path / "tables/table1.csv").read_text("utf-8-sig")


@pytest.mark.long
def test_users_text_stays_text_and_the_page_needs_nothing_else(browser):
    frame = regressions([[2, 0], [-2, 0]] * 2, rows=60).replace({"site": {"s00": NASTY}})
    frame = frame.assign(y=np.where(frame["y"] > 0, NASTY, "no"), **{f"{NASTY}!": 1})
    frame = frame.rename(columns={"x0": f"{NASTY}x", "y": f"{NASTY}y"})
    settings = as_file(frame) | {"data.target": f"{NASTY}y", "model.ridge": 0.1, "rounds": 10}
    page = browser(fedkin.compare(settings, quiet=True).report())
    assert {NASTY, f"{NASTY}x", f"{NASTY}!"} <= set(page.texts)
    assert (len(page.all("script")), page.all("img")) == (1, [])
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.tags)
    assert all(x["xlink:href"].startswith("#") for x in page.all("use"))
    assert all(x["role"] == "img" and x["aria-label"] for x in page.all("svg"))
    ids = [attributes["id"] for _, attributes in page.tags if "id" in attributes]
    assert len(ids) == len(set(ids))
    assert "<span" not in page.text
    headings = (
        "On average", "Did it help each site?", "Scores", "Who learns with whom",
        "Convergence", "The evidence", "Warnings", "What was read", "Settings and versions",
    )  # fmt: skip
    places = [page.text.index(heading) for heading in headings]
    assert places == sorted(places)


@pytest.mark.slow
def test_thousands_of_sites_stay_light(browser, run):
    small = run(as_file(regressions([[1, 2]] * 4, rows=60)), strategy="gtv", baselines="local")
    result, copies = small.result, range(1000)
    per_site = (
        result,
        result["data"],
        result["baselines"]["local"],
        result["comparison"]["methods"]["gtv"],
    )
    for part in per_site:
        part["sites"] = {f"{k}-{n}": site for k, site in part["sites"].items() for n in copies}
    edges = result["details"]["edges"]
    result["details"]["edges"] = [[f"{a}-{n}", f"{b}-{n}", w] for a, b, w in edges for n in copies]
    RunFolder(small.path).write_report(Result.model_validate(result))
    page = browser(small.report())
    assert small.report().stat().st_size < 4e6
    assert len(page.text[page.text.index("4000 sites") : page.text.index("Did it help")]) < 6000
    assert len(page.all("use")) >= 2 * 4000  # a dot among the gains, and one in the graph
    assert {"placeholder": "Filter 4000 rows"}.items() <= page.all("input")[0].items()


@pytest.mark.parametrize("strategy", ["fedavg", "fmtc"])
def test_text_shows_its_top_words(run, strategy):
    notes = ["goal match team", "bank loan rate"] * 20
    frame = pd.DataFrame(
        {"note": notes, "y": ["sport", "money"] * 20, "site": np.repeat(["a", "b"], 20)}
    )
    saved = run(as_file(frame), {"data.text": "note", "fmtc.clusters": 2}, strategy=strategy)
    texts = Page(saved.report().read_text()).texts
    assert {"goal, match, team", "bank, loan, rate"} <= set(texts)
    if strategy == "fedavg":
        assert texts[texts.index("goal, match, team") - 1] == "sport"


def test_a_failed_run_says_why(run):
    with pytest.raises(fedkin.FedkinError):
        run({"data.path": "<nowhere>", "data.target": "y", "out": "out", "report": True})
    assert "<nowhere>, which does not exist" in Page(Path("out/report.html").read_text()).text


def test_the_report_follows_a_join_and_can_be_written_again(run, cli):
    saved = run(as_file(regressions([[1, 2]] * 3)), strategy="gtv", baselines="local")
    saved.join(regressions([[1, 2]]).drop(columns="site"), "basel")
    before = saved.report().read_text()
    saved.report().write_text("")
    assert cli("report", saved.path) == (0, f"{saved.path / 'report.html'}\n")
    assert saved.report().read_text() == before
    assert "basel (joined)" in before


def test_a_run_may_leave_its_report_for_later_and_a_join_then_keeps_it_up_to_date(run):
    saved = run(as_file(regressions([[1, 2]] * 3)), strategy="gtv", report=False)
    assert not (saved.path / "report.html").exists()
    assert "report.html" not in saved.summary()
    path = saved.report()
    saved.join(regressions([[1, 2]]).drop(columns="site"), "basel")
    assert "basel (joined)" in path.read_text()


@pytest.mark.grid
@pytest.mark.parametrize("family", FAMILIES)
def test_the_effects_come_with_their_forest_plots(browser, run, family):
    rows = study(family, 9, False, True, 0).rows.replace({"site": {0: NASTY}})
    saved = run(as_file(rows), FAMILIES[family], {"data.features": "dose"}, strategy="mixed")
    page = browser(saved.report())
    assert ("Calibration" in page.texts, "Brier score" in page.text) == (family == "logistic",) * 2
    assert "p (heterogeneity)" in page.texts
    plot = Page(re.search("Forest plot of dose.*?</svg>", saved.report().read_text(), re.DOTALL)[0])
    assert plot.texts.count(NASTY) == 2  # beside its line, and as its dot's tooltip


@pytest.mark.parametrize(
    ("strategy", "settings", "words"),
    [
        ("mixed", {"mixed.slopes": "none"}, "with an intercept for each site"),
        ("mixed", {"mixed.slopes": "each"}, "whose intercept and slopes vary"),
        *((name, {}, "linear model") for name in ON_SUMMARIES if name != "mixed"),
    ],
)
def test_the_best_model_is_described_in_words(strategy, settings, words):
    result = RunFolder(ROOT / "tests/releases/0.2.0/compare").result()
    evidence = [Candidate(strategy, settings)]
    result.auto = replace(result.auto, strategy=strategy, settings=settings, evidence=evidence)
    result.model["name"] = "linear"
    (sentence,) = (x for x in verdict(result) if x.startswith("The model to use is "))
    assert words in sentence
    assert "mixed.slopes" not in sentence
