import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from support import RAW, as_file, designs, regressions, weights_of

TRUTH = np.array([[2.0, -1, 0], [-2, 1, 1], [0, 3, -1]])
GROUPS = [0, 1, 1, 2, 0, 0, 2, 0]
ROWS = [10, 40, 25, 12, 30, 8, 50, 20]


@pytest.mark.parametrize(
    "model", [{"model.name": "linear"}, {"model.name": "mlp", "train.batch": 4}]
)
def test_one_cluster_is_fedavg(run, model):
    settings = as_file(regressions(TRUTH[GROUPS], ROWS)) | model | {"rounds": 5}
    ifca = run(settings, {"ifca.clusters": 1}, strategy="ifca")
    np.testing.assert_array_equal(weights_of(ifca), weights_of(run(settings, strategy="fedavg")))


def test_each_group_gets_the_least_squares_fit_of_its_pooled_rows(run):
    frame = regressions(TRUTH[GROUPS], ROWS, noise=0.5)
    steps = {"train.steps": 1, "train.lr": 0.2, "rounds": 200, "model.ridge": 0}
    saved = run(as_file(frame), RAW, steps, {"ifca.clusters": 3})
    assert list(saved.groups.values()) == GROUPS
    assert saved.result["converged"]
    for group, weights in zip(GROUPS, weights_of(saved), strict=True):
        members = [site for site, g in zip(designs(frame), GROUPS, strict=True) if g == group]
        x, y = (np.concatenate(parts) for parts in zip(*members, strict=True))
        np.testing.assert_allclose(weights, np.linalg.lstsq(x, y)[0], atol=1e-5)


def test_from_a_random_start_sites_end_with_the_model_of_lowest_loss(run):
    frame = regressions(TRUTH[GROUPS], ROWS)
    saved = run(as_file(frame), RAW, {"ifca.clusters": 3, "ifca.start": "random"})
    models = weights_of(saved)
    assert len(set(saved.groups.values())) > 1
    for (x, y), own in zip(designs(frame), models, strict=True):
        assert np.sum((x @ own - y) ** 2) == min(np.sum((x @ other - y) ** 2) for other in models)


def test_models_that_no_site_uses_are_left_out(run):
    frame = regressions(TRUTH[:2], rows=30)
    result = run(as_file(frame), {"ifca.clusters": 5}).result
    assert result["details"]["clusters"] == 2
    assert "use 2 of the 5 models" in result["warnings"][0]


def test_the_demo_finds_the_rotations_and_beats_its_baselines(run):
    saved = run({"baselines": "local,fedavg", "rounds": 10, "seed": 7})
    rotations = [name.split("-")[-1] for name in saved.groups]
    assert adjusted_rand_score(rotations, list(saved.groups.values())) == 1
    for baseline in saved.result["baselines"].values():
        assert saved.result["test"]["accuracy"] > baseline["test"]["accuracy"] + 0.05


def test_it_finds_the_rotations_of_mnist(run, real_data):
    saved = run({"data": {"name": "mnist", "home": real_data, "sites": 16, "rows": 100}}, rounds=2)
    assert list(saved.groups.values()) == [0, 1, 2, 3] * 4
