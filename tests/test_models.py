import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import metrics

from data.sites import Rows
from data.targets import Classes, Clusters, Quantity
from models.cluster_map import ClusterMap
from models.dense import MLP
from models.lifts import Identity
from models.linear import Linear
from models.scores import score

from autograd_reference import flat, sample, torch_objective

seeds = st.integers(0, 2**32 - 1)
class_counts = st.sampled_from([0, 2, 5])
layouts = st.sampled_from([np.asarray, sparse.csr_array])


@given(seeds, class_counts, st.booleans(), layouts)
def test_objective_and_gradient_match_autograd(seed, classes, hidden, layout):
    rng = np.random.default_rng(seed)
    shape = {"inputs": 4, "classes": classes, "ridge": 0.05}
    model = MLP(**shape, hidden=6) if hidden else Linear(**shape)
    weights, (x, y) = rng.normal(size=model.size), sample(rng, classes)
    module = model.module(weights)
    expected = torch_objective(model, module, x, y)
    expected.backward()

    value, gradient = model.objective(weights, Rows(layout(x), y))
    assert value == pytest.approx(expected.item())
    np.testing.assert_allclose(gradient, flat(p.grad for p in module.parameters()), atol=1e-10)


@given(seeds, class_counts, st.sampled_from([0, 3, 30]), st.sampled_from([4, 600]), layouts)
def test_the_prox_has_no_slope(seed, classes, rows, inputs, layout):
    rng = np.random.default_rng(seed)
    model, (x, y) = (
        Linear(inputs=inputs, classes=classes, ridge=0.01),
        sample(rng, classes, rows, inputs),
    )
    centre, site = rng.normal(size=model.size), Rows(layout(x), y)
    weights = model.prox(site, centre, 0.7, np.zeros(model.size))
    np.testing.assert_allclose(
        model.objective(weights, site)[1], 0.7 * (centre - weights), atol=1e-4
    )


@given(seeds, st.sampled_from([0, 2]), st.sampled_from([2, 20]))
def test_curvature_matches_autograds_hessian(seed, classes, rows):
    model = Linear(inputs=4, classes=classes, ridge=0.05)
    x, y = sample(np.random.default_rng(seed), classes, rows)
    module = model.module(np.zeros(5))
    parameters = list(module.parameters())
    slopes = torch.autograd.grad(
        torch_objective(model, module, x, y), parameters, create_graph=True
    )
    hessian = [
        flat(torch.autograd.grad(slope, parameters, retain_graph=True))
        for slope in torch.cat([slope.ravel() for slope in slopes])
    ]
    values = np.linalg.eigvalsh(hessian)
    floor = 0.1 if classes else values[0]
    assert model.curvature(Rows(x, y)) == pytest.approx(
        [values[0], values.mean(), values[-1], floor]
    )


def test_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    model, rows = Linear(inputs=4, classes=0, ridge=0), Rows(*sample(rng, 0, rows=30))
    weights = rng.normal(size=5)
    true, predicted = 3 * rows.y + 7, 3 * (rows.x @ weights[:4] + weights[4]) + 7
    assert score(model, weights, Quantity(name="y", shift=7, scale=3), rows, rows) == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(true, predicted),
            "mse": metrics.mean_squared_error(true, predicted),
            "r2": metrics.r2_score(true, predicted),
        }
    )

    model, rows = Linear(inputs=4, classes=3, ridge=0), Rows(*sample(rng, 3, rows=30))
    weights = rng.normal(size=15)
    chances = model.module(weights)(torch.tensor(rows.x)).softmax(1).detach().numpy()
    assert score(
        model, weights, Classes(name="y", labels=list("abc")), rows, rows
    ) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(rows.y, chances.argmax(1)),
            "log_loss": metrics.log_loss(rows.y, chances),
        }
    )


def test_held_out_clusters_keep_the_training_rows_matching():
    model = ClusterMap(inputs=2, clusters=2, lift=Identity(width=2))
    weights = model.pack({"centre": np.zeros(2), "map": np.eye(2), "centroids": np.eye(2)})
    fitting, swapped = Rows(np.eye(2), np.array([1.0, 0])), Rows(np.eye(2), np.array([0.0, 1]))
    assert score(model, weights, Clusters(), fitting, fitting)["accuracy"] == 1
    assert score(model, weights, Clusters(), swapped, fitting) == {
        "accuracy": 0,
        "nmi": 1,
        "rand": 1,
    }
