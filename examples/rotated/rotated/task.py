"""The model, and each node's images."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import Subset, TensorDataset, random_split


def network() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def partition(number: int, count: int) -> list[Subset[tuple[torch.Tensor, ...]]]:
    """Return a node's training, validation and test images, turned by `number` right angles."""
    digits = load_digits()
    images = torch.tensor(digits.images[number::count] / 16, dtype=torch.float32)
    rows = TensorDataset(images.rot90(number, (1, 2)), torch.tensor(digits.target[number::count]))
    return random_split(rows, [0.6, 0.2, 0.2], torch.Generator().manual_seed(number))
