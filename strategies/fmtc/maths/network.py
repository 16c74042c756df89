"""Training the hidden layer of the map `network`, in torch."""

from collections.abc import Mapping

import numpy as np

from base.arrays import Array, Matrix


def train_hidden(
    layer: Mapping[str, Array], x: Matrix, head: Array, embedding: Array, lr: float, steps: int
) -> dict[str, Array]:
    """Take Adam steps on |F - features(x) head|^2, with the feature map `Hidden`."""
    import torch

    if isinstance(x, np.ndarray):
        rows = torch.tensor(x)
    else:
        cells = x.tocoo()
        places = torch.tensor(np.array(cells.coords))
        rows = torch.sparse_coo_tensor(places, cells.data, x.shape, check_invariants=False)
    trained = {name: torch.tensor(values, requires_grad=True) for name, values in layer.items()}
    optimiser = torch.optim.Adam(trained.values(), lr)
    last, wanted = torch.tensor(head), torch.tensor(embedding)
    for _ in range(steps):
        optimiser.zero_grad()
        hidden = torch.relu(rows @ trained["hidden.weight"].T + trained["hidden.bias"])
        loss = (torch.nn.functional.normalize(hidden) @ last - wanted).square().sum()
        torch.autograd.backward(loss)
        optimiser.step()
    return {name: values.detach().numpy() for name, values in trained.items()}
