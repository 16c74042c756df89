"""A process's cache of the current run's sites. Losing it costs time and nothing else."""

from functools import lru_cache

from data.errors import at_site
from data.schema import Schema
from data.settings import DataSettings
from data.sites import Site
from data.sources import open_source
from data.table import Table


class Host:
    """Opens sites on demand. In a simulation, one process serves many nodes."""

    def __init__(self, settings: DataSettings, seed: int) -> None:
        self._source = open_source(settings, seed)
        self._names = sorted(self._source)
        self._tables: dict[str, Table] = {}
        self._schema = Schema()
        self._sites: dict[str, Site] = {}

    def dealt(self, node: int, nodes: int) -> list[str]:
        """Return the names of the sites that this node of so many hosts."""
        return self._names[node::nodes]

    def table(self, name: str) -> Table:
        if name not in self._tables:
            with at_site(name):
                self._tables[name] = self._source[name]()
        return self._tables[name]

    def sites(self, names: tuple[str, ...], schema: Schema) -> list[Site]:
        if schema != self._schema:
            self._schema, self._sites = schema, {}
        for name in names:
            if name not in self._sites:
                self._sites[name] = Site(name, self.table(name), self._schema)
        return [self._sites[name] for name in names]


@lru_cache(maxsize=1)
def host(run_id: int, settings: DataSettings, seed: int) -> Host:
    """Return the run's host. The next run reads the files again, as they may have changed."""
    return Host(settings, seed)
