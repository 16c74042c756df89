"""A run's tables as DataFrames. pandas is slow to load, so each function imports it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from base.arrays import Array, Json
from base.errors import FedkinError
from server_app.result import ALL_SITES, Result

if TYPE_CHECKING:
    import pandas as pd


def scores(result: Result) -> "pd.DataFrame":
    """Return each site's test scores under each fitted strategy."""
    if not result.fits:
        raise FedkinError("The run has no models, and so no scores. Run it with a `strategy`.")
    import pandas as pd

    table = pd.DataFrame(
        {"site": site, "strategy": name, "group": x.group, "test_rows": (x.rows or {}).get("test")}
        | x.test
        for name, fit in result.fits.items()
        for site, x in fit.sites.items()
    )
    kinds = dict.fromkeys(table.columns[4:], float) | {"group": "Int64", "test_rows": "Int64"}
    return _by_site(table.astype(kinds))


def comparison(result: Result) -> "pd.DataFrame":
    """Return each site's gain over learning alone under each strategy.

    Under secure sums there is one row, for all sites.
    """
    import pandas as pd

    if not result.comparison:
        raise FedkinError("This run holds no comparison. Use fedkin.compare, on two sites or more.")
    table = pd.DataFrame(
        {"site": site, "strategy": name} | vars(gain)
        for name, method in result.comparison.methods.items()
        for site, gain in (method.sites or {ALL_SITES: method.overall}).items()
    )
    return _by_site(table.astype(dict.fromkeys(("alone", "gain", "low", "high"), float)))


def frame(rows: list[Json]) -> "pd.DataFrame":
    """Return a table's rows as a DataFrame, in which None is NaN."""
    import pandas as pd

    table = pd.DataFrame(rows)
    return table.astype(dict.fromkeys(table.columns[table.isna().all()], float))


def _by_site(table: "pd.DataFrame") -> "pd.DataFrame":
    """Index a table by site and strategy. Sites are sorted, and strategies keep their order."""
    return table.set_index(["site", "strategy"]).sort_index(level=0, sort_remaining=False)


def history(path: Path) -> "pd.DataFrame":
    """Read history.csv, which has a row for each exchange."""
    import pandas as pd

    if not path.is_file():
        raise FedkinError(f"There is no {path}. An exported site has no history.")
    return pd.read_csv(path, index_col="exchange")


def like(rows: Any, columns: Mapping[Any, Array]) -> "pd.DataFrame":
    """Return the columns as a DataFrame, with the index of `rows` if that is a DataFrame too."""
    import pandas as pd

    return pd.DataFrame(columns, index=rows.index if isinstance(rows, pd.DataFrame) else None)
