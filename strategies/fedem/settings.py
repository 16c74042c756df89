"""The `fedem.*` settings."""

from pydantic import PositiveInt

from base.section import Auto, Section


class FedEMSettings(Section):
    components: PositiveInt | Auto
    """The number of models that every site mixes; 1 is FedAvg. `auto` tries 1, 2, 3, 4 and 6 on
    validation rows."""
