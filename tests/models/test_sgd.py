"""A site's gradient steps, by each path, against torch's."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from data.sites import Rows
from models.linear.model import Linear
from models.mlp import MLP
from models.sgd import gram_kernel, numpy_kernel
from models.sgd.descent import descend, guarded
from models.sgd.spec import LocalTraining, Start
from models.torch.blueprint import Blueprint
from models.torch.modules import Builder, layout
from models.torch.network import Network

from autograd_reference import sample, torch_objective, torch_steps
from support import loss_of

seeds = st.integers(0, 2**32 - 1)
class_counts = st.sampled_from([0, 2, 5])
layouts = st.sampled_from([np.asarray, sparse.csr_array])
optimizers = st.sampled_from(["sgd", "momentum", "adam"])
ridges = st.sampled_from([0, 0.05])
batches = st.sampled_from([0, 4])


def dense_model(hidden, **shape):
    return MLP(inputs=4, **shape, hidden=6) if hidden else Linear(inputs=4, **shape)


def by_torch(model, start, steps):
    x = sparse.csr_array(start.rows.x).toarray()
    module, y = model.module(start.weights).double(), start.rows.y
    before = torch_objective(model, module, x, y).item()
    weights = torch_steps(model, module, x, y, steps, steps.batches(start.rows, start.seed))
    return weights, before, torch_objective(model, module, x, y).item()


@given(seeds, class_counts, st.booleans(), ridges, batches, layouts)
def test_the_gram_form_is_exact_for_a_stack_of_unequal_sites(
    seed, classes, hidden, ridge, batch, layout
):
    rng, model = np.random.default_rng(seed), dense_model(hidden, **loss_of(classes), ridge=ridge)
    starts, steps = [], LocalTraining(0.05, 7, batch)
    for site, count in enumerate([9, 1, 13]):
        (x, y), weights = sample(rng, classes, count), model.random(rng).astype(float)
        rows = Rows(layout(x), y)
        first = model.trials([weights], rows)[0].first if site else None
        starts.append(Start(weights, rows, site, first=first))
    for start, descent in zip(starts, gram_kernel.descend(model, starts, steps), strict=True):
        weights, before, after = by_torch(model, start, steps)
        np.testing.assert_allclose(start.after(descent), weights, atol=1e-12)
        assert (descent.before, descent.after) == pytest.approx((before, after))


@given(seeds, class_counts, ridges, batches, st.sampled_from(["", "trunk", "head"]), st.booleans())
def test_the_gram_form_is_exact_with_a_proximal_term_or_a_frozen_part(
    seed, classes, ridge, batch, frozen, pulled
):
    rng, model = np.random.default_rng(seed), dense_model(True, **loss_of(classes), ridge=ridge)
    draw = partial(rng.uniform, -0.5, 0.5, model.size)
    steps = LocalTraining(0.05, 7, batch, "sgd", 0.7 * pulled, model.trunk_size(1), frozen=frozen)
    starts = [Start(draw(), Rows(*sample(rng, classes, n)), n, draw()) for n in (9, 1, 13)]
    for start, descent in zip(starts, gram_kernel.descend(model, starts, steps), strict=True):
        expected = numpy_kernel.descend(model, start, steps)
        np.testing.assert_allclose(descent.update, expected.update, atol=1e-12)
        assert descent[1:] == pytest.approx(expected[1:])
        assert not descent.update[steps.fixed].any()


@given(seeds, class_counts, ridges, st.booleans())
def test_linear_steps_in_a_stack_are_each_sites_own(seed, classes, ridge, skewed):
    rng, model = np.random.default_rng(seed), dense_model(False, **loss_of(classes), ridge=ridge)
    priors = [rng.normal(size=classes) if classes and skewed else None for _ in range(4)]
    sites = zip([9, 1, 0, 13], priors, strict=True)
    starts = [Start(model.random(rng), Rows(*sample(rng, classes, n), prior)) for n, prior in sites]
    steps = LocalTraining(0.05, 7)
    for start, descent in zip(
        starts, numpy_kernel.descend_stack(model, starts, steps), strict=True
    ):
        expected = numpy_kernel.descend(model, start, steps)
        np.testing.assert_allclose(descent.update, expected.update, atol=1e-12)
        assert descent[1:] == pytest.approx(expected[1:])


@given(seeds, class_counts, st.booleans(), ridges, batches, optimizers)
def test_plain_steps_match_torchs_optimisers(seed, classes, hidden, ridge, batch, optimizer):
    rng, model = np.random.default_rng(seed), dense_model(hidden, **loss_of(classes), ridge=ridge)
    start = Start(model.random(rng).astype(float), Rows(*sample(rng, classes)), seed)
    steps = LocalTraining(0.02, 7, batch, optimizer)
    trained = start.after(numpy_kernel.descend(model, start, steps))
    np.testing.assert_allclose(trained, by_torch(model, start, steps)[0], atol=1e-9)


@given(
    seeds,
    st.sampled_from([0, 5]),
    ridges,
    batches,
    optimizers,
    st.sampled_from([0, 0.5]),
    st.booleans(),
)
def test_a_torch_module_steps_as_the_numpy_network_does(
    seed, classes, ridge, batch, optimizer, pull, skewed
):
    rng, mlp = np.random.default_rng(seed), dense_model(True, **loss_of(classes), ridge=ridge)
    blueprint = Blueprint(source="mlp", options={"hidden": 6}, shape=(4,), classes=classes)
    tensors = layout(Builder.of(blueprint))
    network = Network(blueprint=blueprint, tensors=tensors, **loss_of(classes), ridge=ridge)
    rows = Rows(*sample(rng, classes), rng.normal(size=5) if classes and skewed else None)
    start = Start(mlp.random(rng), rows, seed, mlp.random(rng) if pull else None)
    steps = LocalTraining(0.05, 5, batch, optimizer, pull)
    ours, theirs = (start.after(descend(model, [start], steps)[0]) for model in (mlp, network))
    # Adam magnifies the rounding in a gradient that is nearly zero.
    np.testing.assert_allclose(theirs, ours, atol=1e-3 if optimizer == "adam" else 1e-5)
    (ours, gradients), (theirs, expected) = (
        m.objective(start.weights, rows) for m in (mlp, network)
    )
    assert theirs == pytest.approx(ours, rel=1e-5)
    np.testing.assert_allclose(gradients, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "inputs", "steps", "pays"),
    [
        (100, 784, LocalTraining(0.1, 10), True),
        (100, 784, LocalTraining(0.1, 10, optimizer="adam"), False),
        (1000, 10, LocalTraining(0.1, 10), False),
        (1000, 784, LocalTraining(0.1, 10, batch=10), False),
    ],
)
def test_the_gram_form_is_used_where_it_pays(monkeypatch, rows, inputs, steps, pays):
    used = []
    monkeypatch.setattr(gram_kernel, "descend", lambda _, starts, steps: used.append(1) or starts)
    model = Linear(inputs=inputs, **loss_of(0), ridge=0)
    descend(model, [Start(np.zeros(model.size), Rows(np.eye(rows, inputs), np.ones(rows)))], steps)
    assert bool(used) == pays


@pytest.mark.parametrize("batch", [0, 4])
@pytest.mark.parametrize("kernel", [numpy_kernel, gram_kernel])
def test_memory_does_not_grow_with_the_steps(kernel, batch):
    model, rng = MLP(inputs=4, hidden=6, ridge=0, **loss_of(0)), np.random.default_rng(0)
    start, peaks = Start(model.random(rng), Rows(rng.normal(size=(99, 4)), np.ones(99))), []
    for steps in 5, 5, 500:
        tracemalloc.start()
        given = [start] if kernel is gram_kernel else start
        kernel.descend(model, given, LocalTraining(0.01, steps, batch))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_mini_batches_visit_each_row_once_an_epoch():
    batches = LocalTraining(0.1, steps=6, batch=2).batches(Rows(np.eye(6), np.ones(6)), seed=0)
    batches = np.array([*batches])
    assert np.sort(batches.reshape(2, 6)).tolist() == [list(range(6))] * 2
    assert batches[:3].tolist() != batches[3:].tolist()


@given(seeds, class_counts, st.floats(-2, 6))
def test_automatic_steps_descend_at_any_scale(seed, classes, exponent):
    rng = np.random.default_rng(seed)
    model, (x, y) = Linear(inputs=4, **loss_of(classes), ridge=0.01), sample(rng, classes)
    start, steps = (
        Start(model.initial(rng), Rows(x * 10**exponent, y)),
        LocalTraining(1, 5, backtrack=True),
    )
    descent = guarded(model, [start], steps)[0]
    before, after = (
        model.objective(w, start.rows)[0] for w in (start.weights, start.after(descent))
    )
    assert after < before


@pytest.mark.parametrize("lr", [2, 1e30])
def test_divergence_is_caught_before_and_after_overflow(lr):
    model = Linear(inputs=4, **loss_of(0), ridge=0)
    start = Start(np.zeros(5), Rows(*sample(np.random.default_rng(0), 0)))
    assert guarded(model, [start], LocalTraining(lr, 10)) == [None]


@given(seeds)
def test_sites_that_retry_in_a_stack_end_as_they_would_alone(seed):
    rng, model = np.random.default_rng(seed), Linear(inputs=4, **loss_of(0), ridge=0.01)
    samples = [(*sample(rng, 0), scale) for scale in (0.01, 1, 3, 1e40, 1)]
    starts = [Start(np.zeros(5), Rows(x * scale, y)) for x, y, scale in samples]
    for start, stacked in zip(
        starts, guarded(model, starts, LocalTraining(1, 5, backtrack=True)), strict=True
    ):
        (alone,) = guarded(model, [start], LocalTraining(1, 5, backtrack=True))
        assert (stacked and stacked.lr) == (alone and alone.lr)
        if alone:
            np.testing.assert_allclose(stacked.update, alone.update, rtol=1e-6)


@given(seeds, st.integers(0, 40), st.booleans())
def test_proximal_steps_end_at_the_ridge_solution_around_the_centre(seed, rows, stacked):
    rng, model = np.random.default_rng(seed), Linear(inputs=4, **loss_of(0), ridge=0)
    (x, y), centre = sample(rng, 0, rows), rng.normal(size=5)
    start = Start(np.zeros(5), Rows(x if stacked else sparse.csr_array(x), y), centre=centre)
    (descent,) = descend(model, [start], LocalTraining(0.02, 300, proximal=5))
    x = np.column_stack([x, np.ones(rows)]) * (2 / max(rows, 1)) ** 0.5
    exact = np.linalg.solve(
        x.T @ x + 5 * np.eye(5), x.T @ y * (2 / max(rows, 1)) ** 0.5 + 5 * centre
    )
    np.testing.assert_allclose(start.after(descent), exact, atol=1e-9)


@given(seeds, class_counts, st.booleans())
def test_models_tried_at_a_stack_of_sites_have_each_sites_own_losses(seed, classes, trunk):
    rng, model = np.random.default_rng(seed), dense_model(True, **loss_of(classes), ridge=0)
    shared, weights = model.trunk_size(1) * trunk, rng.normal(size=(3, model.size))
    weights[:, :shared] = weights[0, :shared]
    sites = [
        Rows(*sample(rng, classes, n), rng.normal(size=classes) if classes else None, None, w)
        for n, w in ((9, None), (0, None), (4, rng.random(4)))
    ]
    for rows, trials in zip(sites, model.trials_at(weights, sites, shared), strict=True):
        for trial, expected in zip(trials, model.trials(weights, rows), strict=True):
            np.testing.assert_allclose(trial.losses, expected.losses, atol=1e-12)
            np.testing.assert_allclose(trial.first, expected.first, atol=1e-12)
