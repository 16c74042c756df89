"""A process's cache of the current run's sites. Losing it costs time and nothing else."""

from collections.abc import Mapping
from functools import lru_cache, partial
from pathlib import Path

from base.errors import FedkinError, at_site
from client_app.minimum import masked_site
from client_app.owner import Owner
from data.newcomers import as_newcomer
from data.schema.encoding import Schema
from data.settings import DataSettings
from data.sites import Site
from data.sources.opening import open_own, open_source
from data.sources.shipping import as_shipped
from data.tables.table import Table
from strategies.engine.contract import Job


class Host:
    """Opens the sites that it is asked for. In a simulation, a process may serve several nodes."""

    def __init__(self, settings: DataSettings, seed: int, owner: Owner) -> None:
        if owner.site:
            self._open = partial(open_own, owner.site, Path(owner.data), owner, settings)
        else:
            self._open = partial(open_source, as_shipped(settings), seed)
        self._least = owner.least
        self._source = self._open()
        self.names = sorted(self._source)
        self._tables: dict[str, Table] = {}
        self._schema = Schema()
        self._sites: dict[str, Site] = {}

    def refusal(self, name: str) -> str:
        """Say why a site takes no part, if it does not."""
        small = 0 < len(self.table(name)) < self._least
        return f"it has fewer than {self._least} rows, its node's minimum" if small else ""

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

    def sites(self, job: Job) -> list[Site]:
        if job.schema != self._schema:
            self._schema, self._sites = job.schema, {}
        for name in job.sites:
            if name not in self._sites:
                self._sites[name] = self._site(name, job.joining)
        self._source = {}  # of a file with many sites, it holds the other nodes' rows too
        return [self._sites[name] for name in job.sites]

    def _site(self, name: str, joining: bool) -> Site:
        refusal, kind = self.refusal(name), as_newcomer if joining else Site
        with at_site(name):
            if refusal:
                raise FedkinError(f"{refusal}. Add rows, or ask its owner to lower min-rows.")
            return masked_site(kind(name, self._tables[name], self._schema, self._least))


def host(run_id: int, settings: DataSettings, seed: int, owner: Owner) -> Host:
    """Return the run's host. The next run reads the files again, as they may have changed."""
    return _host(run_id, settings, seed, owner.model_copy(update={"partition_id": None}))


def forget() -> None:
    _host.cache_clear()


@lru_cache(maxsize=1)
def _host(run_id: int, settings: DataSettings, seed: int, owner: Owner) -> Host:
    return Host(settings, seed, owner)
