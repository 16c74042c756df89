import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from data.sites import Rows
from models.clustering.feature_maps import Identity
from models.clustering.model import ClusterMap
from models.clustering.scores import cluster_scores
from models.linear.model import Linear
from models.linear.stack import Design, Stack
from models.mlp import MLP

from autograd_reference import flat, sample, torch_objective
from support import loss_of

seeds = st.integers(0, 2**32 - 1)
class_counts = st.sampled_from([0, 2, 5])
layouts = st.sampled_from([np.asarray, sparse.csr_array])


@given(seeds, class_counts, st.booleans(), layouts)
def test_objective_and_gradient_match_autograd(seed, classes, hidden, layout):
    rng = np.random.default_rng(seed)
    shape = {"inputs": 4, "ridge": 0.05} | loss_of(classes)
    model = MLP(**shape, hidden=6) if hidden else Linear(**shape)
    weights, (x, y) = rng.normal(size=model.size), sample(rng, classes)
    module = model.module(weights)
    expected = torch_objective(model, module, x, y)
    expected.backward()

    value, gradient = model.objective(weights, Rows(layout(x), y))
    assert value == pytest.approx(expected.item())
    np.testing.assert_allclose(gradient, flat(p.grad for p in module.parameters()), atol=1e-10)


@given(seeds, class_counts, st.sampled_from([0, 3, 30]), st.sampled_from([4, 600]), layouts)
def test_the_prox_has_no_gradient(seed, classes, rows, inputs, layout):
    rng = np.random.default_rng(seed)
    model, (x, y) = (
        Linear(inputs=inputs, **loss_of(classes), ridge=0.01),
        sample(rng, classes, rows, inputs),
    )
    centre, site = rng.normal(size=model.size), Rows(layout(x), y)
    weights = model.prox(site, centre, 0.7, np.zeros(model.size))
    np.testing.assert_allclose(
        model.objective(weights, site)[1], 0.7 * (centre - weights), atol=1e-3
    )


@given(seeds, class_counts)
def test_a_stack_matches_autograd_at_each_site(seed, classes):
    rng, model = np.random.default_rng(seed), Linear(inputs=4, **loss_of(classes), ridge=0.05)
    sites = [Rows(*sample(rng, classes, rows)) for rows in (2, 90, 7, 0)]
    stack = Stack(model, [Design.of(model, rows).reduced(model) for rows in sites])
    weights = rng.normal(size=(4, model.size))
    found = *stack.evaluate(weights), stack.hessians(weights)
    assert not any(array[-1].any() for array in found)
    for at, rows in enumerate(sites[:-1]):
        module = model.module(weights[at])
        value, parameters = torch_objective(model, module, rows.x, rows.y), [*module.parameters()]
        gradients = torch.autograd.grad(value, parameters, create_graph=True)
        hessian = [
            flat(torch.autograd.grad(entry, parameters, retain_graph=True))
            for entry in torch.cat([entry.ravel() for entry in gradients])
        ]
        for ours, theirs in zip(found, (value.item(), flat(gradients), hessian), strict=True):
            np.testing.assert_allclose(ours[at], theirs, atol=1e-9)
        np.testing.assert_allclose(stack.spectra()[at], model.spectrum(rows), atol=1e-9)


@given(seeds, class_counts, st.sampled_from([1e-6, 1, 1e6]))
def test_a_stacks_prox_has_no_gradient(seed, classes, pull):
    rng, model = np.random.default_rng(seed), Linear(inputs=4, **loss_of(classes), ridge=1e-3)
    stack = Stack(
        model, [Design.of(model, Rows(*sample(rng, classes, n))).reduced(model) for n in (1, 40, 0)]
    )
    centres, starts = 10 * rng.normal(size=(2, 3, model.size))
    weights = stack.prox(centres, np.full(3, pull), starts)
    np.testing.assert_allclose(stack.gradients(weights), pull * (centres - weights), atol=1e-7)


def test_held_out_clusters_keep_the_training_rows_matching():
    model = ClusterMap(inputs=2, clusters=2, lift=Identity(width=2))
    weights = model.pack({"centre": np.zeros(2), "map": np.eye(2), "centroids": np.eye(2)})
    fitting, swapped = Rows(np.eye(2), np.array([1.0, 0])), Rows(np.eye(2), np.array([0.0, 1]))
    assert cluster_scores(model, weights, fitting, fitting)["accuracy"] == 1
    assert cluster_scores(model, weights, swapped, fitting) == {
        "accuracy": 0,
        "nmi": 1,
        "rand": 1,
    }
