"""A process's cache of the current run's sites. Losing it costs time and nothing else."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from pathlib import Path

from base.errors import FedkinError, at_site
from client_app.owner import Owner
from data.newcomers import as_newcomer
from data.schema.encoding import Schema
from data.settings import DataSettings
from data.sites import Site
from data.sources.opening import open_own, open_source
from data.sources.partitions import Source
from data.sources.shipping import as_shipped
from data.tables.table import Table
from strategies.engine import Job
from strategies.settings import Settings


class Host:
    """Opens the sites that it is asked for. In a simulation, a process may serve several nodes."""

    def __init__(self, open_source: Callable[[], Source]) -> None:
        self._open, self._source = open_source, open_source()
        self.names = sorted(self._source)
        self._tables: dict[str, Table] = {}
        self._schema = Schema()
        self._sites: dict[str, Site] = {}

    @classmethod
    def of(cls, settings: DataSettings, seed: int, owner: Owner, private: bool = False) -> "Host":
        """A private run cleans a site's own file cell by cell, and so later."""
        if owner.site:
            own = owner.site, Path(owner.data), owner, settings, owner.columns, not private
            return cls(partial(open_own, *own))
        return cls(partial(open_source, as_shipped(settings), seed))

    def table(self, name: str) -> Table:
        if name not in self._tables:
            with at_site(name):
                self._source = self._source or self._open()
                if name not in self._source:
                    raise FedkinError("its node no longer hosts it. Restore the node's config.")
                self._tables[name] = self._source[name]()
        return self._tables[name]

    def confirm(self, digests: Mapping[str, str]) -> None:
        for name, digest in digests.items():
            if (table := self.table(name)).digest() != digest:
                raise FedkinError(f"{table.origin} has changed. Restore it.")

    def sites(self, job: Job, least: int) -> list[Site]:
        if job.schema != self._schema:
            self._schema, self._sites = job.schema, {}
        kind = as_newcomer if job.joining else Site
        for name in (name for name in job.sites if name not in self._sites):
            with at_site(name):
                self._sites[name] = kind(name, self.table(name), job.schema, least)
        self._source = {}  # of a file with many sites, it holds the other nodes' rows too
        return [self._sites[name] for name in job.sites]


def host(run_id: int, settings: Settings, owner: Owner) -> Host:
    """Return the run's host. The next run reads the files again, as they may have changed."""
    owner = owner.model_copy(update={"partition_id": None})
    return _host(run_id, settings.data, settings.seed, owner, settings.privacy.private)


@lru_cache(maxsize=1)
def _host(run_id: int, settings: DataSettings, seed: int, owner: Owner, private: bool) -> Host:
    return Host.of(settings, seed, owner, private)


forget = _host.cache_clear
