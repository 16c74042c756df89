"""Summaries against the rows that they stand for."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data.sites import Rows
from models.linear.model import Linear
from strategies.linear.quadratics import Point, Quadratic, Summary
from strategies.linear.site import expand

from support import loss_of

SEEDS = st.integers(0, 999)


def drawn(seed, classes, rows=30, inputs=3):
    rng, model = np.random.default_rng(seed), Linear(inputs=inputs, ridge=0, **loss_of(classes))
    y = rng.integers(classes, size=rows).astype(float) if classes else rng.normal(size=rows)
    return model, Rows(rng.normal(size=(rows, inputs)), y), rng.normal(size=(2, model.size))


@given(SEEDS, st.integers(0, 9))
def test_least_squares_is_its_quadratic_everywhere(seed, count):
    model, rows, (point, far) = drawn(seed, 0, count)
    assert expand(model, point, rows, 4)[0].at(far) == pytest.approx(count * model.loss(far, rows))


@given(SEEDS, st.sampled_from([2, 3]))
def test_a_classifiers_quadratic_errs_only_in_the_third_order(seed, classes):
    model, rows, (point, step) = drawn(seed, classes)
    near = point + 1e-3 * step
    said = expand(model, point, rows, np.inf)[0].at(near)
    assert said == pytest.approx(len(rows) * model.loss(near, rows), abs=1e-6)


def test_a_row_that_seems_impossible_draws_its_logit_no_further_than_the_reach():
    model, rows = Linear(inputs=0, ridge=0, **loss_of(2)), Rows(np.empty((1, 0)), np.ones(1))
    quadratic = expand(model, np.array([-12.0]), rows, 4)[0]
    assert quadratic.minimum(model.penalised) == pytest.approx([-8])


@given(SEEDS)
def test_of_many_minima_that_of_a_vanishing_ridge_is_taken(seed):
    model, rows, (point, _) = drawn(seed, 0, rows=3, inputs=5)
    quadratic = expand(model, point, rows, 4)[0]
    centred = rows.x - rows.x.mean(axis=0)
    slopes = np.linalg.pinv(centred, rcond=1e-10) @ rows.y
    expected = [*slopes, rows.y.mean() - rows.x.mean(axis=0) @ slopes]
    assert quadratic.minimum(model.penalised) == pytest.approx(expected, abs=1e-5)


@given(SEEDS)
def test_the_varying_rows_of_the_hessians_suffice_to_score_the_sites_models(seed):
    model, _, (common, _) = drawn(seed, 0)
    sites, varying = [drawn(seed + at, 0)[1] for at in range(3)], np.array([1, 3])
    each = [vars(expand(model, common, rows, 4)[0]).values() for rows in sites]
    whole = Quadratic(*map(np.array, zip(*each, strict=True)))
    cut = Quadratic(whole.value, whole.gradient[:, varying], whole.hessian[:, varying], whole.rows)
    deviations, models = np.random.default_rng(seed).normal(size=(3, 2)), np.tile(common, (3, 1))
    models[:, varying] += deviations
    expected = sum(len(rows) * model.loss(w, rows) for w, rows in zip(models, sites, strict=True))
    summary = Summary.of(whole.sum(), cut, varying)
    assert summary.at(Point(common, deviations)) == pytest.approx(expected)
