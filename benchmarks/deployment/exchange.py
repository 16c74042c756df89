"""One exchange of a linear model, against one of an empty Flower app on the same nodes."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean

import fedkin
from benchmarks.deployment.runs import KIT, scratch_run
from benchmarks.plan import Plan
from benchmarks.tools import flower_app, print_table
from fedkin.runtimes.connection import Connection
from server_app.run_folder.folder import LOG, RunFolder
from strategies.engine.delivery import in_background


def measure(plan: Plan) -> None:
    apps: dict[str, Callable[[Path, int], object]] = {
        "empty app, with `send_and_receive`": partial(_empty, poll=0.0),
        "empty app, polling every 0.3 s": partial(_empty, poll=0.3),
        "FedAvg of a linear model": _fedavg,
    }
    rounds = 4 if plan.quick else 11
    # In turns, so that a slow minute of the machine's does not fall on one app alone.
    turns = [{name: _seconds(app, rounds) for name, app in apps.items()} for _ in plan.seeds(3)]
    means = {name: fmean(turn[name] for turn in turns) for name in apps}
    *_, ours = means.values()
    rows = [
        {
            "App": name,
            "Seconds an exchange": f"{mean:.2f}",
            "In each turn": " ".join(f"{turn[name]:.2f}" for turn in turns),
            "FedAvg's time as a multiple": f"{ours / mean:.2f}",
        }
        for name, mean in means.items()
    ]
    print_table("One exchange", rows)


def _seconds(app: Callable[[Path, int], object], rounds: int) -> float:
    """Time the rounds after the first, by their lines in the run's log."""
    with scratch_run() as out:
        running = in_background(lambda: app(out, rounds))
        seen: dict[int, float] = {}
        while not running.done():
            time.sleep(0.05)
            if (out / LOG).exists():
                seen.setdefault((out / LOG).read_text().count("  average "), time.monotonic())
        running.result()
    return (seen[rounds] - seen[1]) / (rounds - 1)


def _fedavg(out: Path, rounds: int) -> None:
    settings = {"strategy": "fedavg", "model.name": "linear", "train.lr": 0.01, "rounds": rounds}
    fedkin.run(settings, out=out, runtime=KIT, quiet=True)


def _empty(out: Path, rounds: int, poll: float) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        config = {"out": str(out), "rounds": rounds, "poll": poll}
        app = flower_app(Path(scratch), Path(__file__).with_name("empty_app.py"), config)
        ended = Connection.open(KIT).carry_out(app, config, RunFolder(out), deadline=600)
    if ended.outcome != "completed":
        raise fedkin.FedkinError(f"The empty app failed: {ended.details}")
