"""The built-in MLP with batch normalisation, which FedBN needs."""

from torch import nn


def mlp(inputs: int, outputs: int, hidden: int = 200) -> nn.Module:
    first, last = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)
    return nn.Sequential(first, nn.BatchNorm1d(hidden), nn.ReLU(), last)
