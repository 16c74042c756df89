"""The `mixed.*` settings."""

from typing import Literal

from base.section import Section


class MixedSettings(Section):
    slopes: Literal["each", "alike", "none"]
    """Which variances between sites the inputs' weights have: `each` its own, all one `alike`, or
    `none`, which leaves random intercepts alone. `strategy=auto` tries all three."""
    shrink: bool
    """Whether the predictor also estimates a ridge on its common weights, as it does under `auto`.
    Effects never do."""
