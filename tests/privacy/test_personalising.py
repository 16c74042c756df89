"""A site refines a run's model at home."""

import io

import numpy as np
import pandas as pd
import pytest

import fedkin
from base.errors import FedkinError
from benchmarks.effects.studies import FAMILIES, study
from fedkin.checks.case import stored

from support import as_file, regressions
from wards import configs, private, wards


def rmse(saved, rows):
    return np.sqrt(np.mean((saved.predict(rows) - rows["y"]) ** 2))


def halves(weights, rows):
    """Return so many rows of each site to fit, and 200 to test."""
    frame = regressions(weights, rows=np.add(rows, 200), noise=1)
    tested = frame.groupby("site").cumcount() < 200
    return frame[~tested], frame[tested]


def test_small_sites_gain_about_what_mixed_gives_them(run):
    weights = np.random.default_rng(0).normal([1, -1, 0.5, 0, 2], [0.1] * 4 + [0.6], (30, 5))
    fitted, tested = halves(weights, 8)
    alone, mixed, pooled = (
        run(as_file(fitted), {"data.test": 0}, strategy=x) for x in ("local", "mixed", "pooled")
    )
    own = pooled.personalise("sites.csv", "own")
    assert rmse(own, tested) < min(rmse(pooled, tested), 1.08 * rmse(mixed, tested))
    assert rmse(own, tested) < 0.75 * rmse(alone, tested)


def test_a_site_that_differs_keeps_its_own_model(run):
    fitted, tested = halves([[3, 3, 0]] * 5 + [[-3, -3, 0]], 40)
    alone, pooled = (
        run(as_file(fitted), {"data.test": 0}, strategy=x) for x in ("local", "pooled")
    )
    own, odd = pooled.personalise(fitted, "own"), tested[tested["site"] == "s05"]
    assert not own.result["sites"]["s05"]["shared"]
    np.testing.assert_allclose(own.predict(odd), alone.predict(odd), rtol=0.02, atol=0.05)
    assert "whose own model is kept." in own.summary()


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["mixed", "ifca", "gtv", "local"])
@pytest.mark.parametrize("family", FAMILIES)
def test_it_follows_any_run_of_a_linear_model(run, family, strategy):
    rows = study(family, 4, True, True, 0).rows
    saved = run(as_file(rows), FAMILIES[family], {"data.person": "person"}, strategy=strategy)
    before, own = stored(saved), saved.personalise(rows, "own")
    assert (stored(saved), own.sites) == (before, saved.sites)
    loss = [*own.result["test"]][{"logistic": 2, "cox": 1}.get(family, 0)]
    assert own.result["test"][loss] < 1.05 * saved.result["test"][loss]
    assert own.result["sites"]["0"]["rows"] == saved.result["sites"]["0"]["rows"]


def test_a_wide_model_of_text_is_refined_too(run):
    rng, words = (
        np.random.default_rng(0),
        [f"w{a}{b}{c}" for a in "abcdefgh" for b in "abcdefgh" for c in "abcdefgh"],
    )
    site, topic = np.repeat(range(3), 100), rng.integers(2, size=300)
    notes = [" ".join([*rng.choice(words, 9), ("goal", "loan")[at]]) for at in topic]
    rows = pd.DataFrame({"note": notes, "y": topic ^ (site == 2), "site": site})
    saved = run(as_file(rows), {"data.text": "note", "rounds": 5}, strategy="fedavg")
    assert (
        saved.result["test"]["accuracy"]
        < 0.7
        < 0.9
        < saved.personalise(rows, "own").result["test"]["accuracy"]
    )


def test_the_command_takes_one_sites_file_and_predict_its_folder(run, cli):
    saved = run(as_file(frame := wards()), private())
    for name in "s1", "rows":
        frame[frame["site"] == "s1"].drop(columns="site").to_csv(f"{name}.csv", index=False)
    assert "--site" in cli("personalise", saved.path, "rows.csv", "--out", "none")[0]
    ways = {"a": ["s1.csv"], "b": ["rows.csv", "--site", "s1"], "c": ["sites.csv", "--site", "s1"]}
    everyone = saved.personalise("sites.csv", "all")
    for out, words in ways.items():
        assert not cli("personalise", saved.path, *words, "--out", out)[0]
        assert fedkin.load(out).sites == ["s1"]
        printed = pd.read_csv(io.StringIO(cli("predict", out, "rows.csv")[1]))
        np.testing.assert_allclose(printed["prediction"], everyone.predict("rows.csv", "s1"))
    assert "already exists" in cli("personalise", saved.path, "s1.csv", "--out", "a")[0]


def test_a_network_and_a_file_without_labels_are_refused(run):
    settings = as_file(frame := regressions([[1, 2]] * 2)) | {"strategy": "fedavg", "rounds": 1}
    with pytest.raises(FedkinError, match=r"model\.name=linear"):
        run(settings, {"model.name": "mlp"}).personalise(frame, "own")
    with pytest.raises(FedkinError, match=r"Site 's00'.*no column 'y'"):
        run(settings).personalise(frame.drop(columns="y"), "own")
    with pytest.raises(FedkinError, match=r"No row to fit at 's00', 's01' has a value of 'y'"):
        run(settings).personalise(frame.assign(y=np.nan), "own")


def test_a_site_may_lack_the_column_that_it_lacked_in_the_run(run):
    configs(frame := wards())
    frame[frame["site"] == "s0"].drop(columns=["site", "kind"]).to_csv("sites/s0.csv", index=False)
    saved = run(private(), {"data.path": "sites"})
    assert np.isfinite(saved.personalise("sites/s0.csv", "own").predict("sites/s0.csv")).all()
    with pytest.raises(FedkinError, match="sites is a folder"):
        saved.personalise("sites", "all")


@pytest.mark.parametrize("column", ["y", "x0"])
def test_a_huge_value_is_refused_with_its_line(run, column):
    rows = regressions([[1, -1, 0]] * 2, rows=20)
    saved = run(as_file(rows), strategy="pooled")
    rows.loc[2, column] = 1e200
    with pytest.raises(FedkinError, match=rf"'s00'.*line 3, column '{column}'.*too large"):
        saved.personalise(rows, "own")


def test_weights_that_leave_no_model_are_explained(run):
    rows = regressions([[1, -1, 0]] * 2, rows=20).assign(w=1.0)
    saved = run(as_file(rows), {"data.weight": "w"}, strategy="pooled")
    rows.loc[2, "w"] = 1e99
    with pytest.raises(FedkinError, match=r"'s00'.*Look for huge values"):
        saved.personalise(rows, "own")
