"""A round of IFCA as a plain torch loop over the sites: what our speed is measured against."""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import nn
from torch.nn.functional import cross_entropy


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 200), nn.ReLU(), nn.Linear(200, outputs))


def one_round(
    models: Sequence[nn.Module], sites: Sequence[tuple[torch.Tensor, torch.Tensor]]
) -> None:
    worker, counts = deepcopy(models[0]), [0] * len(models)
    optimiser = torch.optim.SGD(worker.parameters(), lr=0.1)
    totals = [[torch.zeros_like(p) for p in model.parameters()] for model in models]
    for x, y in sites:
        with torch.no_grad():
            best = int(torch.stack([cross_entropy(model(x), y) for model in models]).argmin())
        worker.load_state_dict(models[best].state_dict())
        for _ in range(10):
            optimiser.zero_grad()
            torch.autograd.backward(cross_entropy(worker(x), y))
            optimiser.step()
        counts[best] += 1
        for total, parameter in zip(totals[best], worker.parameters(), strict=True):
            total += parameter.detach()
    for model, sums, count in zip(models, totals, counts, strict=True):
        for parameter, total in zip(model.parameters(), sums, strict=True):
            parameter.data = total / count if count else parameter.data
