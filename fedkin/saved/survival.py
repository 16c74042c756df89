"""Survival at chosen times. The baseline hazard comes from a site's own rows, where they lie."""

from collections.abc import Sequence

import numpy as np

from base.arrays import Array
from base.errors import FedkinError, at_site, listing
from data.schema.events import Survival
from data.tables.table import Table
from fedkin.saved.predicting import Predictions, predict
from models.families.cox import cumulative_hazard
from server_app.run_folder.stored import Stored

_REMEDY = "Survival needs the site's own past rows. Give them as --baseline (in Python, baseline=)."


def read_times(times: str | Sequence[float] | None) -> Array:
    """Return the times as an array. They may be given as text, as in "90,365"."""
    try:
        values = np.array(times.split(",") if isinstance(times, str) else times, float).ravel()
    except ValueError:
        values = np.empty(0)
    if not (len(values) and np.isfinite(values).all() and values.min() >= 0):
        raise FedkinError(
            f"Survival needs times of 0 or more, as in --times 90,365, and got {times!r}."
        )
    return values


def with_survival(
    stored: Stored, table: Table, past: Table, site: str | None, times: Array
) -> Predictions:
    """Predict, and add each row's probability of no event by each of the times.

    Each site's baseline hazard is estimated from its rows in `past`.
    """
    schema, found = stored.schema, predict(stored, table, site)
    if not isinstance(schema.target, Survival):
        raise FedkinError(f"Times are for task=survival, and this run's is {schema.target.task}.")
    for name in schema.outcome_columns:
        past.require(name, _REMEDY)
    column = stored.site_column(past)
    strata = stored.rows_by_site(past, None if column in past.columns else site)
    sites = stored.rows_by_site(table, site)
    if site is None and column in past.columns and column not in table.columns and len(strata) > 1:
        raise FedkinError("Each site has its own baseline hazard. Name one with --site.")
    # If only one of the two tables names its single site, both are about that site.
    if site is None and (column in past.columns) != (column in table.columns) and len(sites) == 1:
        sites = dict(zip(strata, sites.values(), strict=True))
    survival, short = np.zeros((len(table), len(times))), []
    for name, rows in sites.items():
        with at_site(name):
            own = past.take(strata.get(name, np.empty(0, int)))
            y, weights = schema.target.encode(own), schema.weights(own)
            weights = np.ones(len(own)) if weights is None else weights
            if not (known := ~np.isnan(y[:, 0]) & (weights > 0)).any():
                raise FedkinError(
                    f"{past.origin} has no row of it with a time and an outcome. {_REMEDY}"
                )
        logs = predict(stored, own.take(known), name).values
        hazard = cumulative_hazard(logs - logs.max(), y[known], weights[known], times)
        beyond = times > y[known, 1].max()
        hazard[beyond] = np.nan
        relative_hazards = np.exp(np.minimum(found.values[rows] - logs.max(), 100))
        survival[rows] = np.exp(-np.outer(relative_hazards, hazard))
        if beyond.any():
            short.append(name)
    if short:
        found.warnings.append(
            f"Follow-up at {listing(short, 4)} ends before some of the times, which stay empty."
        )
    return found._replace(survival=dict(zip(times.tolist(), survival.T, strict=True)))
