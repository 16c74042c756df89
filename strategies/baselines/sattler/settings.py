"""The `sattler.*` settings."""

from typing import Annotated

from pydantic import Field, PositiveFloat

from base.section import Section


class SattlerSettings(Section):
    stationary: PositiveFloat
    """A group may split once its mean update is shorter than this share of a site's first."""
    apart: PositiveFloat
    """Some site's update must still be longer than this share."""
    cosine: Annotated[float, Field(ge=-1, le=1)]
    """No two updates from different halves may have a larger cosine than this."""
