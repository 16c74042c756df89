import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import metrics

from data.schema.targets import Classes, Clusters, Quantity
from data.sites import Rows
from models.clustering.feature_maps import Identity
from models.clustering.model import ClusterMap
from models.linear.model import Linear
from models.linear.stack import Design, Stack
from models.mlp import MLP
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
        model.objective(weights, site)[1], 0.7 * (centre - weights), atol=1e-3
    )


@given(seeds, class_counts)
def test_a_stack_matches_autograd_at_each_site(seed, classes):
    rng, model = np.random.default_rng(seed), Linear(inputs=4, classes=classes, ridge=0.05)
    sites = [Rows(*sample(rng, classes, rows)) for rows in (2, 90, 7, 0)]
    stack = Stack(model, [Design.of(model, rows) for rows in sites])
    weights = rng.normal(size=(4, model.size))
    found = *stack.evaluate(weights), stack.hessians(weights)
    assert not any(array[-1].any() for array in found)
    for at, rows in enumerate(sites[:-1]):
        module = model.module(weights[at])
        value, parameters = torch_objective(model, module, rows.x, rows.y), [*module.parameters()]
        slopes = torch.autograd.grad(value, parameters, create_graph=True)
        hessian = [
            flat(torch.autograd.grad(slope, parameters, retain_graph=True))
            for slope in torch.cat([slope.ravel() for slope in slopes])
        ]
        for ours, theirs in zip(found, (value.item(), flat(slopes), hessian), strict=True):
            np.testing.assert_allclose(ours[at], theirs, atol=1e-9)
        np.testing.assert_allclose(stack.spectra()[at], model.spectrum(rows), atol=1e-9)


@given(seeds, class_counts, st.sampled_from([1e-6, 1, 1e6]))
def test_a_stacks_prox_has_no_slope(seed, classes, pull):
    rng, model = np.random.default_rng(seed), Linear(inputs=4, classes=classes, ridge=1e-3)
    stack = Stack(model, [Design.of(model, Rows(*sample(rng, classes, n))) for n in (1, 40, 0)])
    centres, starts = 10 * rng.normal(size=(2, 3, model.size))
    weights = stack.prox(centres, np.full(3, pull), starts)
    np.testing.assert_allclose(stack.gradients(weights), pull * (centres - weights), atol=1e-7)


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
            "auc": metrics.roc_auc_score(rows.y, chances, multi_class="ovr"),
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
