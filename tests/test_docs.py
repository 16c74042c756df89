"""The examples in the README and the manual run as written."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import fedkin

from support import BIN, ROOT, command, regressions


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def carry_out(lines, *more):
    """Return what the last of these commands prints."""
    for line in lines.splitlines():
        printed = command(BIN / "fedkin", *shlex.split(line)[1:], *more, check=True).stdout
    return printed


@pytest.fixture
def hospitals():
    frame = regressions([[1, 2], [2, 1], [2, 1]]).rename(columns={"y": "outcome"})
    Path("hospitals").mkdir()
    files = "hospitals/cleveland.csv", "hospitals/zurich.csv", "basel.csv"
    for file, (_, rows) in zip(files, frame.groupby("site"), strict=True):
        rows.drop(columns="site").to_csv(file, index=False)
    Path("new_patients.csv").write_text("x0\n2\n")


@pytest.mark.parametrize("page", ["docs/ifca.md", "docs/gtv.md"])
def test_joining(hospitals, page):
    printed = carry_out(blocks(page, "sh")[-1])
    assert float(printed.split(",")[-1]) == pytest.approx(5, abs=0.2)


def test_the_example_of_an_own_model():
    Path("my_net.py").write_text(blocks("docs/models.md", "python")[0])
    brief = "data.sites=4", "rounds=1", "train.steps=2", "out=out"
    carry_out(blocks("docs/models.md", "sh")[0], *brief)
    assert fedkin.load("out").parameters("site-0-rot0")["1.running_mean"].shape == (16,)


def test_the_readmes_commands_and_python(hospitals):
    (lines,) = [block for block in blocks("README.md", "sh") if block.startswith("fedkin")]
    assert float(carry_out(lines).split(",")[-1]) == pytest.approx(4, abs=0.2)
    names = {}
    exec(blocks("README.md", "python")[0], names)
    assert names["run"].predict("new_patients.csv", "cleveland") == pytest.approx([4], abs=0.2)


def test_fmtcs_commands():
    Path("notes").mkdir()
    notes = ["goal match team", "team goal coach", "bank loan rate", "rate loan price"] * 8
    for site in ("cleveland", "zurich"):
        Path(f"notes/{site}.csv").write_text("\n".join(["note", *notes]))
    Path("new_notes.csv").write_text("note\ngoal match team\nbank loan rate\n")
    printed = carry_out(blocks("docs/fmtc.md", "sh")[0])
    assert len({row.split(",")[1] for row in printed.splitlines()[1:]}) == 2


def test_the_manuals_strategy_is_the_example_file():
    assert blocks("docs/extending.md", "python")[0] == (ROOT / "plugins/median.py").read_text()


def test_the_commands_of_the_answer(hospitals):
    compared, swept, used = blocks("docs/answer.md", "sh")
    assert "over learning alone" in carry_out(compared)
    assert "Test scores" in carry_out(swept)
    assert carry_out(used).startswith("x0,prediction\n2,")


def test_the_example_of_tables_in_memory(hospitals):
    names = {}
    exec(blocks("docs/python.md", "python")[0], names)
    assert names["run"].sites == ["cleveland", "zurich"]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_graph_signal_recovery():
    assert runpy.run_path(ROOT / "examples/graph_signal.py")["error"] < 0.1


def test_the_network_lasso_minds_wrong_edges_less():
    errors = runpy.run_path(ROOT / "examples/network_lasso.py")["errors"]
    assert errors["l2"] < errors["squared"] / 4


def test_convex_clustering_goes_from_points_to_one_cluster():
    clusters = runpy.run_path(ROOT / "examples/convex_clustering.py")["clusters"]
    assert clusters[0.2] == [0] * 8 + [1] * 8 + [2] * 8
    assert (max(clusters[0.01]) > 20, max(clusters[1])) == (True, 0)
