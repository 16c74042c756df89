from torch import nn


def build(inputs, outputs):
    layers = nn.Linear(inputs, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(0.1)
    return nn.Sequential(*layers, nn.Linear(4, outputs))
