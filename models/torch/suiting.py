"""Making a run's encoding suit a user's module, and saying where the two do not fit."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from base.arrays import Array
from base.errors import FedkinError, listing
from data.schema.columns import Category, Date, Number
from data.schema.encoding import Schema
from data.schema.features import Feature
from data.schema.targets import Quantity
from data.schema.tensors import Image, Vector
from models.torch.network import Network

_NUMBERED = re.compile(r"(.*?)(\d+)")
_SCALES = {"count": "the log of a rate", "survival": "the log of a hazard"}


def id_columns(model: Network, schema: Schema) -> dict[str, Array]:
    """Return, for each column that the module takes as integers, a mask of those inputs."""
    taken = np.isin(np.arange(schema.plain), model.traits.ids)
    parts = np.split(taken, np.cumsum([feature.width for feature in schema.features]))
    return {x.name: part for x, part in zip(schema.features, parts, strict=False) if part.any()}


def with_ids(model: Network, schema: Schema) -> Schema:
    """Return a schema that leaves ids as they were written. A missing one is 0, as padding is."""
    ids = id_columns(model, schema)
    features = (_as_written(x, ids[x.name], model) if x.name in ids else x for x in schema.features)
    wild = {
        site: {k: x for k, x in own.items() if k not in ids} for site, own in schema.wild.items()
    }
    return schema.model_copy(update={"features": tuple(features), "wild": wild})


def _as_written(feature: Feature, ids: Array, model: Network) -> Feature:
    match feature:
        case Number() | Date():
            return feature.model_copy(update={"mean": 0.0, "shift": 0.0, "scale": 1.0})
        case Vector(mean=mean, scale=scale) if feature.kind == "vector":
            mean = tuple(np.where(ids, 0, mean).tolist())
            scale = scale and tuple(np.where(ids, 1, scale).tolist())
            return feature.model_copy(update={"mean": mean, "scale": scale})
        case Image():
            return feature.model_copy(update={"brightest": 1.0})
        case Category():
            return feature
    raise FedkinError(
        f"{model.blueprint.source} takes the column {feature.name!r} as integers, but it arrives "
        "as features of its words or pixels. Give the token ids as numbers, in a column for each "
        "position or as an npz file's array."
    )


def misfits(model: Network, schema: Schema, constant: list[str]) -> Iterator[str]:
    """Yield a warning for what would train, but hardly as it was meant to."""
    name, traits, target = model.blueprint.source.rpartition("/")[2], model.traits, schema.target
    ids = id_columns(model, schema)
    if one_hot := [x.name for x in schema.features if x.name in ids and isinstance(x, Category)]:
        yield (
            f"{name} takes {listing(one_hot, 4)} as integers, but a category arrives as a 0 or 1 "
            "for each level. Number its levels from 0, and name it in data.features."
        )
    if constant and len(traits.ids) == schema.width:
        yield (
            f"{name} takes rows of ids, from which the constant {listing(constant, 4)} got left "
            "out. To keep every position, set data.standardize=false."
        )
    if (traits.ordered or len(traits.ids) == schema.width) and (pair := _out_of_order(schema)):
        yield (
            f"{name} gets the columns in the order of their names, so {pair[0]!r} comes before "
            f"{pair[1]!r}. If they are a sequence, pad their numbers with zeros."
        )
    as_written = isinstance(target, Quantity) and (target.shift, target.scale) == (0, 1)
    if traits.span and not as_written:
        scale = _SCALES.get(target.task, "the standardised target")
        yield (
            f"Whatever its weights, the outputs of {name} stayed between {traits.span[0]:.2g} and "
            f"{traits.span[1]:.2g}, yet they stand for {scale}. Remove its last activation"
            f"{'' if target.task in _SCALES else ', or set data.standardize=false'}."
        )
    if traits.stochastic_in_eval:
        yield (
            f"{name} draws random numbers even in evaluation mode, so its scores are noisy. "
            "Give F.dropout `training=self.training`."
        )
    if traits.mixes_rows:
        yield (
            f"Even in evaluation mode, the output of {name} for a row depends on the other rows. "
            "Look for a missing batch_first=True, a softmax over dim=0, or BatchNorm without "
            "running statistics."
        )


def _out_of_order(schema: Schema) -> tuple[str, str] | None:
    """Return two neighbouring columns, such as `t10` and `t2`, whose numbers are out of order."""
    for first, second in pairwise(_NUMBERED.fullmatch(x.name) for x in schema.features):
        if first and second and first[1] == second[1] and int(first[2]) > int(second[2]):
            return first[0], second[0]
    return None
