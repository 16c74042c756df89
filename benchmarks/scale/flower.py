"""A round of FedAvg under `flwr run`: fedkin's, against Flower's own with a node for each site."""

import tempfile
import time
from pathlib import Path

import numpy as np
import tomli_w

from base.arrays import Json
from base.errors import FedkinError
from benchmarks.plan import Plan
from benchmarks.scale import setups
from benchmarks.tools import completed, flower_app, print_table
from fedkin.checks.case import weights_of
from fedkin.installation import APP_ROOT
from fedkin.programs import program
from fedkin.runtimes.superlink import CONNECTION, private_superlink
from server_app.run_folder.folder import LOG
from strategies.engine.parallel import cores

_ROWS, _STEPS, _RATE = 30, 10, 0.001
#: The same arithmetic as the stock app's, on all rows.
_PLAIN = {"strategy": "fedavg", "train.lr": _RATE, "train.steps": _STEPS, "model.ridge": 0}
_PLAIN |= {"data.standardize": False, "data.validation": 0, "data.test": 0}


def measure(plan: Plan) -> None:
    sites, slow, fast = (100, 3, 10) if plan.quick else (1000, 5, 50)
    each = "client-resources-num-cpus=1"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        ours = setups.regressions(folder / "sites", sites, _ROWS, plan.first_seed) | _PLAIN
        theirs = {"path": ours["data.path"], "sites": sites, "steps": _STEPS, "lr": _RATE}
        theirs |= {"rounds": slow, "out": str(folder / "stock")}
        stock = flower_app(folder, Path(__file__).with_name("stock_app.py"), theirs)
        seconds = {"Flower's FedAvg": _round(stock, theirs, f"num-supernodes={sites} {each}")}
        federations = {"as `flwr run .` starts it": "", "a node per core": f"{cores()} {each}"}
        for at, (name, nodes) in enumerate(federations.items()):
            given = ours | {"rounds": fast, "out": str(folder / str(at))}
            seconds[f"fedkin, {name}"] = _round(
                APP_ROOT, given, nodes and f"num-supernodes={nodes}"
            )
        with completed(ours, {"rounds": slow}) as run:
            apart = abs(weights_of(run)[0] - np.load(folder / "stock/weights.npy")).max()
    first, *_ = seconds.values()
    rows = [
        {"app": name, "round, s": f"{own:.2f}", "times as fast": f"{first / own:.0f}"}
        for name, own in seconds.items()
    ]
    print_table(f"{sites:,} sites of {_ROWS} rows; the weights differ by {apart:.0e}", rows)


def _round(app: Path, config: Json, federation: str) -> float:
    """Time the rounds after the first, by their lines in the run's log."""
    rounds, log = config["rounds"], Path(config["out"], LOG)
    with private_superlink(lambda scratch: {}) as link:
        (file := link.scratch / "run-config.toml").write_text(tomli_w.dumps(config), "utf-8")
        command = [program("flwr"), "run", str(app), CONNECTION, "--stream", "-c", str(file)]
        with link.spawn(*command, *["--federation-config", federation] * bool(federation)) as flwr:
            times = []
            for line in f"average 1/{rounds}", f"average {rounds}/{rounds}":
                while not (log.exists() and line in log.read_text("utf-8")):
                    if flwr.poll() is not None:
                        raise FedkinError(f"`flwr run {app}` ended early. {link.last_words()}")
                    time.sleep(0.02)
                times.append(time.perf_counter())
            flwr.wait()
    return float(times[1] - times[0]) / (int(rounds) - 1)
