import os
import signal
import subprocess
import time
from pathlib import Path

import pandas as pd
import pytest

import fedkin
from fedkin.config import parse_words
from fedkin.sweeping.grid import from_words

from support import BIN, as_file, command, regressions

OWN = ["data.path=sites.csv", "data.site-column=site", "data.target=y"]


@pytest.fixture(autouse=True)
def settings(in_scratch_folder):
    return as_file(regressions([[1, 2], [2, 1]] * 2))


def test_commas_ranges_arrays_and_repeats_vary_a_setting():
    Path("c.toml").write_text('rounds = [1, 2]\nseed = 9\nbaselines = ["local", "fedavg"]')
    words = ["seed=0..2,7", "c.toml", "data.ignore=a,b", "data.features=a,b", "data.features=a"]
    fixed, varied = from_words(parse_words(words))
    assert fixed == {"baselines": ["local", "fedavg"], "data.ignore": "a,b"}
    assert varied == {"rounds": [1, 2], "seed": [0, 1, 2, "7"], "data.features": ["a,b", "a"]}


@pytest.mark.long
def test_each_row_is_the_run_of_its_settings_and_a_sweep_can_grow(settings, run):
    vary = {"model.ridge": [0.01, 1], "seed": range(2)}
    fedkin.sweep(settings, vary=vary, strategy="fedavg", out="out", quiet=True)
    times = {path: path.stat().st_mtime_ns for path in Path("out").glob("runs/*/result.json")}
    table = fedkin.sweep(settings, vary=vary | {"seed": range(3)}, strategy="fedavg", out="out")
    assert (len(times), len(table)) == (4, 6)
    assert times == {path: path.stat().st_mtime_ns for path in times}
    for _, row in table.iterrows():
        alone = run(
            settings, {"model.ridge": row["model.ridge"]}, seed=row["seed"], strategy="fedavg"
        )
        assert row["rmse"] == pytest.approx(alone.result["test"]["rmse"])
    assert pd.read_csv("out/sweep.csv")["rmse"].tolist() == pytest.approx(table["rmse"].tolist())
    assert Path("out/sweep.png").read_bytes().startswith(b"\x89PNG")
    assert ">model.ridge</text>" in Path("out/sweep.svg").read_text("utf-8")
    assert not list(Path("out").glob("runs/*/report.html"))


@pytest.mark.slow
def test_a_killed_sweep_goes_on(settings):
    words = [BIN / "fedkin", "sweep", *OWN, "strategy=gtv,ifca", "seed=0..4", "out=out"]
    two = os.environ | {"OMP_NUM_THREADS": "2"}
    with subprocess.Popen(words, env=two, start_new_session=True) as process:
        while process.poll() is None and not list(Path("out").glob("runs/*/result.json")):
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGKILL)
    again = command(*words, env=two, check=True)
    assert "of which 10 remain" not in again.stderr
    assert "of which 0 remain" not in again.stderr
    whole = fedkin.sweep(settings, vary={"strategy": ["gtv", "ifca"], "seed": range(5)}, quiet=True)
    assert pd.read_csv("out/sweep.csv")["rmse"].tolist() == pytest.approx(whole["rmse"].tolist())


def test_one_failure_does_not_cost_the_others(cli):
    error, printed = cli("sweep", *OWN, "strategy=fedavg", "train.lr=0.1,50", "out=out")
    assert "1 of 2 runs failed" in error
    assert "diverged" in pd.read_csv("out/sweep.csv")["error"][1]
    assert printed.count("\n  0.1 ") == 1


@pytest.mark.parametrize("in_memory", [False, True])
def test_changed_data_is_run_again_and_unchanged_data_is_not(in_memory):
    def swept(frame):
        given = (
            {"sites": dict(list(frame.groupby("site")))}
            if in_memory
            else {"data.path": as_file(frame)["data.path"], "data.site-column": "site"}
        )
        return fedkin.sweep(**given, target="y", strategy="local", vary={"rounds": [2]}, out="out")

    first, other, again = (swept(regressions([[x, 1]] * 2))["run"][0] for x in (1, 2, 1))
    assert first == again != other


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "values to try"),
        (["rounds=1,x"], "rounds cannot be 'x'"),
        (["seed=0,1", "out=."], "holds no sweep"),
    ],
)
def test_a_mistake_shows_before_any_run(cli, words, message):
    assert message in cli("sweep", *OWN, *words)[0]
    assert not Path("runs").exists()
