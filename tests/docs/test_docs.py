"""The examples in the README and the manual run as written."""

import io
import logging
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import fedkin
from base.logs import logging_to

from manual import CARRIERS, PAGES, blocks, carrier, commands, write_hospitals
from support import ROOT

#: What the last command of a page prints.
ENDS = {
    "README.md": r"\n,x0,1\.\d.*\ncleveland,\(intercept\)",
    "docs/answer.md": r"^x0,prediction\n2,(3\.9|4\.0)",
    "docs/baselines.md": "Run folder",
    "docs/data.md": "Run folder",
    "docs/deployment.md": "The key of bern is withdrawn",
    "docs/describe.md": "The cohort has 40 rows at 2 sites",
    "docs/experiments.md": "curves-by-bytes.png",
    "docs/extending.md": r"ok +classification, a site may have one row",
    "docs/fedem.md": r"\n2,\d\.",
    "docs/fmtc.md": r"team,(\d)\nbank loan rate,(?!\1)",
    "docs/formulas.md": "do not meet x0 > -1",
    "docs/gtv.md": "2 sites: 'cleveland', 'zurich'",
    "docs/ifca.md": r"\n2,(4\.9|5\.0)",
    "docs/mixed.md": "'bern' has joined the run, with the common weights",
    "docs/privacy.md": r"x0,prediction\n2,[34]\.",
    "docs/trees.md": "Run folder",
    "docs/validation.md": "cleveland$",
    "docs/models.md": "Run folder",
    "docs/running.md": "Run folder",
}
TUTORIAL, STUDY = "docs/tutorial.md", "docs/study.md"
LINK = re.compile(r'(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)')


@pytest.fixture(autouse=True)
def files():
    write_hospitals()
    for name in ("configs", "examples", "plugins"):
        Path(name).symlink_to(ROOT / name)
    Path("my_net.py").write_text(blocks("docs/models.md", "python")[0])
    Path("codebook.csv").write_text(blocks("docs/privacy.md", "csv")[0])
    Path("notes").mkdir()
    notes = ["goal match team", "team goal coach", "bank loan rate", "rate loan price"] * 8
    for site in ("cleveland", "zurich"):
        Path(f"notes/{site}.csv").write_text("\n".join(["note", *notes]))
    Path("new_notes.csv").write_text("note\ngoal match team\nbank loan rate\n")
    np.savez("cifar10.npz", x=np.random.default_rng(0).random((200, 4, 4, 3)), y=np.arange(200) % 2)


def carry_out(words, cli):
    """Runs on images get few sites and rounds."""
    tables = any(re.fullmatch(r"data\.path=.*/", word) for word in words)
    brief = ["rounds=2", "data.sites=8"] * (words[1] == "run" and not tables)
    with logging_to(logging.StreamHandler(logged := io.StringIO())):
        code, printed = cli(*words[1:], *brief)
    assert not code, words
    return printed or logged.getvalue()


@pytest.mark.parametrize("page", PAGES)
def test_every_command_has_a_test(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    assert [line for line in lines if not carrier(line)] == []


@pytest.mark.slow
@pytest.mark.parametrize("page", ENDS)
def test_a_pages_commands(page, cli):
    *_, last = (carry_out(words, cli) for words in commands("test_docs", page))
    assert re.search(ENDS[page], last)


def test_no_pattern_here_is_idle():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    assert [x for x in CARRIERS if not any(re.match(x, line) for line in lines)] == []
    assert ENDS.keys() == {page for page in PAGES if commands("test_docs", page)} - {
        TUTORIAL,
        STUDY,
    }
    assert len(LINK.findall((ROOT / "README.md").read_text("utf-8"))) > 20


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`((?:\w+/)+\w*(?:\.py)?)`", (ROOT / "docs/architecture.md").read_text())
    assert len(named) > 20
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(real_data, cli):
    (_, script), *others = commands("test_docs", TUTORIAL)
    runpy.run_path(script)
    printed = "".join(carry_out(words, cli) for words in others) + Path("first/run.log").read_text()
    shown = "".join(blocks(TUTORIAL, "text")).splitlines()
    assert [line for line in shown if line not in printed.splitlines()] == []
    assert Path("predictions.csv").read_text("utf-8-sig").count("positive,") == 3


@pytest.mark.long
def test_the_study_prints_what_it_shows(real_data, cli):
    Path("periodontal.csv").symlink_to(real_data.absolute() / "tables/periodontal.csv")
    printed = "".join(carry_out(words, cli) for words in commands("test_docs", STUDY))
    shown = "".join(blocks(STUDY, "text")).splitlines()
    assert [line for line in shown if f"\n{line}" not in printed] == []
    assert "Forest plot of arm=T against C" in Path("trial/report.html").read_text("utf-8")
    assert Path("trial/figures/01-effect_arm_T.pdf").exists()


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_a_pages_python(page):
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    assert isinstance(names["run"], fedkin.Run)
    assert names["run"].predict("new_patients.csv", "cleveland") == pytest.approx([4], abs=0.2)


def test_the_manuals_strategy_is_the_example_file():
    assert blocks("docs/extending.md", "python")[0] == (ROOT / "plugins/median.py").read_text()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    def anchors(path):
        headings = re.findall("^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    text = (page := ROOT / page).read_text("utf-8")
    for file, anchor in LINK.findall(text):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_generated_parts_are_up_to_date():
    pages = dict(runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]())
    assert {page.name for page in pages} == {"api.md", "disclosure.md", "settings.md"}
    assert [page for page, text in pages.items() if page.read_text("utf-8") != text] == []


def test_graph_signal_recovery():
    assert runpy.run_path(str(ROOT / "examples/graph_signal.py"))["error"] < 0.1


def test_the_network_lasso_minds_wrong_edges_less():
    errors = runpy.run_path(str(ROOT / "examples/network_lasso.py"))["errors"]
    assert errors["l2"] < errors["squared"] / 4


def test_convex_clustering_goes_from_points_to_one_cluster():
    clusters = runpy.run_path(str(ROOT / "examples/convex_clustering.py"))["clusters"]
    assert clusters[0.2] == [0] * 8 + [1] * 8 + [2] * 8
    assert (max(clusters[0.01]) > 20, max(clusters[1])) == (True, 0)
