"""The built-in torch modules. They are built as a user's are."""

import torch
from torch import nn


def cnn(shape: tuple[int, int, int], outputs: int, hidden: int) -> nn.Module:
    """Build two 3 x 3 convolutions (16 and 32 channels), each pooled by half, and an MLP."""
    channels, height, width = shape
    layers: list[nn.Module] = []
    for more in (16, 32):
        convolution = nn.Conv2d(channels, more, 3, padding=1)
        layers += [convolution, nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()]
        channels, height, width = more, -(-height // 2), -(-width // 2)
    module = nn.Sequential(*layers, nn.Flatten(), *mlp(channels * height * width, outputs, hidden))
    for layer in module:
        # With torch's default, the signal fades over four layers and the first rounds stall.
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
    return module.to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def mlp(inputs: int, outputs: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))
