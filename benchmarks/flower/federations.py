"""A plain ClientApp on MNIST, under each strategy."""

import random
from typing import NamedTuple

import numpy as np
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg
from sklearn.metrics import adjusted_rand_score
from torch import nn

from benchmarks.datasets import need
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import print_table
from fedkin.flower import IFCA, GTVMin
from fedkin.runtimes.embedded import EmbeddedGrid

_ROUNDS, _ROWS = 10, 300
_TRAINING, _VALIDATION, _TEST = slice(160), slice(160, 200), slice(200, None)
_STRATEGIES = {"FedAvg": FedAvg, "IFCA": IFCA, "GTVMin": GTVMin}


class Setup(NamedTuple):
    nodes: int
    change: str = ""
    """What sets four groups apart."""
    skewed: bool = False
    fraction: float = 1.0


_SETUPS = {
    "4 rotations, 10 nodes": Setup(10, "rotate"),
    "4 rotations, 40 nodes, a quarter train": Setup(40, "rotate", fraction=0.25),
    "4 label swaps, 16 nodes": Setup(16, "swap"),
    "alike, 10 nodes": Setup(10),
    "label skew, 12 nodes": Setup(12, skewed=True),
    "label skew and 4 rotations, 16 nodes": Setup(16, "rotate", skewed=True),
}


class _Nodes(EmbeddedGrid):
    """Nodes that train for an epoch of SGD, or evaluate."""

    def __init__(self, setup: Setup, seed: int) -> None:
        super().__init__(setup.nodes)
        self.messages = 0
        self.model = nn.Sequential(nn.Flatten(), nn.Linear(784, 32), nn.ReLU(), nn.Linear(32, 10))
        self.rows = dict(zip(self.get_node_ids(), _deal(setup, seed), strict=True))

    def answer(self, sent: Message) -> Message:
        self.messages += 1
        self.model.load_state_dict(sent.content.array_records["arrays"].to_torch_state_dict())
        (x, y), content = self.rows[sent.metadata.dst_node_id], RecordDict()
        if sent.metadata.message_type == "train":
            optimizer = torch.optim.SGD(self.model.parameters(), lr=0.05, momentum=0.9)
            for batch in torch.randperm(_TRAINING.stop).view(-1, 16):
                optimizer.zero_grad()
                torch.autograd.backward(nn.functional.cross_entropy(self.model(x[batch]), y[batch]))
                optimizer.step()
            content["arrays"] = ArrayRecord(self.model.state_dict())
        loss = nn.functional.cross_entropy(self.model(x[_VALIDATION]), y[_VALIDATION]).item()
        content["metrics"] = MetricRecord({"loss": loss, "num-examples": _TRAINING.stop})
        return Message(content, reply_to=sent)

    def accuracy(self, node: int, model: ArrayRecord) -> float:
        self.model.load_state_dict(model.to_torch_state_dict())
        x, y = self.rows[node]
        return float((self.model(x[_TEST]).argmax(1) == y[_TEST]).float().mean())


def _deal(setup: Setup, seed: int) -> list[tuple[torch.Tensor, torch.Tensor]]:
    rng, mnist, nodes = np.random.default_rng(seed), np.load(need("mnist.npz")), []
    images, labels = mnist["x_train"], mnist["y_train"].astype(int)
    left = np.ones(len(labels))
    for node in range(setup.nodes):
        chances = left * (rng.dirichlet([0.5] * 10) if setup.skewed else np.ones(10))[labels]
        rows = rng.choice(len(labels), _ROWS, replace=False, p=chances / chances.sum())
        x, y, group, left[rows] = images[rows] / 255, labels[rows], node % 4, 0
        if setup.change == "rotate":
            x = np.rot90(x, group, (1, 2)).copy()
        if setup.change == "swap":
            y = np.where(y // 2 == group, y ^ 1, y)
        nodes.append((torch.tensor(x, dtype=torch.float32), torch.tensor(y)))
    return nodes


def trial(name: str, strategy: str, seed: int) -> tuple[float, float, float]:
    """Return the mean test accuracy, the groups' ARI, and the number of messages."""
    random.seed(seed)
    torch.manual_seed(seed)
    setup = _SETUPS[name]
    grid = _Nodes(setup, seed)
    start, nodes = ArrayRecord(grid.model.state_dict()), grid.get_node_ids()
    result = _STRATEGIES[strategy](setup.fraction, setup.fraction).start(grid, start, _ROUNDS)
    models, groups = (getattr(result, field, {}) for field in ("models", "groups"))
    accuracy = np.mean([grid.accuracy(node, models.get(node, result.arrays)) for node in nodes])
    true = np.arange(setup.nodes) % 4 * bool(setup.change)
    return (
        float(accuracy),
        adjusted_rand_score(true, [groups.get(x, 0) for x in nodes]),
        grid.messages,
    )


def measure(plan: Plan) -> None:
    names, seeds, rows = plan.cases(_SETUPS), plan.seeds(5), []
    done = on_all_cores(trial, [(x, y, seed) for x in names for y in _STRATEGIES for seed in seeds])
    for name in names:
        means = {x: np.mean([done[name, x, seed] for seed in seeds], axis=0) for x in _STRATEGIES}
        accuracy, _, usual = means.pop("FedAvg")
        cells = {
            k: f"{a:.3f} / {ari:.2f} / {sent / usual:.1f}" for k, (a, ari, sent) in means.items()
        }
        rows.append({"nodes": name, "FedAvg": f"{accuracy:.3f}"} | cells)
    print_table("test accuracy / ARI / messages as a multiple of FedAvg's", rows)
