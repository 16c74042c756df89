"""Modules as people write them."""

from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812
from torch.nn.utils.rnn import pack_padded_sequence

Pair = namedtuple("Pair", "probabilities logits")


@dataclass
class Scored:
    hidden: torch.Tensor
    scores: torch.Tensor


class Custom(nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.run = forward
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.run(self, x)


#: What a module may make of its logits `z`.
ENDINGS = {
    "logits": lambda m, z: z,
    "softmax": lambda m, z: F.softmax(z, dim=1),
    "by hand": lambda m, z: z.exp() / z.exp().sum(1, keepdim=True),
    "log softmax": lambda m, z: F.log_softmax(z, dim=1),
    "softmax in evaluation": lambda m, z: z if m.training else z.softmax(1),
    "sigmoid": lambda m, z: z.sigmoid(),
    "squeezed": lambda m, z: z.sigmoid().squeeze(),
    "tuple": lambda m, z: (z.argmax(1), z.repeat(1, 5), z, None),
    "dict": lambda m, z: {"loss": None, "other": -z, "logits": z},
    "named": lambda m, z: Pair(-z, z),
    "attribute": lambda m, z: SimpleNamespace(logits=z),
    "dataclass": lambda m, z: Scored(z.repeat(1, 5), z),
    "auxiliary": lambda m, z: (z, m.aux(z)) if m.training else z,
    "pooled": lambda m, z: z[..., None, None],
    "tanh": lambda m, z: z.tanh(),
    "softplus": lambda m, z: F.softplus(z),
    "one softmax": lambda m, z: z[:, :1].softmax(1),
    "across rows": lambda m, z: z - z.mean(0),
    "dropout": lambda m, z: F.dropout(z, 0.1),
    "labels": lambda m, z: z.argmax(1),
}


def ending(inputs, outputs, name, units=0):
    units = units or outputs
    body = nn.Sequential(nn.Linear(inputs, 5), nn.Tanh(), nn.Linear(5, units))
    return Custom(lambda m, x: ENDINGS[name](m, m.body(x)), body=body, aux=nn.Linear(units, units))


def scripted(inputs, outputs):
    return torch.jit.script(nn.Sequential(nn.Linear(inputs, outputs), nn.Softmax(dim=1)))


def backbone(inputs, outputs, how):
    base = nn.Sequential(
        nn.Linear(inputs, 6),
        nn.BatchNorm1d(6, affine=False),
        nn.Dropout(0.5),
        nn.Unflatten(1, (2, 3)),
        nn.InstanceNorm1d(2, affine=True, track_running_stats=True),
        nn.Flatten(),
    )
    head = nn.Sequential(nn.BatchNorm1d(6, affine=False), nn.Linear(6, outputs))
    base.requires_grad_(how not in ("frozen", "flat")).train(how != "eval")
    if how == "flat":
        return nn.Sequential(*base, *head)
    features = torch.no_grad()(base) if how == "no_grad" else base
    run = (lambda m, x: m.head(features(x))) if how == "no_grad" else None
    module = Custom(run, base=base, head=head) if run else nn.Sequential(base, head)
    return module.train(False) if how == "loaded" else module


def packed(m, x, in_order=False):
    ids = x.long()
    words = pack_padded_sequence(m.words(ids), (ids != 0).sum(1), True, in_order)
    return m.head(m.lstm(words)[1][0][-1])


#: How a module may get from rows of ids to its outputs.
READERS = {
    "packed": packed,
    "sorted": lambda m, x: packed(m, x, True),
    "uncast": lambda m, x: m.head(m.words(x).mean(1)),
    "clamped": lambda m, x: m.head(m.words(x.round().clamp(0, 9).type(torch.LongTensor)).mean(1)),
    "from 1": lambda m, x: m.head(m.words((x - 1).int().abs()).mean(1)),
    "mixed": lambda m, x: m.head(m.words(x[:, 0].long()) + (x * torch.ones_like(x))[:, 1:].mean()),
    "binned": lambda m, x: m.head(m.words((x * 3).long().clamp(0, 9)).mean(1)),
}


def reader(outputs, name, words=10):
    layers = {"words": nn.Embedding(words, 4), "lstm": nn.LSTM(4, 4, batch_first=True)}
    return Custom(READERS[name], **layers, head=nn.Linear(4, outputs))


def bert(outputs):
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = BertConfig(vocab_size=10, num_attention_heads=1, num_labels=outputs, **sizes)
    return BertForSequenceClassification(config)


def two_arguments(outputs):
    return nn.Bilinear(3, 3, outputs)
