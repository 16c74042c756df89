"""The `ifca.*` settings."""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from base.errors import FedkinError
from base.section import Auto, Section, UpToThousand

_MOST_MODELS = 10_000

#: Comma-separated names. A bare number is a count, so the layer 0 is written `0.*`.
Layers: TypeAlias = Annotated[
    str,
    Field(pattern=r"[^\d\s.,+-]", title="names of layers"),
    BeforeValidator(lambda x: ",".join(map(str, x)) if isinstance(x, list | tuple) else x),
]


class IFCASettings(Section):
    clusters: UpToThousand | Auto
    """The most models, k. `auto` keeps as many as the validation rows show a need for."""
    start: Literal["sketch", "random"]
    """`sketch` searches from groups of sites with like gradients; `random` is the paper's start,
    from k random models."""
    restarts: UpToThousand
    """The number of random starts. They run side by side, and the lowest loss wins. Together they
    may have 10,000 models, and 500 million weights."""
    prune: bool
    """`false` keeps a model that only duplicates another, if k is given."""
    averaging: Literal["models", "gradients"]
    """Whether a site sends its model after `train.steps` steps, or one gradient."""
    head: PositiveInt | Literal["all"] | Layers
    """The layers that each group has to itself: how many of the last to run, or their names. All
    sites share the others."""
    pretrain: Annotated[int, Field(ge=0, le=1_000_000)]
    """Rounds of FedAvg before any groups are formed."""
    recheck: PositiveInt
    """A site whose choice is stable gets all models only in one of so many rounds, and otherwise
    its own. 1 is the paper's."""
    finetune: bool
    """Each site takes further steps from its group's model, as many as validation rows favour."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.clusters != "auto" and self.clusters * self.restarts > _MOST_MODELS:
            raise FedkinError(
                f"ifca.clusters times ifca.restarts is {self.clusters * self.restarts:,} models, "
                f"and the limit is {_MOST_MODELS:,}. Lower one of them."
            )
        return self
