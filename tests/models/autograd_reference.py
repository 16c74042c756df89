"""A site's objective and steps, by torch alone."""

import torch


def sample(rng, classes, rows=9, inputs=4):
    y = rng.integers(classes, size=rows).astype(float) if classes else rng.normal(size=rows)
    return rng.normal(size=(rows, inputs)), y


def torch_objective(model, module, x, y):
    outputs, y = module(torch.tensor(x)), torch.tensor(y)
    if model.classes > 2:
        loss = torch.nn.functional.cross_entropy(outputs, y.long())
    elif model.classes:
        loss = torch.nn.functional.binary_cross_entropy_with_logits(outputs[:, 0], y)
    else:
        loss = torch.nn.functional.mse_loss(outputs[:, 0], y)
    penalised = [module[0].weight] if model.name == "linear" else module.parameters()
    return loss + model.ridge * sum(p.square().sum() for p in penalised)


def flat(tensors):
    return torch.nn.utils.parameters_to_vector(tensors).detach().numpy()


def torch_steps(model, module, x, y, steps, batches=None):
    kind = torch.optim.Adam if steps.optimizer == "adam" else torch.optim.SGD
    options = {"momentum": 0.9} if steps.optimizer == "momentum" else {}
    optimiser = kind(module.parameters(), steps.lr, **options)
    for _ in range(steps.steps):
        batch = slice(None) if batches is None else next(batches)
        optimiser.zero_grad()
        torch_objective(model, module, x[batch], y[batch]).backward()
        optimiser.step()
    return flat(module.parameters())
