"""A site's gradient steps, by each path, against torch's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from data.sites import Rows
from models.linear.model import Linear
from models.mlp import MLP
from models.sgd import gram, lockstep
from models.sgd.descent import backtrack, descend
from models.sgd.spec import Start, Steps
from models.torch.modules import Builder, layout
from models.torch.network import Blueprint, Network

from autograd_reference import sample, torch_objective, torch_steps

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
    rng, model = np.random.default_rng(seed), dense_model(hidden, classes=classes, ridge=ridge)
    starts, steps = [], Steps(0.05, 7, batch)
    for site, count in enumerate([9, 1, 13]):
        (x, y), weights = sample(rng, classes, count), model.random(rng).astype(float)
        rows = Rows(layout(x), y)
        first = model.trials([weights], rows)[0].first if site else None
        starts.append(Start(weights, rows, site, first=first))
    for start, descent in zip(starts, gram.descend(model, starts, steps), strict=True):
        weights, before, after = by_torch(model, start, steps)
        np.testing.assert_allclose(start.after(descent), weights, atol=1e-12)
        assert (descent.before, descent.after) == pytest.approx((before, after))


@given(seeds, class_counts, ridges, st.booleans())
def test_linear_steps_in_lockstep_are_each_sites_own(seed, classes, ridge, skewed):
    rng, model = np.random.default_rng(seed), dense_model(False, classes=classes, ridge=ridge)
    priors = [rng.normal(size=classes) if classes and skewed else None for _ in range(4)]
    sites = zip([9, 1, 0, 13], priors, strict=True)
    starts = [Start(model.random(rng), Rows(*sample(rng, classes, n), prior)) for n, prior in sites]
    steps = Steps(0.05, 7)
    for start, descent in zip(starts, lockstep.descend(model, starts, steps), strict=True):
        expected = model.descend_plainly(start, steps)
        np.testing.assert_allclose(descent.update, expected.update, atol=1e-12)
        assert descent[1:] == pytest.approx(expected[1:])


@given(seeds, class_counts, st.booleans(), ridges, batches, optimizers)
def test_plain_steps_match_torchs_optimisers(seed, classes, hidden, ridge, batch, optimizer):
    rng, model = np.random.default_rng(seed), dense_model(hidden, classes=classes, ridge=ridge)
    start = Start(model.random(rng).astype(float), Rows(*sample(rng, classes)), seed)
    steps = Steps(0.02, 7, batch, optimizer)
    trained = start.after(model.descend_plainly(start, steps))
    np.testing.assert_allclose(trained, by_torch(model, start, steps)[0], atol=1e-9)


@given(seeds, st.sampled_from([0, 5]), ridges, batches, st.sampled_from([0, 0.5]), st.booleans())
def test_a_torch_module_steps_as_the_numpy_network_does(seed, classes, ridge, batch, pull, skewed):
    rng, mlp = np.random.default_rng(seed), dense_model(True, classes=classes, ridge=ridge)
    blueprint = Blueprint(source="mlp", options={"hidden": 6}, shape=(4,), classes=classes)
    tensors = layout(Builder.of(blueprint))
    network = Network(blueprint=blueprint, tensors=tensors, classes=classes, ridge=ridge)
    rows = Rows(*sample(rng, classes), rng.normal(size=5) if classes and skewed else None)
    start = Start(mlp.random(rng), rows, seed, mlp.random(rng) if pull else None, pull)
    steps = Steps(0.05, 5, batch)
    ours, theirs = (start.after(model.descend([start], steps)[0]) for model in (mlp, network))
    np.testing.assert_allclose(theirs, ours, atol=1e-5)
    (ours, slopes), (theirs, expected) = (m.objective(start.weights, rows) for m in (mlp, network))
    assert theirs == pytest.approx(ours, rel=1e-5)
    np.testing.assert_allclose(slopes, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "inputs", "steps", "pays"),
    [
        (100, 784, Steps(0.1, 10), True),
        (100, 784, Steps(0.1, 10, optimizer="adam"), False),
        (1000, 10, Steps(0.1, 10), False),
        (1000, 784, Steps(0.1, 10, batch=10), False),
    ],
)
def test_the_gram_form_is_used_where_it_pays(monkeypatch, rows, inputs, steps, pays):
    used = []
    monkeypatch.setattr(gram, "descend", lambda _, starts, steps: used.append(1) or starts)
    model = Linear(inputs=inputs, classes=0, ridge=0)
    model.descend([Start(np.zeros(model.size), Rows(np.eye(rows, inputs), np.ones(rows)))], steps)
    assert bool(used) == pays


def test_mini_batches_visit_each_row_once_an_epoch():
    batches = Steps(0.1, count=6, batch=2).batches(Rows(np.eye(6), np.ones(6)), seed=0)
    assert np.sort(batches.reshape(2, 6)).tolist() == [list(range(6))] * 2
    assert batches[:3].tolist() != batches[3:].tolist()


@given(seeds, class_counts, st.floats(-2, 6))
def test_automatic_steps_descend_at_any_scale(seed, classes, exponent):
    rng = np.random.default_rng(seed)
    model, (x, y) = Linear(inputs=4, classes=classes, ridge=0.01), sample(rng, classes)
    start, steps = Start(model.initial(rng), Rows(x * 10**exponent, y)), Steps(1, 5)
    descent = backtrack(model, [start], steps)[0].descent
    before, after = (
        model.objective(w, start.rows)[0] for w in (start.weights, start.after(descent))
    )
    assert after < before


@pytest.mark.parametrize("rate", [2, 1e30])
def test_divergence_is_caught_before_and_after_overflow(rate):
    model = Linear(inputs=4, classes=0, ridge=0)
    start = Start(np.zeros(5), Rows(*sample(np.random.default_rng(0), 0)))
    assert not descend(model, [start], Steps(rate, 10))[0].sound


@given(seeds)
def test_sites_that_retry_in_a_stack_end_as_they_would_alone(seed):
    rng, model = np.random.default_rng(seed), Linear(inputs=4, classes=0, ridge=0.01)
    samples = [(*sample(rng, 0), scale) for scale in (0.01, 1, 3, 1e40, 1)]
    starts = [Start(np.zeros(5), Rows(x * scale, y)) for x, y, scale in samples]
    for start, stacked in zip(starts, backtrack(model, starts, Steps(1, 5)), strict=True):
        (alone,) = backtrack(model, [start], Steps(1, 5))
        assert (stacked.rate, stacked.sound) == (alone.rate, alone.sound)
        np.testing.assert_allclose(stacked.descent.update, alone.descent.update, rtol=1e-6)
