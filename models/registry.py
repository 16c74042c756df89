"""From settings, or from a saved description, to a model."""

from typing import Annotated, TypeAlias

from pydantic import Field, TypeAdapter

from base.arrays import Json
from base.errors import FedkinError
from data.schema.encoding import Schema
from data.schema.targets import Classes
from data.schema.tensors import Image
from models.base import Model, Trainable
from models.clustering.model import ClusterMap
from models.families.registry import family_for
from models.linear.model import Linear
from models.mixture import Mixture
from models.mlp import MLP
from models.settings import ModelSettings
from models.torch.blueprint import Blueprint
from models.torch.network import Network

LINEAR = "linear", "trees", "blend"
MOST_WEIGHTS = 500_000_000
AnyModel: TypeAlias = Annotated[
    Linear | MLP | Network | Mixture | ClusterMap, Field(discriminator="name")
]
_MODELS: TypeAdapter[Model] = TypeAdapter(AnyModel)


def model_name(settings: ModelSettings, images: bool) -> str:
    return settings.name if settings.name != "auto" else "mlp" if images else "linear"


def build_model(
    settings: ModelSettings, schema: Schema, options: Json, device: str, head: int | str = "all"
) -> Trainable:
    """Return the model of these settings. Its `head` comes last in the flat vector."""
    classes = len(schema.target.labels) if isinstance(schema.target, Classes) else 0
    images = any(isinstance(feature, Image) for feature in schema.features)
    name = model_name(settings, images)
    linear = name in LINEAR
    usual_ridge = _usual_ridge(schema) if linear else 0
    ridge = usual_ridge if settings.ridge == "auto" else settings.ridge
    named = isinstance(head, str) and head != "all"  # NumPy's layers have a fixed order
    dense = linear or (name == "mlp" and device == "cpu" and not named)
    family = family_for(schema.target.task, one_logit=dense and classes == 2)
    common: Json = {"family": family, "classes": classes, "ridge": ridge}
    if linear:
        if device != "cpu":
            raise FedkinError(
                f"device={device} is for networks, and this run's model is linear. "
                "Unset device, or set model.name."
            )
        return Linear.model_validate(common | {"inputs": schema.width, "name": name})
    if not settings.from_file and settings.hidden * schema.width > MOST_WEIGHTS:
        raise FedkinError(
            f"model.hidden={settings.hidden} on {schema.width:,} inputs is over the limit of "
            f"{MOST_WEIGHTS:,} weights. Lower it, or leave columns out."
        )
    if dense:
        return MLP(inputs=schema.width, hidden=settings.hidden, **common)

    from models.torch.heads import head_tensors
    from models.torch.modules import Builder, layout
    from models.torch.traits import traits

    shape = _row_shape(schema)
    if name == "cnn" and len(shape) != 3:
        raise FedkinError(
            "model.name=cnn needs a row's only feature to be an image, from a built-in set, an "
            "npz file or LEAF. Set model.name=mlp, or leave other columns out with data.ignore."
        )
    options = options if settings.from_file else {"hidden": settings.hidden}
    blueprint = Blueprint(source=name, options=options, shape=shape, classes=classes)
    tensors = layout(builder := Builder.of(blueprint))
    if head != "all":
        own = head_tensors(builder, head)
        tensors = dict(sorted(tensors.items(), key=lambda item: item[0] in own))
    blueprint = blueprint.model_copy(update={"last": traits(builder).last})
    return Network(blueprint=blueprint, tensors=tensors, device=device, **common)


def restore_model(description: Json) -> Model:
    """Return the model that `model.model_dump()` has described."""
    if "classes" in description and "family" not in description:  # as 0.1.0 stored it
        family = "multinomial" if description["classes"] else "gaussian"
        one_logit = description["classes"] == 2 and description["name"] != "network"
        description = description | {"family": "logistic" if one_logit else family}
    return _MODELS.validate_python(description)


def _usual_ridge(schema: Schema) -> float:
    """Return the default ridge. Like a prior, it counts for less the more rows a site has."""
    return min(1e-3, 0.1 / (schema.rows / schema.sites)) if schema.rows else 1e-3


def _row_shape(schema: Schema) -> tuple[int, ...]:
    match schema.features:
        case [Image(shape=shape)]:
            return shape if len(shape) > 2 else (*shape, 1)
    return (schema.width,)
