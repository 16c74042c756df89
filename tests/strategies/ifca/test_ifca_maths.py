from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

from strategies.baselines.sattler.server import bipartition
from strategies.ifca.maths.clarity import spread
from strategies.ifca.maths.grouping import first_groups, residuals
from strategies.ifca.maths.mixture import log_bayes_factors
from strategies.ifca.maths.pruning import Evidence, prune, verdicts
from strategies.ifca.maths.shares import by_shares, dirichlet_likelihood, mixture

seeds = st.integers(0, 2**32 - 1)


def evidence(losses, roots, labels=None):
    """`roots` is (sites, rows, models), and `labels` (sites, rows)."""
    labels = np.zeros(roots.shape[:2], dtype=int) if labels is None else labels
    members = np.eye(labels.max() + 1)[labels].mT
    return Evidence(np.array(losses), members.sum(axis=2), members @ roots, roots.mT @ roots)


@given(seeds)
def test_with_one_class_a_verdict_is_a_paired_t_test(seed):
    rng = np.random.default_rng(seed)
    losses, roots = rng.random((12, 3)), rng.random((12, 5, 3))
    best, second = np.argsort(losses)[:, :2].T
    for verdict in verdicts(evidence(losses, roots), [0, 1, 2]):
        own = np.flatnonzero(best == verdict.model)
        assert verdict.sites == len(own)
        if len(own):
            pair = roots[own, :, second[own]].ravel(), roots[own, :, best[own]].ravel()
            assert verdict.nominal_p == pytest.approx(
                stats.ttest_rel(*pair, alternative="greater").pvalue
            )


def test_classes_count_equally_and_a_specialist_has_a_handicap():
    labels = np.array([[0] * 9 + [1], [2] * 10])
    roots = np.ones((2, 10, 2))
    roots[0, :, 1] += np.where(labels[0], -0.1, 0.5)
    roots[1, :, 0] += 0.5
    gains = [v.gain for v in verdicts(evidence(1 - np.eye(2), roots, labels), [0, 1])]
    assert gains == pytest.approx([(0.5 - 0.1) / 2 - (1 / 2 - 1 / 3), 0.5 - (1 - 1 / 3)])


@pytest.mark.parametrize(("most", "least", "left"), [(4, 1, 2), (1, 1, 1), (4, 4, 3)])
def test_pruning_drops_the_unused_and_the_duplicate(most, least, left):
    rng = np.random.default_rng(0)
    # Models 0 and 1 are alike, 2 serves the last site, and 3 serves none.
    means = np.array([[1, 1, 2, 3], [1, 1, 2, 3], [2, 2, 1, 3]])
    roots = means[:, None] + 0.1 * rng.normal(size=(3, 20, 4))
    kept, dropped = prune(evidence(means - 0.1 * np.eye(3, 4), roots), most, least)
    assert (len(kept), dropped[0][:2]) == (left, (3, 0))
    assert left == 1 or 2 in kept


@given(seeds)
def test_class_shares_leave_no_residual(seed):
    rng = np.random.default_rng(seed)
    counts, gradients = rng.integers(5, size=(6, 3)), rng.normal(size=(3, 4))
    np.testing.assert_allclose(residuals(counts[..., None] * gradients, counts), 0, atol=1e-12)


@given(seeds)
def test_first_groups_are_pure_and_set_a_lone_site_apart(seed):
    rng, planted = np.random.default_rng(seed), np.array([3, *[0, 1, 2] * 20])
    sketches = rng.normal(size=(4, 1, 50))[planted] + 0.5 * rng.normal(size=(61, 1, 50))
    groups = first_groups(sketches, np.ones((61, 1)), 8)
    assert len(set(zip(groups, planted, strict=True))) == len(set(groups)) <= 8


@pytest.mark.parametrize("concentration", [0.3, 3, 30])
@pytest.mark.parametrize("seed", range(10))
def test_the_dirichlet_fits_about_as_well_as_scipys_maximum(seed, concentration):
    """Its centre has a closed form and is not optimised, so this holds for usual counts only.

    With the seed 783736 and the concentration 0.3, it falls short by 2.5.
    """
    rng = np.random.default_rng(seed)
    counts = rng.multinomial(30, rng.dirichlet(concentration * np.array([1, 2, 3]), 40))
    constant = 40 * special.gammaln(31) - special.gammaln(counts + 1).sum()
    best = optimize.minimize(
        lambda logs: -stats.dirichlet_multinomial.logpmf(counts, np.exp(logs), 30).sum(),
        np.zeros(3),
        bounds=[(-9, 9)] * 3,
    )
    assert dirichlet_likelihood(counts) + constant == pytest.approx(-best.fun, abs=2)


def test_a_mixture_of_far_apart_shares_has_the_likelihood_of_its_parts():
    counts = np.array([[90, 10], [10, 90], [90, 10], [10, 90]])
    labels, likelihood = mixture(counts, np.array([0, 1, 0, 0]))
    assert labels.tolist() == [0, 1, 0, 1]
    assert likelihood == pytest.approx(4 * (90 * np.log(0.9) + 10 * np.log(0.1) + np.log(0.5)))


@given(seeds, st.sampled_from([0.1, 0.5, 5, 1000]), st.sampled_from([2, 10]), st.integers(6, 80))
def test_a_cloud_of_shares_is_not_cut(seed, concentration, classes, sites):
    rng = np.random.default_rng(seed)
    counts = rng.multinomial(40, rng.dirichlet([concentration] * classes, sites))
    assert not by_shares(counts, 10)[0].any()


def test_spread_is_none_for_chance_or_class_shares_and_a_uniforms_for_even_leads():
    rng, errors = np.random.default_rng(0), np.full(4000, 0.2)
    counts = rng.multinomial(50, rng.dirichlet([0.5, 0.5], 4000))

    def of(leads):
        noisy = leads + rng.normal(0, errors)[:, None]
        return spread(np.arange(4000) % 2, counts, counts * noisy, errors)

    assert of(np.array([1, 9])) < 0.02
    even = rng.uniform(0, 20, (4000, 1))
    assert of(even) == pytest.approx(stats.uniform.std() / 0.5, abs=0.03)


@given(seeds)
def test_sattlers_halves_are_the_best_of_all_cuts(seed):
    updates = np.random.default_rng(seed).normal(size=(7, 4))
    units = updates / np.linalg.norm(updates, axis=1, keepdims=True)
    cuts = [np.array(cut) for cut in product([False, True], repeat=7)][1:-1]
    least = min((units[cut] @ units[~cut].T).max() for cut in cuts)
    half, cosine = bipartition(updates)
    assert (cosine, (units[half] @ units[~half].T).max()) == pytest.approx((least, least))


@given(seeds)
def test_the_bayes_factor_is_that_of_the_gaussian_model(seed):
    rng, counts = np.random.default_rng(seed), [(3, 2), (0, 4), (1, 0)]
    theirs, ours = ([rng.normal(size=(n, 2)) for n in side] for side in zip(*counts, strict=True))

    def log_likelihood(rows):
        shared = stats.multivariate_normal(cov=np.eye(len(rows)) + 0.05)
        return shared.logpdf(rows.T).sum()

    both = [np.vstack([theirs[0], ours[0]]), theirs[0], ours[0]]  # only the first class is common
    sums = [np.array([rows.sum(axis=0) for rows in side]) for side in (theirs, ours)]
    rows, count = np.array(counts).T
    (factor,) = log_bayes_factors(sums[0][None], rows[None], sums[1], count)
    assert factor == pytest.approx(np.dot([1, -1, -1], [*map(log_likelihood, both)]))


@pytest.mark.parametrize("seed", range(3))
def test_skewed_sites_are_grouped_by_their_means_and_not_by_their_classes(seed):
    rng, true = np.random.default_rng(seed), np.arange(60) % 3
    counts = rng.multinomial(30, rng.dirichlet([0.2] * 10, 60))[..., None]
    means = 0.3 * rng.normal(size=(3, 10, 64))[true]
    sketches = counts * means + np.sqrt(counts) * rng.normal(size=means.shape)
    groups = first_groups(sketches, counts[..., 0], 16)
    assert len({*zip(groups, true, strict=True)}) == len({*groups}) <= 5  # two are lone sites
