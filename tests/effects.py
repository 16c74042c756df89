"""Simulated studies, and comparing their effects with those of statsmodels."""

import warnings

import numpy as np
import statsmodels.api as sm

from benchmarks.effects.studies import study

GLMS = {
    "gaussian": sm.families.Gaussian(),
    "logistic": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
}


def rows_of(family, sites=5, repeated=True, differing=False, seed=0):
    """Doses are far from 0, in large units, so that any mistake in the scaling shows."""
    rows, rng = study(family, sites, repeated, differing, seed).rows, np.random.default_rng(seed)
    rows["dose"] = 900 + 40 * rows["dose"]
    rows["ward"] = rng.choice([*"abc"], len(rows))
    return rows.assign(weight=rng.uniform(1, 9, len(rows)))


def common(saved):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        table = saved.effects
    return table[table["site"] == ""].set_index("term")


def assert_equal(ours, fit, names):
    """`names` has our name of each of the fit's terms, or maps ours to theirs."""
    theirs = np.column_stack([fit.params, fit.bse, fit.conf_int(), fit.pvalues])
    if isinstance(names, dict):
        theirs = theirs[fit.params.index.get_indexer([*names.values()])]
    columns = ["estimate", "std_error", "low", "high", "p_value"]
    np.testing.assert_allclose(ours.loc[[*names], columns], theirs, rtol=1e-6, atol=1e-7)
