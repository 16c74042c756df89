"""The command line and the Python API, as a user meets them."""

import csv
import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits

import fedkin

from support import BIN, as_file, command, regressions

OWN = ["data.path=sites.csv", "data.site-column=site", "data.target=y"]


@pytest.fixture
def frame():
    frame = regressions([[2, 100], [-2, 300]], noise=0.01)
    as_file(frame)
    return frame


@pytest.mark.slow
def test_run_then_predict_from_a_moved_folder(frame):
    ran = command(BIN / "fedkin", "run", *OWN, "ifca.clusters=2", "baselines=fedavg", "out=first")
    assert ran.returncode == 0
    assert "] Fitting ifca" in ran.stderr
    assert "try learning rates 1/5" in Path("first/run.log").read_text()
    assert all(word in ran.stdout for word in ("Groups found", "fedavg", str(Path.cwd() / "first")))

    shutil.move("first", "moved")
    Path("sites.csv").unlink()
    Path("new.csv").write_text("id,site,x0\n007,s01,1\n008,s00,1.50\n")
    predicted = command(BIN / "fedkin", "predict", "moved", "new.csv").stdout
    header, *rows = csv.reader(io.StringIO(predicted))
    assert header == ["id", "site", "x0", "prediction"]
    assert [row[:3] for row in rows] == [["007", "s01", "1"], ["008", "s00", "1.50"]]
    assert [float(row[3]) for row in rows] == fedkin.load("moved").predict("new.csv").tolist()
    assert [float(row[3]) for row in rows] == pytest.approx([298, 103], abs=0.5)


@pytest.mark.long
def test_a_failure_is_one_line_and_is_recorded(frame):
    ran = command(BIN / "fedkin", "run", *OWN, "train.lr=50", "out=out")
    result = json.loads(Path("out/result.json").read_text())
    assert ran.returncode == 1
    assert "Traceback" not in ran.stderr
    assert ran.stderr.splitlines()[-1] == f"Error: {result['error']}"
    assert result["status"] == "failed"
    assert "Site 's00': training diverged with train.lr=50 in round 1. Lower" in result["error"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["ifca.cluster=3"], "no setting 'ifca.cluster'. Did you mean 'ifca.clusters'?"),
        (["rounds=many"], "rounds cannot be 'many'"),
        (["strategy", "=", "gtv"], "KEY=VALUE"),
        (["--out", "first"], "without dashes, as in out=VALUE"),
        (["strategy=ifac"], "Did you mean 'ifca'?"),
        (["strategy=fmtc", "baselines=fedavg"], "'fedavg' cannot do this run's task"),
        (["nowhere.toml"], "nowhere.toml cannot be read"),
        (["--runtime", "cloud"], "Choose embedded, simulation, ray:HOST:PORT"),
        (["--resume"], "Set `out`"),
        (["data.path=nowhere", "data.target=y"], "nowhere, which does not exist"),
        (["data.path=sites.csv"], "Set data.target"),
        (["data.path=sites.csv", "data.target=y"], "Set data.site-column"),
        (["data.target=y"], "data.path is not set"),
        ([*OWN, "data.site-column=place"], "no column 'place'"),
        ([*OWN, "data.features=x9"], "Correct data.features"),
        ([*OWN, "data.ignore=x9"], "which no site has"),
        ([*OWN, "data.features=y"], "cannot also be a feature"),
        ([*OWN, "data.test=0.5", "data.validation=0.5"], "no training rows"),
        ([*OWN, "strategy=fmtc", "fmtc.clusters=30"], "the largest, 's00', has 16"),
        ([*OWN, "strategy=gtv", "gtv.solver=fedrelax"], "Set gtv.penalty=squared"),
        ([*OWN, "strategy=gtv", "gtv.graph=coordinates"], "Set data.coordinates"),
        ([*OWN, "strategy=gtv", "gtv.graph=edges.csv"], "which is not a file"),
        ([*OWN, "federation.sites=3"], "Only 2 sites"),
        ([*OWN, "out=sites.csv/run"], "cannot be made"),
        (["data.name=yale", "data.home=."], "set data.home"),
        (["data.rows=1000"], "Lower data.sites or data.rows"),
    ],
)
def test_bad_input_names_the_cause_and_the_remedy(cli, frame, words, message):
    code, printed = cli("run", *words)
    assert code.startswith("Error: ")
    assert message in code
    assert "\n" not in code
    assert not printed


@pytest.mark.parametrize(
    ("words", "rows", "message"),
    [
        (["out"], "x0\n1\n", "with --site"),
        (["out", "--site", "s9"], "x0\n1\n", "no model for the site 's9'"),
        (["out"], "x0,site\n1,s9\n", "no model for the site 's9'"),
        (["out"], "x1,site\n1,s00\n", "no column 'x0'"),
        (["out"], "x0,site\none,s00\n", "line 2, column 'x0'"),
        (["elsewhere"], "x0\n1\n", "has no result.json"),
    ],
)
def test_predict_explains_bad_input(cli, frame, words, rows, message):
    cli("run", *OWN, "strategy=local", "out=out")
    Path("new.csv").write_text(rows)
    code, printed = cli("predict", words[0], "new.csv", *words[1:])
    assert message in code
    assert not printed


def test_predicted_text_stays_text(cli):
    frame = pd.DataFrame({"x0": [-1, 1] * 10, "y": ["-", "=cmd()"] * 10, "site": "[red]a"})
    as_file(frame)
    assert "'[red]a'" in cli("run", *OWN, "out=out")[1]
    Path("new.csv").write_bytes(b'x0,prediction\n-1,@me\n+1,"a\rb"\n')
    _, printed = cli("predict", "out", "new.csv")
    rows = list(csv.reader(io.StringIO(printed, newline="")))
    assert rows[0][3:] == ["probability_-", "probability_=cmd()"]
    assert [row[:3] for row in rows] == [
        ["x0", "previous_prediction", "prediction"],
        ["-1", "'@me", "-"],
        ["+1", "a\rb", "'=cmd()"],
    ]


def test_no_rows_get_no_predictions(cli, frame):
    cli("run", *OWN, "out=out")
    Path("new.csv").write_text("x0,site\n")
    assert cli("predict", "out", "new.csv") == (0, "x0,site,prediction\n")
    assert cli("predict", "out", "new.csv", "--site", "s00") == (0, "x0,site,prediction\n")


def test_python_gives_what_the_command_gives(cli, frame, capsys):
    cli("run", *OWN, "strategy=gtv", "out=typed")
    data = {"path": Path("sites.csv"), "site_column": "site", "target": "y"}
    called = fedkin.run(strategy="gtv", data=data, quiet=True)
    assert capsys.readouterr() == ("", "")
    assert called.path.parent == Path.cwd() / "runs"
    assert called.result["sites"] == fedkin.load("typed").result["sites"]


def test_a_second_run_sees_a_changed_file(frame):
    before = fedkin.run(as_file(frame), quiet=True).predict(frame)
    after = fedkin.run(as_file(frame.assign(y=frame["y"] + 50)), quiet=True).predict(frame)
    np.testing.assert_allclose(after, before + 50)


def test_the_mlp_is_a_torch_module_and_reads_scikit_learns_digits():
    saved = fedkin.run({"data.sites": 4, "data.rows": 200}, rounds=5, quiet=True)
    digits = load_digits(as_frame=True)
    predicted = saved.predict(digits.data, site="site-0-rot0").astype(int)
    logits = saved.module("site-0-rot0")(torch.tensor(saved.encode(digits.data)))
    np.testing.assert_array_equal(logits.argmax(1), predicted)
    assert np.mean(predicted == digits.target) > 0.8


@pytest.mark.parametrize(
    "name", ["model.json", "weights.safetensors", "result.json", "history.csv"]
)
def test_a_damaged_run_is_explained(frame, name):
    path = fedkin.run(as_file(frame), quiet=True).path
    (path / name).write_bytes((path / name).read_bytes()[:40])
    with pytest.raises(fedkin.FedkinError, match="damaged"):
        fedkin.load(path)


def test_an_edited_or_missing_history_is_refused(frame):
    history = fedkin.run(as_file(frame), quiet=True, report=False).path / "history.csv"
    history.write_bytes(history.read_bytes().replace(b"1", b"7"))
    with pytest.raises(fedkin.FedkinError, match=r"history\.csv is damaged"):
        fedkin.load(history.parent)
    history.unlink()
    with pytest.raises(fedkin.FedkinError, match=r"history\.csv is damaged or missing"):
        fedkin.load(history.parent)


@pytest.mark.slow
def test_heavy_libraries_load_only_where_they_are_used(frame):
    script = (
        "import sys, fedkin.cli; assert 'numpy' not in sys.modules;"
        "fedkin.run(data={'path': 'sites.csv', 'site-column': 'site', 'target': 'y'});"
        "print(sorted({'pandas', 'ray', 'sklearn', 'torch'} & set(sys.modules)))"
    )
    assert command(sys.executable, "-c", script).stdout == "[]\n"


def test_a_module_that_hides_ours_in_a_checkout_is_named():
    Path("data.py").touch()
    ran = command(sys.executable, "-c", "import fedkin; fedkin.run")
    assert f"{Path.cwd() / 'data.py'} hides fedkin's own package" in ran.stderr
