"""Save what this version stores, for later ones to open: `python tests/releases/save.py`.

Run it once for a release that changes a format or adds a strategy, which then needs an entry in
`RUNS`. Never change an earlier release's folder.
"""

import json
import shutil
import tempfile
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fedkin
from fedkin.checks.grids import StoppedError, StoppingGrid
from fedkin.runtimes.embedded import EmbeddedGrid
from server_app.run_folder import checksums

_COMMON = {"data.site-column": "site", "rounds": 6}
_SIZE = _COMMON | {"data.target": "size", "data.features": "x,day,kind"}
_GRADE = _SIZE | {"data.target": "grade", "data.text": "note"}
_UNLABELLED = _COMMON | {"fmtc.clusters": 2, "data.features": "x,day,kind,lat,lon"}
_FEW_CANDIDATES = {"strategy": "auto", "model.ridge": 0.01, "data.validation": 0.4, "rounds": 3}
RUNS = {
    "fmtc": _UNLABELLED | {"fmtc.ids": "common"},
    "gtv": _SIZE | {"data.coordinates": "lat,lon", "rounds": 100, "baselines": "local"},
    "ifca": _GRADE | {"model.name": "mlp", "model.hidden": 3, "ifca.clusters": 2, "ifca.head": 1},
    "local": _GRADE,
    "local-clustering": _UNLABELLED | {"strategy": "local", "task": "clustering"},
    "fedavg": _GRADE | {"train.optimizer": "adam", "train.batch": 8, "participation": 0.75},
    "finetune": _SIZE | {"data.test-sites": 0.25},
    "oneshot": _SIZE,
    "sattler": _SIZE | {"rounds": 10},
    "auto": _GRADE | _FEW_CANDIDATES,
    "compare": _SIZE | _FEW_CANDIDATES | {"baselines": "fedavg,ifca,finetune,gtv,local"},
    "network": _GRADE | {"strategy": "ifca", "model.name": "net.py:build", "ifca.clusters": 2},
    "pooled": _SIZE | {"data.units": "x:x2", "data.recode": "kind:flat=level"},
    "mixed": _SIZE | {"data.target": "grade"},
    "trees": _SIZE | {"strategy": "pooled", "model.name": "trees"},
    "count": _SIZE | {"strategy": "mixed", "data.exposure": "years", "data.target": "visits"},
    "survival": _SIZE | {"strategy": "pooled", "data.time": "years", "data.target": "broken"},
    "fedem": _SIZE | {"fedem.components": 2},
    "fedprox": _SIZE,
    "ditto": _SIZE | {"ditto.mu": 0.1},
    "fedrep": _GRADE | {"model.hidden": 3},
    "fedbn": _GRADE | {"model.name": "net.py:build"},
    "secure": _SIZE | {"strategy": "mixed", "privacy.sums": "secure"},
}
#: Two private runs at nodes with a ledger. The second stops halfway; complete, they spend `BUDGET`.
PRIVATE = {"data.path": "@nodes", "data.target": "size", "data.codebook": "codebook.csv"}
PRIVATE |= {"privacy.epsilon": 2}
STUDIES = {"complete": {"strategy": "mixed"}, "stopped": {"strategy": "fedavg", "rounds": 4}}
BUDGET = 4
CODEBOOK = "column,low,high,levels\nx,-6,6,\nkind,,,flat|round\nsize,-6,6,\n"
#: A user's model, with buffers and randomness.
NETWORK = """from torch import nn


def build(inputs, outputs):
    layers = nn.Linear(inputs, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(0.1)
    return nn.Sequential(*layers, nn.Linear(4, outputs))
"""
SWEEP = {"strategy": "fedavg", "rounds": 2, "data.sites": 4, "data.rows": 20}
STORED = "result.json", "model.json", "model.py", "weights.safetensors", "history.csv"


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
            "years": rng.exponential(np.exp(-x / 4)).round(2) + 0.01,
            "visits": rng.poisson(2, 120),
            "broken": rng.integers(2, size=120),
        }
    )


def keep(run, folder):
    """Copy what a run has stored, without the scratch folder's name."""
    folder.mkdir()
    for file in filter(Path.exists, (run.path / name for name in STORED)):
        signed = file.suffix == ".json"
        content = checksums.read_json(file) if signed else file.read_bytes()
        content = content.replace(f"{Path.cwd()}/".encode(), b"")
        (folder / file.name).write_bytes(checksums.signed_json(content) if signed else content)


def nodes():
    """Return the configs of two nodes with a budget, and write their files."""
    rows, configs = pd.read_csv("rows.csv"), []
    for site in "east", "south":
        rows[rows["site"] == site].to_csv(f"{site}.csv", index=False)
        Path("ledgers", site).mkdir(parents=True, exist_ok=True)
        own = {"site": site, "data": f"{site}.csv", "state": f"ledgers/{site}"}
        configs.append(own | {"epsilon": BUDGET})
    return configs


def save_private(folder):
    Path("codebook.csv").write_text(CODEBOOK)
    start = partial(fedkin.run, PRIVATE, quiet=True)
    keep(run := start(STUDIES["complete"], runtime=EmbeddedGrid(nodes())), folder / "private")
    keep(own := run.personalise("east.csv", out="personalised"), folder / "personalised")
    with suppress(StoppedError):
        start(STUDIES["stopped"], out="halfway", runtime=StoppingGrid(4, nodes()))
    shutil.copy("halfway/checkpoint.safetensors", folder / "ledgers.safetensors")
    shutil.copytree("ledgers", folder / "ledgers", ignore=shutil.ignore_patterns("log.txt"))
    expected = {"settings": PRIVATE, "studies": STUDIES}
    for name, saved in ("private", run), ("personalised", own):
        expected[name] = saved.predict("east.csv").tolist()
    (folder / "ledgers.json").write_text(json.dumps(expected) + "\n")


def save(folder):
    made_up_rows().to_csv("rows.csv", index=False)
    Path("net.py").write_text(NETWORK)
    for name, own in RUNS.items():
        settings, rows = {"strategy": name} | own, {"data.path": "rows.csv", "quiet": True}
        start = partial(fedkin.compare if name == "compare" else fedkin.run, settings, **rows)
        keep(run := start(out=name), folder / name)
        # `compare` stops among its final fits, and the others halfway.
        stop = run.result["exchanges"] - 8 if name == "compare" else run.result["exchanges"] // 2
        with suppress(StoppedError):
            start(out=f"stopped/{name}", runtime=StoppingGrid(max(stop, 3)))
        shutil.copy(f"stopped/{name}/checkpoint.safetensors", folder / f"{name}.checkpoint")
        expected = {"settings": settings, "predictions": run.predict("rows.csv")[::5].tolist()}
        (folder / f"{name}.json").write_text(json.dumps(expected) + "\n")
    keep(fedkin.load("network").export("north"), folder / "export")
    keep(fedkin.load("mixed").export("north"), folder / "linear-export")
    save_private(folder)
    swept = fedkin.sweep(SWEEP, vary={"seed": [0, 1]}, quiet=True)
    (folder / "sweep.json").write_text(json.dumps({"settings": SWEEP, "runs": [*swept["run"]]}))
    for name in "rows.csv", "net.py", "codebook.csv":
        shutil.copy(name, folder)


if __name__ == "__main__":
    (release := Path(__file__).absolute().with_name(fedkin.__version__)).mkdir()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        save(release)
