"""Flower's own FedAvg with a node for each site. It imports nothing of fedkin's."""

from functools import cache
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from numpy.typing import NDArray

server = ServerApp()
client = ClientApp()


@cache
def _rows(folder: str, site: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    table = np.loadtxt(Path(folder, f"s{site:05d}.csv"), delimiter=",", skiprows=1)
    return np.column_stack([table[:, :-1], np.ones(len(table))]), table[:, -1]


@client.train()
def train(message: Message, context: Context) -> Message:
    config = context.run_config
    x, y = _rows(str(config["path"]), int(context.node_config["partition-id"]))
    (weights,) = message.content.array_records["arrays"].to_numpy_ndarrays()
    for _ in range(int(config["steps"])):
        weights = weights - float(config["lr"]) * 2 * x.T @ (x @ weights - y) / len(y)
    size = MetricRecord({"num-examples": len(y)})
    return Message(RecordDict({"arrays": ArrayRecord([weights]), "size": size}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    (out := Path(str(config["out"]))).mkdir()

    def note(round: int, arrays: ArrayRecord) -> None:
        np.save(out / "weights.npy", arrays.to_numpy_ndarrays()[0])
        with (out / "run.log").open("a") as log:
            log.write(f"  average {round}/{config['rounds']}\n")

    sites, start = int(config["sites"]), np.zeros(_rows(str(config["path"]), 0)[0].shape[1])
    # Without evaluation a round is one exchange, as ours is.
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=sites, min_available_nodes=sites)
    strategy.start(grid, ArrayRecord([start]), int(config["rounds"]), evaluate_fn=note)
