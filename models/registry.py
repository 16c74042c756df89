"""From settings, or from a saved description, to a model."""

from typing import Annotated

from pydantic import Field, TypeAdapter

from data.arrays import Json
from data.schema import Schema
from data.targets import Classes
from data.tensors import Image
from models.base import Model, Trainable
from models.cluster_map import ClusterMap
from models.dense import MLP
from models.linear import Linear
from models.settings import ModelSettings

_MODELS: TypeAdapter[Model] = TypeAdapter(
    Annotated[Linear | MLP | ClusterMap, Field(discriminator="name")]
)


def build_model(settings: ModelSettings, schema: Schema) -> Trainable:
    classes = len(schema.target.labels) if isinstance(schema.target, Classes) else 0
    images = any(isinstance(feature, Image) for feature in schema.features)
    if settings.name == "mlp" or (settings.name == "auto" and images):
        ridge = 0 if settings.ridge == "auto" else settings.ridge
        return MLP(inputs=schema.width, classes=classes, ridge=ridge, hidden=settings.hidden)
    ridge = 1e-3 if settings.ridge == "auto" else settings.ridge
    return Linear(inputs=schema.width, classes=classes, ridge=ridge)


def restore_model(description: Json) -> Model:
    """The inverse of `model.model_dump()`."""
    return _MODELS.validate_python(description)
