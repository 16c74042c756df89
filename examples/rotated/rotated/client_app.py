"""A plain ClientApp. It knows nothing of fedkin."""

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Subset

from rotated.task import network, partition

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    model, (rows, _, _) = _model(message), _partition(context)
    lr = float(context.run_config["lr"])
    optimizer = torch.optim.SGD(model.parameters(), lr=lr, momentum=0.9)
    for _ in range(3):
        for images, labels in DataLoader(rows, batch_size=16, shuffle=True):
            optimizer.zero_grad()
            torch.autograd.backward(cross_entropy(model(images), labels))
            optimizer.step()
    metrics = MetricRecord({"num-examples": len(rows)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@app.evaluate()
@torch.no_grad()
def evaluate(message: Message, context: Context) -> Message:
    """Report the loss on validation images, which may guide a strategy, and the test accuracy."""
    model, (_, validation, test) = _model(message), _partition(context)
    images, labels = validation[:]
    metrics = MetricRecord({"eval_loss": cross_entropy(model(images), labels).item()})
    images, labels = test[:]
    metrics["test_accuracy"] = (model(images).argmax(1) == labels).float().mean().item()
    metrics["num-examples"] = len(test)
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


def _model(message: Message) -> torch.nn.Module:
    model = network()
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    return model


def _partition(context: Context) -> list[Subset[tuple[torch.Tensor, ...]]]:
    config = context.node_config
    return partition(int(config["partition-id"]), int(config["num-partitions"]))
