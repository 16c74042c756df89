"""A user's strategy, the common checks as the user meets them, and a ServerApp of their own."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fedkin
from fedkin.checks import suite
from fedkin.checks.case import Case, weights_of
from fedkin.checks.grids import StoppedError, StoppingGrid
from fedkin.runtimes.embedded import EmbeddedGrid

from support import RAW, ROOT, as_file, command, regressions

EXAMPLE = (ROOT / "plugins/median.py").read_text()


def edited(old="", new=""):
    assert old in EXAMPLE
    Path("mine.py").write_text(EXAMPLE.replace(old, new, 1))
    return "mine.py:Median"


def test_the_example_resists_a_wild_site_and_can_be_a_baseline(run):
    settings = as_file(regressions([[2, 4], [2, 4], [90, 3]], noise=0)) | RAW
    saved = run(settings, strategy=edited(), baselines="local")
    np.testing.assert_allclose(weights_of(saved), [[2, 4]] * 3, atol=0.02)
    assert saved.result["strategy"] == saved.result["comparison"]["strategy"] == "median"
    beside = run(settings, strategy="fedavg", baselines="mine.py:Median")
    assert beside.result["baselines"]["median"]["train"] == saved.result["train"]
    Path("mine.py").unlink()
    assert fedkin.load(saved.path).predict({"x0": [1]}) == pytest.approx([6], abs=0.05)


@pytest.mark.long
def test_the_example_passes_the_checks(cli):
    assert cli("check", edited()) == (0, "")


@pytest.mark.grid
@pytest.mark.parametrize(
    ("old", "new", "check"),
    [
        ("axis=0)", "axis=0) + np.random.default_rng().normal()", suite.same_seed_same_result),
        (
            'given["round"])',
            'given["round"]) + site.table.numbers("x0").mean()',
            suite.test_rows_change_no_model,
        ),
        (
            "axis=0)",
            "axis=0) + vars(self).setdefault('r', state.round)",
            suite.resumes_after_any_exchange,
        ),
    ],
)
def test_a_check_catches_its_fault(tmp_path, old, new, check):
    assert list(check(Case(tmp_path, {"strategy": edited(old, new), "task": "regression"})))


@pytest.mark.long
def test_an_error_in_a_check_is_reported_under_its_name():
    faulty = edited("models = ", "models = replies.own['weights'][5] + 0 * ")
    with pytest.raises(fedkin.FedkinError, match="a site may miss rounds: Index"):
        fedkin.check(faulty, task="regression", rounds=2, quiet=True)


@pytest.mark.parametrize(
    ("old", "new", "name", "message"),
    [
        ("", "", "mine.py:Medain", "Did you mean 'Median'"),
        ("", "", "mine.py:Rounds", "Derive it from fedkin.Method"),
        ("", "", "other.py:Median", "strategy names the file other.py"),
        ("import numpy", "import nmupy", "mine.py:Median", "line 6.*nmupy"),
        ("(Method):", "(Method):\n    name = 'gtv'", "mine.py:Median", "as one of ours is"),
    ],
)
def test_a_strategy_that_cannot_be_used_is_explained(run, old, new, name, message):
    edited(old, new)
    with pytest.raises(fedkin.FedkinError, match=message):
        run(strategy=name)


def test_a_strategy_with_nothing_for_held_out_sites_says_so(run):
    class Apart(fedkin.FineTune):
        def fit(self):
            return replace((yield from super().fit()), welcome=None)

    given = as_file(regressions([[1, 2]] * 4)) | {"data.test-sites": "s01", "rounds": 2}
    saved = run(given, strategy=Apart, baselines="local")
    assert "no model without its outcomes" in saved.summary()
    with pytest.raises(fedkin.FedkinError, match="no model for the site 's01'"):
        saved.predict({"x0": [1]}, "s01")


def test_options_reach_it_and_an_edit_stops_a_resume(run):
    name = edited("rounds_or(30)", "keywords['turns']")
    settings = as_file(regressions([[1, 2]] * 2)) | {"strategy": name, "options": "turns=3"}
    assert run(settings).result["rounds"] == 3
    with pytest.raises(StoppedError):
        run(settings, out="out", grid=StoppingGrid(3))
    edited()
    with pytest.raises(fedkin.FedkinError, match="the file of strategy=Median' changed"):
        run(settings, out="out", resume=True)


@pytest.mark.slow
def test_a_class_that_is_in_no_file_runs_and_sweeps():
    as_file(regressions([[1, 2]] * 2))
    script = EXAMPLE + (
        "data = {'path': 'sites.csv', 'site-column': 'site', 'target': 'y'}\n"
        "print(fedkin.run(data=data, strategy=Median).result['test']['rmse'])\n"
        "print(fedkin.sweep(data=data, strategy=Median, vary={'seed': [0, 1]})['rmse'][0])"
    )
    ran = command(sys.executable, "-c", script, env={"OMP_NUM_THREADS": "2"})
    alone, swept = re.findall(r"[\d.]+", ran.stdout)
    assert float(alone) == pytest.approx(float(swept))


def test_our_strategies_start_on_any_grid(run):
    settings, grid = as_file(regressions([[1, 2], [-2, 1]] * 2)), EmbeddedGrid(nodes=2)
    strategy = fedkin.IFCA(*fedkin.connect(grid, settings))
    assert strategy.start(grid).train_metrics_clientapp
    whole = fedkin.run(settings, strategy=fedkin.IFCA, runtime=grid, quiet=True)
    np.testing.assert_array_equal(
        [strategy.outcome.fit.weights[at] for at in range(4)], weights_of(whole)
    )
