"""What one would fit if all rows could be pooled."""

import numpy as np
import pandas as pd

from base.arrays import Array

_FOLDS, _LEAVES, _RATE = 5, (4, 31), 0.05
_MOST_TREES, _PATIENCE = 3000, 50


def lightgbm(x: pd.DataFrame, y: Array, train: Array, binary: bool, threads: int) -> Array:
    """Predict the other rows. Cross-validation chooses the leaves and the number of trees."""
    import lightgbm as lgb

    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    usual = {"objective": "binary" if binary else "regression", "learning_rate": _RATE}
    usual |= {"num_threads": threads, "seed": 0, "verbose": -1}
    rows, tried = lgb.Dataset(x[train], y[train], free_raw_data=False), []
    for leaves in _LEAVES:
        settings, stop = (
            usual | {"num_leaves": leaves},
            lgb.early_stopping(_PATIENCE, verbose=False),
        )
        curves = lgb.cv(
            settings, rows, _MOST_TREES, nfold=_FOLDS, stratified=binary, callbacks=[stop]
        )
        losses = next(curve for name, curve in curves.items() if name.endswith("-mean"))
        tried.append((min(losses), len(losses), leaves))
    _, trees, leaves = min(tried)
    return np.asarray(lgb.train(usual | {"num_leaves": leaves}, rows, trees).predict(x[~train]))


def random_intercept(
    x: pd.DataFrame, sites: Array, y: Array, train: Array, binary: bool, threads: int
) -> Array:
    """Predict the other rows by GPBoost's mixed model, on standardised columns."""
    import gpboost

    x = pd.get_dummies(x, drop_first=True, dtype=float)
    x = x.loc[:, x[train].std() > 0]
    design = ((x - x[train].mean()) / x[train].std()).fillna(0).assign(intercept=1.0).to_numpy()
    groups, likelihood = pd.factorize(sites)[0], "bernoulli_logit" if binary else "gaussian"
    model = gpboost.GPModel(
        group_data=groups[train], likelihood=likelihood, num_parallel_threads=threads
    )
    model.fit(y=y[train], X=design[train])
    found = model.predict(
        group_data_pred=groups[~train], X_pred=design[~train], predict_response=True
    )
    return np.asarray(found["mu"])
