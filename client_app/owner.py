"""What a node's owner has decided, in its `--node-config`. No run can change it."""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from base.arrays import Json
from base.errors import FedkinError
from base.section import Names
from data.reading import Layout
from data.tables.labels import site_name
from strategies.privacy.settings import Delta, Epsilon

#: The minimum of rows at a node that holds its own data, unless its owner sets another.
MIN_ROWS = 5
_EXAMPLE = """--node-config 'site="basel" data="/data/basel.csv"'"""


class Limits(Layout):
    """What site.toml and a node's config have in common. docs/privacy.md explains each."""

    summaries: bool = True
    """Whether the node sends Hessians and histograms."""
    columns: Names = ()
    """If set, the only ones that a run can see."""
    encoders: Names = ()
    """What `data.encoder` may be, at a node that holds its own data."""
    person: str = ""
    """If set, what `data.person` must be."""
    rows_per_input: NonNegativeInt = 3
    """Under a minimum, the people that a fit needs for each input. DataSHIELD asks for as many."""
    sums: Literal["plain", "secure"] = "plain"
    fewest_sites: Annotated[int, Field(ge=2)] = 3
    """In a secure sum."""
    epsilon: Epsilon | None = None
    """The budget over all runs. With one, the node takes part only in private runs."""
    delta: Delta = 1e-5
    honest_sites: PositiveInt = 1
    """The most sites, this one included, that may be relied on for their shares of noise."""

    @property
    def limits(self) -> Json:
        """Those that are not at their defaults."""
        own = Limits.model_fields.keys() - Layout.model_fields.keys()
        return self.model_dump(include=own, exclude_defaults=True, by_alias=True)


class Owner(Limits):
    model_config = ConfigDict(extra="ignore")  # the node may serve other apps too

    site: Annotated[str, AfterValidator(site_name)] = ""
    data: str = ""
    """The site's file, or a folder that holds it alone; or a folder of images."""
    min_rows: PositiveInt | None = None
    state: str = ""
    """A folder for the log, the ledger, the node's secret, and encoders with their features."""
    key: str = ""
    """The site's private Ed25519 key, which signs its keys for secure sums."""
    peers: str = ""
    """A folder of other sites' public keys, as SITE.pub. If it has any, all are needed."""
    partition_id: NonNegativeInt | None = None
    """In place of a site: the node takes its share of whatever data a run names."""
    num_partitions: PositiveInt = 1

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in config.keys() - known:  # a limit that is mistyped must not be passed over
            if close := get_close_matches(key.replace("_", "-"), known, 1, cutoff=0.85):
                raise FedkinError(f"A node's config has {key!r}. Did you mean {close[0]!r}?")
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
        if owner.epsilon is not None and not (owner.site and owner.state):
            raise FedkinError(
                "A node's config has an epsilon, which needs its `site`, and a `state` folder for "
                "the ledger. Add them."
            )
        if owner.peers and not Path(owner.peers).is_dir():
            raise FedkinError(
                f"A node's config has peers={owner.peers!r}, which is no folder, so no key would "
                "be pinned. Correct it."
            )
        return owner

    @property
    def least(self) -> int:
        return self.min_rows or (MIN_ROWS if self.site else 1)
