"""A whole run on one large site, whose file is CSV or Parquet."""

import time

import pandas as pd

from base.seeds import stream
from benchmarks.deployment.hosts import Hosts, coordinator
from benchmarks.deployment.turns import print_turns
from benchmarks.plan import Plan

SITE = "north"
_COLUMNS = 10


def measure(plan: Plan) -> None:
    rows = 20_000 if plan.quick else 1_000_000
    with coordinator() as hosts:
        for node, stock in ("a kit's", False), ("Flower's", True):
            turns = [_turn(hosts, _made_up(rows, seed), stock) for seed in plan.seeds(2)]
            headings = "File", "Seconds a run", "As a multiple of Parquet's"
            title = f"`pooled` on {rows:,} rows, at {node} node"
            print_turns(title, turns, headings, "Parquet", digits=1)


def _made_up(rows: int, seed: int) -> pd.DataFrame:
    rng = stream(seed, "large site")
    x = rng.normal(size=(rows, _COLUMNS))
    y = x @ rng.normal(size=_COLUMNS) + rng.normal(size=rows)
    return pd.DataFrame(x).add_prefix("x").assign(y=y).round(4)


def _turn(hosts: Hosts, frame: pd.DataFrame, stock: bool) -> dict[str, float]:
    """Each file gets a new node, so its time includes the parsing."""
    folder, seconds = hosts.deployment.site(SITE).data, {}
    for name, write in {"CSV": frame.to_csv, "Parquet": frame.to_parquet}.items():
        for old in folder.iterdir():
            old.unlink()
        write(folder / f"rows.{name.lower()}", index=False)
        with hosts.nodes(stock, [SITE]):
            start = time.monotonic()
            hosts.run({"strategy": "pooled", "data.target": "y", "federation.sites": 1})
            seconds[name] = time.monotonic() - start
    return seconds
