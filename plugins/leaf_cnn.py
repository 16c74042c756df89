"""An example of your own model: the CNN of the LEAF benchmark's FEMNIST task.

fedkin run model.name=plugins/leaf_cnn.py:build options=hidden=512
"""

from torch import nn


def build(shape: tuple[int, int, int], outputs: int, hidden: int = 2048) -> nn.Module:
    channels, height, width = shape
    return nn.Sequential(
        nn.Conv2d(channels, 32, 5, padding=2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 5, padding=2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * (height // 4) * (width // 4), hidden),
        nn.ReLU(),
        nn.Linear(hidden, outputs),
    )
