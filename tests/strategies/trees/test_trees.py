"""`model.name=trees`: its splits, its rules in words, and the strategies on top of it."""

import operator
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeRegressor

import fedkin
from data.schema.rules import Condition, holding, in_words
from fedkin.checks.case import weights_of
from fedkin.runtimes.embedded import EmbeddedGrid
from server_app.run_folder.stored import Stored
from strategies.trees import maths
from strategies.trees.site import _merged

from support import as_file

TREES = {"model.name": "trees"}
SIGNS = {">": operator.gt, "≤": operator.le, "is": operator.eq, "is not": operator.ne}


def wards(rows=1200, sites=4, seed=0):
    """The target is a step in age at one ward, and one in time, beside a level for each site."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(20, 70, rows),
            "dose": rng.lognormal(size=rows).round(2),
            "ward": rng.choice(["<b>A", "B", "C"], rows),
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(60, size=rows), "D"),
            "site": rng.integers(sites, size=rows),
        }
    )
    steps = 30 * ((frame["age"] > 50) & (frame["ward"] == "<b>A")) + 10 * (
        frame["seen"] > "2024-02-10"
    )
    return frame.assign(y=steps + frame["site"] / 4 + rng.normal(size=rows))


@given(st.integers(0, 999))
def test_a_rule_holds_where_all_its_conditions_do(seed):
    rng = np.random.default_rng(seed)
    x, sizes = rng.integers(4, size=(20, 3)).astype(float), rng.integers(4, size=5)
    rules = [tuple(Condition(*rng.integers([3, 4, 2]).tolist()) for _ in range(n)) for n in sizes]
    expected = [
        [all((row[i] > cut) == up for i, cut, up, _ in rule) for row in x] for rule in rules
    ]
    assert holding(rules, x).tolist() == expected


@given(st.integers(0, 999))
def test_the_best_split_is_that_of_scikit_learns_stump(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(8, size=(200, 3)), rng.normal(size=200)
    figures = np.ones(200), -2 * y, np.full(200, 2.0)
    histograms = np.array([[np.bincount(column, f, 8) for column in x.T] for f in figures])
    bins = maths.Bins.of([np.arange(7) + 0.5] * 3)
    ((found,), *_) = maths.best_splits(histograms.reshape(3, -1).T[None], bins, [()], 1e-9, [])
    tree = DecisionTreeRegressor(max_depth=1, min_samples_leaf=10).fit(x, y).tree_
    assert found[:2] == (tree.feature[0], tree.threshold[0])


@given(st.integers(0, 999), st.integers(2, 6))
def test_under_a_minimum_no_cell_has_few_rows_and_no_row_is_lost(seed, least):
    rng = np.random.default_rng(seed)
    counts = rng.poisson([0.05, 0.3, 1, 9], size=(12, 4))
    histograms = np.array([counts, counts * rng.normal(size=counts.shape)])
    merged, enough = _merged(histograms, least), counts.sum(axis=0) >= least
    assert ((merged[0] == 0) | (merged[0] >= least)).all()
    assert not merged[1][merged[0] == 0].any()
    np.testing.assert_allclose(merged.sum(axis=1), histograms.sum(axis=1) * enough, atol=1e-9)
    if (counts[:, 3] >= least).all():
        np.testing.assert_array_equal(merged[..., 3], histograms[..., 3])


def test_the_rules_say_in_the_users_units_what_the_model_computes(run):
    saved = run(as_file(frame := wards()), TREES, strategy="mixed")
    schema, texts = Stored(saved.path).schema, [x["rule"] for x in saved.result["rules"]]
    written = in_words(schema.rules, schema.features)
    for text, column in zip(written, saved.encode(frame).T[schema.plain :], strict=True):
        holds = np.ones(len(frame), bool)
        for name, sign, value in re.findall(r"(\w+) (is not|is|>|≤) (.+?)(?: and |$)", text):
            holds &= SIGNS[sign](frame[name], float(value) if name in ("age", "dose") else value)
        assert (holds == column).all(), text
    assert set(texts[0].split(" and ")) == {"age > 50.5", "ward is <b>A"}
    assert saved.result["rules"][0]["adds"]["y"] > 10
    assert "ward is &lt;b&gt;A" in saved.report().read_text("utf-8")
    assert saved.result["test"]["rmse"] < 2.5


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["pooled", "local", "fedavg", "ifca", "gtv", "mixed"])
def test_any_strategy_works_on_rules_and_so_does_all_that_a_run_offers(run, strategy):
    frame, new = wards(600, 3), wards(40, seed=1).drop(columns="site")
    saved = run(as_file(frame), TREES, strategy=strategy)
    linear = run(as_file(frame), {"model.name": "linear"}, strategy=strategy)
    assert (saved.result["model"]["name"], linear.result["rules"]) == ("trees", [])
    assert saved.result["test"]["mse"] < 0.5 * linear.result["test"]["mse"]
    own, predicted = saved.parameters("1"), saved.predict(new, "1")
    outputs = saved.encode(new) @ own["0.weight"][0] + own["0.bias"]
    assert np.corrcoef(outputs, predicted)[0, 1] == pytest.approx(1)
    np.testing.assert_array_equal(saved.export("1").predict(new), predicted)
    if strategy != "local":
        saved.join(new, "new")
        assert np.corrcoef(saved.predict(new, "new"), new["y"])[0, 1] > 0.9


@pytest.mark.long
def test_the_module_takes_the_encoded_rows(run):
    import torch

    frame = wards(600).assign(y=lambda x: np.searchsorted([5, 20], x["y"]))
    saved = run(as_file(frame), TREES, strategy="pooled")
    logits = saved.module("0")(torch.tensor(saved.encode(frame)))
    np.testing.assert_allclose(
        logits.softmax(1).detach(), saved.probabilities(frame, "0"), atol=1e-9
    )
    assert saved.result["test"]["accuracy"] > 0.95
    assert saved.result["rules"][0]["adds"].keys() == {"0", "1", "2"}


@pytest.mark.long
def test_auto_takes_rules_only_where_they_help_and_no_model_is_named(run):
    frame = wards()
    assert run(as_file(frame), strategy="auto").result["model"]["name"] == "blend"
    named = run(as_file(frame), {"model.name": "linear"}, strategy="auto")
    assert "blend" not in str(named.result["auto"])
    straight = frame.assign(y=frame["age"] + np.random.default_rng(1).normal(0, 9, len(frame)))
    assert run(as_file(straight), strategy="auto").result["model"]["name"] == "linear"


@pytest.mark.long
def test_test_rows_and_dealing_change_no_rule(run):
    frame = wards().assign(use=np.resize(["train", "train", "train", "test"], 1200))
    settings, test = as_file(frame) | {"data.split-column": "use"}, frame["use"] == "test"
    first = run(settings, strategy="auto")
    as_file(frame.assign(y=frame["y"].mask(test, 99), dose=frame["dose"].mask(test, 1e4)))
    second = run(settings, strategy="auto", grid=EmbeddedGrid(3))
    assert Stored(first.path).schema.rules == Stored(second.path).schema.rules != ()
    np.testing.assert_allclose(weights_of(first), weights_of(second), atol=1e-6)


@pytest.mark.long
def test_what_a_node_sends_rests_on_its_minimum_of_rows(run):
    counts = []

    class Counting(EmbeddedGrid):
        def answer(self, sent):
            reply = super().answer(sent)
            sums = reply.content.array_records.get("sums", {})
            for name, array in ((name, x.numpy()) for name, x in sums.items()):
                if name.endswith("histograms"):
                    counts.append(array[..., 0].ravel())
                elif name == "0/total_hessian":  # after the 6 plain inputs, twice the rules' rows
                    counts.append(np.linalg.diagonal(array)[:, 6:].ravel() / 2)
            return reply

    nodes = [{"partition-id": at, "num-partitions": 4, "min-rows": 5} for at in range(4)]
    settings = TREES | {"federation.rows-per-input": 0}
    saved = run(as_file(wards()), settings, strategy="pooled", grid=Counting(nodes))
    assert len(counts) > 20
    assert min(x[x > 0].min(initial=np.inf) for x in counts) == pytest.approx(5)
    assert saved.result["test"]["r2"] > 0.9


def test_too_many_columns_are_refused_with_a_remedy(run):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 410))).add_prefix("x")
    with pytest.raises(fedkin.FedkinError, match=r"at most 400 weights.*model\.name=linear"):
        run(as_file(frame.assign(y=frame["x0"], site="a")), TREES, strategy="fedavg")
