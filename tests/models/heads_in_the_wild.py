"""Modules whose layers can be declared in any order, and start with the same weights."""

import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812

LAYERS = {
    "body": lambda: nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 4)),
    "norm": lambda: nn.BatchNorm1d(4),
    "out": lambda: nn.Linear(4, 1),
    "spare": lambda: nn.Linear(4, 4),
    "twin": lambda: nn.Linear(4, 4),
    "frozen": lambda: nn.Linear(1, 1).requires_grad_(False),
    "normed": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 1)),
    "lstm": lambda: nn.LSTM(4, 1),
    "shift": lambda: nn.Parameter(torch.zeros(2)),
    "w": lambda: nn.Parameter(torch.ones(4, 1)),
    "b": lambda: nn.Parameter(torch.zeros(1)),
}
FORWARDS = {
    "plain": lambda m, x: m.out(m.norm(m.body(x))),
    "discarded": lambda m, x: (m.out(h := m.body(x)), m.spare(h)),
    "twice": lambda m, x: m.spare(m.norm(m.spare(m.body(x)))).sum(1),
    "tied": lambda m, x: m.twin(m.norm(m.spare(m.body(x)))).sum(1),
    "frozen": lambda m, x: m.frozen(m.out(m.body(x))),
    "functional": lambda m, x: F.linear(m.body(x), m.out.weight, m.out.bias).to(m.w.device),
    "bare": lambda m, x: m.body(x + m.shift) @ m.w + m.b,
    "normed": lambda m, x: m.normed(m.body(x)),
    "lstm": lambda m, x: m.lstm(m.body(x)[None])[0][0],
}


class Net(nn.Module):
    def __init__(self, how, backwards):
        super().__init__()
        self.how = how
        for name in [*LAYERS][:: -1 if backwards else 1]:
            torch.manual_seed(len(name))
            setattr(self, name, LAYERS[name]())
        self.twin.weight = self.spare.weight

    def forward(self, x):
        return FORWARDS[self.how](self, x)


def build(how="plain", backwards=False):
    return Net(how, backwards)


def traced(backwards):
    return torch.jit.trace(Net("plain", backwards).eval(), torch.zeros(2, 2))
