"""Models as a user would write them."""

from torch import nn


def plain(inputs, outputs, hidden=6):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def noisy(inputs, outputs):
    layers = nn.Linear(inputs, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(0.2)
    return nn.Sequential(*layers, nn.Linear(6, outputs))


def normed(inputs, outputs):
    return nn.Sequential(nn.BatchNorm1d(inputs, momentum=1), nn.Linear(inputs, outputs))


def linear(inputs, outputs):
    return nn.Linear(inputs, outputs)
