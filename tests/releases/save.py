"""Save what this version stores, for later ones to open: `python tests/releases/save.py`.

Run it once for a release that changes a format. Never change an earlier release's folder.
"""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

import fedkin
from fedkin.checks.grids import StoppedError, StoppingGrid

_COMMON = {"data.site-column": "site", "rounds": 6}
RUNS = {
    "fmtc": _COMMON | {"fmtc.clusters": 2, "fmtc.ids": "common", "data.ignore": "size,grade,note"},
    "gtv": _COMMON
    | {"data.target": "size", "data.coordinates": "lat,lon", "data.ignore": "note,grade"}
    | {"rounds": 100, "baselines": "local"},
    "ifca": _COMMON
    | {"data.target": "grade", "data.text": "note", "data.ignore": "size,lat,lon"}
    | {"model.name": "mlp", "model.hidden": 3, "ifca.clusters": 2, "ifca.head": 1},
}
STORED = "result.json", "model.json", "weights.safetensors", "history.csv"


def made_up_rows():
    """Four sites in two groups, with a column of each plain kind."""
    rng, site = np.random.default_rng(0), np.arange(120) // 30
    x = rng.choice([-2, 2], 120) + rng.normal(size=120)
    size = np.where(site % 2, x, -x) + 0.1 * rng.normal(size=120)
    return pd.DataFrame(
        {
            "site": np.array(["east", "north", "south", "west"])[site],
            "lat": 50 + site % 2,
            "lon": 8 + site / 10,
            "x": x.round(2),
            "day": np.datetime64("2026-01-01") + rng.integers(99, size=120),
            "kind": np.where(x > 0, "round", "flat"),
            "note": rng.choice(["smooth shell", "rough shell", "broken edge"], 120),
            "size": size.round(2),
            "grade": np.where(size > 0, "large", "small"),
        }
    )


def save(folder, scratch):
    made_up_rows().to_csv(folder / "rows.csv", index=False)
    rows = shutil.copy(folder / "rows.csv", scratch)
    for strategy, own in RUNS.items():
        settings, stopped = own | {"strategy": strategy}, scratch / "stopped" / strategy
        run = fedkin.run(settings, {"data.path": rows}, out=scratch / strategy, quiet=True)
        (folder / strategy).mkdir()
        for name in STORED:
            content = (run.path / name).read_bytes().replace(f"{scratch}/".encode(), b"")
            (folder / strategy / name).write_bytes(content)
        with suppress(StoppedError):
            grid = StoppingGrid(run.result["exchanges"] // 2)
            fedkin.run(settings, {"data.path": rows}, out=stopped, runtime=grid, quiet=True)
        shutil.copy(stopped / "checkpoint.safetensors", folder / f"{strategy}.checkpoint")
        expected = {"settings": settings, "predictions": run.predict(rows)[::5].tolist()}
        (folder / f"{strategy}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    (release := Path(__file__).with_name(fedkin.__version__)).mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        save(release, Path(scratch))
