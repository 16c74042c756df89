"""What a node's owner has decided, in its `--node-config`. No run can change it."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import ConfigDict, NonNegativeInt, PositiveInt, ValidationError

from base.errors import FedkinError
from data.reading import Layout

#: The minimum of rows at a node that holds its own data, unless its owner sets another.
MIN_ROWS = 5
_EXAMPLE = """--node-config 'site="basel" data="/data/basel.csv"'"""


class Owner(Layout):
    model_config = ConfigDict(extra="ignore")  # the node may serve other apps too

    site: str = ""
    data: str = ""
    """The site's file, or a folder that holds it alone."""
    min_rows: PositiveInt | None = None
    summaries: bool = True
    """Whether the node sends Hessians and histograms."""
    partition_id: NonNegativeInt | None = None
    """In place of a site: the node takes its share of whatever data a run names."""
    num_partitions: PositiveInt = 1

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        try:
            owner = cls.model_validate(dict(config))
        except ValidationError as error:
            key = str(error.errors()[0]["loc"][0])
            raise FedkinError(
                f"A node's config has {key}={config[key]!r}. {error.errors()[0]['msg']}."
            ) from None
        if bool(owner.site) != bool(owner.data) or (not owner.site and owner.partition_id is None):
            raise FedkinError(
                f"A node's config must name both its site and its data. Start it with {_EXAMPLE}."
            )
        return owner

    @property
    def least(self) -> int:
        return self.min_rows or (MIN_ROWS if self.site else 1)
