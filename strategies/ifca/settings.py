"""The `ifca.*` settings."""

from typing import Literal

from pydantic import PositiveInt

from data.section import Section


class IFCASettings(Section):
    clusters: PositiveInt
    """The number of models, k. It is capped at the number of sites."""
    start: Literal["sketch", "random"]
    """`sketch` forms the first round's groups from the sites' gradients; `random` is the paper's
    start, from k random models."""
