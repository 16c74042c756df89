"""The groups that IFCA and its rivals find, and what they say about them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from fedkin.checks.case import weights_of
from fedkin.checks.grids import FaultyGrid, silence

from support import as_file, regressions


def mixture(k, sites, rows=40, inputs=6, seed=0):
    truth = np.random.default_rng([seed, k]).normal(size=(k, inputs + 1))
    groups = [site % k for site in range(sites)]
    return as_file(regressions(truth[groups], rows, noise=0.3, seed=seed)), groups


def by_shares(shares):
    rng = np.random.default_rng(0)
    y = (rng.random((len(shares), 100)) < np.array(shares)[:, None]).ravel()
    frame = pd.DataFrame(rng.normal(size=(len(y), 3)) + 0.5 * y[:, None]).add_prefix("x")
    return as_file(
        frame.assign(y=y, site=np.repeat([f"s{n:02d}" for n in range(len(shares))], 100))
    )


def ari(saved):
    planted = ["".join(name.split("-")[2:]) for name in saved.groups]
    return adjusted_rand_score(planted, list(saved.groups.values()))


@pytest.mark.parametrize(("k", "sites"), [(1, 40), (2, 4), (3, 40), (20, 80)])
def test_it_counts_the_regressions_in_a_short_search(run, k, sites):
    settings, groups = mixture(k, sites)
    saved = run(settings, rounds=3)
    details = saved.result["details"]
    assert (list(saved.groups.values()), details["clusters"]) == (groups, k)
    assert not saved.result["warnings"]
    assert saved.result["exchanges"] - saved.result["rounds"] - 3 <= 15
    assert [row["p"] < 0.05 for row in details["evidence"]] == [
        row["models"] == k for row in details["evidence"]
    ]
    assert f"Chosen: {k} cluster" in saved.summary()
    if k > 1:
        for site in saved.result["sites"].values():
            best, second = np.argsort(site["losses"])[:2]
            assert (site["group"], site["runner_up"]) == (best, second)
            assert site["clarity"] == pytest.approx(
                1 - site["losses"][best] / site["losses"][second]
            )


def test_a_crowded_search_begins_again_with_more_models(run):
    settings, groups = mixture(36, 72, rows=60, inputs=12)
    assert list(run(settings, {"train.lr": 0.2}, rounds=2).groups.values()) == groups


@pytest.mark.grid
@pytest.mark.parametrize(
    "data",
    [
        {"partition": "swap"},
        {"partition": "rotate", "groups": "26,8,3,3"},
        {"partition": "rotate", "skew": 0.5},
        {"partition": "dirichlet", "sites": 28},
    ],
    ids=str,
)
def test_a_network_finds_the_groups_of_the_digits(run, data):
    sites = {"data.sites": 28} if data["partition"] == "swap" else {}
    assert ari(run({"data": data, "model.hidden": 32}, sites, rounds=2)) > 0.9


@pytest.mark.long
def test_the_demo_finds_the_rotations_and_beats_its_baselines(run):
    saved = run({"baselines": "local,fedavg", "rounds": 10, "seed": 7})
    assert ari(saved) == 1
    for baseline in saved.result["baselines"].values():
        assert saved.result["test"]["accuracy"] > baseline["test"]["accuracy"] + 0.05


@pytest.mark.slow
def test_it_finds_the_rotations_of_mnist(run, real_data):
    saved = run({"data": {"name": "mnist", "home": real_data, "sites": 16, "rows": 100}}, rounds=2)
    assert list(saved.groups.values()) == [0, 1, 2, 3] * 4


@pytest.mark.parametrize("start", ["sketch", "random"])
def test_with_too_large_a_k_the_surplus_is_dropped_and_reported(run, start):
    settings, groups = mixture(2, 20)
    saved = run(settings, {"ifca.clusters": 6, "ifca.start": start}, rounds=10)
    assert list(saved.groups.values()) == groups
    assert "use 2 of the 6 models" in saved.result["warnings"][0]
    assert any(model["sites"] for model in saved.result["details"]["dropped"])  # a duplicate
    kept = run(settings, {"ifca.clusters": 6, "ifca.start": start, "ifca.prune": False}, rounds=10)
    assert kept.result["details"]["clusters"] > 2


def test_with_too_small_a_k_it_says_so_and_still_beats_fedavg(run):
    settings, groups = mixture(4, 24)
    saved = run(settings, {"ifca.clusters": 2}, baselines="fedavg")
    assert len(set(zip(groups, saved.groups.values(), strict=True))) == 4  # no group is cut
    assert saved.result["test"]["mse"] < 0.8 * saved.result["baselines"]["fedavg"]["test"]["mse"]
    assert "need for more models than ifca.clusters=2" in saved.result["warnings"][0]


def test_sites_that_vary_smoothly_make_weak_groups(run):
    saved = run(as_file(regressions(np.linspace([-2, 1, 0], [2, -1, 1], 40), 60, noise=0.3)))
    assert saved.result["details"]["weak"]
    assert "groups are weak" in saved.summary()


def test_a_lone_site_gets_its_own_model(run):
    weights = np.ones((90, 6))
    weights[17, :2] = -1
    saved = run(as_file(regressions(weights, rows=60, noise=0.3)), {"train.lr": 0.1}, rounds=2)
    assert [site for site, group in saved.groups.items() if group] == ["s17"]


def test_sites_of_one_class_each_make_two_groups(run):
    assert list(run(by_shares([0, 1] * 12), rounds=2).groups.values()) == [0, 1] * 12


def test_tiny_sites_do_not_make_clear_groups_weak(run):
    for seed in range(4):
        frame = regressions([[2, -1, 0]] * 4 + [[-2, 1, 1]] * 4, [3, 200, 6, 100] * 2, seed=seed)
        assert not run(as_file(frame), rounds=3).result["details"]["weak"]


@pytest.mark.parametrize("row", range(40, 45))
def test_a_wild_target_value_is_pointed_out(run, row):
    frame = regressions([[1, 2]] * 6, rows=10)
    frame.loc[row, "y"] = 9999
    warnings = run(as_file(frame), {"data.test": 0}, strategy="fedavg").result["warnings"]
    assert "'y' varies more at 's04'" in " ".join(warnings)


def test_class_shares_make_groups_only_if_they_fall_into_groups(run):
    saved = run(by_shares([0.15, 0.85] * 10), rounds=5)
    assert list(saved.groups.values()) == [0, 1] * 10
    assert "Class shares then cut a group into 10 + 10 sites" in saved.summary()
    cloud = np.random.default_rng(0).beta(1, 1, 20)
    assert run(by_shares(cloud), rounds=5).result["details"]["clusters"] == 1


@pytest.mark.parametrize(("summaries", "last"), [(False, 15), (True, 2)])
def test_a_site_that_misses_the_search_still_finds_its_group(run, summaries, last):
    settings, groups = mixture(3, 12)

    def in_search(sent, reply):
        grid.missed += 1
        return silence(sent, reply) if 2 <= grid.missed <= last else reply

    grid = FaultyGrid(12, "s04", range(1, 9), in_search)
    grid.missed = 0
    assert list(run(settings, grid=grid, rounds=3, summaries=summaries).groups.values()) == groups


@pytest.mark.parametrize(
    "rival",
    [{"strategy": "oneshot"}, {"strategy": "oneshot", "ifca.clusters": 3}, {"strategy": "sattler"}],
    ids=str,
)
def test_the_rivals_find_clear_groups_and_then_fit_as_ifca_does(run, rival):
    settings, groups = mixture(3, 18, rows=80)
    saved = run(settings, rival, baselines="ifca")
    assert list(saved.groups.values()) == groups
    ifca = saved.result["baselines"]["ifca"]
    assert saved.result["test"]["mse"] == pytest.approx(ifca["test"]["mse"], rel=0.05)


def test_sattler_leaves_like_sites_together(run):
    saved = run(mixture(1, 12)[0], strategy="sattler", baselines="fedavg")
    assert saved.result["details"]["splits"] == []
    assert saved.result["test"] == saved.result["baselines"]["fedavg"]["test"]


@pytest.mark.parametrize("start", ["sketch", "random"])
def test_with_one_group_found_it_is_fedavg(run, start):
    given = {"data.partition": "iid", "data.sites": 12, "model.hidden": 16, "rounds": 8}
    ours, theirs = run(given, {"ifca.start": start}), run(given, strategy="fedavg")
    assert ours.result["details"]["clusters"] == 1
    assert ours.result["details"]["lr_evidence"] == theirs.result["details"]["lr_evidence"]
    np.testing.assert_array_equal(weights_of(ours), weights_of(theirs))
