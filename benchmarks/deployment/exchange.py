"""One exchange of a linear model on the kits' nodes, against an empty app on Flower's own."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import fedkin
from benchmarks.deployment.hosts import Hosts, coordinator
from benchmarks.deployment.turns import print_turns
from benchmarks.plan import Plan
from benchmarks.tools import flower_app
from fedkin.runtimes.connection import Connection
from server_app.run_folder.folder import LOG, RunFolder
from strategies.engine.delivery import in_background

App = Callable[[Hosts, Path, int], object]


def measure(plan: Plan) -> None:
    with coordinator() as hosts:
        # In turns, so that a slow minute of the machine's does not fall on one app alone.
        turns = [_turn(hosts, rounds=3 if plan.quick else 7) for _ in plan.seeds(3)]
    headings = "App and nodes", "Seconds an exchange", "As a multiple of the empty app's"
    print_turns("One exchange", turns, headings, next(iter(turns[0])), digits=2)


def _turn(hosts: Hosts, rounds: int) -> dict[str, float]:
    with hosts.nodes(stock=True):
        seconds = {
            "an empty app, on Flower's nodes": _seconds(_empty, hosts, rounds),
            "FedAvg, on Flower's nodes": _seconds(_fedavg, hosts, rounds),
        }
    with hosts.nodes():
        return seconds | {"FedAvg, on the kits' nodes": _seconds(_fedavg, hosts, rounds)}


def _seconds(app: App, hosts: Hosts, rounds: int) -> float:
    """Time the rounds after the first, by their lines in the run's log."""
    out, seen = hosts.out(), dict[int, float]()
    running = in_background(lambda: app(hosts, out, rounds))
    while not running.done():
        time.sleep(0.05)
        said = (out / LOG).read_text() if (out / LOG).exists() else ""
        for round in 1, rounds:
            if f"average {round}/" in said:
                seen.setdefault(round, time.monotonic())
    running.result()
    return (seen[rounds] - seen[1]) / (rounds - 1)


def _fedavg(hosts: Hosts, out: Path, rounds: int) -> None:
    settings = {"strategy": "fedavg", "model.name": "linear", "train.lr": 0.01, "rounds": rounds}
    hosts.run(settings, out)


def _empty(hosts: Hosts, out: Path, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        config = {"out": str(out), "rounds": rounds}
        app = flower_app(Path(scratch), Path(__file__).with_name("empty_app.py"), config)
        ended = Connection.open(hosts.runtime).carry_out(app, config, RunFolder(out), deadline=600)
    if ended.outcome != "completed":
        raise fedkin.FedkinError(f"The empty app failed: {ended.details}")
