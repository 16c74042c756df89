"""False alarms and misses of the warnings about columns. README.md beside it has the figures."""

import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.answer.tables import OTHERS, TABLES, Table
from benchmarks.datasets import need
from benchmarks.plan import Plan, main
from benchmarks.tools import completed, print_table
from fedkin import Run

_TABLES = TABLES | OTHERS
#: By what they say, the warnings that a column may be misread.
_ALARMS = {
    "missing code": "unlike its other",
    "unit": "has a mean of",
    "spread": "times as much",
    "spelling": "which count as different",
    "levels": "If these mean the same",
    "others": "data.latest-year|data.fill|looks like codes|holds numbers and limits",
}
_QUICK = {"strategy": "fedavg", "rounds": 1, "summaries": False, "train.lr": 0.01}
#: A fault is planted in columns with more values than this, at sites with more rows.
_FEW = 30
_FAULTS: dict[str, Callable[[pd.Series], pd.Series]] = {
    "-99 in a tenth of the rows": lambda x: x.mask(np.arange(len(x)) % 10 == 0, -99),
    "9999 in one row": lambda x: x.mask(np.arange(len(x)) == 0, 9999),
    "times 10": lambda x: x * 10,
    "times 2.2": lambda x: x * 2.2046,
}


def _rows(table: Table) -> pd.DataFrame:
    frame = pd.read_csv(need(table.file), dtype={table.site: str})
    return frame.drop(columns=[*table.ignore, "split"], errors="ignore")


@contextmanager
def _fitted(table: Table, frame: pd.DataFrame) -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "rows.csv"), index=False)
        data = {"path": path, "site-column": table.site, "target": table.target}
        with completed({"data": data}, _QUICK) as run:
            yield run


def _among(said: Iterable[object]) -> pd.Series:
    texts = pd.Series([*map(str, said)], dtype=str)
    return texts[texts.str.contains("|".join(_ALARMS.values()))]


def _alarms(table: Table, frame: pd.DataFrame) -> pd.Series:
    with _fitted(table, frame) as run:
        return _among(run.result["warnings"])


def alarms(plan: Plan) -> None:
    rows = []
    for name in plan.cases(_TABLES):
        table, frame = _TABLES[name], _rows(_TABLES[name])
        said = _alarms(table, frame)
        print(*(f"{name}: {warning}\n" for warning in said), sep="", end="")
        sizes = {"table": name, "sites": frame[table.site].nunique(), "columns": frame.shape[1] - 1}
        rows.append(sizes | {kind: said.str.contains(x).sum() for kind, x in _ALARMS.items()})
    print_table("alarms: warnings on tables as they were published", rows)


def new_rows(plan: Plan) -> None:
    """Each site's own rows go to `predict`, which holds them against all sites' together."""
    rows = []
    for name in plan.cases(_TABLES):
        table, frame, warned = _TABLES[name], _rows(_TABLES[name]), []
        with _fitted(table, frame) as run:
            for _, own in frame[frame[table.site].isin(run.sites)].groupby(table.site):
                with warnings.catch_warnings(record=True, action="always") as said:
                    run.predict(own)
                warned.append(len(_among(x.message for x in said or ())) > 0)
        rows.append({"table": name, "sites": len(warned), "warned": sum(warned)})
    print_table("new-rows: sites whose own rows get a warning from predict", rows)


def planted(plan: Plan) -> None:
    """Each fault goes into each column of amounts in turn, at one site that is drawn."""
    rng, found = np.random.default_rng(plan.first_seed), {fault: list[bool]() for fault in _FAULTS}
    for table in (_TABLES[name] for name in plan.cases(_TABLES)):
        frame = _rows(table)
        sizes = frame[table.site].value_counts()
        frame = frame[frame[table.site].isin(sizes.index[:_FEW])]
        large = sizes.index[:_FEW][sizes[:_FEW] > _FEW]
        amounts = frame.select_dtypes("number").loc[:, lambda x: x.nunique() > _FEW]
        for name in amounts.columns.drop(table.target, errors="ignore") if len(large) else ():
            site = str(rng.choice(large))
            if (own := frame.loc[frame[table.site] == site, name]).nunique() < 2:
                continue
            for fault, plant in _FAULTS.items():
                faulty = frame.assign(**{name: plant(own).combine_first(frame[name])})
                said = _alarms(table, faulty)
                found[fault].append(any(repr(name) in x and repr(site) in x for x in said))
    rows = [{"fault": k, "named": sum(x), "planted": len(x)} for k, x in found.items()]
    print_table("planted: warnings that name the site and the column", rows)


if __name__ == "__main__":
    main(__doc__, {"alarms": alarms, "new-rows": new_rows, "planted": planted})
