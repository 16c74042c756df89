"""Searches on summaries, against those at the sites; and the owner's say in them."""

import numpy as np
import pandas as pd
import pytest

import fedkin
from fedkin.checks.case import weights_of
from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.engine import wire

from support import as_file, regressions

GROUPS = [[2, -1, 1, 0], [-2, 1, 1, 1]] * 5


class Listening(EmbeddedGrid):
    """A node for each site, of which the first may forbid summaries."""

    def __init__(self, sites, allowed=True):
        configs = [{"partition-id": at, "num-partitions": sites} for at in range(sites)]
        super().__init__([configs[0] | {"summaries": allowed}, *configs[1:]])
        self.steps, self.fields = [], set()

    def answer(self, sent):
        reply = super().answer(sent)
        if self._configs[sent.metadata.dst_node_id]["partition-id"] == 0:
            self.steps.append(str(wire.read_header(sent.content)))
            self.fields |= {
                x.rpartition("/")[2] for y in reply.content.array_records.values() for x in y
            }
        return reply


@pytest.mark.parametrize(
    ("strategy", "step"), [("ifca", "averaging.train_models"), ("gtv", "gtv.solve")]
)
def test_the_search_finds_the_same_sooner_and_the_sites_still_take_the_steps(run, strategy, step):
    settings, grid = as_file(regressions(GROUPS, rows=40, noise=0.3)), Listening(10)
    quick = run(settings, strategy=strategy, grid=grid)
    slow = run(settings, strategy=strategy, summaries=False)
    assert quick.groups == slow.groups == {f"s{at:02d}": at % 2 for at in range(10)}
    np.testing.assert_allclose(weights_of(quick), weights_of(slow), atol=0.02)
    searching = [
        (~x.history["phase"].isin(["train", "try learning rates"])).sum() for x in (quick, slow)
    ]
    assert searching[0] <= 6 < searching[1]
    assert sum("summaries.summarise" in header for header in grid.steps) == 1
    assert any(step in header for header in grid.steps)


@pytest.mark.parametrize("strategy", ["pooled", "mixed", "local"])
def test_a_candidates_loss_is_that_of_a_run_tested_on_the_validation_rows(run, strategy):
    frame = regressions(GROUPS[:4], rows=30, noise=1)
    frame["use"] = np.resize(["train", "test", "train", "validation", "train"], len(frame))
    settings = as_file(frame) | {"data.split-column": "use", "data.standardize": False}
    evidence = run(settings, strategy="auto").result["auto"]["evidence"]
    row = next(row for row in evidence if row["strategy"] == strategy)
    as_file(frame[frame["use"] != "test"].replace({"use": {"validation": "test"}}))
    alone = run(settings, row["settings"], strategy=strategy)
    assert row["validation_loss"] == pytest.approx(alone.result["test"]["mse"] ** 0.5, rel=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("classes", [False, True])
def test_compare_fits_all_side_by_side_within_thirty_exchanges(classes):
    frame = regressions(GROUPS[:6], rows=150, noise=0.5)
    frame["y"] += 2 * (frame["x0"] * frame["x1"] > 0)
    saved = fedkin.compare(
        as_file(frame.assign(y=frame["y"] > 1) if classes else frame), quiet=True
    )
    fits = saved.result["baselines"]
    assert [*fits] == ["mixed", "pooled", "fedavg", "ifca", "finetune", "gtv", "local"]
    assert saved.result["exchanges"] <= 30
    assert all(fit["converged"] for fit in fits.values())
    assert fits["gtv"]["bytes"]["up"] > 0
    assert "Convergence of fedavg" in saved.report().read_text("utf-8")


@pytest.mark.grid
@pytest.mark.parametrize(
    ("limit", "path"),
    [
        ("model.MOST_PLAIN", "compared on summaries"),
        ("path.MOST_NUMBERS", "too many for summaries"),
    ],
)
def test_a_wide_table_keeps_mixed_and_pooled_and_says_its_path(monkeypatch, limit, path):
    monkeypatch.setattr(f"strategies.linear.{limit}", 2)
    settings = as_file(regressions(GROUPS[:3], rows=400)) | {"model.ridge": 0.01, "rounds": 3}
    saved = fedkin.compare(settings | {"report": False}, quiet=True)
    assert {"mixed", "pooled"} <= {x["strategy"] for x in saved.result["auto"]["evidence"]}
    assert {"mixed", "pooled"} <= saved.result["baselines"].keys()
    assert path in (saved.path / "run.log").read_text("utf-8")


@pytest.mark.long
def test_a_strategy_that_is_behind_gets_only_one_ridge(run):
    def tries(weights):
        saved = run(as_file(regressions(weights, noise=0.5)), strategy="auto")
        return sum(x["strategy"] == "ifca" for x in saved.result["auto"]["evidence"])

    smooth = np.random.default_rng(0).normal(size=np.shape(GROUPS[:8]))
    assert (tries(smooth), tries(GROUPS[:8] + GROUPS[-8:])) == (1, 3)


@pytest.mark.long
def test_held_out_sites_are_scored_as_in_a_run_of_each_strategy(run):
    settings = as_file(regressions(GROUPS, rows=15)) | {"data.test-sites": 0.2, "model.ridge": 0.01}
    fits = fedkin.compare(settings, quiet=True).result["baselines"]
    for name in "pooled", "mixed", "local":
        alone = run(settings, strategy=name).result["test_held_out"]
        assert fits[name]["test_held_out"] == pytest.approx(alone)


@pytest.mark.grid
@pytest.mark.parametrize(
    "strategy", ["pooled", "mixed", "ifca", "gtv", pytest.param("auto", marks=pytest.mark.slow)]
)
def test_an_owner_can_forbid_summaries(run, strategy):
    settings = as_file(regressions(GROUPS[:3], rows=100)) | {"model.ridge": 0.01, "rounds": 12}
    grid = Listening(3, allowed=False)
    saved = run(settings, strategy=strategy, grid=grid)
    assert not grid.fields & {"hessian", "total_hessian", "histograms"}
    assert "'s00' forbid summaries, so the run takes the slower path" in saved.summary()
    slow = run(settings, strategy=strategy, summaries=False)
    np.testing.assert_allclose(weights_of(saved), weights_of(slow), atol=1e-6)


def test_a_node_refuses_a_hessian_whatever_the_server_does(run):
    settings = as_file(regressions(GROUPS[:3])) | {"gtv.solver": "newton", "gtv.alpha": 1}
    with pytest.raises(fedkin.FedkinError, match="forbids summaries"):
        run(settings, strategy="gtv", grid=Listening(3, allowed=False))


def test_rules_grow_without_a_site_that_forbids_histograms(run):
    frame = regressions([[0, 0]] * 3, rows=200)
    settings = as_file(frame.assign(y=frame["y"] + (frame["x0"] > 0.5))) | {"model.name": "trees"}
    saved = run(settings, strategy="pooled", grid=(grid := Listening(3, allowed=False)))
    assert not grid.fields & {"hessian", "total_hessian", "histograms"}
    assert saved.result["sites"]["s00"]["test"]["r2"] > 0.8
    with pytest.raises(fedkin.FedkinError, match="needs histograms"):
        run(settings, strategy="pooled", summaries=False)


@pytest.mark.long
def test_compare_expects_as_many_rare_events_as_there_are():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=40_000), "site": np.arange(40_000) % 4})
    frame["y"] = rng.random(len(frame)) < 1 / (1 + np.exp(7 - 1.5 * frame["a"]))
    frame["use"] = np.where(np.arange(len(frame)) % 5, "train", "test")
    saved = fedkin.compare(as_file(frame), {"data.split-column": "use"}, quiet=True)
    fitted = frame[frame["use"] == "train"]
    assert saved.probabilities(fitted).iloc[:, 1].sum() == pytest.approx(
        fitted["y"].sum(), rel=0.02
    )
