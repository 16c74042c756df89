"""The `ifca.*` settings."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from base.section import Auto, Section


class IFCASettings(Section):
    clusters: PositiveInt | Auto
    """The most models, k. `auto` keeps as many as the validation rows show a need for."""
    start: Literal["sketch", "random"]
    """`sketch` searches from groups of sites with like gradients; `random` is the paper's start,
    from k random models."""
    restarts: PositiveInt
    """The number of random starts. They run side by side, and the lowest loss wins."""
    prune: bool
    """`false` keeps a model that only duplicates another, if k is given."""
    averaging: Literal["models", "gradients"]
    """Whether a site sends its model after `train.steps` steps, or one gradient."""
    head: PositiveInt | Literal["all"]
    """How many of the last layers each group has to itself. All sites share the others."""
    pretrain: NonNegativeInt
    """Rounds of FedAvg before any groups are formed."""
    recheck: PositiveInt
    """A site whose choice is stable gets all models only in one of so many rounds, and otherwise
    its own. 1 is the paper's."""
    finetune: bool
    """Each site takes further steps from its group's model, as many as validation rows favour."""
