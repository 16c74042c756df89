"""The `fedem.*` settings."""

from base.section import Auto, Section, UpToThousand


class FedEMSettings(Section):
    components: UpToThousand | Auto
    """The number of models that every site mixes; 1 is FedAvg. `auto` tries 1, 2, 3, 4 and 6 on
    validation rows."""
