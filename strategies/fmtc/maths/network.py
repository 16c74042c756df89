"""Training the hidden layer of the map `network`, in torch."""

from collections.abc import Mapping

from base.arrays import Array, Matrix, dense


def train_hidden(
    layer: Mapping[str, Array], x: Matrix, head: Array, embedding: Array, lr: float, steps: int
) -> dict[str, Array]:
    """Take Adam steps on |F - features(x) head|^2, with the feature map `Hidden`."""
    import torch

    trained = {name: torch.tensor(values, requires_grad=True) for name, values in layer.items()}
    optimiser = torch.optim.Adam(trained.values(), lr)
    rows, last, wanted = map(torch.tensor, (dense(x), head, embedding))
    for _ in range(steps):
        optimiser.zero_grad()
        hidden = torch.relu(rows @ trained["hidden.weight"].T + trained["hidden.bias"])
        loss = (torch.nn.functional.normalize(hidden) @ last - wanted).square().sum()
        torch.autograd.backward(loss)
        optimiser.step()
    return {name: values.detach().numpy() for name, values in trained.items()}
